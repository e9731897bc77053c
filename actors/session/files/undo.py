"""/diff, /undo and /redo."""

import os
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import attrs

from acptree.actors.session.files.checkpoints import Checkpoints
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, invalid_params
from acptree.protocol.text import fenced, printable
from acptree.runtimes.checkpoints import restore
from acptree.runtimes.checkpoints.store import Change, Store, StoredTurn
from acptree.runtimes.checkpoints.thread import ThreadCheckpoints
from acptree.runtimes.checkpoints.versions import LARGEST_FILE, Version
from acptree.runtimes.files import Conversation, StoredPrompt

MOST_NAMED = 100
MOST_DIFF_BYTES = 8 << 20

# Stored: the undos that can be redone, where the conversation has yet to go, and what the model has yet to be told.
UNDOS, PLACE, NOTE = "undos", "place", "note"

NOT_COVERED = (
    f"Ignored files and files over {LARGEST_FILE >> 20} MiB are not covered. "
    "Outside git, only the files that edit tools changed are."
)


@attrs.frozen
class _Chosen:
    """The last few turns."""

    count: int
    turns: list[StoredTurn]  # those of them that changed files
    first: StoredPrompt | None  # of a conversation that can go back
    forgotten: bool  # the checkpoints of some are no longer kept

    @property
    def words(self) -> str:
        return "the last turn" if self.count == 1 else f"the last {self.count} turns"


