"""Reading a file that holds one JSON object. This module uses the standard library alone."""

import json

from acptree.protocol.jsonrpc.errors import is_shortage

# The only errors which mean that a file is not there.
ABSENT = (FileNotFoundError, NotADirectoryError)


def read_record(path: str) -> dict[str, object]:
    """Return the object in a JSON file, or an empty one if the file is missing or damaged.

    It raises OSError if the file cannot be read, since that says nothing of what the file holds.
    """
    try:
        with open(path, "rb") as file:
            value = json.load(file)
    except (*ABSENT, ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def read_object(path: str) -> dict[str, object]:
    """Return the object in a JSON file that we can do without, or an empty one if it cannot be read.

    If the file is another program's, that program is the one to complain. A shortage of our own still raises.
    """
    try:
        return read_record(path)
    except OSError as error:
        if is_shortage(error):
            raise
        return {}
