"""Guards on an agent that acptree does not know, with a puppet for that agent."""

import json

import pytest

from tests.runtimes.acp.test_engine import FACTS, PUPPET, do
from tests.support.agents import answering

OPTIONS = [{"optionId": kind, "name": kind, "kind": f"{kind}_once"} for kind in ("allow", "reject")]
REMOVAL = {"toolCallId": "t", "title": "rm a", "kind": "execute", "rawInput": {"command": "rm a"}}


def editor_with(lab, *flags):
    return lab.editor("acp", *flags, *PUPPET[1:])


def guarded(lab, *flags):
    return editor_with(lab, "--asking-mode=careful", *flags).new()


def request(call):
    return ["session/request_permission", {"toolCall": call, "options": OPTIONS}]


def card(call, status):
    return ["update", {"sessionUpdate": "tool_call", **call, "status": status}]


@pytest.mark.parametrize("flag", ["--deny=run:rm", "--permission=ask"])
def test_a_guard_is_refused_until_the_asking_mode_is_named(lab, flag):
    assert "--asking-mode" in editor_with(lab, flag).open("session/new").refusal().message


def test_an_allow_rule_needs_no_asking_mode(lab):
    [answer] = do(editor_with(lab, "--allow=run:rm").new(), request(REMOVAL))
    assert answer["outcome"]["optionId"] == "allow"


def test_an_asking_mode_that_the_agent_lacks_is_refused(lab):
    editor = editor_with(lab, "--asking-mode=timid", "--deny=run:rm")
    assert "did not take the mode timid" in editor.open("session/new").refusal().message


def test_the_user_is_told_that_the_guard_holds_only_in_part(lab):
    thread = guarded(lab, "--deny=run:rm")
    assert "guarded only where it asks" in thread.wait(lambda updates: updates.notices)[0]


def test_the_agents_own_mode_picker_is_not_offered(lab):
    assert guarded(lab, "--deny=run:rm").opened.get("configOptions", []) == []


def test_the_asking_mode_is_set_again_after_a_restart(lab):
    thread = guarded(lab, "--deny=run:rm")
    thread.say("/restart")
    assert "careful" in do(thread, FACTS)[0]["heard"]


def test_an_agent_that_leaves_its_asking_mode_is_put_back(lab):
    thread = guarded(lab, "--deny=run:rm")
    do(thread, ["update", {"sessionUpdate": "current_mode_update", "currentModeId": "bold"}])
    assert do(thread, FACTS)[0]["heard"].count("careful") == 2


def test_a_request_is_judged_with_the_path_that_only_its_card_had(lab):
    read = {"toolCallId": "t", "title": "Read", "kind": "read", "locations": [{"path": str(lab.project / ".env")}]}
    bare = {"toolCallId": "t", "locations": [], "rawInput": {}}
    _, answer = do(guarded(lab, "--deny=read:.env"), card(read, "pending"), request(bare))
    assert answer["outcome"]["optionId"] == "reject"


def test_plan_mode_refuses_a_request_without_a_question(lab):
    [answer] = do(guarded(lab, "--permission=plan"), request(REMOVAL))
    assert answer["outcome"]["optionId"] == "reject"


def test_a_denied_file_is_not_read_through_the_editor(lab):
    file = lab.write(lab.project / ".env", "hush")
    [answer] = do(guarded(lab, "--deny=read:.env"), ["fs/read_text_file", {"path": str(file)}])
    assert "denies this" in answer


@pytest.mark.parametrize("flag", ["--deny=run:rm", "--permission=ask"])
def test_a_guarded_call_that_runs_unasked_stops_the_turn(lab, flag):
    turn = guarded(lab, flag).say(json.dumps([card(REMOVAL, "completed")]))
    assert "has run `rm a` without acptree's consent" in turn.error.message


def test_a_call_that_runs_although_it_was_refused_stops_the_turn(lab):
    turn = guarded(lab, "--deny=run:rm").say(json.dumps([request(REMOVAL), card(REMOVAL, "completed")]))
    assert turn.error.data["errorType"] == "unguarded"


def test_a_call_that_was_allowed_stops_nothing(lab):
    thread = guarded(lab, "--permission=ask")
    thread.editor.answer = answering("allow_once")
    assert thread.say(json.dumps([request(REMOVAL), card(REMOVAL, "completed")])).stop == "end_turn"


def test_a_command_that_only_reads_may_run_unasked(lab):
    listing = REMOVAL | {"rawInput": {"command": "ls -l | head"}}
    assert guarded(lab, "--permission=ask").say(json.dumps([card(listing, "completed")])).stop == "end_turn"
