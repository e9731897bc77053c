"""What /diff, /undo and /redo say. Each sentence is there only if it is true of the turns in hand."""

import os
from collections.abc import Collection, Iterable, Iterator

import attrs

from acptree.actors.session.features.undo.chosen_turns import Chosen
from acptree.project.paths import folders_of
from acptree.project.plan import Plan, Reason
from acptree.project.records import Cause, Change, HeadStep, RefStep
from acptree.project.rejections import Rejection
from acptree.project.repository import BRANCHES, STAGED, TAGS, Head
from acptree.project.restore import Step
from acptree.project.undo import Switch, Work
from acptree.project.versions import Kind
from acptree.protocol.text import coded, fenced, printable

MOST_NAMED = 100
MOST_COMMANDS = 20

NO_FILES = "This changes no file."
WIPED = "The agent has wiped out what somebody saved in these. That text is copied"
ABSENT = "The changes are not in these now, as after `git stash`. If they come back, a later /undo can take them out"
UNDO_ABSENT = "The undo is not in these now, as after `git stash`. If it comes back, a later /redo can take it back"
GONE_AGAIN = (
    "Somebody had moved or deleted these, and the agent brought them back, so they go again. "
    "Any that were moved keep the agent's earlier changes"
)

BECAUSE = {
    Reason.COLLIDES: "somebody has since changed the same lines, or those next to them",
    Reason.COPIED: "somebody has since copied the changed lines within them, and it is unclear which are the copy",
    Reason.CHANGED: "somebody has since changed them",
    Reason.GONE: "they have since been moved or deleted",
    Reason.NOT_KEPT: "no copy of them could be kept",
    Reason.IGNORED_FOLDER: "the files of such folders are not kept",
    Reason.ONLY_COPY: "they may be the only copy of something that cannot be put back",
    Reason.IN_THE_WAY: "something else is now in the way",
    Reason.NO_GIT: "they have since been changed, and git could not be run to merge them",
    Reason.UNSAVED: "they have unsaved edits in the editor",
    Reason.OPEN: "a running program has them open for writing",
    Reason.PART_OF_DATABASE: "they are parts of a database whose other files stay as they are",
    Reason.NOT_CHOSEN: "you chose to keep them",
    Reason.NOT_LISTED: "the question did not list them",
    Reason.CHANGED_JUST_NOW: "they have changed in the last moments",
}


def joined(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))


def count_of_files(count: int) -> str:
    return "1 file" if count == 1 else f"{count:,} files"


def shown_steps(plan: Plan) -> list[Step]:
    """Return the steps that the user is shown. A folder that comes or goes with its files needs no line of its own."""
    nearest = {os.path.dirname(step.path) for step in plan.steps}
    parents = {folder for path in nearest for folder in (path, *folders_of(path))}
    return [step for step in plan.steps if step.path not in parents or not _comes_or_goes_as_folder(step)]


def _comes_or_goes_as_folder(step: Step) -> bool:
    present = [version for version in (step.now, step.then) if version]
    return len(present) == 1 and present[0].kind is Kind.FOLDER


def _folder_came_or_went(change: Change) -> bool:
    return change.is_of_folder and not (change.before and change.after)


