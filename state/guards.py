"""The guards that a thread was given by flags or variables, which hold again when it is continued.

Those of the settings file are left out, since that is read whenever a thread opens. An editor does not read the
tables of `run`, so theirs are stored for it.
"""

import attrs

from acptree.protocol.jsonrpc.errors import Failure
from acptree.state.files import exists
from acptree.state.thread_state import Kind, ThreadState

# The permission mode has a record of its own. What widens a thread, such as `--allow`, must be given each time.
KEYS = (
    "deny",
    "sandbox",
    "max-memory",
    "max-processes",
    "max-time",
    "max-cost",
    "until",
    "max-turns",
    "silence-limit",
    "idle-timeout",
)


@attrs.frozen
class GivenGuards:
    texts: tuple[tuple[str, str], ...] = ()  # each key with a value, as its flag would take that
    is_of_a_run: bool = False
    of_run_tables: tuple[tuple[str, str], ...] = ()  # those of the `texts` that a run reads from the file again

    @classmethod
    def of(cls, stored: ThreadState) -> "GivenGuards":
        """Return a stored thread's guards. This blocks, and raises a Failure if they cannot be read."""
        path = stored.path(Kind.GUARDS)
        try:
            if not exists(path):
                return cls()
            record = stored.read(Kind.GUARDS)
        except OSError:
            record = {}
        match record:
            case {"version": 1, "guards": list(pairs), "ofRun": bool(is_of_a_run)} if all(map(_is_guard, pairs)):
                of_tables = record.get("ofRunTables")
                marked = [pair for pair in pairs if isinstance(of_tables, list) and pair in of_tables]
                return cls(tuple(map(tuple, pairs)), is_of_a_run, tuple(map(tuple, marked)))
        advice = "Delete that file to go on without them."
        raise Failure("badSetting", f"The guards of thread {stored.id} cannot be read from {path}. {advice}")

    def store(self, stored: ThreadState) -> None:
        record = {"guards": self.texts, "ofRun": self.is_of_a_run, "ofRunTables": self.of_run_tables}
        stored.write(Kind.GUARDS, record if self.texts else None)


def _is_guard(pair: object) -> bool:
    match pair:
        case [key, str()]:
            return key in KEYS
    return False
