import os
import pkgutil
import signal
import subprocess
import sys
import tempfile

import pytest
from hypothesis import settings

from acptree.conformance.model import ScriptedModel
from acptree.supervision.state_folder import state_path
from tests.conformance.other_agents import LOOPBACK_ONLY, NOT_ROOT
from tests.support.lab import Lab
from tests.support.rigs import RIGS
from tests.support.terminal import Threads

# No test reads the user's own settings. A scratch home has none, and this is for whatever inherits our variables.
os.environ["ACPTREE_CONFIG"] = os.devnull

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Children inherit a signal that is ignored, as under `nohup` or `&`, and not one that is handled.
for _number in signal.Signals:
    if _number.name in ("SIGHUP", "SIGINT", "SIGQUIT") and signal.getsignal(_number) == signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)


@pytest.fixture
def lab(tmp_path):
    with ScriptedModel() as model:
        lab = Lab(tmp_path, model)
        yield lab
        lab.finish()


def pytest_pyfunc_call(pyfuncitem):
    """A test that is marked `offline` runs in a process of its own, with loopback as the only network."""
    if not pyfuncitem.get_closest_marker("offline") or "LOOPBACK_ONLY" in os.environ:
        return None
    env = {**os.environ, "LOOPBACK_ONLY": "1", "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    user = NOT_ROOT if "atomic" in pyfuncitem.name else ["--map-root-user"]
    # A short folder, since Atomic listens on a socket in its home.
    with tempfile.TemporaryDirectory() as folder:
        again = [sys.executable, "-m", "pytest", "-q", "-m", "full", f"--basetemp={folder}", pyfuncitem.nodeid]
        subprocess.run(["unshare", *user, *LOOPBACK_ONLY, *again], env=env, cwd=pyfuncitem.config.rootpath, check=True)
    return True


def pytest_generate_tests(metafunc):
    """A test that takes `rig` runs for each engine, and over WebSocket too if its module sets OVER_WEBSOCKET."""
    definitions = metafunc._arg2fixturedefs.get("rig", ())
    if definitions and definitions[-1].func.__module__ == __name__:
        # Atomic's rig is real pi again, so it adds least.
        cases = [pytest.param((name, False), id=name, marks=[pytest.mark.full] * (name == "atomic")) for name in RIGS]
        if getattr(metafunc.module, "OVER_WEBSOCKET", False):
            cases += [pytest.param((name, True), id=f"{name}-websocket", marks=pytest.mark.full) for name in RIGS]
        metafunc.parametrize("rig", cases, indirect=True)


@pytest.fixture
def rig(request, lab):
    name, lab.over_websocket = request.param
    return pkgutil.resolve_name(RIGS[name])(lab)


@pytest.fixture(params=[1, pytest.param(2, marks=pytest.mark.full)], ids=["v1", "v2"])
def version(request):
    return request.param


@pytest.fixture(autouse=True)
def _own_state_folder():
    """A process works out its state folder once, and each test may name another."""
    state_path.cache_clear()


@pytest.fixture
def threads(lab):
    threads = Threads(lab)
    yield threads
    threads.finish()
