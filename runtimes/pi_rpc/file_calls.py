"""What our extension asks about files: around each call, and in place of the disk for read, edit and write."""

from collections.abc import Callable

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.interface.files import Excerpt, Files
from acptree.runtimes.pi_rpc.tools import SHELLS, Tool, whole_or_excerpts
from acptree.runtimes.pi_rpc.translate import Translator

EVENTS = ("begin", "hooks", "end", "read", "write")

# pi cuts the result of a read off here.
MOST_LINES = 2000
MOST_BYTES = 50 * 1024


async def answer(files: Files, translator: Translator, open_call: Callable[[str], Tool | None], question: Json) -> Json:
    """Answer a question about files. A `reason` in the answer is a refusal, for the model."""
    try:
        match question:
            case {"event": "begin", "id": call, "name": name, "input": given, "cwd": cwd, "builtin": builtin}:
                tool = translator.tool_class(call, name, cwd, given)
                return {"open": await _begin(files, tool, builtin=builtin, routed=question.get("routed") is True)}
            case {"event": "hooks", "id": call, "last": last}:
                await files.begin_hooks(call, last=last)
            case {"event": "end", "id": call}:
                await files.end(call, question.get("path"))
            case {"event": "read", "id": call, "name": name, "path": path}:
                return {"text": await files.read(call, path, _shown(question.get("input")) if name == "read" else None)}
            case {"event": "write", "id": call, "name": name, "path": path, "text": text}:
                written = await files.write(call, path, text, edited=name == "edit")
                if written and (shown := open_call(call)):
                    shown.seen = tuple(whole_or_excerpts(ev.Diff(path, *written)))
                return {"written": written is not None}
    except RpcError as error:
        return {"reason": error.message}
    except OSError as error:
        return {"reason": str(error)}
    return {}


async def _begin(files: Files, tool: Tool, *, builtin: bool, routed: bool) -> bool:
    """Note the start of a call, and return whether its end must be reported."""
    paths = tool.paths()
    if tool.name == "read" and paths:
        await files.saw(paths, _shown(tool.arguments))
        return False
    if tool.harmless(builtin=builtin):
        return False
    if tool.name in ("edit", "write") and paths:
        await files.begin_edit(tool.id, paths, whole=tool.name == "write", routed=routed)
    else:
        command = tool.argument("command") if tool.name in SHELLS else None
        await files.begin_command(tool.id, tool.title(), (command, tool.cwd) if command else None)
    return True


def _shown(arguments: object) -> Excerpt:
    """Return the part of a file that a read with these arguments shows."""
    given = arguments if isinstance(arguments, dict) else {}
    numbers = {name: int(value) for name, value in given.items() if isinstance(value, int | float)}
    return Excerpt(numbers.get("offset", 1), min(numbers.get("limit", MOST_LINES), MOST_LINES), MOST_BYTES)
