"""What is kept for a replay says the same as what was shown, in far fewer events."""

import pytest

from acptree.protocol import events as ev
from acptree.protocol.acp.parse import Parser
from acptree.protocol.event_log import EventLog


def kept(events):
    log = EventLog()
    for event in events:
        log.append(event)
    return list(log)


def update(text, kind="agent_message_chunk", **further):
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text}, **further}


def kept_updates(updates):
    return [event.update for event in kept(map(Parser().parse, updates))]


def test_a_long_message_keeps_its_text_in_few_events():
    tokens = [f"{number} " for number in range(10_000)]
    events = kept(ev.Chunk(ev.Role.AGENT, "m", token) for token in tokens)
    assert "".join(event.text for event in events) == "".join(tokens)
    assert len(events) < 50


def test_relayed_tokens_are_joined_in_the_update_and_in_its_meaning():
    [event] = kept(map(Parser().parse, [update("a", messageId="m"), update("b", messageId="m")]))
    assert event == ev.Relayed(update("ab", messageId="m"), (ev.Chunk(ev.Role.AGENT, "m", "ab"),))


@pytest.mark.parametrize(
    "updates",
    [
        [update("a", messageId="one"), update("b", messageId="two")],
        [update("a"), update("b", "agent_thought_chunk")],
        [update("a", "user_message_chunk"), update("b", "user_message_chunk")],
        [update("a"), update("b", _meta={"final": True})],
        [update("a"), {**update(""), "content": {"type": "image", "data": "AA==", "mimeType": "image/png"}}],
        [update("a"), {"sessionUpdate": "tool_call", "toolCallId": "t"}, update("b")],
        [update("a"), {"sessionUpdate": "_private"}, update("b")],
    ],
    ids=["another message", "a thought", "a user's blocks", "other fields", "an image", "a call", "an unknown update"],
)
def test_what_differs_in_more_than_its_text_stays_apart(updates):
    assert kept_updates(updates) == updates
