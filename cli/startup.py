"""Importing what serves an editor, in the least time and memory."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from types import ModuleType

# Trio and filelock import these for features that an adapter on stdio seldom uses, and they bring in 5 MB of OpenSSL.
DEFERRED = ("hashlib", "hmac", "secrets", "ssl")


def _load_for(stand_in: ModuleType, attribute: str) -> object:
    if sys.modules.get(stand_in.__name__) is stand_in:
        del sys.modules[stand_in.__name__]
    return getattr(import_module(stand_in.__name__), attribute)


@contextmanager
def lean_imports() -> Iterator[None]:
    """Whoever imports a deferred module in this block gets a stand-in, which loads it when it is first used."""
    # importlib's LazyLoader would not do: the import statement itself sets it off.
    stand_ins = {name: ModuleType(name) for name in DEFERRED if name not in sys.modules}
    for stand_in in stand_ins.values():
        vars(stand_in)["__getattr__"] = partial(_load_for, stand_in)
    sys.modules.update(stand_ins)
    gc.disable()  # Importing makes many objects and no garbage.
    try:
        yield
    finally:
        for name, stand_in in stand_ins.items():
            if sys.modules.get(name) is stand_in:
                del sys.modules[name]
        gc.freeze()
        gc.enable()
