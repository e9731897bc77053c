"""For every engine: bad input gets the right error, and costs nothing else."""

import json

import pytest

from acptree.protocol.jsonrpc.framing import MAX_MESSAGE_BYTES
from tests.support.editor import Thread

OVER_WEBSOCKET = True

BAD_LINES = [
    (b"{not json", -32700, "not JSON"),
    (b'{"jsonrpc":"2.0","id":"x","method":"\xff\xfe"}', -32700, "not UTF-8"),
    (b'{"jsonrpc":"2.0","id":"x","method":"m","params":{"n":NaN}}', -32700, "NaN"),
    (b"[" * 201 + b"]" * 201, -32700, "200"),
    (b"[" * 100_000, -32700, "200"),
    (b'[{"jsonrpc":"2.0","id":"x","method":"session/list"}]', -32600, "one JSON object"),
    (b"42", -32600, "one JSON object"),
    (b'{"jsonrpc":"2.0","id":{},"method":"session/list"}', -32600, "id"),
    (b'{"id":"old","method":"session/list"}', -32600, "jsonrpc"),
    (b'{"jsonrpc":"2.0","id":"nameless"}', -32600, "method"),
]


def test_each_bad_line_gets_its_error_while_a_turn_goes_on(rig, version):
    editor = rig.editor(version=version)
    thread = editor.new()
    turn = thread.start(rig.stalls())
    thread.wait(lambda updates: "working" in updates.text)

    def errors():
        return [message["error"] for message in editor.messages if "error" in message]

    for number, (line, code, words) in enumerate(BAD_LINES):
        editor.write(line)
        error = editor.wait(lambda number=number: errors()[number:], f"an error for {line[:40]}")[0]
        assert (error["code"], words in error["message"]) == (code, True), error

    # None of these is answered.
    editor.write(b"", b" \r", b'{"jsonrpc":"2.0","id":null,"error":{"code":1,"message":"x"}}')
    editor.write(b'{"jsonrpc":"2.0","id":9999,"result":{}}', b'{"jsonrpc":"2.0","method":"no/such"}')
    editor.notify("session/cancel", sessionId=7)
    editor.notify("session/cancel", sessionId="unknown")
    editor.threads()
    assert len(errors()) == len(BAD_LINES)

    thread.cancel()
    assert turn.end().stop == "cancelled"


def test_each_bad_request_is_refused_by_name(rig, version):
    editor = rig.editor(version=version)
    thread = editor.new()
    unknown = thread.id[:-4] + ("0000" if not thread.id.endswith("0000") else "1111")
    cases = [
        (editor.request("no/such"), -32601, "no/such"),
        (editor.request("_private/thing"), -32601, "_private"),
        (editor.request("initialize", protocolVersion=1), -32600, "already"),
        (editor.request("session/new", mcpServers=[]), -32602, "cwd"),
        (editor.open("session/new", cwd=7), -32602, "cwd"),
        (editor.open("session/new", cwd="relative/path"), -32602, "absolute"),
        (editor.open("session/new", cwd="C:\\Users\\me"), -32602, "Windows path"),
        (editor.open("session/new", cwd=f"{editor.cwd}/missing"), -32602, "no such folder"),
        (editor.open("session/new", mcpServers="none"), -32602, "mcpServers"),
        (editor.request("session/prompt", prompt=[]), -32602, "sessionId"),
        (thread.request("session/prompt", prompt="hello"), -32602, "prompt"),
        (thread.request("session/prompt", prompt=[{"type": "text"}]), -32602, "prompt[0]"),
        (thread.request("session/prompt", prompt=[{"type": "hologram"}]), -32602, "hologram"),
        (thread.request("session/set_config_option", configId="nope", value="x"), -32602, "nope"),
        (thread.request("session/set_config_option", configId="model", value="nope"), -32602, "nope"),
        (editor.request("session/list", cursor="nonsense"), -32602, "cursor"),
        (editor.start_load(unknown), -32002, unknown),
        (Thread(editor, unknown).start("hello").call, -32002, unknown),
    ]
    for call, code, words in cases:
        refusal = call.refusal()
        assert (refusal.code, words in refusal.message) == (code, True), refusal
    assert editor.request("session/close", sessionId=unknown).result() == {}
    assert editor.request("session/delete", sessionId=unknown).result() == {}
    assert thread.say(rig.answers("fine")).text == "fine"


def test_an_oversized_line_fails_alone_and_a_large_one_is_taken(rig):
    editor = rig.editor()
    thread = editor.new()
    call = editor.expect("session/prompt")
    params = {"sessionId": thread.id, "prompt": [{"type": "text", "text": "x" * MAX_MESSAGE_BYTES}]}
    editor.write(json.dumps({"jsonrpc": "2.0", "id": call.id, "method": "session/prompt", "params": params}).encode())
    assert call.refusal().code == -32600
    assert "64 MiB" in call.refusal().message
    assert thread.say(rig.answers("fine"), _meta={"padding": "y" * 5_000_000}).text == "fine"


def test_a_request_before_initialize_is_refused(rig):
    editor = rig.lab.start(*rig.arguments, env=rig.env)
    assert editor.open("session/new").refusal().code == -32600
    assert editor.request("initialize", protocolVersion="1").refusal().code == -32602
    assert editor.request("initialize", protocolVersion=99).result()["protocolVersion"] == 2
    assert editor.initialize().agent["protocolVersion"] == 1


@pytest.mark.full
def test_the_queue_has_a_limit(rig):
    editor = rig.editor()
    thread = editor.new()
    first = thread.start(rig.stalls())
    thread.wait(lambda updates: "working" in updates.text)
    *waiting, refused = editor.in_one_write(lambda: [thread.start("later") for _ in range(101)])
    assert refused.end().error.data["errorType"] == "queueFull"
    assert "100" in refused.error.message
    thread.cancel()
    assert {turn.end().stop for turn in (first, *waiting)} == {"cancelled"}
