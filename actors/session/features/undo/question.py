"""Asking the user whether to undo, and which of the changes."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

import attrs

from acptree.actors.session.features.undo.words import Words, shown_steps
from acptree.actors.session.questions import NO, YES
from acptree.actors.session.thread import Thread
from acptree.project.plan import Plan
from acptree.project.records import Change
from acptree.project.restore import Step
from acptree.project.undo import Work
from acptree.protocol import events as ev
from acptree.protocol.questions import Field, FieldKind, Form, PermissionOption, Verdict

MOST_CHOICES = 200

# Editors and scripts tell answers apart by their kinds. A plain yes must mean all of it, and a plain no nothing.
ALL = attrs.evolve(YES, name="Yes, all of it")
EDITS = PermissionOption("edits", "Only the agent's edits", Verdict.ALLOW_ALWAYS)
CHOOSE = PermissionOption("choose", "Choose files…", Verdict.ALLOW_ALWAYS)


class Agreed(NamedTuple):
    """The part of an undo that the user has agreed to."""

    changes: list[Change]  # the changes to take out
    unticked: set[str]  # the paths to leave as they are


@attrs.frozen
class UndoQuestion:
    _thread: Thread
    _confirm: Callable[[str, tuple[PermissionOption, ...]], Awaitable[str | None]]

    async def ask(self, text: str, work: Work, plan: Plan, words: Words) -> Agreed | None:
        """Ask whether to carry out a plan. Return what the user has agreed to, or None for no."""
        causes = {each.cause for each in work.changes if each.path in plan.paths}
        options = [ALL, NO, EDITS] if len(causes) > 1 else [YES, NO]
        steps = shown_steps(plan)
        controller = self._thread.subscribers.controller
        if controller and controller.has_forms and 1 < len(steps) <= MOST_CHOICES:
            options.append(CHOOSE)
        answer = await self._confirm(text, tuple(options))
        if answer == YES.id:
            return Agreed(work.changes, set())
        if answer == EDITS.id:
            return Agreed(work.edits, set())
        if answer == CHOOSE.id:
            unticked = await self._ask_which_stay(steps, words)
            if unticked is not None:
                return Agreed(work.changes, unticked)
        return None

    async def _ask_which_stay(self, steps: list[Step], words: Words) -> set[str] | None:
        """Show a form with the files. Return the paths that the user unticks, or None if the form is dismissed."""
        by_value: dict[str, str] = {}
        for step in steps:
            line = words.line(step)
            # Names that cannot be printed can look alike.
            if line in by_value:
                line = f"{line} ({len(by_value) + 1})"
            by_value[line] = step.path
        choices = tuple(ev.Choice(value, value) for value in sorted(by_value))
        field = Field("files", "Files to take back", FieldKind.MANY, choices, default=sorted(by_value))
        filled = await self._thread.questions.ask(Form("Untick the files that should stay as they are.", (field,)))
        if filled is None:
            return None
        ticked = {by_value[value] for value in filled["files"]}
        return {step.path for step in steps} - ticked
