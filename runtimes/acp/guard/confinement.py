"""How one process of another ACP agent is kept in its thread's sandbox, or in its own."""

import shlex
from collections.abc import Callable, Mapping

from acptree.protocol import events as ev
from acptree.protocol.calls import Call
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json, besides
from acptree.protocol.questions import Permission
from acptree.runtimes.acp.guard.hook_server import HookCall
from acptree.runtimes.acp.guard.levers import Levers
from acptree.runtimes.interface.guards import Sandboxing
from acptree.runtimes.interface.sandbox import Sandbox
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.spawn import Launch


class Confinement:
    def __init__(self, sandbox: Sandbox, levers: Levers | None, title: str, emit: Callable[[ev.Event], None]) -> None:
        """Raises a Failure if the agent can be kept in neither."""
        if levers is None or levers.sandbox is Sandboxing.NEVER:
            raise Failure("unguardable", Sandboxing.NEVER.in_words(title))
        self.is_agents_own = levers.sandbox is Sandboxing.ITS_OWN
        self.instructions = None if self.is_agents_own else sandbox.instructions
        self._sandbox = sandbox
        self._levers = levers
        self._variables: Mapping[str, str] = {}
        if self.is_agents_own:
            emit(ev.warning(levers.sandbox.in_words(title)))

    async def variables(self, launch: Launch) -> Mapping[str, str]:
        self._variables = await off_loop(self._levers.confining, launch.env, self._sandbox)
        return self._variables

    def opening(self, params: Json) -> Json:
        return self._levers.confined(params, self._variables)

    async def after(self, asked: HookCall, call: Call) -> str | None:
        """Return the note for the result of a call that has ended, if there is one."""
        if call.command is None or self.is_agents_own:
            return None
        return await self._sandbox.after(has_run=not asked.has_failed)

    async def answer(self, question: Permission) -> str | None:
        """Answer an agent that is in its own sandbox. It asks only to leave that, which no approval or rule allows."""
        return question.yes if await self._sandbox.lets_out(question.tool) else question.no

    def terminal(self, params: Json) -> Json:
        """Return a `terminal/create` whose command is confined. Its variables are set only once it is inside."""
        words = list(map(str, [params["command"], *(params.get("args") or ())]))
        variables = [f"{each.get('name')}={each.get('value')}" for each in params.get("env") or ()]
        inner = ["/usr/bin/env", "--", *variables, "/bin/sh", "-c", shlex.join(words) if words[1:] else words[0]]
        return {**besides(params, "env"), "command": str(self._sandbox.program), "args": inner}
