"""Scenes that checks of several areas judge, and the traffic that the watching checks read."""

import secrets
import shlex
from collections.abc import Callable, Iterable
from contextlib import suppress

import attrs
import psutil

from acptree.conformance.bench import Bench, scene
from acptree.conformance.check import Failed, Skipped, blame, need
from acptree.conformance.editors import BARE
from acptree.conformance.link import Link
from acptree.conformance.model import Finish, Pause, Step, Text, Thought
from acptree.conformance.profile import Purpose
from acptree.conformance.threads import Thread, Turn
from acptree.conformance.wire import Line

AWKWARD_TEXT = 'Café 中文 \U0001f333 "quoted" back\\slash\nsecond\u2028third.'
CONTEXT_TOKENS = 9000


@attrs.frozen
class Tour:
    """One thread that does a little of everything. A part that could not be done is None."""

    thread: Thread
    chat: Turn | None
    shell: Turn | None
    write: Turn | None
    extras: dict[Purpose, Turn]


async def _tour(bench: Bench, link: Link) -> Tour:
    async with bench.thread(link) as thread:
        if not bench.can_prompt:
            await link.settle()
            return Tour(thread, None, None, None, {})
        usage = Finish(input_tokens=CONTEXT_TOKENS)
        deltas: list[Step] = [Thought("Let me think."), Text(AWKWARD_TEXT[:7]), Text(AWKWARD_TEXT[7:]), usage]
        with blame("prompts.text"):
            chat = await thread.say(bench.cue(deltas, live="Use no tools, and say hello."))
        values = {"COMMAND": "echo printed && ls", "TEXT": "Some text\n"}
        if bench.scripted:
            (thread.cwd / "in-the-project").touch()
        turns: dict[Purpose, Turn] = {}
        for purpose in bench.lab.profile.tools:
            if purpose not in ("guarded", "background"):
                call = bench.tool(purpose, FILE=str(thread.cwd / "note.txt"), **values)
                with blame("tools.turn-ends"):
                    turns[purpose] = await thread.say(bench.cue([call, usage], [Text("Done."), usage]))
        await link.settle()
        return Tour(thread, chat, turns.pop("shell", None), turns.pop("write", None), turns)


@scene
async def tour(bench: Bench) -> Tour:
    return await _tour(bench, await bench.shared())


@scene
async def bare_tour(bench: Bench) -> Tour:
    """The same, for a client that opts in to nothing."""
    async with bench.connect(BARE) as link:
        return await _tour(bench, link)


async def chat_turn(bench: Bench) -> Turn:
    return need((await tour(bench)).chat, "needs a prompt: pass --profile or --live")


async def shell_turn(bench: Bench) -> Turn:
    bench.tool("shell")
    return need((await tour(bench)).shell, "no command was run")


async def everything(bench: Bench) -> list[Link]:
    """Every connection of the run, for the checks that come last."""
    with suppress(Failed, Skipped):
        await tour(bench)
    return bench.links


async def heard(bench: Bench, wanted: Callable[[Line], object], what: str) -> list[Line]:
    """The agent's lines of one sort from the whole run. Without any, the check is skipped."""
    lines = [line for link in await everything(bench) for line in link.wire.heard() if wanted(line)]
    return need(lines, f"the agent sent no {what}")


def expect_none(faults: Iterable[tuple[str, Line]]) -> None:
    """Fails with the first few different faults."""
    first: dict[str, Line] = {}
    count = 0
    for fault, line in faults:
        count += 1
        if len(first) < 3:
            first.setdefault(fault, line)
    if first:
        more = f" ({count} in all)" if count > len(first) else ""
        raise Failed(f"{'; '.join(first)}{more}.", *first.values())


def unknown_id() -> str:
    """Shaped like a UUID, so that an agent cannot refuse it for its form."""
    digits = secrets.token_hex(16)
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:]}"


async def streaming(bench: Bench, thread: Thread) -> Turn:
    """A turn whose model has begun to answer, and will not stop by itself."""
    cue = bench.cue([Text("Starting.\n"), Pause()], live="Use no tools, and count to 2000, one number a line.")
    turn = thread.prompt(cue)
    with blame("prompts.text"):
        if bench.scripted:
            await bench.eventually(lambda: cue.calls or turn.over or thread.link.ended)
            need(cue.calls, "the prompt did not reach the model")
        else:
            await turn.until("the first words", "agent_message_chunk", "agent_thought_chunk")
    need(not turn.over, "the turn was over too soon")
    return turn


@attrs.frozen
class Job:
    """A command that the agent is running for its model, and that will not end by itself."""

    turn: Turn
    process: psutil.Process

    async def stops(self, bench: Bench) -> bool:
        return await bench.eventually(lambda: not alive(self.process), bench.limits.stop_seconds)


async def running_job(bench: Bench, thread: Thread, purpose: Purpose = "shell") -> Job:
    # The odd duration finds the process.
    duration = f"{int(4 * bench.lab.target.timeout) + 20}.{secrets.randbelow(10**6):06}"
    pulse = thread.cwd / "started"
    call = bench.tool(purpose, COMMAND=f"touch {shlex.quote(str(pulse))} && sleep {duration} && echo finished")
    turn = thread.prompt(bench.cue([call]))
    await bench.eventually(lambda: pulse.exists() or (turn.over and purpose == "shell") or thread.link.ended)
    need(pulse.exists(), "the agent did not run the command")
    found: list[psutil.Process] = []

    def find() -> bool:
        found.extend(p for p in psutil.Process().children(recursive=True) if command_line(p)[1:] == [duration])
        return bool(found)

    await bench.eventually(find, 3)
    return Job(turn, need(found, "the command's process could not be found")[0])


def alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def command_line(process: psutil.Process) -> list[str]:
    with suppress(psutil.Error):
        return process.cmdline()
    return []
