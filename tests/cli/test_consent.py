"""What `acptree run --approve` answers, and what it leaves to a person."""

import json

import pytest

from acptree.conformance.model import Call
from tests.cli.test_run_unattended import run
from tests.support.lab import eventually

ASKS_FIRST = """pi.on("tool_call", async (_, ctx) =>
    (await ctx.ui.confirm("Drop the table?", "")) ? undefined : { block: true, reason: "no" });"""
DROP = [[Call("bash", {"command": "touch dropped"})], "done"]


def test_approve_all_does_not_answer_an_extensions_question(lab):
    lab.extension(ASKS_FIRST)
    lab.script["work"] = DROP
    done = run(lab, "pi", "work", "--approve=all")
    assert not (lab.project / "dropped").exists()
    assert done.returncode == 5


@pytest.mark.full
def test_approve_all_leaves_an_extensions_question_waiting_in_a_detached_run(lab, threads):
    lab.extension(ASKS_FIRST)
    lab.script["work"] = DROP
    thread_id = run(lab, "pi --no-spare", "work", "--approve=all", "--detach").stdout.strip()
    eventually(lambda: threads.states() == {thread_id: "waiting"}, "the question")
    assert "Drop the table?" in threads("reject", thread_id).stdout


@pytest.mark.full
def test_approve_all_leaves_an_extensions_question_to_the_editor_that_has_the_thread(lab):
    lab.extension(ASKS_FIRST)
    lab.script["work"] = DROP
    editor = lab.editor("pi", "--no-spare")
    editor.answer = lambda asked: {"action": "decline"}
    assert run(lab, "pi", "work", "--approve=all", "--session", editor.new().id).returncode == 0
    assert not (lab.project / "dropped").exists()


@pytest.mark.full
def test_approve_all_confirms_a_detached_undo(lab, threads):
    lab.script["work"] = [[Call("write", {"path": "made", "content": "text"})], "done"]
    run(lab, "pi", "work", "--name=job")
    assert (lab.project / "made").exists()
    run(lab, "pi --no-spare", "/undo", "--name=job", "--approve=all", "--detach")
    eventually(lambda: not (lab.project / "made").exists(), "the undo")


@pytest.mark.full
def test_approve_all_in_an_editors_thread_ends_with_its_own_prompt(lab):
    lab.teach({name: ([Call("bash", {"command": f"touch {name}"})], "done") for name in ("scripted", "typed")})
    editor = lab.editor("pi", "--no-spare", "--permission=ask")
    thread = editor.new()
    run(lab, "pi", "scripted", "--approve=all", "--session", thread.id)
    assert (lab.project / "scripted").exists()
    thread.start("typed")
    assert editor.question()["params"]["toolCall"]["title"] == "touch typed"


@pytest.mark.full
def test_json_has_a_line_for_what_approve_has_allowed(lab):
    lab.script["work"] = DROP
    done = run(lab, "pi --permission=ask", "work", "--approve=all", "--json")
    [line] = [each for each in map(json.loads, done.stdout.splitlines()) if each["type"] == "permission"]
    assert line.items() >= {"optionId": "allow_once", "asked": False}.items()
