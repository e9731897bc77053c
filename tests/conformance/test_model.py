"""The scripted model. Its other three APIs are also tried by the real agents, in test_other_agents.py."""

import json
import threading

import httpx2
import pytest

from acptree.conformance.model import ByPrompt, Call, Drop, Fail, Finish, Message, Pause, ScriptedModel, Text, Thought

CHAT = "/v1/chat/completions"
CALL = Call("run", {"a": 1}, "c1")

# The same conversation in each API: a system prompt, a user's words, a tool call, and its result.
CONVERSATIONS = {
    CHAT: {
        "model": "m",
        "tools": [{"function": {"name": "run"}}],
        "messages": [
            {"role": "developer", "content": "rules"},
            {"role": "user", "content": [{"type": "text", "text": "go"}]},
            {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "run", "arguments": '{"a": 1}'}}]},
            {"role": "tool", "tool_call_id": "c1", "content": "out"},
        ],
    },
    "/v1/messages?beta=true": {
        "model": "m",
        "system": [{"type": "text", "text": "rules"}],
        "tools": [{"name": "run"}],
        "messages": [
            {"role": "user", "content": "go"},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "run", "input": {"a": 1}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "out"}]},
        ],
    },
    "/v1/responses": {
        "model": "m",
        "instructions": "rules",
        "tools": [{"type": "function", "name": "run"}],
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "go"}]},
            {"type": "function_call", "call_id": "c1", "name": "run", "arguments": '{"a": 1}'},
            {"type": "function_call_output", "call_id": "c1", "output": "out"},
        ],
    },
    "/v1beta/models/m:streamGenerateContent?alt=sse": {
        "systemInstruction": {"parts": [{"text": "rules"}]},
        "tools": [{"functionDeclarations": [{"name": "run"}]}],
        "contents": [
            {"role": "user", "parts": [{"text": "go"}]},
            {"role": "model", "parts": [{"functionCall": {"id": "c1", "name": "run", "args": {"a": 1}}}]},
            {"role": "user", "parts": [{"functionResponse": {"id": "c1", "response": {"output": "out"}}}]},
        ],
    },
}


@pytest.fixture(scope="module")
def http():
    with httpx2.Client(trust_env=False, verify=False) as client:
        yield client


@pytest.mark.parametrize("path", CONVERSATIONS)
def test_every_api_gives_the_script_the_same_request_and_carries_its_reply(http, path):
    reply = [Thought("hmm"), Text("a\ud83d"), Call("next", {}, "c2"), Finish(input_tokens=4321)]
    with ScriptedModel(ByPrompt({"go": ["never", reply]})) as model:
        text = http.post(model.url + path, json=CONVERSATIONS[path]).text
    [request] = model.requests
    assert request.model == "m"
    assert request.tools == ("run",)
    assert request.prompt == "go"
    assert request.messages == (
        Message("system", "rules"),
        Message("user", "go"),
        Message("assistant", calls=(CALL,)),
        Message("tool", "out", call_id="c1"),
    )
    events = json.dumps([json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")])
    positions = [events.index(part) for part in ('"hmm"', r'"a\ud83d"', '"c2"', "4321")]
    assert positions == sorted(positions)


def test_a_failure_is_an_http_error_and_a_drop_is_a_broken_stream(http):
    with ScriptedModel(lambda request: [Fail(429, "slow down")]) as model:
        response = http.post(model.url + CHAT, json=CONVERSATIONS[CHAT])
        assert response.status_code == 429
        assert response.json()["error"]["message"] == "slow down"
        model.script = lambda request: [Text("half"), Drop()]
        with pytest.raises(httpx2.RemoteProtocolError):
            http.post(model.url + CHAT, json=CONVERSATIONS[CHAT])


def test_each_step_arrives_at_once_and_a_hang_up_is_noted_in_silence(http, capfd):
    gate = threading.Event()
    with ScriptedModel(lambda request: [Text("one"), Pause(until=gate), Text("two"), Pause()]) as model:
        with http.stream("POST", model.url + CHAT, json=CONVERSATIONS[CHAT]) as response:
            lines = response.iter_lines()
            assert any('"one"' in line for line in lines)
            gate.set()
            assert any('"two"' in line for line in lines)
        assert model.requests[0].hung_up.wait(20)
    assert capfd.readouterr() == ("", "")


def test_a_scripts_own_error_is_not_lost(http):
    with pytest.raises(ZeroDivisionError), ScriptedModel(lambda request: 1 / 0) as model:
        assert http.post(model.url + CHAT, json=CONVERSATIONS[CHAT]).status_code == 400
