"""/diff, /undo and /redo."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

import attrs
import trio

from acptree.actors.session.features.feature import Feature
from acptree.actors.session.features.files.thread_files import ThreadFiles
from acptree.actors.session.features.permissions.gate import Permissions
from acptree.actors.session.features.undo import notes
from acptree.actors.session.features.undo import words as undo_words
from acptree.actors.session.features.undo.chosen_turns import Chosen, last_turns
from acptree.actors.session.features.undo.diff_cards import diff_cards, net_changes
from acptree.actors.session.features.undo.words import Words, joined
from acptree.actors.session.questions import NO, YES
from acptree.actors.session.thread import Thread
from acptree.project import records, rejections
from acptree.project.paths import true_name, true_path
from acptree.project.plan import Plan, Reason
from acptree.project.records import Change
from acptree.project.spans import Locked
from acptree.project.undo import NothingChanged, Undoer
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, invalid_params
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.questions import Field, FieldKind, Form, PermissionOption, Verdict
from acptree.protocol.text import is_path
from acptree.runtimes.interface.commands import OwnCommand
from acptree.runtimes.interface.files import Conversation
from acptree.runtimes.interface.turn import Turn
from acptree.supervision.blocking import off_loop

T = TypeVar("T")

# The stored fact that says where the conversation has yet to go.
PLACE = "place"

MOST_CHOICES = 200
LOCK_SECONDS = 10

UNCHECKED = (
    "Not all of these files could be checked for unsaved edits. Saving such a file would bring the changes back."
)
JOBS_GO_ON = "This thread's background jobs are still running, and may change files again. /jobs lists them."

# Editors and scripts tell answers apart by their kinds. A plain yes must mean all of it, and a plain no nothing.
ALL = attrs.evolve(YES, name="Yes, all of it")
EDITS = PermissionOption("edits", "Only the agent's edits", Verdict.ALLOW_ALWAYS)
CHOOSE = PermissionOption("choose", "Choose files…", Verdict.ALLOW_ALWAYS)


DIFF = ev.Command("diff", "Show what the last turns changed", "number of turns, or a file")
UNDO = ev.Command("undo", "Take back the last turns, or the changes to one file", "number of turns, or a file")
REDO = ev.Command("redo", "Take back the last undo")


class Undo(Feature):
    def __init__(self, thread: Thread, files: ThreadFiles, permissions: Permissions) -> None:
        super().__init__(thread)
        self._confirm = permissions.confirm
        self.files = files
        self._writing = trio.Lock()

    @property
    def commands(self) -> Sequence[OwnCommand]:
        actions = {DIFF: self.diff, UNDO: self.undo, REDO: self.redo} if self.thread.config.checkpoints else {}
        return [
            OwnCommand(each, partial(self._run, each, action), takes_mentions=True) for each, action in actions.items()
        ]

    async def _run(self, command: ev.Command, action: Callable[[str], Awaitable[str]], turn: Turn) -> str:
        if command is not DIFF and self.thread.snapshot.tool_running:
            raise Failure(
                "busy", f"Work is still running in this thread, so /{command.name} changed nothing. Stop it first."
            )
        self.files.turn_ended()  # Work that no turn began may be on record.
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
        shown = await self._use(lambda undoer: diff_cards(undoer, chosen.work.changes, words.name))
        for card in shown.cards:
            self.thread.subscribers.emit(card)
        paths = list(net_changes(chosen.work.changes))
        lines = (words.name(path) + (f" ({shown.unshown[path]})" if path in shown.unshown else "") for path in paths)
        subject = "That turn" if chosen.path else words.subject(chosen).capitalize()
        summary = words.listed(f"{subject} changed {undo_words.count_of_files(len(paths))}", lines)
        remarks = joined(*words.remarks(chosen, paths))
        return joined(summary or f"{subject} has no recorded change to a file.", remarks)

    async def undo(self, argument: str) -> str:
        await self.finish()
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
        offered, checked = await self._plan(work.changes, await off_loop(work.possible_archives, abandon=True))
        staged = await self._use(lambda undoer: undoer.staged(work, offered.paths))
        text = joined(words.switch(switch) if switch else "", words.question(chosen, offered, staged), checked)
        answer = await self._ask(f"Undo {words.subject(chosen)}?\n{text}", chosen, offered)
        if answer is None:
            return "Nothing was undone."
        changes, unticked = answer
        if await self._use(lambda undoer: undoer.switch_since(work)) != switch:
            return "Nothing was undone, since the branch has changed while you were asked."
        # The user may have gone on working while the question was open, and has agreed only to what it listed.
        unlisted = {each.path for each in changes} - offered.paths
        held = {path: offered.left.get(path, Reason.CHANGED_JUST_NOW) for path in unlisted}
        plan, _ = await self._plan(changes, held | dict.fromkeys(unticked, Reason.NOT_CHOSEN))
        taken = {each.id for each in changes}
        kept = [each for each in work.changes if each.id not in taken and each.path in offered.paths]

        async def carry_out() -> str:
            done = await self._carry_out_undo(chosen, plan)
            return joined(
                f"Undid {words.subject(chosen)}. /redo takes that back.",
                *words.done(done, "Not undone"),
                words.named("What changed in these while a command ran stays, as you chose", net_changes(kept)),
                *words.remarks(chosen, done.paths, staged & done.paths),
                JOBS_GO_ON if self.thread.snapshot.jobs and self.thread.snapshot.jobs.jobs else "",
            )

        return await self._to_the_end(carry_out)

    async def _to_the_end(self, work: Callable[[], Awaitable[str]]) -> str:
        """Files that are being put back cannot be stopped half way, so if the turn is, the answer is a notice."""
        is_awaited = True

        async def run() -> str:
            async with self._writing:
                answer = await work()
            if not is_awaited:
                self.thread.subscribers.emit(ev.warning(f"The command could no longer be stopped.\n{answer}"))
            return answer

        try:
            return await self.files.recording.regardless(run)
        finally:
            is_awaited = False

    async def _carry_out_undo(self, chosen: Chosen, plan: Plan) -> Plan:
        untold = await self._use(notes.untold)
        forgotten = await self._use(partial(notes.told_since, moment=chosen.first.time)) if chosen.first else ""
        place = await self.conversation.place() if self.conversation and chosen.first else None
        turns = [] if chosen.path else [turn.id for turn in chosen.work.turns]
        undo = records.Undo(turns, [change.id for change in plan.settled], place, untold)
        note = joined(forgotten, untold, self._words.note(chosen, chosen.work, plan))
        facts = {notes.UNTOLD: note, PLACE: chosen.first and chosen.first.id}
        return await self._write(plan, lambda undoer: undoer.undo(plan, undo, facts))

    async def redo(self, argument: str) -> str:
        if argument:
            raise invalid_params("/redo takes no argument. It takes back the last /undo.")
        await self.finish()
        words = self._words
        last = await self._use(Undoer.last_undo)
        if last is None or last.undo is None:
            return "There is nothing to redo."
        work = await self._use(lambda undoer: undoer.work_of([last]))
        switch = await self._use(lambda undoer: undoer.switch_since(work))
        if switch:
            return joined("Nothing was redone.", words.switch(switch), "Switch back and type /redo again.")
        planned, checked = await self._plan(work.changes, {})
        prompts = await self.conversation.prompts() if self.conversation else []
        # Going back there would drop the turns since, so then only the files return.
        returns = bool(last.undo.place) and not (prompts and prompts[-1].time > last.ended)
        facts: dict[str, Any] = {PLACE: last.undo.place if returns else None}
        missing = words.named("Your changes to these files are still taken out", planned.left)
        if returns:
            facts[notes.UNTOLD] = joined(
                last.undo.note or "", missing and f"[The user has undone some of your work. {missing}]"
            )
        else:
            back = words.named(
                "Your changes to these files are back", (step.path for step in undo_words.shown_steps(planned))
            )
            told = joined(
                "The user has redone changes that were undone. Read files again before you rely on them.", back, missing
            )
            facts[notes.UNTOLD] = joined(await self._use(notes.untold), f"[{told}]")
        as_of_now = bool(last.undo.place) and not returns

        async def carry_out() -> str:
            plan = await self._write(planned, lambda undoer: undoer.redo(planned, last, facts, as_of_now=as_of_now))
            copies = []
            with suppress(Failure):
                stuck = [path for path, reason in plan.left.items() if reason in (Reason.COLLIDES, Reason.CHANGED)]
                copies = await self._use(lambda undoer: undoer.rescue_texts(work.changes, stuck)) if stuck else []
            return joined(
                "Took the undo back." if plan.steps or returns or not plan.left else "Nothing could be redone.",
                *words.done(plan, "Not redone"),
                "A later /redo tries these again." if planned.left else "",
                words.listed("The texts from before the undo are kept in", copies),
                "The conversation has gone on since, and stays as it is." if as_of_now else "",
                checked,
            )

        return await self._to_the_end(carry_out)

    # Their parts

    async def _choose(self, name: str, argument: str) -> Chosen:
        if not argument or argument.isdecimal():
            if argument and not (len(argument) < 9 and int(argument)):
                raise invalid_params(f"/{name} takes a number of turns from 1, or a file, not {argument!r:.100}.")
            prompts = await self.conversation.prompts() if self.conversation else []
            return await self._use(lambda undoer: last_turns(undoer, prompts, int(argument or 1)))
        chosen = await self._use(partial(self._choose_path, argument)) if is_path(argument) else None
        if chosen is None:
            problem = f"This thread has no change to {argument!r:.300} that has not been undone."
            raise invalid_params(f"/{name} takes a number of turns, or a file. {problem}")
        return chosen

    def _choose_path(self, argument: str, undoer: Undoer) -> Chosen | None:
        """People quote a path, or begin it with @, or mention the file in their editor."""
        machine = self.files.access.machine._replace(folder=self.thread.engine.workspace.cwd)
        bare = argument.strip("`'\"").removeprefix("@")
        if argument.startswith("file://"):
            from urllib.request import url2pathname

            bare = url2pathname(urlsplit(argument).path)
        typed = [machine.expand(each) for each in (argument, bare) if is_path(each)]
        for path in dict.fromkeys([*map(true_name, typed), *map(true_path, typed)]):
            work = undoer.last_work_at(path)
            if work:
                return Chosen(1, [work.turns[0].title or ""], work, path=path)
        return None

    async def _plan(self, changes: list[Change], held: dict[str, Reason]) -> tuple[Plan, str]:
        """The plan, and a warning if it may have files with unsaved edits in it."""
        paths = [path for path in dict.fromkeys(each.path for each in changes) if path not in held]
        unsaved, complete = await self.files.with_unsaved_edits(paths)
        plan = await self._use(lambda undoer: undoer.plan(changes, held | dict.fromkeys(unsaved, Reason.UNSAVED)))
        return plan, "" if complete else UNCHECKED

    async def _ask(self, text: str, chosen: Chosen, plan: Plan) -> tuple[list[Change], set[str]] | None:
        """The changes to take out and the paths to leave, or None for no."""
        changes = chosen.work.changes
        causes = {each.cause for each in changes if each.path in plan.paths}
        options = [ALL, NO, EDITS] if len(causes) > 1 else [YES, NO]
        steps = undo_words.shown_steps(plan)
        controller = self.thread.subscribers.controller
        if controller and controller.has_forms and 1 < len(steps) <= MOST_CHOICES:
            options.append(CHOOSE)
        answer = await self._confirm(text, tuple(options))
        if answer == EDITS.id:
            return chosen.work.edits, set()
        if answer != CHOOSE.id:
            return (changes, set()) if answer == YES.id else None
        by_value: dict[str, str] = {}
        for step in steps:
            # Names that cannot be printed can look alike.
            line = self._words.line(step)
            by_value[f"{line} ({len(by_value) + 1})" if line in by_value else line] = step.path
        choices = tuple(ev.Choice(value, value) for value in sorted(by_value))
        field = Field("files", "Files to take back", FieldKind.MANY, choices, default=sorted(by_value))
        filled = await self.thread.questions.ask(Form("Untick the files that should stay as they are.", (field,)))
        if filled is None:
            return None
        return changes, {step.path for step in steps} - {by_value[value] for value in filled["files"]}

    async def _write(self, plan: Plan, write: Callable[[Undoer], list[str]]) -> Plan:
        """Returns the plan without the paths that somebody changed under it."""
        give_up = trio.current_time() + LOCK_SECONDS
        while True:
            try:
                missed = set(await self._use(write, abandon=False))
                break
            except NothingChanged as cause:
                raise Failure("checkpoint", f"Nothing was changed: {cause}") from None
            except Locked as path:
                if trio.current_time() > give_up:
                    raise Failure("busy", f"Nothing was changed, since another thread is editing {path}.") from None
                await trio.sleep(0.05)
        with suppress(Disconnected):  # The conversation then follows once the engine runs again.
            await self.finish()
        steps = [step for step in plan.steps if step.path not in missed]
        return attrs.evolve(plan, steps=steps, left=plan.left | dict.fromkeys(missed, Reason.CHANGED_JUST_NOW))

    # What the session asks

    async def finish(self) -> None:
        """Have the conversation follow the files, also after an adapter that was killed between the two."""
        place = await self._use(lambda undoer: undoer.settled_fact(PLACE))
        if self.conversation and place:
            await self.files.forget_reads()
            try:
                await self.conversation.go_to(place)
            except Failure as failure:
                self.thread.subscribers.emit(ev.warning(f"The conversation stays as it is.\n{failure.message}"))
                told = "[The user has undone or redone changes to files. Read files again before you rely on them.]"
                await self._use(lambda undoer: undoer.set_fact(notes.UNTOLD, told))
            await self._use(lambda undoer: undoer.set_fact(PLACE, None))

    async def before_prompt(self, turn: Turn) -> None:
        if self.thread.config.checkpoints and self.files.access.may_have_turns:
            with suppress(Failure):
                await self.leave_remark()

    async def leave_remark(self) -> None:
        """Have the model told of undos, and of edits that the user has rejected."""
        async with self._writing:
            await self.finish()
        note, (rejected, checked) = await self._use(
            lambda each: (notes.untold(each), rejections.new_rejections(each.journal))
        )
        text = joined(note, self._words.rejections(rejected) if rejected else "")

        def forget(undoer: Undoer) -> None:
            notes.note_told(undoer, text)
            rejections.note_told(undoer.journal, checked)

        self.thread.remarks.put("undo", text, partial(self.thread.actor.beside, partial(self._use, forget), Failure))

    async def changed_since(self, moment: float) -> list[str]:
        """The files that the turns since then have changed. Raises a Failure if the journal cannot be read."""

        def paths(undoer: Undoer) -> Iterable[str]:
            turns = [turn for turn in undoer.turns() if turn.undo is None and turn.ended >= moment]
            return net_changes([each for each in undoer.work_of(turns).changes if not each.is_of_folder])

        if not (self.thread.config.checkpoints and self.files.access.is_open):
            return []
        await self.files.recorded()
        return list(await self._use(paths))