@attrs.frozen
class Words:
    """Writes the texts of /diff, /undo and /redo. `cwd` is the true path of the thread's folder."""

    cwd: str

    def name(self, path: str) -> str:
        name = path.removeprefix(os.path.join(self.cwd, "")) if path != self.cwd else "."
        return printable(name).replace("\n", "\\n")

    def subject(self, chosen: Chosen) -> str:
        if chosen.path:
            return f"the last changes to {coded(self.name(chosen.path), 300)}"
        return "the last turn" if chosen.count == 1 else f"the last {chosen.count} turns"

    def listed(self, heading: str, lines: Iterable[str]) -> str:
        ordered = sorted(set(lines))
        if not ordered:
            return ""
        if len(ordered) > MOST_NAMED:
            ordered[MOST_NAMED:] = [f"… and {len(ordered) - MOST_NAMED:,} more"]
        return f"{heading}:\n\n" + fenced("\n".join(ordered))

    def named(self, heading: str, paths: Iterable[str]) -> str:
        return self.listed(heading, map(self.name, paths))

    def line(self, step: Step) -> str:
        is_folder = all(version.kind is Kind.FOLDER for version in (step.now, step.then) if version)
        return self.name(step.path) + ("/" if is_folder else "")

    # The question

    def question(self, chosen: Chosen, plan: Plan, staged: Collection[str]) -> str:
        prompts = [title or "(work with no known prompt)" for title in chosen.titles[-MOST_NAMED:]]
        heading = "The prompt was" if len(prompts) == 1 else "The prompts were"
        return joined(
            f"{heading}:\n\n" + fenced("\n".join(prompts)),
            *self._by_cause(chosen.work.changes, plan),
            "" if plan.steps else NO_FILES,
            *self._left(plan, "Not undone"),
            self.absent(plan),
            *self.remarks(chosen, plan.paths, staged, plan.wiped_paths),
            "The conversation goes back too." if chosen.first else "",
        )

    def _by_cause(self, changes: list[Change], plan: Plan) -> Iterator[str]:
        lines = {step.path: self.line(step) + ("" if step.then else " (to be removed)") for step in shown_steps(plan)}
        groups: dict[tuple[str, tuple[str, ...]], list[str]] = {}
        for change in changes:
            if change.cause is Cause.COMMAND and change.path in lines:
                groups.setdefault((change.during, change.others), []).append(lines[change.path])
        edited = (lines[each.path] for each in changes if each.cause is Cause.EDIT and each.path in lines)
        yield self.listed("The agent's edits", edited)
        # What another thread may have made comes first, so that it is never among the rest.
        ordered = sorted(groups.items(), key=lambda group: not group[0][1])
        for (during, others), its_lines in ordered[:MOST_COMMANDS]:
            whose = "that thread's work, or a save of yours," if others else "a save of yours"
            yield self.listed(
                f"Changed while {', and while '.join((during, *others))}. So {whose} may be among them", its_lines
            )
        rest = (line for _, its_lines in ordered[MOST_COMMANDS:] for line in its_lines)
        yield self.listed("Changed while further commands ran. So a save of yours may be among them", rest)

    # The answers

    def done(self, plan: Plan, left_heading: str) -> Iterator[str]:
        steps = shown_steps(plan)
        yield self.listed("Files put back", (self.line(step) for step in steps if step.then))
        yield self.listed("Files removed", (self.line(step) for step in steps if not step.then))
        if not steps:
            yield NO_FILES
        yield from self._left(plan, left_heading)
        yield self.named("These had further hard links, which keep the text that was taken back", plan.unlinked)

    def absent(self, plan: Plan, heading: str = ABSENT) -> str:
        paths = {each.path for each in plan.absent if not each.is_of_folder}
        return self.named(heading, paths.difference(plan.vanished))

    def _left(self, plan: Plan, heading: str) -> Iterator[str]:
        gone_again = plan.gone_again
        for reason, because in BECAUSE.items():
            left = {path for path in plan.left if plan.left[path] is reason}
            yield self.named(f"{heading}, because {because}", left - plan.paths)
            yield self.named(f"{heading} in full, because {because}", left & plan.paths)
            partly = (path for path in plan.partly.keys() - gone_again if plan.partly[path] is reason)
            yield self.named(
                f"These get back somebody else's lines, but keep earlier changes, because {because}", partly
            )
        yield self.named(
            "These have since been moved or deleted. Any that were moved stay where they are", plan.vanished
        )
        yield self.named(GONE_AGAIN, gone_again)
        yield self.named("These move back with changes that somebody has made under their new names", plan.carried)
        yield self.named("These keep lines of the agent's, which somebody has moved within them", plan.lingering)
        held_back = {path for path in plan.wiped_paths if plan.left.get(path) is Reason.ONLY_COPY}
        yield self.named(f"{WIPED}, and not put back", plan.wiped_paths - held_back)
        yield self.named(f"{WIPED}. To have it put back, name the file in `/undo PATH`", held_back)

    def remarks(
        self, chosen: Chosen, listed: Collection[str], staged: Collection[str] = (), wiped: Collection[str] = ()
    ) -> Iterator[str]:
        """Yield paragraphs on what the journal does not know of the turns, and on what an undo leaves."""
        work = chosen.work
        yield self.listed(
            "There is no record of what these turns changed. They were taken in another thread or in the agent's own "
            "terminal, or they are no longer kept",
            chosen.unrecorded,
        )
        if chosen.forgotten:
            yield "Earlier turns are no longer kept."
        for during in dict.fromkeys(gap for turn in work.turns for gap in turn.gaps):
            yield f"There is no full record of what changed while {during}."
        # A folder that came or went needs no line beside its files.
        parents = {os.path.dirname(each.path) for each in (*work.meanwhile, *work.changes)}
        named = (each for each in work.meanwhile if not (each.path in parents and _folder_came_or_went(each)))
        meanwhile = {each.path for each in named}.difference(wiped)
        own = {each.path for each in work.changes}
        yield self.named(
            "These changed while no tool ran, so a background job or somebody else did that. An undo leaves them",
            meanwhile.difference(own, listed),
        )
        yield self.named(
            "These also changed while no tool ran, so a background job or somebody else did that. That part stays",
            meanwhile & own,
        )
        yield from self._beyond_files(chosen)
        yield self.named("git's index is left as it is, and has changes to these staged", staged)
        restaged = {
            os.path.normpath(os.path.join(step.top, step.name.removeprefix(STAGED)))
            for step in work.ref_steps
            if step.name.startswith(STAGED) and not chosen.path
        }
        yield self.named(
            "A command has changed what git has staged of these. An undo leaves git's index",
            restaged.difference(staged),
        )

    def _beyond_files(self, chosen: Chosen) -> Iterator[str]:
        """Yield paragraphs on what the turns' commands have changed beside the files that are kept."""
        recorded = {each.path for each in chosen.work.changes}
        yield self.named(
            "These changed while a command ran. They are in ignored folders, in git's own, or outside the "
            "project, which an undo leaves",
            chosen.unkept - recorded,
        )
        yield self.named(
            "A command has also changed these when no copy of them was kept. That part stays",
            chosen.unkept & recorded,
        )
        if not chosen.path:
            yield from map(self._head_step, chosen.work.head_steps)
        yield self.named(
            "An undo leaves git's own records of these submodules or worktrees, so git may no longer work in them. "
            "To have it work, reverse the change with git instead",
            chosen.work.linked_repositories,
        )
        references = [step for step in chosen.work.ref_steps if not step.name.startswith(STAGED)]
        yield from map(self._ref_step, references[:MOST_NAMED])

    def _where(self, top: str) -> str:
        return "" if top == self.cwd else f" in {coded(self.name(top), 300)}"

    def _ref_step(self, step: RefStep) -> str:
        where = self._where(step.top)
        commit = (step.before or "")[:12]
        for kind, prefix in (("branch", BRANCHES), ("tag", TAGS)):
            if step.name.startswith(prefix):
                what = f"While a command ran, the {kind} {coded(step.name.removeprefix(prefix))} was"
                if step.before is None:
                    return f"{what} made{where}. That stays."
                fate = "moved" if step.after else "deleted or renamed"
                return f"{what} {fate}{where}. That stays. It was at commit {commit}."
        if step.before is None:
            return f"While a command ran, an entry was added to the stash{where}. That stays."
        what = f"an entry of the stash was popped or dropped{where}"
        return f"While a command ran, {what}. An undo does not put it back there, but `git stash store {commit}` does."

    def _head_step(self, step: HeadStep) -> str:
        where = self._where(step.top)
        if step.before.branch == step.after.branch and step.after.branch:
            what = f"the branch {coded(step.after.branch)} went from {_commit(step.before)} to {_commit(step.after)}"
        else:
            what = f"git went from {_head(step.before)} to {_head(step.after)}"
        return f"While a command ran, {what}{where}. An undo changes only files, so that stays."

    def switch(self, switch: Switch) -> str:
        which = "Some of these" if switch.between_turns else "These"
        made = f"{which} changes were made on {_head(switch.made_on)}"
        went = "then went" if switch.between_turns else "has since gone"
        return f"{made}, and git {went} to {_head(switch.now_on)}{self._where(switch.top)}."

    # For the model

    def note(self, chosen: Chosen, work: Work, plan: Plan) -> str:
        """Return what the model must know of an undo. If its conversation goes back, that is only what still stands."""
        settled = {change.id for change in plan.settled}
        standing = self.named(
            "Your changes to these files still stand",
            (
                *(each.path for each in work.changes if each.id not in settled and not each.is_of_folder),
                *plan.lingering,
            ),
        )
        unknown = ""
        if chosen.unrecorded or any(turn.gaps for turn in work.turns):
            unknown = "Other changes from it may still stand."
        stays = joined(standing, unknown, *self._beyond_files(chosen))
        if chosen.first:
            undone = "The user has undone some work of yours, which is no longer in this conversation."
            return f"[{joined(undone, stays)}]" if stays else ""
        what = self.subject(chosen) + ("" if chosen.path else " that changed files")
        rejected = self.named("Your changes to these files were taken out", (step.path for step in shown_steps(plan)))
        undone = f"The user has undone {what}. Read files again before you rely on them."
        return f"[{joined(undone, rejected, stays)}]"

    def redo_note(self, plan: Plan, *, conversation_returns: bool) -> str:
        """Return what the model must know of a redo. If its conversation returns, that is only what is still undone."""
        missing = self.named("Your changes to these files are still taken out", plan.left)
        if conversation_returns:
            return f"[The user has undone some of your work. {missing}]" if missing else ""
        redone = "The user has redone changes that were undone. Read files again before you rely on them."
        back = self.named("Your changes to these files are back", (step.path for step in shown_steps(plan)))
        return f"[{joined(redone, back, missing)}]"

    def rejections(self, found: list[Rejection]) -> str:
        whole = self.named(
            "Your edits of these files have been rejected or taken back", (each.path for each in found if each.whole)
        )
        part = self.named(
            "Some of your edits of these files have since been rejected or changed",
            (each.path for each in found if not (each.whole or each.is_gone)),
        )
        gone = self.named(
            "These files that you edited have since been moved or deleted",
            (each.path for each in found if each.is_gone),
        )
        return f"[{joined(whole, part, gone, 'Read them again before you rely on them.')}]"


def _commit(head: Head) -> str:
    return f"commit {head.commit[:8]}" if head.commit else "no commit"


def _head(head: Head) -> str:
    return f"the branch {coded(head.branch)} at {_commit(head)}" if head.branch else _commit(head)
