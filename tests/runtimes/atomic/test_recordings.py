"""Every transcript of real Atomic 0.9.15, played to the adapter: the updates that result, and how each message ends."""

import json
import re

import pytest

from acptree.protocol.events import Diff, ToolCall
from acptree.runtimes.atomic.translate import AtomicTranslator
from tests.support.editor import ZED, Thread, values
from tests.support.fakes.atomic.rig import HERE, Fake, cards, run_id

pytestmark = pytest.mark.full


@pytest.fixture
def play(lab, request):
    """Opens the recording that the test is named after. All of it must have been played by the end."""
    name = request.function.__name__.split("__")[0].removeprefix("test_").replace("_", "-")
    replay = Fake(lab, "fake/replay.py")
    lines = [json.loads(line) for line in (HERE / f"recordings/{name}.jsonl").read_bytes().splitlines()]
    replay.recorded = [line["msg"]["message"] for line in lines if line["dir"] == "in" and "message" in line["msg"]]
    replay.open = lambda **options: replay.editor(env={"FAKE_RECORDING": name}, **options)
    replay.unplayed = 0
    yield replay
    assert replay.journal()[-1]["left"] == replay.unplayed


def only_card(turn):
    [card] = cards(turn.updates)
    return card


def diffs(call):
    return [(part["path"].rpartition("/")[2], part.get("oldText"), part["newText"]) for part in call["content"]]


def test_each_recording_has_a_test():
    tested = {name.split("__")[0][5:].replace("_", "-") for name in globals() if re.match(r"test_.*__", name)}
    assert tested == {path.stem for path in (HERE / "recordings").iterdir()}
    assert len(tested) == 26


def test_session_open__gives_the_pickers_the_menu_and_the_gauge(play):
    thread = play.open().new()
    assert values(thread.opened) == {"model": "mock/mock-1", "thought_level": "medium"}
    assert {"workflow", "workflow-runs", "workflow-run", "greet", "skill:tdd", "compact"} <= set(thread.commands)
    assert thread.wait(lambda updates: updates.of("usage_update"))[0]["size"] == 200_000
    assert thread.say("/name My thread").updates.of("session_info_update")[-1]["title"] == "My thread"
    thread.choose("thought_level", "high")
    thread.choose("model", "mock/mock-2")
    assert "cannot report saved runs" in thread.say("/workflow-runs").error.message
    play.unplayed = 2  # The recorded state never changes, and a model that is not offered is refused before it is sent.


def test_no_login__asks_for_a_sign_in(play):
    refusal = play.open().open("session/new").refusal()
    assert refusal.code == (-32000)
    assert refusal.data["authMethods"][0]["id"] == "atomic_terminal_login"
    play.unplayed = 1


def test_text_turn__streams_thought_and_text(play, version):
    thread = play.open(version=version).new()
    for prompt in play.recorded:
        turn = thread.say(prompt)
        assert turn.stop == "end_turn"
        assert turn.text == "Hello there."
        assert turn.updates.said("agent_thought") == ["A greeting is wanted."]
    assert [each["name"] for each in play.sent("set_session_name")] == ["Say hello"]


def test_provider_error__is_an_error_after_the_retries(play):
    thread = play.open().new()
    retried, refused, compacted = map(thread.say, [*play.recorded, "/compact keep names"])
    assert "500" in retried.error.message
    assert "attempt 1 of 1" in retried.updates.notices[0]
    assert "401" in refused.error.message
    assert "malformed output" in compacted.error.message
    assert play.sent("compact")[0]["instructions"] == "keep names"


def test_tool_turn__shows_files_diffs_and_a_failed_command(play):
    turn = play.open().new().say(*play.recorded)
    read, edit, write, passed, failed = turn.updates.tools
    assert [call["kind"] for call in turn.updates.tools] == ["read", "edit", "edit", "execute", "execute"]
    assert read["title"] == "read hello.txt"
    assert edit["title"] == "edit hello.txt"
    assert diffs(edit) == [("hello.txt", "alpha\nbeta\ngamma\n", "alpha\nBETA\ngamma\n")]
    assert diffs(write) == [("new.txt", None, "fresh\n")]
    assert passed["status"] == "completed"
    assert passed["output"] == "one\ntwo\n"
    assert passed["exit_code"] == 0
    assert failed["status"] == "failed"
    assert failed["output"] == "oops\n"
    assert failed["exit_code"] == 3
    assert turn.stop == "end_turn"
    assert turn.text == "Done."


