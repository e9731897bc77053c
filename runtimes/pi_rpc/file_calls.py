"""What our extension asks about files: around each call, and in place of the disk for read, edit and write."""

from collections.abc import Callable

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.runtimes.interface.files import MOST_READ_BYTES, Excerpt, Files
from acptree.runtimes.pi_rpc.messages import BeginCall, BeginHooks, End, FileAnswer, FileQuestion, Read, Wait, Write
from acptree.runtimes.pi_rpc.tools import SHELLS, Tool, whole_or_excerpts
from acptree.runtimes.pi_rpc.translate import Translator

# pi cuts the result of a read off here, or at MOST_READ_BYTES.
MOST_LINES = 2000
# The tools whose calls are kept in the order of their message.
ORDERED = {
    "read": ev.ToolKind.READ,
    "edit": ev.ToolKind.EDIT,
    "write": ev.ToolKind.EDIT,
    **dict.fromkeys(SHELLS, ev.ToolKind.EXECUTE),
}


async def answer(
    files: Files, translator: Translator, open_call: Callable[[str], Tool | None], question: FileQuestion
) -> FileAnswer:
    try:
        match question:
            case BeginCall():
                tool = translator.tool_class(question.id, question.name, question.cwd, question.input)
                return FileAnswer(open=await _begin(files, tool, builtin=question.builtin, routed=question.routed))
            case BeginHooks():
                await files.begin_hooks(question.id, last=question.last)
            case Wait():
                await files.wait_for_earlier(question.id, ORDERED[question.name])
            case End():
                await files.end(question.id, question.path)
            case Read():
                shown = _shown(question.input) if question.name == "read" else None
                return FileAnswer(text=await files.read(question.id, question.path, shown))
            case Write():
                written = await files.write(question.id, question.path, question.text, edited=question.name == "edit")
                call = open_call(question.id)
                if written and call:
                    call.seen = tuple(whole_or_excerpts(ev.Diff(question.path, *written)))
                return FileAnswer(written=written is not None)
    except RpcError as error:
        return FileAnswer(reason=error.message)
    except OSError as error:
        return FileAnswer(reason=str(error))
    return FileAnswer()


async def _begin(files: Files, tool: Tool, *, builtin: bool, routed: bool) -> bool:
    """Note the start of a call, and return whether its end must be reported."""
    paths = tool.paths()
    if tool.name == "read" and paths:
        await files.saw(tool.id, paths, Excerpt(1, 0, 0) if tool.names_a_part() else _shown(tool.arguments))
        return False
    if tool.harmless(builtin=builtin):
        return False
    if tool.name in ("edit", "write") and paths:
        await files.begin_edit(tool.id, paths, whole=tool.name == "write" and not tool.names_a_part(), routed=routed)
    else:
        command = tool.argument("command") if tool.name in SHELLS else None
        await files.begin_command(tool.id, tool.title(), (command, tool.cwd) if command else None)
    return True


def _shown(arguments: object) -> Excerpt:
    """Return the part of a file that a read with these arguments shows."""
    given = arguments if isinstance(arguments, dict) else {}
    numbers = {name: int(value) for name, value in given.items() if isinstance(value, int | float)}
    return Excerpt(numbers.get("offset", 1), min(numbers.get("limit", MOST_LINES), MOST_LINES), MOST_READ_BYTES)
