"""The adapter's end of our extension, `hook.mjs`: what it knows of the session, and the settings that it is given."""

from collections.abc import Callable

import attrs
import trio

from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.interface.gate import Gate
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.pi_rpc.client import PiClient
from acptree.runtimes.pi_rpc.messages import Memory, Patch, SessionFacts, Settings

CHANNEL = "acptree"
COMMAND = f"{CHANNEL}-relay"


class Hook:
    """Our extension in one process, as the adapter sees it."""

    def __init__(self, client: PiClient, gate: Gate, wanted: Callable[[], Settings]) -> None:
        self.loaded = False
        self.session = SessionFacts()
        self.patches: dict[Patch, bool] = {}  # whether each that has been tried went in
        self.place: str | None = None  # in the tree, where the extension is to go
        self.trust_folder: str | None = None  # where it is to record trust, once the user has agreed
        self.memory = Memory()  # as it was last reported
        self.holds_remark = False  # one that the model may not have read yet
        self._client = client
        self._gate = gate
        self._wanted = wanted
        self._fetched = Settings()  # those that the extension has
        self._updating = trio.StrictFIFOLock()

    @property
    def guards_every_session(self) -> bool:
        """Return whether the gate also holds in a session that has not loaded the extension, as a subagent's."""
        return self.patches.get(Patch.GATE, False)

    def fetch(self) -> Settings:
        self._fetched = self._settings()
        return self._fetched

    def _settings(self) -> Settings:
        return attrs.evolve(self._wanted(), gate=self._gate.guarded)

    async def update(self) -> None:
        """Have the extension fetch the settings if they have changed. Raises if that leaves a needed gate open."""
        async with self._updating:
            # Where it is not loaded, its command would go to the model as text.
            if self.loaded and self._fetched != self._settings():
                await self._client.request("prompt", message=f"/{COMMAND}")
            if self._gate.guarded and not (self.loaded and self._fetched.gate):
                raise self.missing()

    async def rewind(self, place: str) -> None:
        if not self.loaded:
            raise Failure("gateMissing", f"{self._client.title} has not loaded acptree's extension.")
        self.place = place
        try:
            await self._client.work("prompt", None, message=f"/{CHANNEL}-rewind")
        finally:
            self.place = None

    async def record_trust(self, agent_folder: str) -> bool:
        """Have the engine record that the user trusts the project. False if it has not."""
        self.trust_folder = agent_folder
        try:
            await self._client.request("prompt", message=f"/{CHANNEL}-trust")
        finally:
            self.trust_folder = None
        return self.session.trusted

    async def remark(self, text: str) -> bool:
        if self.loaded:
            self.holds_remark = True
            await self._client.request("prompt", message=f"/{CHANNEL}-remark {text}")
        return self.loaded

    async def ask_memory(self) -> Memory:
        self.memory = Memory()
        if self.loaded:
            await self._client.request("prompt", message=f"/{CHANNEL}-memory")
        return self.memory

    def missing(self) -> Failure:
        title = self._client.title
        mode = self._gate.mode
        without_mode = "the sandbox" if self._gate.sandbox else "the deny rules"
        wanted = without_mode if mode is Mode.FULL else f"`{mode.value}` mode"
        return Failure(
            "gateMissing",
            f"{title} has not loaded acptree's extension, so {wanted} cannot be enforced. "
            f"Update {title} or reinstall acptree, and open the thread again.",
        )
