"""Running git, which only reads and merges for us. It gets little time, and starts no program of the repository's."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import attrs

from acptree.supervision.process.brief import brief

GIT_SECONDS = 5
# A git that has run out of time is not asked again for this long.
REST_SECONDS = 60
_POLL_SECONDS = 0.05

# An empty value turns the file monitor off in every version. An empty list of protocols keeps a partial clone offline.
_SETTINGS = ("-c", "core.fsmonitor=")
_VARIABLES = {"GIT_OPTIONAL_LOCKS": "0", "GIT_ALLOW_PROTOCOL": "", "GIT_NO_REPLACE_OBJECTS": "1", "LC_ALL": "C"}
_MOST_CONFLICTS = 127


class GitFailed(Exception):
    """git is missing, slow or broken."""


class Stopped(Exception):
    """The work was given up, because nobody waits for it any more."""


@attrs.define
class Trouble:
    """What last went wrong with one thread's git."""

    complaint: str | None = None
    rests_until: float = 0


@attrs.frozen
class Git:
    """Runs git for one thread.

    `program` is None if git is not installed. Setting `stop` ends git, and the work that it is a part of.
    """

    program: str | None
    env: Mapping[str, str] = attrs.field(repr=False)
    scratch: Path
    trouble: Trouble = attrs.Factory(Trouble)
    stop: threading.Event = attrs.Factory(threading.Event)

    def until(self, stop: threading.Event) -> "Git":
        return attrs.evolve(self, stop=stop)

    def raise_if_stopped(self) -> None:
        if self.stop.is_set():
            raise Stopped

    def ask(self, folder: str, *words: str, given: bytes = b"", index: str | None = None) -> bytes:
        """Run a git command, and return its output. A status of 1 with no complaint means that nothing was found."""
        status, output, complaint = self._run(folder, words, given, {"GIT_INDEX_FILE": index} if index else {})
        if status != 0 and (status != 1 or complaint):
            raise self._failed(complaint or f"it ended with status {status}")
        return output

    def merge(self, base: bytes, one: bytes, other: bytes) -> bytes | None:
        """Return the text that has both changes of `base`, or None if they collide, as any two in a binary file do."""
        if base in (one, other) or one == other:
            return other if base == one else one
        if any(b"\0" in text for text in (base, one, other)):
            return None
        self.scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.scratch, prefix="merge-") as folder:
            for name, text in (("one", one), ("base", base), ("other", other)):
                Path(folder, name).write_bytes(text)
            outside = {"GIT_CEILING_DIRECTORIES": os.path.dirname(folder)}
            status, merged, complaint = self._run(folder, ("merge-file", "-p", "one", "base", "other"), b"", outside)
        if status == 0 and not complaint:
            return merged
        if 0 < status <= _MOST_CONFLICTS and merged:
            return None
        raise self._failed(complaint or f"it ended with status {status}")

    def _failed(self, complaint: str) -> GitFailed:
        self.trouble.complaint = complaint
        return GitFailed(complaint)

    def _run(
        self, folder: str, words: tuple[str, ...], given: bytes, variables: Mapping[str, str]
    ) -> tuple[int, bytes, str]:
        too_slow = f"it took longer than {GIT_SECONDS} s"
        if self.program is None:
            raise self._failed("it is not installed")
        if time.monotonic() < self.trouble.rests_until:
            raise self._failed(too_slow)
        inherited = {name: value for name, value in self.env.items() if not name.startswith("GIT_") or "CONFIG" in name}
        give_up = time.monotonic() + GIT_SECONDS
        try:
            with brief([self.program, *_SETTINGS, *words], folder, {**inherited, **_VARIABLES, **variables}) as process:
                unsent: bytes | None = given
                while time.monotonic() < give_up:
                    self.raise_if_stopped()
                    with suppress(subprocess.TimeoutExpired):
                        # Only the first `communicate` writes the input, so that one gets the whole time.
                        output, complaint = process.communicate(unsent, GIT_SECONDS if unsent else _POLL_SECONDS)
                        return process.returncode, output, complaint.decode(errors="replace").strip()[-300:]
                    unsent = None
        except OSError as error:
            raise self._failed(str(error)) from None
        self.trouble.rests_until = time.monotonic() + REST_SECONDS
        raise self._failed(too_slow)
