"""What our extension asks about files: before each call, and in place of the disk for pi's read, edit and write."""

from collections.abc import Callable

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.files import Files
from acptree.runtimes.pi_rpc.tools import Tool, whole_or_excerpts
from acptree.runtimes.pi_rpc.translate import Translator

EVENTS = ("prepare", "read", "write")


async def answer(files: Files, translator: Translator, open_call: Callable[[str], Tool | None], question: Json) -> Json:
    """A `reason` is a refusal, for the model."""
    try:
        match question:
            case {"event": "prepare", "id": call, "name": name, "input": given, "cwd": cwd, "builtin": builtin}:
                tool = translator.tool_class(call, name, cwd, given)
                if name == "read" and (paths := tool.paths()):
                    await files.before_call(reads=paths)
                if not tool.harmless(builtin=builtin):
                    writes = tool.paths() if name in ("edit", "write") else []
                    await files.before_call(writes=writes, whole=builtin and name == "write")
            case {"event": "read", "name": name, "path": path}:
                return {"text": await files.read(path, to_edit=name == "edit")}
            case {"event": "write", "id": call, "name": name, "path": path, "text": text}:
                written = await files.write(path, text, edited=name == "edit")
                if written and (shown := open_call(call)):
                    shown.seen = tuple(whole_or_excerpts(ev.Diff(path, *written)))
                return {"written": written is not None}
    except RpcError as error:
        return {"reason": error.message}
    except OSError as error:
        return {"reason": str(error)}
    return {}
