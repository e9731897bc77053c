"""Comparing paths as they are spelt. Standard library only, since the sandbox's holder imports it."""

import os


def is_within(path: str, folder: str) -> bool:
    """Return whether `path` is `folder`, or lies below it."""
    return path == folder or path.startswith(os.path.join(folder, ""))
