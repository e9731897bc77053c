"""The keeper's code, which is read once and then handed to each keeper, so that none needs a file of ours."""

import marshal
import os
import sys
from functools import cache
from importlib.machinery import SourceFileLoader
from typing import Any

_SYSTEM = "darwin" if sys.platform == "darwin" else "linux"
# Each module comes after those that it imports.
MODULES = ("system", _SYSTEM, "local", "exempt", "members", "record", "sweep", "keeper")

_LOADER = """import marshal, sys
with open(int(sys.argv[2]), "rb") as pipe: modules, order = marshal.load(pipe)
while modules:
    name, code = modules.pop(0)
    exec(marshal.loads(code), vars(sys.modules.setdefault(name, type(sys)(name))))
sys.modules[name].main(*order)"""

# Not the link in a virtual environment, which goes when acptree is removed.
_PYTHON = os.path.realpath(sys.executable)


def command(pipe: int) -> list[str]:
    """Return the command that starts a keeper, which reads a `payload` from the descriptor `pipe`."""
    return [_PYTHON, "-S", "-P", "-c", _LOADER, "acptree-keeper", str(pipe)]


def payload(*order: Any) -> bytes:
    """Return the bytes that a keeper reads at its start: its code, and the arguments for `keeper.main`."""
    return marshal.dumps((modules(), order))


@cache
def modules() -> list[tuple[str, bytes]]:
    found = []
    for module in MODULES:
        name = f"{__package__}.{module}"
        path = os.path.join(os.path.dirname(__file__), f"{module}.py")
        found.append((name, marshal.dumps(SourceFileLoader(name, path).get_code(name))))
    return found
