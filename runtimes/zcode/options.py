"""A loaded session's permission mode, model and effort: setting them, and following the engine when it does."""

from collections.abc import Callable
from typing import Any

import trio
from attrs import evolve

from acptree.protocol.events import Choice, Option, Options
from acptree.protocol.jsonrpc.errors import Failure, invalid_params
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.structure import lenient
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.zcode.client import ZCodeClient
from acptree.runtimes.zcode.models import Model, model_id, pickers, read_levels, read_models, to_json
from acptree.runtimes.zcode.modes import BY_NATIVE_NAME, NATIVE_NAME, Permissions
from acptree.runtimes.zcode.records import Selection, SessionUpdate, Settings, Snapshot


class EngineOptions:
    """The model, level and mode of one process.

    `mode` is one that the user may have. If the engine goes to another, it is brought back.
    """

    def __init__(
        self, client: ZCodeClient, thread_id: str, permissions: Permissions, changed: Callable[[], None]
    ) -> None:
        self.mode = permissions.start
        self.models: dict[str, Model] = {}
        self.current: Selection | None = None
        self._client = client
        self._about = {"sessionId": thread_id}
        self._offered = permissions.offered
        self._changed = changed
        self._other_levels: tuple[Choice, ...] = ()  # of a model that lists none itself
        self._switching = trio.StrictFIFOLock()

    @property
    def model(self) -> Model | None:
        return self.models.get(model_id(self.current)) if self.current else None

    @property
    def pickers(self) -> Options:
        modes = tuple(
            Choice(NATIVE_NAME[mode], mode.label, mode.description, alias=mode.value) for mode in self._offered
        )
        levels = (self.model and self.model.levels) or self._other_levels
        mode = Option("mode", "Mode", "mode", NATIVE_NAME[self.mode], modes)
        return Options((mode, *pickers(self.models, self.current, levels)))

    @property
    def preferences(self) -> Json:
        return {"mode": NATIVE_NAME[self.mode], **({"model": to_json(self.current)} if self.current else {})}

    async def open(self, settings: Settings, mode: Mode, remembered: Selection | None) -> None:
        """Take over a session that was just created or resumed. Only that snapshot lists every model."""
        self.models = read_models(settings.models)
        self._read(settings)
        # Always, because a resume restores the plan flag without saying so.
        await self._enter(mode)
        if remembered and self.current is None and model_id(remembered) not in self.models:
            # The engine resumes without a model that has gone. To choose another is the user's decision.
            self.current = remembered
            return
        wanted = remembered if remembered and model_id(remembered) in self.models else self.current
        model = self.models.get(model_id(wanted)) if wanted else next(iter(self.models.values()), None)
        if model and model.levels:
            await self._select(model.at(wanted.level if wanted else None))
        elif model and model is not self.model:
            await self._select(model.at(None))

    async def choose(self, option_id: str, value: str) -> None:
        option = next((option for option in self.pickers.options if option.id == option_id), None)
        if option is None or all(choice.value != value for choice in option.choices):
            raise invalid_params(f"{value!r:.200} is not a choice for {option_id!r:.200}.")
        if option_id == "mode":
            await self._enter(BY_NATIVE_NAME[value])
        elif option_id == "model" and value != option.value:
            if value not in self.models:
                raise invalid_params("That model is no longer available.")
            await self._select(self.models[value].at(None))
        elif option_id == "effort" and self.model and self.model.levels:
            await self._select(self.model.at(value))
        elif option_id == "effort":
            self._read(await self._set("setThoughtLevel", thoughtLevel=value, persistAsWorkspaceLastUsed=False))
        self._changed()

    def follow(self, settings: Settings) -> None:
        """Take the settings that the engine announces after each change of state."""
        if settings.model:
            self._read(settings)
            if not self._switching.locked():
                self._changed()

    def follow_mode(self, change: SessionUpdate) -> bool:
        """Take a change of mode. True if it is not allowed to stand, and `reassert` must undo it."""
        if self._switching.locked() and change.source == "command":
            return False
        beneath = BY_NATIVE_NAME.get(change.mode)
        if change.plan_enabled or beneath is Mode.PLAN:
            self.mode = Mode.PLAN
            # Plan is a flag over another mode, and over `yolo` it lets MCP tools run unasked.
            stands = beneath not in (Mode.FULL, None)
        else:
            stands = beneath in self._offered
            if stands:
                self.mode = BY_NATIVE_NAME[change.mode]
        self._changed()
        return not stands

    async def reassert(self) -> None:
        await self._enter(None)

    async def _enter(self, mode: Mode | None) -> None:
        async with self._switching:
            mode = mode or self.mode
            steps = (Mode.ASK, Mode.PLAN) if mode is Mode.PLAN else (mode,)
            try:
                for step in steps:
                    name = NATIVE_NAME[step]
                    now = (await self._set("setMode", mode=name)).mode
                    # A snapshot shows only the mode beneath the plan flag.
                    if step is not Mode.PLAN and now != name:
                        raise Failure("zcodeMode", f"ZCode was told to enter {name} mode, and is in {now!r:.40}.")
                    self.mode = step
            finally:
                self._changed()

    async def _select(self, selection: Selection) -> None:
        if selection != self.current:
            self._read(await self._set("setModel", model=to_json(selection), persistAsWorkspaceLastUsed=False))

    async def _set(self, method: str, **params: Any) -> Settings:
        return lenient(Snapshot, await self._client.call(f"session/{method}", self._about | params)).settings

    def _read(self, settings: Settings) -> None:
        self.current = settings.model
        self._other_levels = read_levels(settings.levels if settings.thinks else ())
        if self.current and not self.current.level:
            self.current = evolve(self.current, level=(settings.thinks and settings.level) or None)
