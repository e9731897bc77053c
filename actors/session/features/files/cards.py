"""Spans for an engine that does not wait for us, taken from the cards of its tool calls as they arrive."""

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import attrs

from acptree.actors.session.features.files.access import JournalAccess
from acptree.actors.session.features.files.recording import Recording
from acptree.actors.session.in_order import InOrder
from acptree.project import reported_edits
from acptree.project.journal import Call, with_missing_folders
from acptree.project.named_files import Named
from acptree.project.paths import true_path
from acptree.project.records import Cause
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.text import coded, is_path
from acptree.supervision.actor import Actor
from acptree.supervision.blocking import off_loop
from acptree.supervision.timer import Timer

# A tool may have been at work for this long when its card arrives.
LAG_SECONDS = 0.5
# An edit that a hook has announced counts for this long without a card. One that fails early never gets any.
# While a subagent runs whose calls have no cards, it counts until that ends.
CARD_SECONDS = 2
# Between two tools the files are looked at this often, or less often if that would take more than this share of time.
LOOK_SECONDS = 0.2
LOOKING_SHARE = 0.05

EDITING = (ev.ToolKind.EDIT, ev.ToolKind.DELETE, ev.ToolKind.MOVE)
_HARMLESS = (ev.ToolKind.READ, ev.ToolKind.SEARCH, ev.ToolKind.THINK, ev.ToolKind.FETCH, ev.ToolKind.SWITCH_MODE)
# Codex shows a command such as `find -delete` as a search or a read, without its text. Only the tool's name tells.
_SHELL_TOOLS = ("exec_command", "write_stdin")
# OpenCode shows a subagent as thinking, under this title at first. The subagent's own calls have no cards.
_SUBAGENT_TITLE = "task"


def edited_paths(card: ev.ToolCall) -> list[str]:
    named = [place.path for place in card.locations or ()] if card.kind in EDITING else []
    named += [each.path for each in card.content or () if isinstance(each, ev.Diff)]
    return list(dict.fromkeys(filter(is_path, named)))


@attrs.define
class _OpenCard:
    card: ev.ToolCall
    calls: list[Call] = attrs.Factory(list)  # all the spans that the card has had
    current: Call | None = None
    is_answered: bool = False
    # A command that has outlived its turn. A span of it would take in the user's saves and the later turns.
    is_job: bool = False
    hides_calls: bool = False  # It stands for a subagent's calls, so any question may be one of theirs.
    has_cardless_calls: bool = False  # Those calls have no cards either.
    announced: Sequence[str] = ()  # the files that the agent's hook has named before the edit
    announced_at: float = 0
    subagents: Sequence[str] = ()  # the cards with cardless calls that were open then
    card_due: float | None = None  # It is set for as long as only that hook has told of the call.

    @property
    def has_started(self) -> bool:
        """Whether the call is known to be past waiting for its turn or for the user."""
        return self.is_answered or bool(self.card.background) or self.card.status not in (None, ev.ToolStatus.PENDING)


