"""A session's one table of slash commands, and the menu that shows it."""

import enum
from collections.abc import Iterable, Iterator
from textwrap import shorten
from typing import NamedTuple

from attrs import define, field

from acptree.actors.session.features.features import Features
from acptree.actors.session.thread import Thread
from acptree.protocol import events as ev
from acptree.runtimes.interface.commands import OwnCommand
from acptree.runtimes.interface.delegation import is_a_caller
from acptree.runtimes.interface.turn import Turn

RESTART = ev.Command("restart", "Start the agent again on this thread, keeping its history")
HELP = ev.Command("help", "List this thread's commands")
LONGEST_DESCRIPTION = 120  # That of a skill can fill a screen.


class Source(enum.IntEnum):
    """Where a command comes from. Of two commands with one name, the one from the earlier source runs."""

    SESSION = enum.auto()  # /help, /restart and the pickers, which the user needs whatever the engine does
    FOR_ENGINE = enum.auto()  # what we run in the engine's place
    ENGINE = enum.auto()  # what the engine offers, the user's own commands among them
    FEATURE = enum.auto()
    UNLISTED = enum.auto()


class Row(NamedTuple):
    command: ev.Command
    source: Source
    own: OwnCommand | None = None  # None for a command that is sent to the engine as a prompt


@define(eq=False)
class Commands:
    _thread: Thread
    _features: Features
    _offered: list[Row] = field(init=False, factory=list)

    def offer(self, menu: ev.Commands) -> None:
        """Take note of the commands that the engine offers, except names with a space, which nobody could type."""
        self._offered = [Row(each, Source.ENGINE) for each in menu.commands if each.name.split() == [each.name]]
        self.show_menu()

    def show_menu(self) -> None:
        self._thread.subscribers.emit(ev.Commands(tuple(row.command for row in self._listed())))

    def _listed(self) -> list[Row]:
        return [row for row in _rows_that_run(self._rows()).values() if row.source is not Source.UNLISTED]

    def find(self, turn: Turn) -> Row | None:
        """Return the row of the command that a prompt invokes, if acptree runs that command itself."""
        if turn.command_with_mentions is None:
            return None
        controller = self._thread.subscribers.controller
        if controller and is_a_caller(controller.offers):
            return None  # A model must not change the mode, the rules or a limit.
        fitting = (row for row in self._rows() if turn.command or row.own is None or row.own.takes_mentions)
        row = _rows_that_run(fitting).get(turn.command_with_mentions[0])
        return row if row and row.own else None

    async def run(self, own: OwnCommand, turn: Turn) -> bool:
        """Run a command and show its answer. Return False if the prompt is to go to the engine all the same."""
        if not own.may_refuse:
            turn.accept(None)
        answer = await own.run(turn)
        if answer is None:
            return False
        turn.accept(None)
        for notice in turn.left_behind():
            self._thread.subscribers.emit(notice)
        if turn.argument and own.listed and not own.command.hint:
            unused = f"/{own.command.name} takes no text, so what came after it was not used or sent to the model."
            self._thread.subscribers.emit(ev.warning(unused))
        self._thread.subscribers.emit(ev.reply(answer) if isinstance(answer, str) else ev.reply(*answer))
        return True

    def _rows(self) -> Iterator[Row]:
        yield from self._offered
        for own in self._thread.engine.own_commands:
            yield Row(own.command, Source.FOR_ENGINE if own.listed else Source.UNLISTED, own)
        for feature in self._features.all:
            for own in feature.commands:
                yield Row(own.command, Source.FEATURE, own)
        listing = OwnCommand(HELP, self._help, takes_mentions=True)
        for own in (listing, OwnCommand(RESTART, self._restarted), *self._features.settings.pickers):
            yield Row(own.command, Source.SESSION, own)

    async def _help(self, turn: Turn) -> str:
        """Answer /help with the menu, in which acptree's commands come before the engine's."""
        rows = sorted(self._listed(), key=lambda row: row.command.name)
        sections = {
            "acptree's commands": [row.command for row in rows if row.own],
            f"{self._thread.runtime.features.title}'s commands": [row.command for row in rows if not row.own],
        }
        listed = ((title, "\n".join(map(_in_a_list, commands))) for title, commands in sections.items())
        return "\n\n".join(f"{title}:\n\n{lines}" for title, lines in listed if lines)

    async def _restarted(self, turn: Turn) -> str:
        """Answer /restart, which the machine has carried out before this turn."""
        return f"{self._thread.runtime.features.title} was started again."


def _in_a_list(command: ev.Command) -> str:
    hint = command.hint or ""
    typed = f"/{command.name} {f'[{hint}]' if hint[:1].isalnum() else hint}".rstrip()
    about = shorten(command.description, LONGEST_DESCRIPTION, placeholder=" …")
    return f"- `{typed.replace('`', '')}` {about}".rstrip()


def _rows_that_run(rows: Iterable[Row]) -> dict[str, Row]:
    """Return the row that runs for each name, in the order of the menu."""
    table: dict[str, Row] = {}
    for row in rows:
        earlier = table.get(row.command.name)
        if earlier is None or row.source < earlier.source:
            table.pop(row.command.name, None)
            table[row.command.name] = row
    return table
