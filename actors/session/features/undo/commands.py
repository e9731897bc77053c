"""/diff, /undo and /redo."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

import attrs

from acptree.actors.session.features.feature import Feature
from acptree.actors.session.features.files.thread_files import ThreadFiles
from acptree.actors.session.features.permissions.gate import Permissions
from acptree.actors.session.features.undo import notes
from acptree.actors.session.features.undo import words as undo_words
from acptree.actors.session.features.undo.chosen_turns import Chosen, last_changes_at, last_turns
from acptree.actors.session.features.undo.diff_cards import diff_cards, net_changes
from acptree.actors.session.features.undo.question import UndoQuestion
from acptree.actors.session.features.undo.words import Words, joined
from acptree.actors.session.features.undo.writer import PLACE, UndoWriter
from acptree.actors.session.thread import Thread
from acptree.project import records, rejections
from acptree.project.paths import true_path
from acptree.project.plan import Plan, Reason
from acptree.project.records import Change
from acptree.project.rejections import Rejection
from acptree.project.undo import Undoer
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, invalid_params
from acptree.protocol.text import is_path
from acptree.runtimes.interface.commands import OwnCommand
from acptree.runtimes.interface.files import Conversation
from acptree.runtimes.interface.turn import Turn

T = TypeVar("T")

UNCHECKED = (
    "Not all of these files could be checked for unsaved edits. Saving such a file would bring the changes back."
)
COPIED = "Since not everything can be put back, a copy of what this undo has removed or overwritten is kept in"
WIPED_COPIED = "The texts that somebody had saved are kept in"
JOBS_GO_ON = "This thread's background jobs are still running, and may change files again. /jobs lists them."

DIFF = ev.Command("diff", "Show what the last turns changed", "number of turns, or a file")
UNDO = ev.Command("undo", "Take back the last turns, or the changes to one file", "number of turns, or a file")
REDO = ev.Command("redo", "Take back the last undo")


class Undo(Feature):
    def __init__(self, thread: Thread, files: ThreadFiles, permissions: Permissions) -> None:
        super().__init__(thread)
        self._question = UndoQuestion(thread, permissions.confirm)
        self.files = files
        self._writer = UndoWriter(thread, files, self._use)

    @property
    def commands(self) -> Sequence[OwnCommand]:
        if not self.thread.config.checkpoints:
            return []
        actions = {DIFF: self.diff, UNDO: self.undo, REDO: self.redo}
        return [
            OwnCommand(each, partial(self._run, each, action), takes_mentions=True) for each, action in actions.items()
        ]

    async def _run(self, command: ev.Command, action: Callable[[str], Awaitable[str]], turn: Turn) -> str:
        if command is not DIFF and self.thread.snapshot.tool_running:
            raise Failure(
                "busy", f"Work is still running in this thread, so /{command.name} changed nothing. Stop it first."
            )
        self.files.turn_ended()  # Work that no prompt began may still be open as a turn.
        await self.files.recorded()
        return await action(turn.argument)

    @property
    def conversation(self) -> Conversation | None:
        return self.thread.engine.conversation

    @property
    def _words(self) -> Words:
        return Words(true_path(self.thread.engine.workspace.cwd))

    async def _use(self, work: Callable[[Undoer], T], *, abandon: bool = True) -> T:
        return await self.files.access.use(lambda journal: work(Undoer(journal)), abandon=abandon)

    # The commands

    async def diff(self, argument: str) -> str:
        chosen = await self._choose("diff", argument)
        words = self._words
        if not chosen.count:
            return joined("No turn has changed a file yet.", *words.remarks(chosen, ()))
        shown = await self._use(lambda undoer: diff_cards(undoer, chosen.work.changes, words.name, words.cwd))
        for card in shown.cards:
            self.thread.subscribers.emit(card)
        paths = list(net_changes(chosen.work.changes))
        lines = []
        for path in paths:
            why_unshown = f" ({shown.unshown[path]})" if path in shown.unshown else ""
            lines.append(words.name(path) + why_unshown)
        subject = "That turn" if chosen.path else words.subject(chosen).capitalize()
        summary = words.listed(f"{subject} changed {undo_words.count_of_files(len(paths))}", lines)
        remarks = joined(*words.remarks(chosen, paths))
        return joined(summary or f"{subject} has no recorded change to a file.", remarks)

    async def undo(self, argument: str) -> str:
        chosen = await self._choose("undo", argument)
        words = self._words
        work = chosen.work
        if not chosen.count:
            return joined("There is nothing to undo.", *words.remarks(chosen, ()))
        switch = await self._use(lambda undoer: undoer.switch_since(work))
        if switch and not chosen.path:
            first = "Undo fewer turns at a time." if switch.between_turns else "Switch back and type /undo again."
            advice = f"{first} To take the last changes out of these files instead, type `/undo .`"
            return joined("Nothing was undone.", words.switch(switch), advice)
        unsaved, warning = await self._unsaved(work.changes)
        offered = await self._use(lambda undoer: undoer.plan_undo(work, unsaved, chosen.path))
        staged = await self._use(lambda undoer: undoer.staged(work, offered.paths))
        text = joined(words.switch(switch) if switch else "", words.question(chosen, offered, staged), warning)
        answer = await self._question.ask(f"Undo {words.subject(chosen)}?\n{text}", work, offered, words)
        if answer is None:
            return "Nothing was undone."
        changes, unticked = answer
        if await self._use(lambda undoer: undoer.switch_since(work)) != switch:
            return "Nothing was undone, since the branch has changed while you were asked."
        # The user may have gone on working while the question was open, and has agreed only to what it listed.
        unlisted = {each.path for each in changes} - offered.paths
        unsaved, _ = await self._unsaved([each for each in changes if each.path in offered.paths])
        held = {path: offered.left.get(path, Reason.NOT_LISTED) for path in unlisted}
        held |= unsaved | dict.fromkeys(unticked, Reason.NOT_CHOSEN)
        plan = await self._use(lambda undoer: undoer.plan_undo(attrs.evolve(work, changes=changes), held, chosen.path))
        taken = {each.id for each in changes}
        kept = [each for each in work.changes if each.id not in taken and each.path in offered.paths]

        async def carry_out() -> str:
            copies = await self._use(lambda undoer: undoer.copy_discarded(plan))
            wiped = await self._use(lambda undoer: undoer.copy_wiped(plan))
            done = await self._carry_out_undo(chosen, plan)
            return joined(
                f"Undid {words.subject(chosen)}. /redo takes that back.",
                *words.done(done, "Not undone"),
                words.absent(done),
                words.listed(WIPED_COPIED, wiped),
                words.listed(COPIED, [copies] if copies else []),
                words.named("What changed in these while a command ran stays, as you chose", net_changes(kept)),
                *words.remarks(chosen, done.paths, staged & done.paths, done.wiped_paths),
                JOBS_GO_ON if self.thread.snapshot.jobs and self.thread.snapshot.jobs.jobs else "",
            )

        return await self._writer.run_to_completion(carry_out)

    async def _carry_out_undo(self, chosen: Chosen, plan: Plan) -> Plan:
        untold = await self._use(notes.untold)
        forgotten = ""
        place = None
        if chosen.first:
            forgotten = await self._use(partial(notes.told_since, moment=chosen.first.time))
            place = await self.conversation.place() if self.conversation else None
        turns = [] if chosen.path else [turn.id for turn in chosen.work.turns]
        absent = [change.id for change in plan.absent]
        undo = records.Undo(turns, [change.id for change in plan.settled], place, untold, absent)
        earlier = await self._use(
            partial(notes.without_redos, text=joined(forgotten, untold), undone=set(undo.changes))
        )
        note = joined(earlier, self._words.note(chosen, chosen.work, plan))
        facts = {notes.UNTOLD: note, PLACE: chosen.first.id if chosen.first else None}
        return await self._writer.write(plan, lambda undoer: undoer.undo(plan, undo, facts))

    async def redo(self, argument: str) -> str:
        if argument:
            raise invalid_params("/redo takes no argument. It takes back the last /undo.")
        await self._writer.move_conversation()
        words = self._words
        await self._use(Undoer.revive)
        last = await self._use(Undoer.last_undo)
        if last is None or last.undo is None:
            return "There is nothing to redo."
        work = await self._use(lambda undoer: undoer.work_of([last]))
        switch = await self._use(lambda undoer: undoer.switch_since(work))
        if switch:
            return joined("Nothing was redone.", words.switch(switch), "Switch back and type /redo again.")
        unsaved, warning = await self._unsaved(work.changes)
        planned = await self._use(lambda undoer: undoer.plan(work.changes, unsaved))
        prompts = await self.conversation.prompts() if self.conversation else []
        # If the conversation has gone on, moving it to its old place would drop those turns, so only the files return.
        has_gone_on = bool(prompts) and prompts[-1].time > last.ended
        returns = bool(last.undo.place) and not has_gone_on
        untold = last.undo.note if returns else await self._use(notes.untold)
        redo_note = words.redo_note(planned, conversation_returns=returns)
        facts = {
            PLACE: last.undo.place if returns else None,
            notes.UNTOLD: joined(untold or "", redo_note),
            notes.REDONE: await self._use(partial(notes.with_redo, note=redo_note, changes=last.undo.changes)),
        }
        as_of_now = bool(last.undo.place) and not returns

        async def carry_out() -> str:
            plan = await self._writer.write(
                planned, lambda undoer: undoer.redo(planned, last, facts, as_of_now=as_of_now)
            )
            copies = []
            stuck = [path for path, reason in plan.left.items() if reason is not Reason.UNSAVED]
            if stuck:
                with suppress(Failure):
                    copies = await self._use(lambda undoer: undoer.rescue_texts(work.changes, stuck))
            return joined(
                "Took the undo back." if plan.steps or returns or not plan.left else "Nothing could be redone.",
                *words.done(plan, "Not redone"),
                "A later /redo tries these again." if planned.left else "",
                words.absent(plan, undo_words.UNDO_ABSENT),
                words.listed("The texts from before the undo are kept in", copies),
                "The conversation has gone on since, and stays as it is." if as_of_now else "",
                warning,
            )

        return await self._writer.run_to_completion(carry_out)

    # What the commands share

    async def _choose(self, name: str, argument: str) -> Chosen:
        await self._writer.move_conversation()
        await self._use(Undoer.revive)
        if not argument or argument.isdecimal():
            if argument and not (len(argument) < 9 and int(argument)):
                raise invalid_params(f"/{name} takes a number of turns from 1, or a file, not {argument!r:.100}.")
            prompts = await self.conversation.prompts() if self.conversation else []
            return await self._use(lambda undoer: last_turns(undoer, prompts, int(argument or 1)))
        chosen = None
        if is_path(argument):
            machine = self.files.access.machine._replace(folder=self.thread.engine.workspace.cwd)
            chosen = await self._use(lambda undoer: last_changes_at(undoer, machine, argument))
        if chosen is None:
            problem = f"This thread has no change to {argument!r:.300} that has not been undone."
            raise invalid_params(f"/{name} takes a number of turns, or a file. {problem}")
        return chosen

    async def _unsaved(self, changes: list[Change]) -> tuple[dict[str, Reason], str]:
        """Return the paths that unsaved edits hold, and a warning if there may be more."""
        unsaved, complete = await self.files.with_unsaved_edits(list(dict.fromkeys(each.path for each in changes)))
        return dict.fromkeys(unsaved, Reason.UNSAVED), "" if complete else UNCHECKED

    # What the session asks

    async def before_prompt(self, turn: Turn) -> None:
        if self.thread.config.checkpoints and self.files.access.may_have_turns:
            with suppress(Failure):
                await self.leave_remark()

    async def leave_remark(self) -> None:
        """Have the model told of undos, and of edits that the user has rejected."""
        await self._writer.settle()
        note, rejected, checked = await self._use(_news_for_model)
        text = joined(note, self._words.rejections(rejected) if rejected else "")

        def forget(undoer: Undoer) -> None:
            notes.note_told(undoer, text)
            rejections.note_told(undoer.journal, checked)

        def told() -> None:
            self.thread.actor.beside(partial(self._use, forget), Failure)

        self.thread.remarks.put("undo", text, told)

    async def changed_between(self, start: float, end: float) -> list[str]:
        """Return the files that turns have changed between two moments. Raises a Failure if that cannot be read."""

        def paths(undoer: Undoer) -> Iterable[str]:
            turns = [turn for turn in undoer.turns() if turn.undo is None and turn.ended >= start and turn.began < end]
            return net_changes([each for each in undoer.work_of(turns).changes if not each.is_of_folder])

        if not (self.thread.config.checkpoints and self.files.access.is_open):
            return []
        await self.files.recorded()
        return list(await self._use(paths))


def _news_for_model(undoer: Undoer) -> tuple[str, list[Rejection], dict[str, list[str | int]]]:
    """Return the note that the model has yet to be told, and then what `new_rejections` returns."""
    note = notes.untold(undoer)
    rejected, checked = rejections.new_rejections(undoer.journal)
    return note, rejected, checked
