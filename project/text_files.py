"""Text files on disk, the ways in which editors spell them, and what a write must not change about them."""

import io
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from acptree.project.versions import changed_at

LARGEST_TEXT = 4 << 20
LARGEST_EDITED_FILE = 512 << 20  # Node cannot hold a longer text.
BOM = "\ufeff"
REPLACEMENT = "\ufffd"


class TextFile(NamedTuple):
    text: str
    changed: float
    permissions: int
    link: str | None  # where the file leads, if it is a link
    inode: int


class NotText(Exception):
    """The file is binary, huge, unreadable or no file at all, and is left to the engine and the disk."""


def read(path: str) -> TextFile | None:
    """Read a text file, or return None if there is no file. Raises NotText."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_TEXT:
            raise NotText
        with open(path, "rb") as file:
            text = file.read().decode()
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise NotText from error
    if "\0" in text:
        raise NotText
    link = os.readlink(path) if os.path.islink(path) else None
    return TextFile(text, changed_at(status), stat.S_IMODE(status.st_mode), link, status.st_ino)


def plain(text: str) -> str:
    """Return a text as most editors hold it, with no byte-order mark and with LF for CRLF."""
    return text.removeprefix(BOM).replace("\r\n", "\n")


def is_spelling_of(held: str, text: str) -> bool:
    """Return whether a buffer is only an editor's way to hold a text. Some editors leave the last newline out."""
    spellings = {plain(text), plain(text).replace("\r", "\n")}
    return plain(held) in spellings or f"{plain(held)}\n" in spellings


def in_form_of(model: str, text: str) -> str:
    """Return `text` with the byte-order mark and the line ends that `model` has."""
    text = plain(text)
    if model.partition("\n")[0].endswith("\r"):
        text = text.replace("\n", "\r\n")
    return BOM + text if model.startswith(BOM) else text


def as_saved(model: str, held: str) -> str:
    """Return the text that a buffer would have on disk, given that the file now has `model`."""
    missing = _last_newlines(plain(held)) < _last_newlines(plain(model))
    return in_form_of(model, f"{held}\n" if missing else held)


def _last_newlines(text: str) -> int:
    return len(text) - len(text.rstrip("\n"))


def has_odd_line_ends(text: str) -> bool:
    """Return whether an editor would change some of a text's line ends, as it does lone CRs and a mixture."""
    return "\r" in text and not text.count("\r") == text.count("\r\n") == text.count("\n")


def differs_in_ascii(path: str, held: str) -> bool:
    """Return whether a buffer differs from a file that is too large for `read`, or whose encoding is not known."""
    with suppress(OSError, ValueError):
        data = Path(path).read_bytes()
        return b"\0" not in data and not is_spelling_of(_ascii(held), data.decode("ascii", "ignore"))
    return False


def _ascii(text: str) -> str:
    return text.encode("ascii", "ignore").decode()


def damage(old: bytes, new: bytes, *, edited: bool) -> str | None:
    """Describe how a tool that works on text has changed bytes that it did not mean to, or return None."""
    if new.count(REPLACEMENT.encode()) > old.count(REPLACEMENT.encode()) and not _is_utf8(old):
        return "it is not UTF-8, and its other characters would be lost"
    before = old.decode(errors="replace")
    if edited and b"\r" in old and has_odd_line_ends(before):
        after = new.decode(errors="replace")
        lost = set(_lines(before)) - set(_lines(after))
        gained = set(_lines(after)) - set(_lines(before))
        respelled = {line.rstrip("\r\n") for line in lost} & {line.rstrip("\r\n") for line in gained}
        if respelled and not has_odd_line_ends(after):
            return "it has mixed line ends, which would all be made the same"
    return None


def is_fragile(data: bytes) -> bool:
    """Return whether a tool that works on text could damage a file with these bytes."""
    return not _is_utf8(data) or (b"\r" in data and has_odd_line_ends(data.decode()))


def _is_utf8(data: bytes) -> bool:
    with suppress(UnicodeDecodeError):
        data.decode()
        return True
    return False


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


def mend(path: str, old: TextFile | None, wanted: str) -> str:
    """Have the disk hold what an editor was to save, and return that text. What its formatter has changed stands."""
    saved = None
    with suppress(NotText):
        saved = read(path)
    text = wanted
    if saved and saved != old and not is_cut_or_padded(saved.text, wanted):
        text = in_form_of(wanted, saved.text)
    # An editor may have replaced a link with a file. Then the link is made again, and its target gets the text.
    link = old.link if old and saved and not saved.link else None
    if link or saved is None or text != saved.text:
        target = os.path.join(os.path.dirname(path), link) if link else path
        with open(target, "wb") as file:
            file.write(text.encode())
    if link:
        os.unlink(path)
        os.symlink(link, path)
    # Only an editor that has replaced the file can have lost its mode.
    if old and saved and old.permissions != saved.permissions and old.inode != saved.inode:
        os.chmod(path, old.permissions)
    return text


def put_back_if_cut(path: str, old: TextFile, wanted: str) -> None:
    """Give a file its old text again if a failed write has left only the start of `wanted` in it."""
    data = old.text.encode()
    try:
        found = Path(path).read_bytes()
    except OSError:
        return
    start = plain(found.decode(errors="ignore")).removesuffix("\r")
    if found != data and start != plain(wanted) and plain(wanted).startswith(start):
        with open(path, "r+b") as file:  # On a full disk, the file must not give up the room that it has.
            file.write(data)
            file.truncate()


def is_cut_or_padded(saved: str, wanted: str) -> bool:
    """Return whether a saved text has nothing that the wanted one lacks, apart from blank lines at its end."""
    return plain(wanted).startswith(plain(saved).rstrip("\n"))
