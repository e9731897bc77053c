"""A fault in one feature may cost the thread's process, and never the end of a turn."""

import sys

import pytest

# It stands in for acptree, with a feature that fails at the end of each turn.
FAULTY = """
from acptree.actors.session.features.notify import Notify
from acptree.cli.main import main
from acptree.protocol.events import Idle

def event_passes(self, event):
    if isinstance(event, Idle) and event.outcome:
        raise OSError("the feature's fault")
    return (event,)

Notify.event_passes = event_passes
main()
"""


@pytest.mark.full
@pytest.mark.parametrize("version", [1, 2])
def test_a_turn_ends_although_a_feature_fails_at_its_end(lab, monkeypatch, version):
    program = lab.write(lab.folder / "acptree-with-a-fault", f"#!{sys.executable} -P{FAULTY}")
    program.chmod(0o755)
    monkeypatch.setattr("tests.support.lab.ACPTREE", program)
    assert lab.editor("pi", "--no-spare", version=version).new().say("hello").stop == "end_turn"
