"""The files and terminals that a v1 client lends to the agent."""

import shlex

from acptree.conformance.check import BEYOND, MUST, SHOULD, check
from acptree.conformance.client.personas import WITH_TERMINALS
from acptree.conformance.client.recording import dig, objects
from acptree.conformance.client.sessions import Turn
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.verdicts import blame, expect, need

SAVED = "What the disk has"
UNSAVED = "What the user has typed"
CHANGED = "What the command wrote"


@scene
async def _reads(context: CheckContext) -> tuple[Turn, Turn]:
    """Run two turns: one reads a file with unsaved edits, and one a file that a command changed behind its buffer."""
    context.tool("read")
    context.tool("shell")
    async with context.any_thread() as thread:
        edited = thread.cwd / "edited.txt"
        behind = thread.cwd / "behind.txt"
        for path in (edited, behind):
            path.write_text(f"{SAVED}\n")
        thread.link.handlers.buffers |= {edited: f"{UNSAVED}\n", behind: f"{SAVED}\n"}
        change = context.tool("shell", COMMAND=f"echo {CHANGED} > {shlex.quote(str(behind))}")
        calls = (context.tool("read", FILE=str(behind)), change, context.tool("read", FILE=str(behind)))
        with blame("tools.turn-ends"):
            first = await thread.say(context.cue([context.tool("read", FILE=str(edited))]))
            second = await thread.say(context.cue(*([call] for call in calls)))
    need(
        any(line.method == "fs/read_text_file" for line in first.lines),
        "the agent does not read files through the editor",
    )
    need(CHANGED in behind.read_text(), "the agent did not run the command")
    return first, second


def _expect_read(turn: Turn, words: str) -> None:
    got = turn.cue.calls[-1].results[-1].text
    reads = (line.answer for line in turn.lines if line.method == "fs/read_text_file")
    expect(words in got, f"Expected the model to get {words!r}, but it got {got!r:.200}.", turn.request, *reads)


@check("files.unsaved", v1=BEYOND)
async def unsaved(context: CheckContext) -> None:
    """An agent that reads files through the editor gives its model the user's unsaved edits."""
    _expect_read((await _reads(context))[0], UNSAVED)


@check("files.lagging-buffer", v1=BEYOND)
async def lagging_buffer(context: CheckContext) -> None:
    """After a command has changed a file, the model reads the new text, though the editor's buffer lags behind."""
    _expect_read((await _reads(context))[1], CHANGED)


@check("terminals.released", "terminals#releasing-terminals", v1=MUST)
async def released(context: CheckContext) -> None:
    """A terminal of the client's is released when its command is over, and is in its tool call before that."""
    cue = context.cue([context.tool("shell", COMMAND="true")])
    async with context.connect(WITH_TERMINALS) as link:
        async with context.thread(link) as thread:
            with blame("tools.turn-ends"):
                await thread.say(cue)
        made = [line for line in thread.heard() if line.method == "terminal/create" and line.answer]
        for line in need(made, "the agent does not use the client's terminals"):
            id = dig(line.answer and line.answer.result, "terminalId")

            def releases(id: str = id) -> list[int]:
                calls = (each for each in thread.heard() if each.method == "terminal/release")
                return [each.index for each in calls if each.params.get("terminalId") == id]

            expect(await context.eventually(releases, context.limits.stop_seconds), "It was never released.", line)
            shown = [
                each
                for each in thread.heard()
                if any(item.get("terminalId") == id for item in objects(each.update.get("content")))
            ]
            expect(not shown or shown[0].index < releases()[0], "It was shown only after its release.", *shown[:1])


@check("terminals.child-cwd", "subagents#working-directories", v1=SHOULD)
async def child_cwd(context: CheckContext) -> None:
    """A subagent that asks for a terminal says in which folder."""
    task = context.cue([context.tool("shell", COMMAND="true")])
    cue = context.cue([context.tool("subagent", TEXT=task.prompt)])
    async with context.connect(WITH_TERMINALS) as link, context.thread(link) as thread:
        with blame("tools.turn-ends"):
            await thread.say(cue)
    made = [line for line in link.wire.heard() if line.method == "terminal/create" and line.session != thread.id]
    for line in need(made, "the agent does not use the client's terminals for its subagents"):
        expect(line.params.get("cwd"), "The request has no cwd.", line)
