"""Real pi: an editor with other folders than a durable thread's loads that thread."""

import pytest

from acptree.conformance.model import Call
from tests.support.lab import alive

pytestmark = pytest.mark.full


@pytest.fixture
def loaded(lab, threads):
    """A thread that has left a job running, and has then been loaded with a further folder."""
    lab.script["serve"] = [[Call("bash", {"command": "nohup sleep 300 >/dev/null 2>&1 & echo $! >pid"})], "up"]
    first = lab.editor("pi", "--durable", "--no-spare")
    thread = first.new()
    thread.say("serve")
    job = lab.process_in("pid")
    first.close()
    (lab.folder / "further").mkdir()
    second = lab.editor("pi", "--durable", "--no-spare")
    thread = second.load(thread.id, additionalDirectories=[str(lab.folder / "further")])
    thread.say("hello")
    thread.job = job
    return thread


def test_its_job_runs_on(loaded):
    assert alive(loaded.job)


def test_the_editor_is_told_how_to_give_it_the_folders(loaded):
    assert any("Type /restart" in notice for notice in loaded.updates().notices)


def test_a_restart_gives_it_the_folders(lab, loaded):
    loaded.say("/restart")
    loaded.say("again")
    assert str(lab.folder / "further") in str(lab.model.requests[-1].body)
