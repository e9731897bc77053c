"""What our extension asks about files: around each call, and in place of the disk for read, edit and write."""

from collections.abc import Callable

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.interface.files import Files
from acptree.runtimes.pi_rpc.tools import SHELLS, Tool, whole_or_excerpts
from acptree.runtimes.pi_rpc.translate import Translator

EVENTS = ("begin", "hooks", "end", "read", "write")


async def answer(files: Files, translator: Translator, open_call: Callable[[str], Tool | None], question: Json) -> Json:
    """A `reason` is a refusal, for the model."""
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
                return {"text": await files.read(call, path, to_edit=name != "read")}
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
    """Returns whether the call's end must be reported."""
    paths = tool.paths()
    if tool.name == "read" and paths:
        await files.saw(paths)
        return False
    if tool.harmless(builtin=builtin):
        return False
    if tool.name in ("edit", "write") and paths:
        await files.begin_edit(tool.id, paths, whole=tool.name == "write", routed=routed)
    else:
        command = tool.argument("command") if tool.name in SHELLS else None
        await files.begin_command(tool.id, tool.title(), (command, tool.cwd) if command else None)
    return True
