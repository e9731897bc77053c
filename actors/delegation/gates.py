"""The gate of a delegate that has both a calling thread and the guards of `acptree mcp` itself."""

from collections.abc import Callable

import attrs

from acptree.actors.session.features.permissions.gate import strictest
from acptree.protocol.calls import Call
from acptree.runtimes.interface.gate import Gate
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.sandbox import Sandbox


@attrs.define
class BothGates:
    """Implements `Gate`. A call must pass both, and is asked about at most once."""

    _callers: Gate
    own: Gate = attrs.field(init=False)  # set once the delegate's session is there

    @property
    def mode(self) -> Mode:
        return strictest(self._callers.mode, self.own.mode)

    @property
    def sandbox(self) -> Sandbox | None:
        return self.own.sandbox

    @property
    def keeps_mode(self) -> bool:
        return self._callers.keeps_mode or self.own.keeps_mode

    @property
    def guarded(self) -> bool:
        return self._callers.guarded or self.own.guarded

    async def judge(self, call: Call, before_asking: Callable[[], None] = lambda: None) -> str | None:
        # What our own gate asks goes to the caller's gate first, so that must then not be asked a second time.
        first = self._callers.judge if await self.own.passes(call) else self._callers.denial
        return await first(call) or await self.own.judge(call, before_asking)

    async def denial(self, call: Call) -> str | None:
        return await self._callers.denial(call) or await self.own.denial(call)

    async def deny_rules(self) -> list[str]:
        return list(dict.fromkeys([*await self._callers.deny_rules(), *await self.own.deny_rules()]))

    async def passes(self, call: Call) -> bool:
        return await self._callers.passes(call) and await self.own.passes(call)
