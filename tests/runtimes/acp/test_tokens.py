"""An agent's tokens are joined before they are parsed, and nothing else is."""

import json

import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from acptree.protocol.transport.lines import Lines
from acptree.protocol.transport.tokens import InBatches, JoinedTokens, joined
from acptree.runtimes.acp.tokens import SplitCharacters, around_text
from tests.runtimes.acp.test_engine import PUPPET

TEXTS = st.text('a"\\}\n,:text é\ud83d', max_size=8)
UPDATES = st.fixed_dictionaries(
    {
        "sessionUpdate": st.sampled_from(["agent_message_chunk", "agent_thought_chunk"]),
        "content": st.fixed_dictionaries({"type": st.just("text"), "text": TEXTS}),
    },
    optional={"messageId": st.sampled_from("ab"), "_meta": st.fixed_dictionaries({"text": TEXTS})},
)


def frame(update, **spelling):
    message = {"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": "s", "update": update}}
    return json.dumps(message, **spelling).encode()


def token(text, kind="agent_message_chunk"):
    return frame({"sessionUpdate": kind, "content": {"type": "text", "text": text}, "messageId": "m"})


def letters(frames):
    updates = [json.loads(each)["params"]["update"] for each in frames]
    return [(letter, {**each, "content": None}) for each in updates for letter in each["content"]["text"]]


@given(st.lists(UPDATES, max_size=8), st.booleans(), st.sampled_from([(",", ":"), (", ", ": ")]))
def test_joining_loses_and_reorders_nothing(updates, sort_keys, separators):
    frames = [frame(each, sort_keys=sort_keys, separators=separators) for each in updates]
    assert letters(joined(frames, around_text)) == letters(frames)


def test_a_flood_becomes_one_message():
    assert list(joined([token("a")] * 100, around_text)) == [token("a" * 100)]


@pytest.mark.parametrize(
    "apart",
    [
        token("a", "user_message_chunk"),
        frame({"sessionUpdate": "agent_message_chunk", "content": {"type": "resource", "resource": {"text": "a"}}}),
        frame({"sessionUpdate": "tool_call_update", "title": "_chunk", "rawInput": {"text": "a"}}),
    ],
    ids=["a user's block", "a resource", "a call"],
)
def test_what_is_no_token_stays_apart(apart):
    assert list(joined([apart] * 3, around_text)) == [apart] * 3


def test_a_damaged_token_costs_only_itself():
    frames = [token("a"), token("b").replace(b'"b"', b'"\xff"'), token("c")]
    assert list(joined(frames, around_text)) == frames


def test_a_token_that_ends_in_half_an_escape_does_not_alter_the_next():
    frames = [token("a").replace(b'"a"', b'"a\\"'), token("now")]
    assert list(joined(frames, around_text)) == frames


@pytest.mark.parametrize("kind", [JoinedTokens, InBatches])
def test_what_follows_a_flood_is_delayed_only_by_batches(kind):
    async def is_delayed():
        sink, source = trio.testing.memory_stream_one_way_pair()
        transport = kind(Lines(source, sink), around_text)
        began = trio.current_time()
        for frames in ([token("a"), token("b")], [b"{}"]):
            await transport.send(frames)
            await transport.receive()
        return trio.current_time() > began

    assert trio.run(is_delayed, clock=trio.testing.MockClock(autojump_threshold=0)) is (kind is InBatches)


def test_a_character_that_two_tokens_split_reaches_the_editor_whole(lab, version):
    thread = lab.editor(*PUPPET, version=version).new()
    between = ["update", {"sessionUpdate": "usage_update", "used": 1, "size": 2}]
    turn = thread.say(json.dumps([["think", "a\ud83d"], between, ["think", "\ude00b"]]))
    assert turn.updates.said("agent_thought") == ["a😀b"]


def mended(*tokens):
    characters = SplitCharacters()
    for session, text in tokens:
        params = json.loads(token(text))["params"] | {"sessionId": session}
        characters.mend(params)
        yield params["update"]["content"]["text"]


def test_each_session_gets_its_own_half_of_a_character():
    tokens = [("a", "\ud83d"), ("b", "\ud83e"), ("a", ""), ("a", "\ude00"), ("b", "\udd14")]
    assert list(mended(*tokens)) == ["", "", "", "😀", "🤔"]


def test_a_half_without_a_partner_does_not_alter_the_next_token():
    assert list(mended(("a", "one\ud83d"), ("a", "two"))) == ["one", "two"]
