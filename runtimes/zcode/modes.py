"""ZCode's names for the permission modes, and which mode a thread opens in."""

from typing import NamedTuple

from acptree.runtimes.interface.permission_modes import Mode

NATIVE_NAME = {Mode.PLAN: "plan", Mode.ASK: "build", Mode.ACCEPT_EDITS: "edit", Mode.FULL: "yolo"}
BY_NATIVE_NAME = {name: mode for mode, name in NATIVE_NAME.items()}


class Permissions(NamedTuple):
    """What the flag and ZCODE_NATIVE_MODE say. The flag is a ceiling for everything but the user's own choice."""

    flag: Mode | None = None
    variable: Mode | None = None

    @property
    def offered(self) -> tuple[Mode, ...]:
        return (self.flag or Mode.ASK).reachable()

    @property
    def start(self) -> Mode:
        return self._within_flag(self.variable) or self.flag or Mode.ASK

    def restored(self, saved: str) -> Mode:
        """Return the mode for a stored thread that was last in the mode which ZCode calls `saved`."""
        return self._within_flag(BY_NATIVE_NAME.get(saved)) or self.start

    def _within_flag(self, mode: Mode | None) -> Mode | None:
        if mode is None or mode not in self.offered:
            return None
        return min(mode, self.flag or mode, key=list(Mode).index)
