"""The reference agent as something for the suite to judge."""

import socket
import sys
from pathlib import Path

import attrs

from acptree.conformance.fixtures.environment import Target
from acptree.conformance.profile import Limits, load_profile
from acptree.conformance.results import Outcome

HERE = Path(__file__).parent
PROFILE = HERE / "reference" / "profile.toml"
COMMAND = (sys.executable, "-S", str(HERE / "reference"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def reference(*, websocket=False, limits=Limits(), timeout=30, **env):  # noqa: B008 (it is frozen)
    profile = attrs.evolve(load_profile(str(PROFILE)), limits=limits)
    if not websocket:
        return Target(COMMAND, profile=profile, env=env, timeout=timeout)
    port = free_port()
    server = (sys.executable, str(HERE / "reference_server.py"), str(port))
    return Target(server, f"ws://127.0.0.1:{port}/acp", "right", profile, env, timeout=timeout)


def not_passed(report, outcome=None):
    wanted = [outcome] if outcome else [Outcome.FAIL, Outcome.SKIP]
    return {
        result.name: "\n".join([result.detail, *result.wire]) for result in report.checks if result.outcome in wanted
    }
