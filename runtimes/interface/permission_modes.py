"""Permission modes, the same for every engine. Standard library only."""

import enum


class Mode(enum.Enum):
    PLAN = "plan"
    ASK = "ask"
    ACCEPT_EDITS = "accept-edits"
    FULL = "full"

    @property
    def label(self) -> str:
        return _WORDS[self][0]

    @property
    def description(self) -> str:
        return _WORDS[self][1]

    def reachable(self) -> tuple["Mode", ...]:
        """Return the modes that an editor may choose when the adapter was started in this one."""
        return tuple(mode for mode in Mode if mode is not Mode.FULL or self is Mode.FULL)


_WORDS = {
    Mode.PLAN: ("Plan", "Read only"),
    Mode.ASK: ("Ask", "Asks before edits and commands"),
    Mode.ACCEPT_EDITS: ("Accept edits", "Edits in the workspace run; the rest asks"),
    Mode.FULL: ("Full access", "Never asks"),
}