class Cards:
    def __init__(
        self, session: Actor, access: JournalAccess, recording: Recording, named_by: Callable[[ev.ToolCall], Named]
    ) -> None:
        self.has_edit_hook = False  # whether an edit is announced before it runs, so that its card begins no span
        self._named_by = named_by
        self._access = access
        self._recording = recording
        self._open: dict[str, _OpenCard] = {}
        self._asking: set[str] = set()  # the ids of the calls that wait for the user
        self._in_order = InOrder(session)
        self._in_turn = False
        self._next_look = Timer(session.beside, lambda: session.beside(self._look))

    async def begin_turn(self) -> None:
        self._in_turn = True
        await self._recording.watch_turn()
        self._next_look.start(LOOK_SECONDS)

    async def _look(self) -> None:
        """Record what has changed while no tool runs, and schedule the next look.

        A card comes too late to show what its tool began with, so a save of the user's must be seen beforehand.
        """
        began = time.monotonic()
        until = time.time() - LAG_SECONDS
        self._pause_cardless(due_by=began)
        if self._in_turn and not any(opened.current for opened in self._open.values()):
            await self._recording.catch_up(until)
        if self._in_turn:
            self._next_look.start(max(LOOK_SECONDS, (time.monotonic() - began) / LOOKING_SHARE))

    async def before_edit(self, card_id: str, tool: str, paths: Sequence[str]) -> None:
        """Begin the span of an edit at exactly the right moment. The engine waits for this method."""
        self.has_edit_hook = True
        card = ev.ToolCall(card_id, title=tool, kind=ev.ToolKind.EDIT)
        opened = self._open.setdefault(card_id, _OpenCard(card, card_due=math.inf))
        opened.announced = paths
        opened.announced_at = time.time()
        opened.subagents = [each.card.id for each in self._open.values() if each.has_cardless_calls]
        self._begin(opened, None)
        try:
            await self.drained()
        finally:
            if opened.card_due:
                opened.card_due = time.monotonic() + CARD_SECONDS

    def take_in_paths(self, card_id: str, paths: Sequence[str]) -> None:
        """Have an edit's span cover further files than were announced. A hook of the user's has then changed it."""
        opened = self._open.get(card_id)
        if not (opened and opened.announced):
            return
        known = set(map(os.path.normpath, opened.announced))
        further = [path for path in paths if os.path.isabs(path) and os.path.normpath(path) not in known]
        if further:
            opened.announced = (*opened.announced, *further)
            if opened.current:
                self._begin(opened, opened.announced_at)

    def _pause_cardless(self, due_by: float) -> None:
        for opened in self._open.values():
            if opened.card_due and opened.card_due <= due_by and not self._may_be_in_subagent(opened):
                self._pause(opened)

    def _may_be_in_subagent(self, opened: _OpenCard) -> bool:
        return any(card_id in self._open for card_id in opened.subagents)

    def observe(self, card: ev.ToolCall) -> None:
        """Begin or end a call's span according to its card. `card` is the whole card as it now stands."""
        final = card.status is not None and card.status.final
        if card.id in self._open or not _is_harmless(card):
            hides = _hides_calls(card)
            opened = self._open.setdefault(card.id, _OpenCard(card, hides_calls=hides, has_cardless_calls=hides))
            is_news = not opened.announced and _scope(opened.card) != _scope(card)
            opened.card = card
            opened.card_due = None
            self.take_in_paths(card.id, edited_paths(card))
            if card.status is ev.ToolStatus.COMPLETED and self._awaits_hook(opened):
                self.has_edit_hook = False  # The agent's settings have turned hooks off.
            if (opened.current is None or is_news) and self._may_be_at_work(opened):
                self._begin(opened, time.time() - LAG_SECONDS)
            if final:
                self._end(self._open.pop(card.id))
        if final and card.id in self._asking:
            self._asking.remove(card.id)
            self._resume(time.time())

    def stands_for_calls(self, card_id: str | None) -> None:
        """Take note that a card is that of a subagent, whose calls have spans of their own."""
        if card_id in self._open:
            self._open[card_id].hides_calls = True

    def _may_be_at_work(self, opened: _OpenCard) -> bool:
        """Return whether a call needs a span. An agent shows the cards of calls that queue behind a question."""
        card = opened.card
        final = card.status is not None and card.status.final
        # The files of an edit are often named only in a later update.
        awaits_files = card.kind is ev.ToolKind.EDIT and not (edited_paths(card) or opened.announced or final)
        is_early = awaits_files or self._awaits_hook(opened)
        is_queued = bool(self._asking) and (opened.hides_calls or not opened.has_started)
        return not (is_early or is_queued or opened.is_job or card.id in self._asking)

    def _awaits_hook(self, opened: _OpenCard) -> bool:
        return (
            self.has_edit_hook and opened.card.kind is ev.ToolKind.EDIT and not (opened.announced or opened.is_answered)
        )

    def asking(self, card_id: str) -> None:
        """Pause the span of a call that waits for the user, and of those behind it. What changes now is not theirs."""
        self._asking.add(card_id)
        for opened in self._open.values():
            if not self._may_be_at_work(opened):
                self._pause(opened)

    async def answered(self, card_id: str) -> None:
        """Resume the spans that a question has paused.

        The engine waits for this method, so they can begin at exactly the right moment.
        """
        self._asking.discard(card_id)
        opened = self._open.get(card_id)
        if opened:
            opened.is_answered = True
            self._begin(opened, None)
        self._resume(None)
        if self._open:
            await self.drained()

    def _resume(self, since: float | None) -> None:
        for opened in self._open.values():
            is_over = opened.card_due and not self._may_be_in_subagent(opened)
            if opened.current is None and not is_over and self._may_be_at_work(opened):
                self._begin(opened, since)

    def end_turn(self, *, everything: bool, hooks: bool) -> None:
        """End the spans of the turn's calls, and with `everything` also those of agents in the background.

        `hooks` says that the engine's own hooks may have run just before the end of its turn.
        """
        self._in_turn = False
        self._asking.clear()
        for card_id, opened in list(self._open.items()):
            if everything or not opened.card.background:
                self._end(self._open.pop(card_id))
            elif opened.card.kind is ev.ToolKind.EXECUTE:
                opened.is_job = True
                self._pause(opened)
        if hooks:
            since = time.time() - LAG_SECONDS
            call = self._recording.new_call(Cause.COMMAND, "the turn was ending", whole_tree=True, since=since)
            self._in_order.put(partial(self._recording.begin, call))
            self._in_order.put(partial(self._recording.end, call))

    async def drained(self) -> None:
        await self._in_order.mark().wait()

    def _begin(self, opened: _OpenCard, since: float | None) -> None:
        during, paths = _scope(opened.card)
        paths += opened.announced
        whole_tree = opened.card.kind is not ev.ToolKind.EDIT or not paths
        call = self._recording.new_call(Cause.COMMAND, during, whole_tree=whole_tree, since=since)

        async def begin() -> None:
            named = await off_loop(lambda: with_missing_folders(map(true_path, paths)), abandon=True)
            call.span = attrs.evolve(call.span, paths=named)
            # The command may have run already, so no copy of these can be trusted. They are only to be named.
            by_command = await off_loop(self._named_by, opened.card, abandon=True)
            call.further = by_command.files | by_command.further
            await self._recording.begin(call)

        self._in_order.put(begin)
        self._pause(opened)
        opened.current = call
        opened.calls.append(call)

    def _pause(self, opened: _OpenCard) -> None:
        if opened.current:
            self._in_order.put(partial(self._recording.end, opened.current))
        opened.current = None

    def _end(self, opened: _OpenCard) -> None:
        async def confirm() -> None:
            with suppress(Failure):
                await self._access.use(partial(reported_edits.confirm, calls=opened.calls, diffs=diffs))

        if opened.hides_calls:
            self._pause_cardless(due_by=math.inf)
        self._pause(opened)
        diffs = _diffs(opened.card)
        if diffs and opened.card.status is ev.ToolStatus.COMPLETED:
            self._in_order.put(confirm)


def _diffs(card: ev.ToolCall) -> list[ev.Diff]:
    """Return what a card says it has changed. OpenCode's `write` has no diff, but its input has the whole text."""
    diffs = [each for each in card.content or () if isinstance(each, ev.Diff) and is_path(each.path)]
    match card.input:
        case {"filePath": str(path), "content": str(text)} if not diffs and is_path(path) and os.path.isabs(path):
            return [ev.Diff(path, None, text)]
    return diffs


def _is_harmless(card: ev.ToolCall) -> bool:
    """Return whether a call changes no file. The kind of one that runs a shell command is only its agent's guess."""
    has_command = isinstance(card.input, dict) and ("command" in card.input or "cmd" in card.input)
    runs_shell = has_command or card.terminal is not None or card.name in _SHELL_TOOLS
    return card.kind in _HARMLESS and not (runs_shell or _hides_calls(card))


def _hides_calls(card: ev.ToolCall) -> bool:
    return card.kind is ev.ToolKind.THINK and card.title == _SUBAGENT_TITLE


def _scope(card: ev.ToolCall) -> tuple[str, list[str]]:
    return f"{coded(card.title or 'a tool')} ran", edited_paths(card)