@attrs.frozen
class Undo:
    """`confirm` shows a card and asks about it. `unsaved` gives a file's text if the editor has another."""

    checkpoints: Checkpoints
    conversation: Conversation | None
    cwd: str
    emit: Callable[[ev.Event], None]
    confirm: Callable[[str, str], Awaitable[bool]]
    unsaved: Callable[[str], Awaitable[str | None]]

    async def diff(self, argument: str) -> str:
        chosen = await self._choose("diff", argument)
        net: dict[str, Change] = {}
        for change in (change for turn in chosen.turns for change in turn.changes):
            net[change.path] = change._replace(before=net.get(change.path, change).before)
        changes = [change for change in net.values() if change.before != change.after]
        diffs = await self.checkpoints.use(lambda thread: _diffs(thread.store, changes))
        if diffs:
            title, places = f"What {chosen.words} changed", tuple(ev.Location(diff.path) for diff in diffs)
            card = ev.ToolCall(f"diff-{os.urandom(6).hex()}", ev.ToolStatus.COMPLETED, title, None, ev.ToolKind.EDIT)
            self.emit(attrs.evolve(card, content=tuple(diffs), locations=places))
        unshown = {change.path for change in changes} - {diff.path for diff in diffs}
        summary = (
            f"{chosen.words.capitalize()} changed {_files(len(changes))}." if chosen.count else "There is no turn yet."
        )
        return _joined(
            summary, self._named("Not shown as diffs", unshown), *self._caveats(chosen.turns, chosen.forgotten)
        )

    async def undo(self, argument: str) -> str:
        chosen = await self._choose("undo", argument)
        if not chosen.count:
            return "There is nothing to undo."
        wanted = [Change(path, after, before) for turn in chosen.turns[::-1] for path, before, after in turn.changes]
        plan, first = await self._plan(wanted), chosen.first
        talk = f"The conversation goes back to before this prompt:\n\n{fenced(first.title)}" if first else ""
        caveats = self._caveats(chosen.turns, chosen.forgotten)
        if not await self.confirm(f"Undo {chosen.words}?", _joined(*self._listed(plan, done=False), talk, *caveats)):
            return "Nothing was undone."
        # The user may have gone on working while the question was open.
        plan = await self._plan(wanted)
        place = await self.conversation.place() if self.conversation and first else None
        undo = {"turns": [turn.id for turn in chosen.turns], "place": place, "at": time.time()}
        then = {PLACE: first.id} if first else {NOTE: self._note(f"undone {chosen.words} that changed files", plan)}
        await self._put_back(plan, chosen.turns, undone=True, at=None, then=then, undos=lambda undos: [*undos, undo])
        return _joined(f"Undid {chosen.words}. /redo takes that back.", *self._listed(plan), *caveats)

    async def redo(self, argument: str) -> str:
        if argument:
            raise invalid_params("/redo takes no argument. It takes back the last /undo.")
        undos, undone = await self.checkpoints.use(
            lambda thread: (thread.store.get(UNDOS), thread.store.turns(undone=True))
        )
        turns = [turn for turn in undone if undos and turn.id in undos[-1]["turns"]]
        if not undos or len(turns) < len(undos[-1]["turns"]):
            return "There is nothing to redo."
        plan = await self._plan([change for turn in turns for change in turn.changes])
        prompts = await self.conversation.prompts() if self.conversation else []
        # Going back there would drop the turns since, so then only the files return.
        returns = undos[-1]["place"] and not (prompts and prompts[-1].time > undos[-1]["at"])
        then = {PLACE: undos[-1]["place"]} if returns else {NOTE: self._note("redone changes that were undone", plan)}
        at = None if returns else time.time()
        await self._put_back(plan, turns, undone=False, at=at, then=then, undos=lambda undos: undos[:-1])
        stays = "The conversation has gone on since, and stays as it is." if undos[-1]["place"] and not returns else ""
        return _joined("Took the undo back.", *self._listed(plan), stays)

    async def finish(self) -> None:
        """Have the conversation follow the files, also after an adapter that was killed between the two."""
        if self.conversation and (place := await self.checkpoints.use(lambda thread: thread.store.get(PLACE))):
            try:
                await self.conversation.go_to(place)
            except Failure as failure:
                self.emit(ev.warning(f"The conversation stays as it is.\n{failure.message}"))
                told = "[The user has undone or redone changes to files. Read files again before you rely on them.]"
                await self.checkpoints.use(lambda thread: thread.store.set(NOTE, told))
            await self.checkpoints.use(lambda thread: thread.store.set(PLACE, None))

    async def note(self) -> str | None:
        """What the model has yet to be told."""
        return await self.checkpoints.use(lambda thread: thread.store.get(NOTE) or None)

    async def forget_note(self) -> None:
        await self.checkpoints.use(lambda thread: thread.store.set(NOTE, None))

    async def _choose(self, name: str, argument: str) -> _Chosen:
        if argument and not (argument.isdecimal() and 0 < len(argument) < 9 and int(argument)):
            raise invalid_params(f"/{name} takes a number of turns, not {argument!r:.100}.")
        count = int(argument or 1)
        turns, forgotten = await self.checkpoints.use(
            lambda thread: (thread.store.turns(), thread.store.get("forgotten"))
        )
        prompts = await self.conversation.prompts() if self.conversation else []
        if not prompts:
            return _Chosen(min(count, len(turns)), turns[-count:], None, count > len(turns) and bool(forgotten))
        at = max(0, len(prompts) - count)
        # A prompt's time is cut off at the millisecond.
        turns = [turn for turn in turns if turn.ended >= prompts[at].time + 0.001]
        # A prompt that was steered into a turn goes with that whole turn.
        while at and turns and turns[0].began < prompts[at].time:
            at -= 1
        return _Chosen(len(prompts) - at, turns, prompts[at], (forgotten or 0) >= prompts[at].time)

    async def _plan(self, wanted: list[Change]) -> restore.Plan:
        paths = list(dict.fromkeys(change.path for change in wanted))
        # Nobody has more files than this open, and each costs a request.
        typed_in = {path for path in paths[:1000] if await self.unsaved(path) is not None}
        return await self.checkpoints.use(lambda _: restore.plan(wanted, typed_in))

    async def _put_back(
        self,
        plan: restore.Plan,
        turns: list[StoredTurn],
        *,
        undone: bool,
        at: float | None,
        then: dict[str, str],
        undos: Callable[[list[Any]], list[Any]],
    ) -> None:
        def put_back(thread: ThreadCheckpoints) -> None:
            facts: dict[str, Any] = {**then, UNDOS: undos(thread.store.get(UNDOS) or [])[-100:]}
            facts[NOTE] = _joined(thread.store.get(NOTE) or "", then.get(NOTE, ""))
            thread.put_back(plan.steps, turns, undone=undone, at=at, then=facts)

        try:
            await self.checkpoints.use(put_back)
        except Failure as failure:
            raise Failure("checkpoint", f"Nothing was changed: {failure.message}") from None
        await self.finish()

    # Words

    def _note(self, what: str, plan: restore.Plan) -> str:
        return _joined(f"[The user has {what}. Read these files again before you rely on them.]", *self._listed(plan))

    def _listed(self, plan: restore.Plan, *, done: bool = True) -> list[str]:
        return [
            self._named(
                "Files put back" if done else "Files to put back", (step.path for step in plan.steps if step.after)
            ),
            self._named(
                "Files removed" if done else "Files to remove", (step.path for step in plan.steps if not step.after)
            ),
            self._named("Left alone, since somebody has changed them", plan.left_alone),
            "" if plan.steps else "No file changes.",
        ]

    def _caveats(self, turns: list[StoredTurn], forgotten: bool) -> list[str]:
        uncovered = (path for turn in turns for path in turn.not_covered)
        return [
            self._named("Left alone, since they were not kept or changed while no tool ran", uncovered),
            "The checkpoints of the oldest of these turns are no longer kept." * forgotten,
            NOT_COVERED,
        ]

    def _named(self, heading: str, paths: Iterable[str]) -> str:
        inside = os.path.join(os.path.realpath(self.cwd), "")
        names = [printable(path.removeprefix(inside) or "./").replace("\n", "\\n") for path in sorted(set(paths))]
        more = [f"… and {len(names) - MOST_NAMED} more"] * (len(names) > MOST_NAMED)
        return f"{heading}:\n\n" + fenced("\n".join([*names[:MOST_NAMED], *more])) if names else ""


def _joined(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))


def _files(count: int) -> str:
    return f"{count or 'no'} file{'s' * (count != 1)}"


def _diffs(store: Store, changes: list[Change]) -> list[ev.Diff]:
    def text(version: Version | None) -> str | None:
        return version and store.contents(version).data.decode()

    diffs, size = [], 0
    for path, before, after in changes:
        try:
            old, new = text(before), text(after) or ""
        except UnicodeDecodeError:
            continue
        if "\0" not in f"{old}{new}" and old != new and (size := size + len(old or "") + len(new)) < MOST_DIFF_BYTES:
            diffs.append(ev.Diff(path, old, new))
    return diffs
