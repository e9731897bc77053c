"""What is known of how an agent can be made to put every tool call to our gate."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence

import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.acp.guard.hook_server import HookCall, HookServer
from acptree.runtimes.acp.habits import Habits
from acptree.runtimes.acp.process import AgentProcess
from acptree.runtimes.interface.guards import Sandboxing
from acptree.runtimes.interface.sandbox import Sandbox
from acptree.runtimes.registry import ENGINES, spec_of
from acptree.supervision.process.spawn import Launch

GREETING_SECONDS = 10


class Levers(Habits):
    """The settings of one agent that give it our hook. None of them is written to a file."""

    # The agent's mode while ours decides. In it, no judge of the agent's own refuses what the user has allowed.
    plain_mode: str
    kinds: Mapping[str, ev.ToolKind]  # of its tools, by name
    harmless: frozenset[str]  # the tools that change nothing by themselves, besides those that read or search
    reads_by_shell = False  # whether it has no tool but its shell with which to read and search
    no_hook: str  # what the user should check if the hook does not run
    sandbox = Sandboxing.NEVER

    def takes_hook(self, launch: Launch) -> bool:
        """Return whether the agent can have a hook. If not, `environment` makes it ask through ACP."""
        return True

    def environment(self, launch: Launch) -> Mapping[str, str]:
        """Return the variables to set for the agent's process."""
        return {}

    def edit_environment(self, launch: Launch) -> Mapping[str, str]:
        """Return the variables that give an unguarded process a hook before its edits."""
        return {}

    def edit_opening(self, params: Json) -> Json:
        """Return the params that open a session, with what the hook of `edit_environment` needs."""
        return params

    def confining(self, env: Mapping[str, str], sandbox: Sandbox) -> Mapping[str, str]:
        """Return the variables that have the agent run its commands in our sandbox."""
        return {}

    def confined(self, params: Json, variables: Mapping[str, str]) -> Json:
        """Return the params that open a session, so that no setting of the user's takes it out of the sandbox."""
        return params

    def opening(self, params: Json) -> Json:
        """Return the params of the request that opens a session, with what the hook needs."""
        return params

    async def has_hook(self, agent: AgentProcess, server: HookServer, cwd: str) -> bool:
        """Return whether the session that has just been opened will run the hook."""
        with trio.move_on_after(GREETING_SECONDS):
            await server.greeted.wait()
        return server.greeted.is_set()

    def card(self, call: HookCall) -> ev.ToolCall:
        """Return a call as a card that says what it runs, reads or writes."""
        return ev.ToolCall(call.id, name=call.tool, kind=self.kinds.get(call.tool, ev.ToolKind.OTHER), input=call.input)

    def other_forms(self, call: HookCall) -> Iterable[HookCall]:
        """Return what else the deny rules must judge of a call, such as its other names or the model's own words."""
        return ()

    def is_harmless(self, call: HookCall) -> bool:
        return call.tool in self.harmless or self.kinds.get(call.tool) in (ev.ToolKind.READ, ev.ToolKind.SEARCH)


def levers_for(argv: Sequence[str]) -> Levers | None:
    """Return the levers of the agent that a command line seems to start. Opening a thread shows whether they work."""
    names = {name.removesuffix(".exe").removesuffix(".cmd") for word in argv for name in re.split(r"[/\\@]", word)}
    known = (spec_of(engine).known_as for engine in ENGINES)
    return next((each.levers() for each in known if each and each.command in names), None)


def object_in(env: Mapping[str, str], variable: str) -> Json:
    """Return the JSON object that the user has put in a variable, which we add to."""
    try:
        found = json.loads(env.get(variable, "").strip() or "{}")
    except ValueError:
        found = None
    if not isinstance(found, dict):
        raise Failure("unguardable", f"acptree must add its hook to {variable}, which is not a plain JSON object.")
    return found
