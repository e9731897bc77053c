"""Reading ZCode's small JSON files, with errors that name the file and never quote it."""

import json
from typing import Any

from acptree.protocol.jsonrpc.errors import Failure, is_shortage


class BadFile(Failure):
    """A file that exists and cannot be used."""

    def __init__(self, path: str, problem: str, advice: str) -> None:
        super().__init__("badFile", f"{path} {problem}. {advice}", path=path)


def read_bytes(path: str, limit: int, advice: str) -> bytes | None:
    """Return the content of a file of at most `limit` bytes, or None if there is no such file."""
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        if is_shortage(error):
            raise
        raise BadFile(path, f"cannot be read ({error.strerror})", advice) from None
    if len(data) > limit:
        raise BadFile(path, f"is larger than the limit of {limit >> 10} KiB", advice)
    return data


def read_object(path: str, limit: int, advice: str) -> dict[str, Any] | None:
    """Return the JSON object in a file, or None if there is no such file."""
    data = read_bytes(path, limit, advice)
    if data is None:
        return None
    try:
        value = json.loads(data)
    except json.JSONDecodeError as error:
        raise BadFile(path, f"is damaged: it is not JSON at line {error.lineno}", advice) from None
    except (ValueError, RecursionError):
        raise BadFile(path, "is damaged: it is not JSON", advice) from None
    if not isinstance(value, dict):
        raise BadFile(path, "is damaged: it does not hold a JSON object", advice)
    return value
