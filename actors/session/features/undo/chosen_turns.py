"""Which turns the argument of /diff or /undo means. Stored prompts are matched with the journal's turns by time."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from urllib.parse import urlsplit

import attrs

from acptree.project.paths import true_name, true_path
from acptree.project.records import Turn
from acptree.project.tidy import FORGOTTEN
from acptree.project.undo import Undoer, Work
from acptree.protocol.text import is_path
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.files import StoredPrompt

# A prompt's time is cut off at the millisecond.
_ROUNDING_SECONDS = 0.001


@attrs.frozen
class Chosen:
    """The last few turns, or a file's changes in one."""

    count: int
    titles: list[str]
    work: Work
    first: StoredPrompt | None = None  # The conversation goes back to before this prompt.
    unrecorded: list[str] = attrs.Factory(list)  # the titles of turns that called tools and have no record
    forgotten: bool = False  # There were more turns, which are no longer kept.
    path: str | None = None
    unkept_at_path: set[str] = attrs.Factory(set)

    @property
    def unkept(self) -> set[str]:
        """The paths in question that have changed in ways of which there is no record."""
        return self.unkept_at_path if self.path else self.work.unkept


@attrs.define
class _Unit:
    """The prompts and journal turns that count as one turn. A prompt that was steered into a turn goes with it."""

    time: float
    prompts: list[StoredPrompt]
    turns: list[Turn]

    @property
    def title(self) -> str:
        return self.prompts[0].title if self.prompts else self.turns[0].title or ""


def last_turns(undoer: Undoer, prompts: Sequence[StoredPrompt], count: int) -> Chosen:
    """Return the last `count` turns. Without stored prompts, only the turns in which something changed count."""
    turns = [turn for turn in undoer.turns() if turn.undo is None and not turn.undone]
    everything = _units(undoer, prompts, turns)
    units = everything[-count:]
    own = [turn for unit in units for turn in unit.turns]
    its_prompts = [prompt for unit in units for prompt in unit.prompts]
    return Chosen(
        count=len(units),
        titles=[unit.title for unit in units],
        work=undoer.work_of(sorted(own, key=lambda turn: turn.ended)),
        first=its_prompts[0] if its_prompts else None,
        unrecorded=[unit.title for unit in units if not unit.turns and any(prompt.acted for prompt in unit.prompts)],
        forgotten=count > len(everything) and not prompts and bool(undoer.fact(FORGOTTEN)),
    )


def last_changes_at(undoer: Undoer, machine: Machine, argument: str) -> Chosen | None:
    """Return the last turn's changes at the path that `argument` names, or None if no turn has any there.

    People quote a path, or begin it with @, or mention the file in their editor.
    """
    bare = argument.strip("`'\"").removeprefix("@")
    if argument.startswith("file://"):
        from urllib.request import url2pathname

        bare = url2pathname(urlsplit(argument).path)
    typed = [machine.expand(each) for each in (argument, bare) if is_path(each)]
    for path in dict.fromkeys([*map(true_name, typed), *map(true_path, typed)]):
        found = undoer.last_work_at(path)
        if found:
            work, unkept = found
            return Chosen(1, [work.turns[0].title or ""], work, path=path, unkept_at_path=unkept)
    return None


def _units(undoer: Undoer, prompts: Sequence[StoredPrompt], turns: list[Turn]) -> list[_Unit]:
    of_prompt = [_Unit(prompt.time, [prompt], []) for prompt in prompts]
    times = [prompt.time for prompt in prompts]
    alone = []
    for turn in turns:
        first = bisect_left(times, turn.began - _ROUNDING_SECONDS)
        beyond = bisect_right(times, turn.ended - _ROUNDING_SECONDS)
        if first < beyond:
            unit = of_prompt[first]
            for at in range(first + 1, beyond):
                if of_prompt[at] is not unit:
                    unit.prompts += of_prompt[at].prompts
                    unit.turns += of_prompt[at].turns
                    of_prompt[at] = unit
            unit.turns.append(turn)
        elif turn.title is None and beyond:
            of_prompt[beyond - 1].turns.append(turn)  # This work was caused by the prompt before it.
        elif not undoer.work_of([turn]).is_empty:
            alone.append(_Unit(turn.ended, [], [turn]))
    # Prompts that were merged share one unit.
    distinct = {id(unit): unit for unit in of_prompt}.values()
    return sorted([*distinct, *alone], key=lambda unit: unit.time)
