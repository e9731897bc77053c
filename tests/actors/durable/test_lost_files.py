"""An acptree whose own files are replaced or deleted while it runs."""

import shutil

import pytest

from acptree.conformance.model import Call
from tests.actors.durable.test_host import DURABLE, JOB, Install
from tests.support.lab import assert_gone


def replace_the_package(install):
    """As by a version in which every file is another."""
    for path in (*install.folder.rglob("*.py"), *install.folder.rglob("*.mjs")):
        path.unlink()
    install.folder.joinpath("acptree/protocol/identity.py").write_text('VERSION = "99.0"\n')


def test_an_adapter_whose_package_was_replaced_says_so_for_a_new_thread(lab):
    install = Install(lab)
    editor = lab.editor("pi", "--no-spare")
    replace_the_package(install)
    assert editor.open("session/new").refusal().data["errorType"] == "replaced"


@pytest.mark.full
def test_an_open_thread_goes_on_until_it_needs_a_file_of_the_replaced_package(lab):
    install = Install(lab)
    thread = lab.editor("pi", "--no-spare").new()
    replace_the_package(install)
    assert thread.say("hello").stop == "end_turn"
    assert thread.say("/rules").error.data["errorType"] == "replaced"
    assert thread.say("/restart").error.data["errorType"] == "replaced"


@pytest.mark.full
def test_a_call_that_the_replaced_package_cannot_judge_is_refused(lab):
    lab.script["work"] = [Call("bash", {"command": "touch made"})], "done"
    install = Install(lab)
    thread = lab.editor("pi", "--no-spare", "--deny=run:touch").new()
    replace_the_package(install)
    assert "replaced or deleted" in thread.say("work").updates.notices[0]
    assert not (lab.project / "made").exists()


@pytest.mark.full
def test_a_host_whose_state_folder_was_deleted_finishes_its_turns_and_ends(lab, threads):
    lab.script["job"] = [Call("bash", {"command": JOB})], "done"
    editor = lab.editor(*DURABLE)
    turn = editor.new().start("job")
    lab.process_in("job")
    [host] = threads.hosts()
    with open(threads.state / "host.log") as log:
        shutil.rmtree(threads.state.rename(lab.folder / "deleted"))  # in one step, since the host goes on writing
        assert editor.open("session/new").refusal().data["errorType"] == "replaced"
        (lab.project / "go").touch()
        assert turn.end().text == "done"
        assert_gone([host], 20)
        assert "Traceback" not in log.read()