def test_tool_multi_file_edit__has_a_diff_for_each_file(play):
    edit, write = (turn.updates.tools[0] for turn in map(play.open().new().say, play.recorded))
    assert edit["title"] == "edit a.txt, b.txt"
    assert diffs(edit) == [("a.txt", "one\n", "ONE\n"), ("b.txt", "two\n", "two\nthree\n")]
    assert [at["path"] for at in edit["locations"]] == [str(play.lab.project / name) for name in ("a.txt", "b.txt")]
    assert diffs(write)[0][2] == "over\n"


def test_abort__cancels_text_and_a_command(play):
    thread = play.open().new()
    turn = thread.start("Count slowly")
    thread.wait(lambda updates: updates.text)
    early = thread.start("Too early")
    thread.cancel()
    assert turn.end().stop == "cancelled"
    assert early.end().stop == "cancelled"
    turn = thread.start("Run sleep")
    thread.wait(lambda updates: any(call["output"] for call in updates.tools))
    thread.cancel()
    assert turn.end().stop == "cancelled"
    assert turn.updates.tools[0]["status"] == "failed"
    assert thread.say("Say hello").text == "Hello there."
    assert "Too early" not in play.prompts


def test_extension_dialog__asks_four_forms_and_outlasts_a_timeout(play):
    editor = play.open()
    turn = editor.new().start("/dialogs")
    for number, value in enumerate(("green", True, "Ada")):
        editor.reply(editor.question(number), {"action": "accept", "content": {"value": value}})
    assert editor.question(3)["params"]["requestedSchema"]["properties"]["value"]["default"] == "draft"
    editor.reply(editor.question(3), {"action": "decline"})
    assert turn.end().stop == "end_turn"
    assert '"i":"Ada"' in turn.text
    editor.wait(lambda: any(each.get("method") == "$/cancel_request" for each in editor.messages), "the withdrawal")


def test_ask_user_question__without_the_opt_in_ends_as_declined(play):
    turn = play.open().new().say(*play.recorded)
    assert "User declined" in str(turn.updates.tools[0]["content"])
    assert turn.stop == "end_turn"
    assert turn.text == "Noted."


def test_ask_user_question_blocked__is_a_failed_call_in_a_turn_that_goes_on(play, version):
    turn = play.open(version=version).new().say(*play.recorded)
    assert turn.updates.tools[0]["status"] == "failed"
    assert turn.stop == "end_turn"
    assert turn.text == "Noted."


def test_workflow_complete__holds_the_message_past_the_model_s_last_word(play, version):
    launch, status, detail = map(play.open(version=version).new().say, play.recorded)
    card = only_card(launch)
    assert card["title"] == "Workflow two-step"
    assert card["status"] == "completed"
    assert re.search(r"completed first.*\ncompleted second.*Hello there. Hello there.", card["text"], re.DOTALL)
    gap = "\n\n" if version == 1 else ""
    assert launch.stop == "end_turn"
    assert launch.text == f"Noted.{gap}Noted."
    assert launch.updates.notices == []
    assert status.text.startswith("```\n╭ BACKGROUND")
    assert detail.text.startswith("```\n╭ RUN two-step")
    assert cards(detail.updates) == []


def test_workflow_ctx_tool__ends_inside_the_first_turn(play):
    turn = play.open().new().say(*play.recorded)
    assert turn.stop == "end_turn"
    assert turn.text == "Noted.\n\nNoted."
    assert only_card(turn)["status"] == "completed"


