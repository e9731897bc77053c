"""Workflow runs, against the fake of the later 0.9 releases."""

import json

import pytest

from tests.support.fakes.atomic.rig import cards, run_id
from tests.support.lab import assert_gone

QUESTION = "What is your name?"


def tool(action, **arguments):
    return f"Call workflow {json.dumps({'action': action, **arguments})}"


def showing(thread, text, count=1):
    """Wait until `count` runs show `text`."""
    return thread.wait(
        lambda updates: len(found := [c for c in cards(updates) if text in c["text"]]) >= count and found
    )


def statuses(updates):
    return [card["status"] for card in cards(updates)]


def test_a_message_stays_open_until_every_one_of_its_runs_has_ended(fake):
    thread = fake.editor().new()
    turn = thread.start(tool("run", workflow="work+gate1") + "\n" + tool("run", workflow="gate2"))
    showing(thread, "completed work: ok\nrunning   gate1")
    queued = thread.start("next")
    fake.open_gate("gate1")
    thread.wait(lambda updates: updates.text == "Noted.\n\nNoted.")
    assert "next" not in fake.prompts
    fake.open_gate("gate2")
    assert turn.end().stop == "end_turn"
    assert statuses(turn.updates) == ["completed"] * 2
    assert turn.text == "\n\n".join(["Noted."] * 3)
    assert queued.end().stop == "end_turn"


def test_cancel_quits_each_run_and_says_how_to_resume_it(fake):
    thread = fake.editor(version=2).new()
    turn = thread.start(f"{tool('run', workflow='gate')}\n{tool('run', workflow='gate2')}\nStall")
    first, second = map(run_id, showing(thread, "running   gate", 2))
    thread.cancel()
    assert turn.end().stop == "cancelled"
    assert statuses(turn.updates) == ["cancelled"] * 2
    assert [f"`/workflow resume {each}`" in turn.text for each in (first, second)] == [True, True]

    by_command = thread.start(f"/workflow resume {first}")
    showing(thread, "running   gate")
    fake.open_gate()
    assert statuses(by_command.end().updates) == ["completed"]
    by_model = thread.start(tool("resume", runId=second))
    showing(thread, "running   gate2")
    fake.open_gate("gate2")
    assert statuses(by_model.end().updates) == ["completed"]
    assert len(fake.starts) == 1


@pytest.mark.parametrize("stage", ["prompt", "silent"])
def test_a_question_releases_the_message_and_the_reply_takes_the_run_over(fake, stage):
    editor = fake.editor(version=2)
    thread = editor.new()
    asked = thread.say(f"/workflow {stage}+gate")
    [card] = cards(asked.updates)
    assert asked.stop == "end_turn"
    assert card["status"] == "paused"
    assert QUESTION in card["text"]
    assert asked.text.count(QUESTION) == 1

    reply = thread.start("Ada")
    showing(thread, "running   gate")
    fake.open_gate()
    [card] = cards(reply.end().updates)
    assert card["status"] == "completed"
    assert "Hi Ada" in card["text"]

    thread.close()
    history = editor.load(thread.id).history
    assert history.said("user_message") == ["Ada"]
    assert [(each["toolCallId"], each["text"]) for each in cards(history)] == [(card["toolCallId"], card["text"])]


def test_a_resumed_run_that_asks_releases_the_message_though_the_resume_is_unanswered(fake):
    thread = fake.editor().new()
    turn = thread.start("/workflow gate+prompt")
    [card] = showing(thread, "running   gate")
    thread.cancel()
    assert turn.end().stop == "cancelled"
    fake.open_gate()
    resumed = thread.say(f"/workflow resume {run_id(card)}")
    assert resumed.stop == "end_turn"
    assert QUESTION in resumed.text


def test_a_question_is_not_kept_waiting_behind_another_run(fake):
    thread = fake.editor().new()
    asked = thread.say(tool("run", workflow="gate") + "\n" + tool("run", workflow="prompt"))
    assert statuses(asked.updates) == ["in_progress", "pending"]
    reply = thread.start("Ada")
    showing(thread, "Hi Ada")
    thread.cancel()
    assert reply.end().stop == "cancelled"
    assert reply.text.count("/workflow resume") == 1


def test_a_run_that_the_model_quits_lets_go_of_the_message(fake):
    thread = fake.editor("--no-wait-for-workflows").new()
    [card] = cards(thread.say("/workflow gate").updates)
    turn = thread.say(tool("quit", runId=run_id(card)))
    assert statuses(turn.updates) == ["failed"]
    assert f"/workflow resume {run_id(card)}" in turn.text


def test_a_blocked_run_says_how_to_resume_and_a_failed_last_word_is_an_error(fake):
    thread = fake.editor().new()
    blocked = thread.say("/workflow block")
    assert blocked.stop == "end_turn"
    assert statuses(blocked.updates) == ["failed"]
    assert "was blocked.\n\n```\nit *broke*\n```\n\nResume it with" in blocked.text

    turn = thread.start("/workflow gate")
    thread.wait(lambda updates: updates.text.count("Noted.") == blocked.text.count("Noted.") + 1)
    (fake.folder / "model-down").touch()
    fake.open_gate()
    assert "503 overloaded" in turn.end().error.message


