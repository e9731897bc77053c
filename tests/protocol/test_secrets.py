"""Secrets in a trace's streams, and in the settings of MCP servers."""

import json

import pytest

from acptree.conformance.model import Pause, Text
from acptree.protocol.acp.requests import McpServer, Pair
from acptree.protocol.trace.redact import Redactor, ServerSecrets, without

KEY = "Qx7-the-rest-of-it-is-private"


def test_a_secret_that_the_model_streams_in_pieces_is_not_in_the_trace(lab):
    answer = f"It is {KEY}, or sk-zyxwvutsrqponmlkjihgf. Done."
    lab.script["tell"] = [
        [step for at in range(0, len(answer), 4) for step in (Text(answer[at : at + 4]), Pause(0.01))]
    ]
    editor = lab.editor("pi", "--no-spare", env={"ACPTREE_TRACE": str(lab.folder / "traces"), "MY_TOKEN": KEY})
    assert editor.new().say("tell").text == answer
    editor.close()
    [file] = (lab.folder / "traces").iterdir()
    messages = [json.loads(line).get("message", {}) for line in file.read_text().splitlines()]
    from_pi = "".join(each.get("assistantMessageEvent", {}).get("delta", "") for each in messages)
    to_editor = "".join(
        each.get("params", {}).get("update", {}).get("content", {}).get("text", "") for each in messages
    )
    for streamed in (from_pi, to_editor):
        assert streamed.replace("[secret]", "") in [
            f"It is {KEY[:n]}, or {'sk-'[:m]} Done." for n in range(6) for m in range(4)
        ]


@pytest.mark.parametrize("size", range(1, 12))
def test_a_stream_loses_its_secret_and_nothing_else_wherever_it_is_split(size):
    redactor = Redactor({"KEY": KEY})
    text = f"Qx7 is {KEY}! Bearer abcdefghij ok"
    before = ""
    shown = ""
    for at in range(0, len(text), size):
        piece, before = redactor.piece(before, text[at : at + size])
        shown += piece
    assert shown.replace("[secret]", "") in [f"Qx7 is {KEY[:n]}! Bearer  ok" for n in range(6)]


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"url": "https://me:p%40ss-word@127.0.0.1/mcp"}, "p@ss-word"),
        (
            {"url": "https://127.0.0.1/s/0a1b2c3d-0000-1111-2222-aaaaaaaaaaaa/mcp"},
            "0a1b2c3d-0000-1111-2222-aaaaaaaaaaaa",
        ),
        ({"headers": (Pair("Cookie", "a=1; session=8f3k2l9d0s7a"),)}, "8f3k2l9d0s7a"),
        ({"headers": (Pair("Authorization", "Token plain-words"),)}, "plain-words"),
        ({"env": (Pair("DATABASE_URL", "mysql://root:hunter22@127.0.0.1/db"),)}, "hunter22"),
        ({"env": (Pair("CONNECTION", "Server=db;Password=hunter22;"),)}, "hunter22"),
        ({"args": ("-c", "exec server --token hunter22")}, "hunter22"),
        ({"args": ("--secret", "/base64+with/slashes")}, "/base64+with/slashes"),
        ({"command": "npx server --api-key=hunter22"}, "hunter22"),
    ],
)
def test_a_key_is_found_inside_a_setting(settings, key):
    assert without(ServerSecrets([McpServer(name="a", **settings)]).keys, f"bad {key}!") == "bad [secret]!"


def test_a_result_keeps_what_the_model_needs():
    needed = (
        "/tmp/a1b2c3d4e5f6a7",
        "owner/repository",
        "--project-id=a1b2c3d4e5f6a7",
        "postgres://postgres:postgres@db/x",
    )
    result = "/tmp/a1b2c3d4e5f6a7/file in owner/repository, a1b2c3d4e5f6a7, owned by postgres"
    assert without(ServerSecrets([McpServer(name="a", args=needed)]).keys, result) == result