def test_workflow_failed__says_why_and_how_to_resume(play):
    turn = play.open().new().say(*play.recorded)
    card = only_card(turn)
    assert turn.stop == "end_turn"
    assert card["status"] == "failed"
    assert "boom" in card["text"]
    assert re.search(rf"Workflow broken failed.*boom.*/workflow resume {run_id(card)}.*Noted\.$", turn.text, re.DOTALL)


def test_workflow_tool_nested__shows_the_child_under_its_parent(play):
    turn = play.open().new().say(*play.recorded)
    assert [call["title"] for call in turn.updates.tools] == ["workflow run parent", "Workflow parent"]
    assert re.search(
        r"completed workflow:two-step\n    completed first.*\n    completed second", only_card(turn)["text"]
    )
    assert "parent done" in only_card(turn)["text"]
    assert turn.stop == "end_turn"
    assert turn.text == "Noted.\n\nNoted."


def test_workflow_quit_resume__quits_on_cancel_and_waits_for_the_resumed_run(play):
    thread = play.open(version=2).new()
    turn = thread.start(play.recorded[0])
    thread.wait(lambda updates: any("running   count" in card["text"] for card in cards(updates)))
    thread.cancel()
    assert turn.end().stop == "cancelled"
    assert only_card(turn)["status"] == "cancelled"
    assert f"`{play.recorded[2]}`" in turn.text
    resumed = thread.say(play.recorded[2])
    assert resumed.stop == "end_turn"
    assert only_card(resumed)["status"] == "completed"
    assert "completed count" in only_card(resumed)["text"]


def test_workflow_resume_new_process__replays_and_waits_for_the_resumed_run(play):
    first = play.open()
    thread_id = first.new().id
    first.close()
    thread = play.open().load(thread_id)
    assert thread.history.said("agent_message") == ["<box-drawn list of workflows omitted>\n\n", "Noted."]
    status, resumed = map(thread.say, play.recorded)
    assert "paused" in status.text
    assert cards(status.updates) == []
    assert resumed.stop == "end_turn"
    assert only_card(resumed)["status"] == "completed"
    assert resumed.text.endswith("Noted.\n\nNoted.")


def test_workflow_input__releases_the_message_and_goes_on_after_the_reply(play):
    launch, looked, answered = map(play.open(version=2).new().say, play.recorded)
    assert launch.stop == "end_turn"
    assert only_card(launch)["status"] == "paused"
    assert "waiting for your answer" in launch.text
    assert looked.stop == "end_turn"
    assert answered.stop == "end_turn"
    assert only_card(answered)["status"] == "completed"
    assert only_card(answered)["toolCallId"] == only_card(launch)["toolCallId"]
    assert "Hi Ada" in only_card(answered)["text"]


def test_workflow_input_quit__waits_again_after_a_resume(play):
    turns = list(map(play.open(version=2).new().say, play.recorded))
    assert [turn.stop for turn in turns] == ["end_turn"] * 4
    assert [only_card(turn)["status"] for turn in turns] == ["paused", "cancelled", "paused", "cancelled"]
    assert [turn.text.count("Noted.") for turn in turns] == [1] * 4


def test_workflow_stage_asks__is_noticed_and_its_unanswered_quit_ends(play):
    thread = play.open(version=2).new()
    launch = thread.say(play.recorded[0])
    assert launch.stop == "end_turn"
    assert only_card(launch)["status"] == "paused"
    assert "Which database? (SQLite, Postgres)" in launch.text
    assert "╭" not in launch.text
    assert "did not confirm the quit" in thread.say(play.recorded[2]).error.message


def test_workflow_commands__report_an_unknown_name_and_a_form_that_cannot_open(play):
    listed, unknown, stuck = map(play.open().new().say, play.recorded)
    assert listed.stop == "end_turn"
    assert "list of workflows" in listed.text
    assert unknown.error.message.startswith("Workflow not found: nope\nAvailable: ask-name")
    assert "needs inputs" in stuck.error.message


