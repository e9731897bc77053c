"""What extensions draw around pi's prompt: widgets and statuses. A terminal redraws them, and a thread only grows."""

import re
from collections import Counter
from collections.abc import Callable

from acptree.protocol import events as ev
from acptree.protocol.text import without_escapes
from acptree.runtimes.pi_rpc.plans import checklist

SHOWN_IN_A_TURN = 3  # of the changes to one widget, besides its last

Key = tuple[str, str]  # "widget" or "status", and the extension's name for it


class Widgets:
    """The widgets and statuses of one process.

    A checklist is the plan. Anything else is told when its words change, and once more at the end of a turn.
    """

    def __init__(self, emit: Callable[[ev.Event], None], tell: Callable[[str], None]) -> None:
        self._emit = emit
        self._tell = tell
        self._drawn: dict[Key, list[str]] = {}  # since the last `flush`
        self._latest: dict[Key, str] = {}
        self._shown: dict[Key, str] = {}
        self._count: Counter[Key] = Counter()
        self._plan: Key | None = None

    def draw(self, key: Key, lines: list[str]) -> None:
        self._drawn[key] = lines

    def flush(self, *, opened: bool) -> None:
        """Show what has been drawn.

        Of all that was drawn in one burst, only the last counts. What is there from the start is no change.
        """
        drawn = self._drawn
        self._drawn = {}
        for key, coloured in drawn.items():
            lines = [without_escapes(line) for line in coloured]
            plan = checklist(lines, was_one=key == self._plan) if key[0] == "widget" else None
            if plan:
                self._plan = key
                lines = []
                self._emit(plan)
            elif key == self._plan:
                self._plan = None
                self._emit(ev.Plan(()))
            text = "\n".join(lines).strip()
            self._latest[key] = text
            if not (text and opened):
                self._shown[key] = text
            elif _words(text) != _words(self._shown.get(key, "")) and self._count[key] < SHOWN_IN_A_TURN:
                self._count[key] += 1
                self._show(key)

    def command_begins(self) -> None:
        """Forget the widgets that have been shown.

        A widget can be a command's whole answer, even if it is the same as last time.
        """
        self._latest = {key: text for key, text in self._latest.items() if key[0] != "widget"}
        self._shown = {key: text for key, text in self._shown.items() if key[0] != "widget"}

    def turn_ends(self) -> None:
        self._count.clear()
        for key, text in self._latest.items():
            if text != self._shown.get(key, ""):
                self._show(key)

    def _show(self, key: Key) -> None:
        text = self._latest[key]
        self._shown[key] = text
        if key[0] == "widget":
            self._tell(text)
        else:
            self._emit(ev.Notice(f"{key[1]}: {text}"))


def _words(text: str) -> list[str]:
    """Return the words of a text. A clock, a counter or a spinner changes none of them."""
    return re.findall(r"[^\W\d_]{2,}", text)
