"""Text files on disk, and what an editor's save must not change about them. All of it blocks."""

import os
import stat
from contextlib import suppress
from typing import NamedTuple

LARGEST_TEXT = 4 << 20
BOM = "\ufeff"


class TextFile(NamedTuple):
    text: str
    changed: float
    permissions: int
    link: str | None  # where it leads, if it is one


class NotText(Exception):
    """The file is binary, huge, unreadable or no file at all, and is left to the engine and the disk."""


def read(path: str) -> TextFile | None:
    """None if there is no file."""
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
    return TextFile(
        text, status.st_ctime, stat.S_IMODE(status.st_mode), os.readlink(path) if os.path.islink(path) else None
    )


def plain(text: str) -> str:
    """As most editors hold it."""
    return text.removeprefix(BOM).replace("\r\n", "\n")


def in_form_of(model: str, text: str) -> str:
    """`text` with the byte-order mark and the line ends that `model` has."""
    crlf = model.partition("\n")[0].endswith("\r")
    return BOM * model.startswith(BOM) + (plain(text).replace("\n", "\r\n") if crlf else plain(text))


def has_mixed_line_ends(text: str) -> bool:
    return 0 < text.count("\r\n") < text.count("\n")


def mend(path: str, old: TextFile | None, wanted: str) -> str | None:
    """After an editor has saved `wanted`, bring back what that lost. Returns the text, or None if it has not saved."""
    with suppress(NotText):
        if (saved := read(path)) is None or (old and saved.text == old.text != wanted):
            return None
        # Beyond these it has formatted the file, which stands.
        same = plain(saved.text) in (plain(wanted), plain(wanted) + "\n" * bool(old and not old.text.endswith("\n")))
        text = wanted if same else in_form_of(wanted, saved.text)
        relink = old and old.link and not saved.link and old.link
        if relink:
            with open(os.path.join(os.path.dirname(path), relink), "wb") as file:
                file.write(text.encode())
            os.unlink(path)
            os.symlink(relink, path)
        elif text != saved.text:
            with open(path, "wb") as file:
                file.write(text.encode())
        if old and old.permissions != saved.permissions:
            os.chmod(path, old.permissions)
        return text
    return None
