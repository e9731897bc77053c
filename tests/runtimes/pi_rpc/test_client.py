import json

from hypothesis import given
from hypothesis import strategies as st

from acptree.protocol.jsonrpc.framing import Oversized
from acptree.protocol.transport.tokens import joined
from acptree.runtimes.pi_rpc.client import around_text

EVENTS = st.fixed_dictionaries(
    {"contentIndex": st.integers(0, 1), "delta": st.text('a"\\}\n,:delta', max_size=12)},
    optional={"more": st.just("x")},
)


def frame(event):
    ordered = {"type": "text_delta", **dict(sorted(event.items()))}
    return json.dumps({"type": "message_update", "assistantMessageEvent": ordered}, separators=(",", ":")).encode()


def characters(frames):
    events = [json.loads(each)["assistantMessageEvent"] for each in frames]
    return [(event["contentIndex"], event.get("more"), letter) for event in events for letter in event["delta"]]


@given(st.lists(EVENTS, max_size=8))
def test_merging_deltas_loses_and_reorders_nothing(events):
    frames = list(map(frame, events))
    assert characters(joined(frames, around_text)) == characters(frames)


def test_a_flood_becomes_one_record_and_other_lines_pass_untouched():
    token = frame({"contentIndex": 0, "delta": "a"})
    oversized = Oversized(b"{")
    merged = list(joined([token] * 100 + [oversized, oversized], around_text))
    assert merged[0] == frame({"contentIndex": 0, "delta": "a" * 100})
    assert list(map(type, merged[1:])) == [Oversized, Oversized]