def test_with_entries_and_notices_turned_off_the_run_list_ends_the_message(fake):
    turn = fake.editor(quirks=["no-entries", "no-notices"]).new().say("/workflow work")
    assert turn.stop == "end_turn"
    assert statuses(turn.updates) == ["completed"]


def test_a_launch_with_missing_inputs_fails_at_once(fake):
    assert 'required input "topic"' in fake.editor().new().say("/workflow needs-input").error.message
    thread = fake.editor(quirks=["always-form"]).new()
    assert "needs inputs" in thread.say("/workflow needs-input").error.message
    assert thread.say("hello").text == "Noted."


def test_an_atomic_that_never_answers_the_quit_is_killed(fake):
    editor = fake.editor(quirks=["deaf"])
    thread = editor.new()
    turn = thread.start("/workflow gate")
    [card] = showing(thread, "running   gate")
    engines = fake.lab.engines(editor)
    thread.cancel()
    assert turn.end().stop == "cancelled"
    assert f"/workflow resume {run_id(card)}" in turn.text
    assert_gone(engines)
    assert thread.say("hello").text == "Noted."


def test_atomic_dying_fails_the_run_and_its_message(fake):
    editor = fake.editor()
    thread = editor.new()
    turn = thread.start("/workflow gate")
    [card] = showing(thread, "running   gate")
    fake.lab.engines(editor)[0].kill()
    assert "SIGKILL" in turn.end().error.message
    assert f"/workflow resume {run_id(card)}" in turn.error.message
    assert statuses(turn.updates) == ["failed"]
    assert "crashed" in cards(turn.updates)[0]["text"]
    assert f"/workflow resume {run_id(card)}" in cards(editor.load(thread.id).history)[0]["text"]


def test_without_waiting_the_message_ends_and_the_run_is_still_shown(fake):
    thread = fake.editor(env={"ATOMIC_ACP_WAIT_FOR_WORKFLOWS": " No "}).new()
    assert statuses(thread.say("/workflow gate").updates) == ["in_progress"]
    turn = thread.start("Stall")
    thread.editor.wait(lambda: "Stall" in fake.prompts, "the prompt")
    thread.cancel()
    assert turn.end().stop == "cancelled"
    fake.open_gate()
    thread.wait(lambda updates: statuses(updates) == ["completed"])


@pytest.mark.parametrize("stage", ["prompt", "silent"])
def test_headless_quits_a_run_that_asks_and_leaves_it_resumable(fake, stage):
    turn = fake.editor(env={"ATOMIC_ACP_HEADLESS": "1"}, version=2).new().say(f"/workflow {stage}")
    [card] = cards(turn.updates)
    assert turn.stop == "end_turn"
    assert card["status"] == "cancelled"
    assert fake.prompts[-1] == f"/workflow quit {run_id(card)}"
    assert QUESTION in turn.text
    assert f"/workflow resume {run_id(card)}" in turn.text


def test_saved_runs_are_listed_and_shown(fake):
    thread = fake.editor().new()
    assert thread.say("/workflow-runs").text == "This project has no workflow runs."
    done, failed = (run_id(cards(thread.say(f"/workflow {name}").updates)[0]) for name in ("work", "boom"))
    assert [each in thread.say("/workflow-runs").text for each in (done, failed)] == [True, True]
    assert [each in thread.say("/workflow-runs Failed").text for each in (done, failed)] == [False, True]
    assert "completed work" in thread.say(f"/workflow-run {done}").text
    assert "awaiting_input" in thread.say("/workflow-runs sleepy").error.message
    assert "needs one run id" in thread.say("/workflow-run").error.message
    assert "not found" in thread.say("/workflow-run nope").error.message


def test_the_updates_of_a_long_run_are_small_and_the_last_has_every_stage(fake):
    thread = fake.editor(env={"FAKE_STAGE_SECONDS": "0.0002"}).new()
    turn = thread.start("/workflow 1000+gate")
    showing(thread, "running   gate")
    fake.open_gate()
    sizes = [len(json.dumps(each)) for each in turn.end().updates if "toolCallId" in each]
    assert max(sizes[:-1]) < 1000
    assert cards(turn.updates)[0]["text"].count("completed step") == 1000


def test_version_0_10_has_no_workflows_and_says_so(fake):
    thread = fake.editor(quirks=["0.10"]).new()
    assert not [name for name in thread.commands if name.startswith("workflow")]
    for command in ("/workflow ralph", "/workflow-runs"):
        assert "no workflows" in thread.say(command).error.message
    assert thread.say("hello").text == "Noted."
    assert fake.prompts == ["hello"]


def test_a_thread_whose_run_has_asked_is_listed_as_waiting(fake, threads):
    thread = fake.editor().new()
    thread.say("/workflow prompt")
    assert threads.states() == {thread.id: "waiting"}


@pytest.mark.full
def test_the_time_limit_quits_a_run_that_holds_no_message_open(fake):
    thread = fake.editor("--no-wait-for-workflows", "--max-time=3").new()
    assert thread.say("/workflow gate").stop == "end_turn"
    thread.wait(lambda updates: statuses(updates) not in ([], ["in_progress"]), "the end of the run")
    assert any("--max-time" in each for each in thread.updates().notices)
