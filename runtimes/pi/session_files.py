"""pi's session files: where they are, what a list shows of one, and the branch that a replay shows."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain, count
from pathlib import Path
from typing import Any, TypedDict, cast

import msgspec.json

from acptree.protocol.events import ThreadInfo
from acptree.protocol.identity import NAME
from acptree.protocol.json_files import ABSENT, read_object
from acptree.protocol.jsonrpc.framing import BadFrame, Json, decode, encode
from acptree.protocol.text import title_from
from acptree.runtimes.pi_rpc.content import as_typed, text_in
from acptree.runtimes.pi_rpc.entries import branch
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.state.files import scan, write_private
from acptree.state.worktrees import record_of

BLOCK = 2**18
LAST_BLOCK = 2**13
_CALL_ID = re.compile(rb'"toolCallId": ?"([^"\\]*)"')


class _Link(TypedDict, total=False):
    type: Any
    id: Any
    parentId: Any
    customType: Any


_read_link = msgspec.json.Decoder(_Link).decode


def _chosen_folder(config: PiConfig, cwd: str | None) -> str | None:
    places = [os.path.join(cwd, ".pi")] if cwd else []
    configured = (read_object(f"{place}/settings.json").get("sessionDir") for place in [*places, config.agent_folder])
    chosen = config.argument("--session-dir") or config.machine.env.get("PI_CODING_AGENT_SESSION_DIR")
    chosen = chosen or next((value for value in configured if value and isinstance(value, str)), None)
    if not chosen:
        return None
    return config.machine.expand(chosen if chosen.startswith("~") else os.path.join(cwd or "", chosen))


def outside_worktrees(config: PiConfig, cwd: str) -> PiConfig:
    """Have pi use its default folder if the chosen one is in a job's worktree, to be landed or removed with that."""
    chosen = _chosen_folder(config, cwd)
    if chosen and record_of(chosen):
        return config._replace(arguments=(*config.arguments, "--session-dir", folders(config, cwd)[0]))
    return config


def folders(config: PiConfig, cwd: str | None) -> list[str]:
    """Return where the sessions of one project are, or of all. A folder can hold other projects' sessions too."""
    chosen = _chosen_folder(config, cwd)
    if chosen and not record_of(chosen):
        return [chosen]
    root = os.path.join(config.agent_folder, "sessions")
    if cwd is None:
        return [entry.path for entry in scan(root) if entry.is_dir()]
    names = (
        re.sub(r"[/\\:]", "-", re.sub(r"^[/\\]", "", path)) for path in (os.path.realpath(cwd), os.path.normpath(cwd))
    )
    return [os.path.join(root, f"--{name}--") for name in dict.fromkeys(names)]


def sessions_in(places: list[str]) -> Iterator[os.DirEntry[str]]:
    return (entry for folder in places for entry in scan(folder) if entry.name.endswith(".jsonl"))


def parsed(line: bytes) -> Json | None:
    # pi too replaces bad bytes, and passes over a line that it cannot read, such as the last one after a crash.
    try:
        entry = decode(line, "replace")
    except BadFrame:
        return None
    return entry if isinstance(entry, dict) else None


def header(path: str) -> ThreadInfo | None:
    """Return the id and folder of a session, or None if this is no session file. Raises OSError."""
    match parsed(first_line(path)):
        case {"type": "session", "id": str(thread_id), "cwd": str(cwd)} if cwd:
            return ThreadInfo(thread_id, cwd)
    return None


def lacks_only_header(path: str) -> bool:
    """Return whether a file is empty or begins with an entry, as after pi has added to one that was deleted."""
    first = parsed(first_line(path, whole=True)) or {}
    return os.path.getsize(path) == 0 or (first.get("type") != "session" and {"id", "parentId"} <= first.keys())


def new_header(thread_id: str, cwd: str) -> Json:
    return {"type": "session", "version": 3, "id": thread_id, "timestamp": _now(), "cwd": cwd}


def first_line(path: str, *, whole: bool = False) -> bytes:
    """Return a file's first line. Unless it is wanted `whole`, only as much is read as a header can take."""
    with suppress(*ABSENT), open(path, "rb") as file:
        if whole:
            return file.readline()
        return file.read(16384).lstrip().partition(b"\n")[0]
    return b""


def title(path: str) -> str | None:
    """Return the session's last name, or else the start of its first prompt. Other lines are not parsed."""
    naming: Json = {}
    prompt = None
    for lines in _blocks(path):
        naming = _last_naming(lines) or naming
        prompt = prompt or _first_prompt(lines)
    name = naming.get("name")
    return (isinstance(name, str) and name.strip()) or prompt


def _last_naming(data: bytes) -> Json | None:
    end = len(data)
    while True:
        end = data.rfind(b'"session_info"', 0, end)
        if end < 0:
            break
        entry = _line_at(data, end)
        if entry and entry.get("type") == "session_info":
            return entry
        end = data.rfind(b"\n", 0, end) + 1
    return None


def _first_prompt(data: bytes) -> str | None:
    start = 0
    while True:
        start = data.find(b'"user"', start + 1)
        if start < 0:
            break
        match _line_at(data, start):
            case {"message": {"role": "user"} as message}:
                text = title_from(as_typed(text_in(message)))
                if text:
                    return text
        start = data.find(b"\n", start)
        if start < 0:
            break
    return None


def _line_at(data: bytes, position: int) -> Json | None:
    end = data.find(b"\n", position)
    return parsed(data[data.rfind(b"\n", 0, position) + 1 : end if end >= 0 else len(data)])


