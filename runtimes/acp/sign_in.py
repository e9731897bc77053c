"""What an editor has set up in one process of an agent, which the process of each thread needs too."""

from typing import Any
from weakref import WeakKeyDictionary

from acptree.runtimes.acp.process import AgentProcess
from acptree.runtimes.interface.session import Channel


class SignIn:
    """The login and the providers that an editor has set up. They can hold credentials, so they stay in memory."""

    def __init__(self) -> None:
        self._login: dict[str, Any] | None = None
        self._providers: list[tuple[str, Any]] = []
        self._statuses: WeakKeyDictionary[Channel, Any] = WeakKeyDictionary()  # the last that each editor was told

    def pass_on(self, editor: Channel, method: str, params: Any) -> None:
        """Pass an agent's notification on to an editor.

        Each of the agent's processes says who is signed in, so a status that the editor already has is dropped.
        """
        if method == "auth/status_update":
            if self._statuses.get(editor) == params:
                return
            self._statuses[editor] = params
        editor.notify(method, params)

    def succeeded(self, method: str, params: Any) -> None:
        if method in ("authenticate", "logout"):
            self._login = params if method == "authenticate" else None
        elif method in ("providers/set", "providers/disable"):
            self._providers.append((method, params))

    async def prepare(self, agent: AgentProcess) -> None:
        # A login that carries a key or a gateway is not stored by the agent. Any other might open a browser again.
        if self._login and "_meta" in self._login:
            await self.repeat(agent)
        for method, params in self._providers:
            await agent.control(method, params)

    async def repeat(self, agent: AgentProcess) -> bool:
        """Sign in as the editor last did. Return False if it has not signed in."""
        if self._login:
            await agent.control("authenticate", self._login)
        return bool(self._login)
