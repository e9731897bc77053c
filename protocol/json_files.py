"""Reading a file that holds one JSON object. This module uses the standard library alone."""

import json

from acptree.protocol.jsonrpc.errors import is_shortage


def read_object(path: str) -> dict[str, object]:
    """Return the object in a JSON file, or an empty one if it cannot be read.

    If the file is another program's, that program is the one to complain. A shortage of our own still raises.
    """
    try:
        with open(path, "rb") as file:
            value = json.load(file)
            if isinstance(value, dict):
                return value
    except (OSError, ValueError, RecursionError) as error:
        if is_shortage(error):
            raise
    return {}
