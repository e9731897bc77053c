"""Steering one message, the editor's system prompt, the sign-in status, and folders in a list."""

import pytest

from acptree.conformance.model import Call

ONLY_STEER = {"_meta": {"steering": {"idleBehavior": "promptRequired"}}}


def text(words):
    return [{"type": "text", "text": words}]


@pytest.mark.parametrize("version", [1, pytest.param(2, marks=pytest.mark.full)])
def test_a_steering_message_enters_the_running_turn_once_or_says_what_became_of_it(lab, version):
    editor = lab.editor("pi", "--no-spare", version=version)
    assert editor.agent["_meta"]["steering"]["supported"] is True
    thread = editor.new()

    def steer(words, **params):
        return thread.request("_session/steering", prompt=text(words), **params)

    assert steer("Too early", **ONLY_STEER).result() == {"outcome": "promptRequired"}
    lab.script["Work"] = [[Call("bash", {"command": "echo $$ > pid; until [ -e go ]; do sleep 0.02; done"})], "Done"]
    turn = thread.start("Work")
    lab.process_in("pid")
    steered = steer("Turn left", **ONLY_STEER)
    thread.request("session/set_title", title="Behind the steering message").result()
    (lab.project / "go").touch()
    assert steered.result() == {"outcome": "injected"}
    assert turn.end().stop == "end_turn"

    assert steer("Carry on").result() == {"outcome": "startedNewTurn"}
    thread.say("Last")
    assert [lab.times_asked(each) for each in ("Too early", "Turn left", "Carry on")] == [0, 1, 1]


def test_a_system_prompt_is_added_or_takes_the_place_of_pi_s_and_a_list_has_the_folders(lab):
    editor = lab.editor("pi", "--no-spare")
    folders = [str(lab.home)]

    def system(mode, **params):
        thread = editor.new(systemPrompt={"mode": mode, "content": text("Speak like a pirate.")}, **params)
        thread.say("hello")
        return thread.id, lab.model.requests[-1].messages[0].text

    (first, added) = system("append", additionalDirectories=folders)
    (second, replaced) = system("override")
    assert "pirate" in added
    assert "coding assistant" in added
    assert "pirate" in replaced
    assert "coding assistant" not in replaced
    assert editor.open("session/new", systemPrompt={"mode": "_other", "content": text("x")}).refusal().code == -32602
    listed = {row["sessionId"]: row.get("additionalDirectories") for row in editor.threads()}
    assert listed == {first: folders, second: None}


def test_the_sign_in_status_follows_pi_s_files(lab):
    editor = lab.editor("pi", "--no-spare")
    assert editor.request("auth/status").result() == {"state": "authenticated"}
    (lab.agent_folder / "models.json").unlink()
    assert editor.request("auth/status").result() == {"state": "unauthenticated"}