def entries(path: str, start: int = 0) -> Iterator[Json]:
    with suppress(FileNotFoundError), open(path, "rb") as file:
        # Only as far as the file reaches now: a running pi goes on adding to it.
        left = os.fstat(file.fileno()).st_size - file.seek(start)
        for line in file:
            entry = parsed(line)
            if entry and entry.get("type") != "session":
                yield entry
            left = left - len(line)
            if left <= 0:
                return


def current_branch(path: str, *containing: bytes) -> Iterator[Json]:
    """Return the entries from the root to the newest one. Only their links are ever in memory together.

    Those whose line is not `containing` any of these bytes are left out, and are not parsed.
    """
    with suppress(FileNotFoundError), open(path, "rb", BLOCK) as file:
        links = []
        passed_over = set[int]()
        size = os.fstat(file.fileno()).st_size
        at = 0
        # Only as far as the file reaches now: a running pi goes on adding to it.
        for line in file:
            if at >= size:
                break
            link = _link(line)
            if link and link.get("type") != "session":
                links.append({"id": link.get("id"), "parentId": link.get("parentId"), "at": at})
                if containing and not any(each in line for each in containing):
                    passed_over.add(at)
            at += len(line)
        for link in branch(links):
            if link["at"] not in passed_over:
                file.seek(link["at"])
                yield from filter(None, [parsed(file.readline())])


def links(path: str, start: int = 0) -> dict[str, Json]:
    """Return the entries from `start` on by their ids, each with only its kind, its parent and where its line is."""
    found: dict[str, Json] = {}
    with suppress(FileNotFoundError), open(path, "rb", BLOCK) as file:
        at = file.seek(start)
        for line in file:
            link = _link(line)
            if link and link.get("customType") == NAME:
                link = parsed(line)  # Its data tells an undo from a marker.
            if link and link.get("type") != "session" and isinstance(link.get("id"), str):
                link["at"] = at
                found[link["id"]] = link
            at += len(line)
    return found


def _link(line: bytes) -> Json | None:
    try:
        return cast(Json, _read_link(line))
    except (ValueError, RecursionError):
        return parsed(line)


def last_entry(path: str) -> Json | None:
    """Return the newest entry that has an id, or in the format's first version the newest of all."""
    start = os.path.getsize(path)
    # From the end, in ever longer steps, since the file can be of any size.
    for step in (LAST_BLOCK << power for power in count(0, 2)):
        start = max(0, start - step)
        found = list(entries(path, start))
        last = next((each for each in reversed(found) if each.get("id")), None)
        if last or not start:
            break
    return last or next(reversed(found), None)


def newest_id(path: str) -> str | None:
    key = (last_entry(path) or {}).get("id")
    return key if isinstance(key, str) else None


def call_ids(path: str) -> set[str]:
    return {found.decode(errors="replace") for lines in _blocks(path) for found in _CALL_ID.findall(lines)}


def _blocks(path: str) -> Iterator[bytes]:
    """Yield a file's whole lines, many at a time.

    It avoids mmap: if pi rewrote the file meanwhile, SIGBUS would end the adapter.
    """
    with suppress(*ABSENT), open(path, "rb") as file:
        while lines := file.read(BLOCK) + file.readline():
            yield lines


def append_name(path: str, name: str) -> None:
    """Name a session that no process has open, as pi would."""
    last = last_entry(path)
    # The first version of the format had no ids, and one entry with an id would pass for the whole tree.
    place = {"id": os.urandom(4).hex(), "parentId": last and last["id"]} if not last or last.get("id") else {}
    append(path, [{"type": "session_info", **place, "name": name, "timestamp": _now()}])


def marker(parent: str | None) -> Json:
    """Return an entry that adds nothing to the conversation."""
    return {"type": "custom", "customType": NAME, "id": os.urandom(4).hex(), "parentId": parent, "timestamp": _now()}


def continue_from(path: str, tip: str) -> None:
    """Make a branch the newest one, which is where pi goes on."""
    append(path, [marker(tip)])


def copy(source: str, kept: Iterable[Json], cwd: str | None = None, folder: str | None = None) -> tuple[str, str]:
    """Write a new session that has these entries of another, and return its id and file.

    It is in the same project unless `cwd` is given.
    """
    import uuid

    thread_id = str(uuid.uuid4())
    now = _now()
    with open(source, "rb") as file:
        head = {**(parsed(file.readline()) or {}), "id": thread_id, "timestamp": now, "parentSession": source}
    path = Path(folder or os.path.dirname(source), f"{re.sub('[:.]', '-', now)}_{thread_id}.jsonl")
    write_private(
        path, b"".join(encode(entry) + b"\n" for entry in chain([head | ({"cwd": cwd} if cwd else {})], kept))
    )
    return thread_id, str(path)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def append(path: str, added: list[Json]) -> None:
    """Add entries to a file that is not empty, after ending its last line if that is only half there."""
    with open(path, "ab+") as file:
        file.seek(-1, os.SEEK_END)
        ending = b"" if file.read(1) == b"\n" else b"\n"
        file.write(ending + b"".join(encode(entry) + b"\n" for entry in added))


def blank_byte_order_mark(path: str) -> None:
    """Overwrite a byte-order mark, which an editor may have saved and pi cannot read past.

    Spaces take its place, so that nothing else moves.
    """
    with open(path, "rb") as file:
        marked = file.read(len(BOM_UTF8)) == BOM_UTF8
        status = os.fstat(file.fileno())
    if marked:
        with open(path, "rb+") as file:
            file.write(b" " * len(BOM_UTF8))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
