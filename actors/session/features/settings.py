"""A thread's options: their pickers as slash commands, and what carries over when its engine is started again."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from acptree.actors.session import choices
from acptree.actors.session.features.feature import Feature
from acptree.actors.session.features.permissions import gate
from acptree.actors.session.thread import Thread
from acptree.protocol import events as ev
from acptree.protocol.acp.terminals import Terms
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.runtimes.interface.commands import OwnCommand
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.turn import Turn

# For editors without pickers: each command by the category of the option that it sets.
PICKERS = {
    "model": ev.Command("model", "Show or choose the model", "model"),
    "thought_level": ev.Command("thinking", "Show or choose the thinking level", "level"),
    "mode": ev.Command("mode", "Show or choose the permission mode", "mode"),
}


class Settings(Feature):
    """The feature that keeps a thread's options.

    A quiet start, as after a sleep, repeats no notice and shows no option before it has been put back.
    """

    def __init__(self, thread: Thread, permissions: gate.Permissions) -> None:
        super().__init__(thread)
        self._permissions = permissions
        self._engines_own = ev.Options(())
        self._is_starting = False
        self._is_quiet = False
        self._before_start = ev.Options(())
        self._unshown: ev.Options | None = None
        self._start_notices: set[ev.Notice] = set()

    def event_passes(self, event: ev.Event) -> Sequence[ev.Event]:
        match event:
            case ev.Options(options):
                self._engines_own = event
                whole = ev.Options((*options, *self._permissions.options()))
                self._unshown = whole if self._is_starting and self._is_quiet else None
                return () if self._unshown else (whole,)
            case ev.Notice() if self._is_starting:
                is_repeated = event in self._start_notices
                self._start_notices.add(event)
                return () if self._is_quiet and is_repeated else (event,)
            case ev.Title():
                self.thread.actor.touch()
        return (event,)

    async def choose(self, option_id: str, value: str) -> None:
        """Set an option to one of its exact values, while the engine runs."""
        if self._permissions.keeps_mode and option_id == gate.OPTION:
            await self._permissions.choose(Mode(value))
            for event in self.event_passes(self._engines_own):
                self.thread.subscribers.emit(event)
            if self.thread.delegation:
                await self.thread.delegation.confine()
        else:
            await self.thread.engine.set_option(option_id, value)

    async def meet(self, terms: Terms) -> None:
        """Give the thread a run's model and mode, whatever the prompts ahead of that run have chosen."""
        if terms.model:
            await self.thread.engine.refresh_options()
        for option in self.thread.snapshot.options.options:
            value = option.value
            if option.category == "model" and terms.model:
                value = choices.resolve(option, terms.model).value
            elif option.category == "mode" and {terms.mode, value} <= {mode.value for mode in Mode}:
                value = gate.strictest(Mode(terms.mode), Mode(value)).value
            if value != option.value:
                await self.choose(option.id, value)

    # Starting the engine again

    def begin_start(self, *, quietly: bool) -> None:
        self._is_starting = True
        self._is_quiet = quietly
        self._before_start = self.thread.snapshot.options
        self._unshown = None

    async def finish_start(self) -> None:
        """Give the engine the options of the one before it, even those that it never stored."""
        lost = []
        for wanted in self._before_start.options:
            now = self._current(wanted.id)
            if now and now.value != wanted.value and any(choice.value == wanted.value for choice in now.choices):
                with suppress(RpcError):
                    await self.choose(wanted.id, wanted.value)
            now = self._current(wanted.id)
            if self._is_quiet and now and now.value != wanted.value:
                lost.append(f"{wanted.name} is now {now.value}, since {wanted.value} is no longer available.")
        self._is_starting = False
        if self._unshown:
            self.thread.subscribers.emit(self._unshown)
        for text in lost:
            self.thread.subscribers.emit(ev.warning(text))

    def _current(self, option_id: str) -> ev.Option | None:
        options = self._unshown or self.thread.snapshot.options
        return next((each for each in options.options if each.id == option_id), None)

    # Pickers

    @property
    def pickers(self) -> list[OwnCommand]:
        """Return the commands for the options that the thread has. They give way to no other."""
        return [
            OwnCommand(PICKERS[option.category], partial(self._pick, option), may_refuse=True)
            for option in self.thread.snapshot.options.options
            if option.category in PICKERS
        ]

    async def _pick(self, option: ev.Option, turn: Turn) -> str:
        await self.thread.engine.refresh_options()
        option = self.thread.snapshot.option(option.id) or option
        if not turn.argument:
            rows = [_row(choice, is_current=choice.value == option.value) for choice in option.choices]
            return f"{option.name}:\n\n" + "\n".join(rows)
        choice = choices.resolve(option, turn.argument)
        await self.choose(option.id, choice.value)
        return f"Set {option.name} to `{choices.word(choice)}`."


def _row(choice: ev.Choice, *, is_current: bool) -> str:
    row = f"- `{choices.word(choice)}`"
    return f"{row} (current)" if is_current else row
