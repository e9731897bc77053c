"""The system that we run on. Part of the keeper, and bound by its rule on imports."""

import os
import sys

from acptree.supervision.process.system import BLINDFOLD, System


def local_system() -> System:
    if sys.platform == "darwin":
        from acptree.supervision.process.darwin import Darwin

        return Darwin.here()
    from acptree.supervision.process.linux import Blindfolded, Linux

    return Blindfolded() if BLINDFOLD in os.environ else Linux()
