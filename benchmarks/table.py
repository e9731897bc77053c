"""Taking turns, and the rows that come of it."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping

import attrs

HEADER = "| Measure | acptree | Beside | Ratio |\n|---|--:|--:|--:|"
HEADER_WITH_GOALS = "| Measure | acptree | Beside | Ratio | Goal | Met |\n|---|--:|--:|--:|---|---|"


def take_turns(
    rounds: int, sides: Mapping[str, Callable[[], Mapping[str, float]]], *, warm_up: bool = True
) -> dict[str, dict[str, float]]:
    """Each side's median for each figure that it returns. The order rotates, and a first round only warms caches."""
    samples: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in sides}
    names = list(sides)
    for turn in range(rounds + warm_up):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            for figure, value in sides[name]().items():
                samples[name][figure].append(value)
    return {
        name: {key: statistics.median(values[warm_up:]) for key, values in each.items()}
        for name, each in samples.items()
    }


@attrs.frozen
class Row:
    """Lower is better. The goal is `ours <= other * at_most + plus`; a row with no `goal` only informs."""

    measure: str
    unit: str
    ours: float
    beside: str = ""
    other: float | None = None
    goal: str = ""
    at_most: float = 1
    plus: float = 0

    def figure(self, value: float) -> str:
        return f"{value:,.0f} {self.unit}" if value >= 100 else f"{value:.3g} {self.unit}"

    def __str__(self) -> str:
        beside = "" if self.other is None else f"{self.beside}: {self.figure(self.other)}"
        ratio = f"{self.other / self.ours:.2f}x" if self.other and self.ours else ""
        return f"| {self.measure} | {self.figure(self.ours)} | {beside} | {ratio} |"

    def with_goal(self) -> str:
        met = self.ours <= (self.other or 0) * self.at_most + self.plus
        return f"{self} {self.goal} | {('yes' if met else '**no**') if self.goal else ''} |"
