"""What version 0.2.0 stored opens whole. Some of these files are named after a path, so that version itself is run."""

import io
import json
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from acptree.conformance.model import Call
from tests.actors.delegation.test_subagents import ENV, delegate_a_write, kinds
from tests.runtimes.acp.test_engine import PUPPET
from tests.support import lab as labs
from tests.support.editor import values
from tests.support.projects import bash, choose

pytestmark = pytest.mark.full

RELEASE = "b56a7d2"
PI = ("pi", "--no-spare")
LAUNCHER = """#!{python} -P
import sys
sys.path.insert(0, {folder!r})
from acptree.cli import main
assert main.__file__.startswith({folder!r})
main.main()
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=Path(__file__).parents[3], capture_output=True)
    if archive.returncode:
        pytest.skip(f"This checkout's history lacks {RELEASE}.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder / "acptree", filter="data")
    launcher = folder / "launcher"
    launcher.write_text(LAUNCHER.format(python=sys.executable, folder=str(folder)))
    launcher.chmod(0o755)
    return launcher


@pytest.fixture
def old_thread(lab, program):
    """Gives a block with a new thread of the release, whose editor is closed afterwards."""

    @contextmanager
    def block(*arguments, env=None, version=1, **opening):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(labs, "ACPTREE", program)
            editor = lab.editor(*arguments, env=env, version=version)
        yield editor.new(**opening)
        editor.close()

    return block


def test_a_stored_rule_still_saves_the_question(lab, old_thread):
    lab.script["work"] = [bash("touch made")], "done"
    with old_thread(*PI, "--permission=ask") as thread:
        thread.editor.answer = choose("allow_in_project")
        thread.say("work")
    (lab.project / "made").unlink()
    editor = lab.editor(*PI, "--permission=ask")
    editor.answer = choose("reject_once")
    editor.new().say("work")
    assert (lab.project / "made").exists()


def test_a_thread_keeps_its_mode(lab, old_thread):
    with old_thread(*PI) as thread:
        thread.say("hello")
        thread.choose("mode", "plan")
    assert values(lab.editor(*PI).load(thread.id).opened)["mode"] == "plan"


@pytest.mark.parametrize(("saved", "left"), [(None, "new\n"), ("the user's\n", "the user's\n")])
def test_a_write_replaces_only_the_text_that_the_thread_has_seen(lab, old_thread, saved, left):
    file = lab.write(lab.project / "a.txt", "old\n")
    lab.script["read"] = [Call("read", {"path": "a.txt"})], "done"
    lab.script["write"] = [Call("write", {"path": "a.txt", "content": "new\n"})], "done"
    with old_thread(*PI) as thread:
        thread.say("read")
    if saved:
        file.write_text(saved)
    lab.editor(*PI).load(thread.id).say("write")
    assert file.read_text() == left


def test_a_thread_is_listed_with_its_further_folders(lab, old_thread):
    with old_thread(*PI, additionalDirectories=[str(lab.home)]) as thread:
        thread.say("hello")
    [row] = lab.editor(*PI).threads()
    assert row["additionalDirectories"] == [str(lab.home)]


def test_a_subagents_work_is_replayed(lab, old_thread):
    delegate_a_write(lab)
    with old_thread(*PI, env=ENV) as thread:
        thread.say("Get help")
    [card] = lab.editor(*PI).load(thread.id).history.tools
    assert "diff" in kinds(card)


def test_another_agents_thread_is_listed_from_our_note(lab, old_thread):
    with old_thread(*PUPPET, version=2) as thread:
        thread.say(json.dumps([["update", {"sessionUpdate": "session_info_update", "title": "Old name"}]]))
    [row] = lab.editor(*PUPPET, version=2).threads()
    assert row["sessionId"] == thread.id
    assert row["title"] == "Old name"


def test_a_named_run_goes_on_in_its_thread(lab, program):
    def run(acptree, prompt):
        command = [acptree, "run", "pi", prompt, "--name", "old"]
        subprocess.run(command, env=lab.env, cwd=lab.project, input=b"", check=True)

    run(program, "The first task")
    run(labs.ACPTREE, "The second task")
    assert "The first task" in str(lab.model.requests[-1])