def test_workflow_command_errors__are_errors_without_colour_codes(play):
    missing, listed, bare, short, inputs, stuck = map(play.open().new().say, play.recorded)
    assert 'required input "topic"' in missing.error.message
    assert listed.stop == "end_turn"
    assert "/workflow resume <id>" in bare.error.message
    assert "full 36-character UUID" in short.error.message
    assert inputs.text.startswith("```\n╭ INPUTS FOR TWO-STEP")
    assert "\x1b" not in inputs.text
    assert "needs inputs" in stuck.error.message
    play.unplayed = 1  # The recorded client tried an abort, which does not help.


def test_tool_selectors__each_card_shows_what_its_call_really_did(play, lab):
    thread = play.open().new()
    _, edits, _, copy, others = (thread.say(prompt).updates.tools for prompt in play.recorded)
    assert list(map(diffs, edits)) == [[("a.txt", "l1\n", "X\n")], [("a.txt", "l3\n", "Y\n"), ("a.txt", "", "Z\n")]]
    assert [call["locations"][0]["line"] for call in edits] == [2, 4]
    assert diffs(copy[0]) == [("l.txt", "old\n", "A\nbeta\n")]
    local, row, lines, find, _ = others
    assert diffs(local) == [("l.txt", "A\nbeta\n", "hi\n")]
    assert local["content"][0]["path"] == str(lab.project / "l.txt")
    assert row["title"] == "write d.sqlite:t:1"
    assert row["locations"] == [{"path": str(lab.project / "d.sqlite")}]
    assert "Updated row" in row["content"][0]["content"]["text"]
    assert lines["locations"] == [{"path": str(lab.project / "a.txt"), "line": 3}]
    assert find["title"] == "find *.txt"


def test_tool_selectors__a_stored_write_of_copied_output_is_shown_without_its_line_numbers():
    lines = (HERE / "recordings/tool-selectors.jsonl").read_bytes().splitlines()
    records = (json.loads(line)["msg"] for line in lines)
    stored = [{**record, "type": "message"} for record in records if record["type"] == "message_end"]
    calls = [event for batch in AtomicTranslator("/p").replay(stored) for event in batch if isinstance(event, ToolCall)]
    assert (Diff("/p/l.txt", None, "A\nbeta\n"),) in [call.content for call in calls]


def test_overlay_never_closes__ends_with_what_to_do_instead(play):
    thread = play.open().new()
    panel, tools, picker = map(thread.say, play.recorded)
    assert "`/mcp tools`" in panel.error.message
    assert tools.stop == "end_turn"
    assert tools.text.strip() == "No MCP tools available"
    assert "`/workflow status`" in picker.error.message
    assert "own terminal" in thread.say("/workflow connect 1").error.message


def test_workflow_resume_after_crash__opens_the_store_and_waits_until_the_run_is_free(play):
    turn = play.open().new().say(play.recorded[0])
    assert turn.stop == "end_turn"
    assert only_card(turn)["status"] == "completed"
    assert turn.text.startswith("Atomic holds a run for two minutes")
    assert "card omitted" not in turn.text


def test_workflow_resume_after_crash__is_not_sent_again_after_a_cancel(play):
    thread = play.open().new()
    turn = thread.start(play.recorded[0])
    thread.wait(lambda updates: updates.text)
    thread.cancel()
    assert turn.end().stop == "cancelled"
    play.unplayed = 1


def test_workflow_question_early__is_shown_though_its_stage_is_not_yet_marked_as_waiting(play):
    assert "What name?" in play.open().new().say(play.recorded[0]).text


def test_workflow_stage_session__is_a_child_session_of_the_runs_card(play):
    thread = play.open(capabilities={**ZED, "subagents": {}}).new()
    turn = thread.say("/workflow one")
    first, *_, last = turn.updates.of("subagent_update")
    stage = Thread(thread.editor, first["sessionId"]).updates()
    assert first["title"] == "build"
    assert last["state"]["stopReason"] == "end_turn"
    assert stage.text == "stage done"
    assert diffs(stage.tools[0])[0][::2] == ("a.txt", "two\n")
    assert turn.updates.tools[0]["content"][0] == {"type": "session", "sessionId": first["sessionId"]}
