"""The permission mode of each stored thread, for engines that do not keep it themselves."""

from pathlib import Path

from acptree.protocol.json_files import read_object
from acptree.protocol.jsonrpc.framing import encode
from acptree.runtimes.interface.permission_modes import Mode
from acptree.state.files import file_name, state_folder, write_private


def _file(engine: str, thread_id: str) -> Path:
    return state_folder() / engine / "modes" / file_name(thread_id, ".json")


def kept_mode(engine: str, thread_id: str, flag: Mode) -> Mode:
    """The mode to open a thread in: its last one, but none that is wider than the flag's."""
    file = _file(engine, thread_id)
    if not file.exists():
        return flag
    stored = read_object(str(file)).get("mode")
    # The modes are listed from the strictest, which is also the one for a record that cannot be read.
    known = stored in [mode.value for mode in Mode]
    return next(mode for mode in Mode if not known or mode.value == stored or mode is flag)


def keep_mode(engine: str, thread_id: str, mode: Mode | None) -> None:
    """None forgets it."""
    if mode is None or mode is Mode.FULL:
        _file(engine, thread_id).unlink(missing_ok=True)
    else:
        write_private(_file(engine, thread_id), encode({"version": 1, "mode": mode.value}))
