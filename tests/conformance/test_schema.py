import pytest

from acptree.conformance.schema.validate import problems
from tests.conformance import published


def update(**fields):
    return {"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": "s", "update": fields}}


def chunk(**content):
    return update(sessionUpdate="agent_message_chunk", messageId="m", content=content)


def test_sound_messages_have_no_problems(version):
    assert problems(chunk(type="text", text="hi"), sender="agent", version=version) == []
    assert problems({"jsonrpc": "2.0", "method": "_own", "params": 7}, sender="agent", version=version) == []


def test_a_broken_variant_is_judged_as_the_variant_that_it_names(version):
    assert problems(chunk(type="text"), sender="agent", version=version) == [
        "params.update.content: 'text' is a required property"
    ]


def test_null_is_allowed_exactly_where_the_published_schema_allows_it(version):
    places = list(published.both(version))
    assert len(places) > 1000
    assert [place for place, ours, theirs in places if ours != theirs] == []


def test_a_variants_tag_is_required(version):
    assert problems(chunk(text="hi"), sender="agent", version=version)


def test_only_v2_has_room_for_unknown_variants():
    message = update(sessionUpdate="_mood")
    assert problems(message, sender="agent", version=1)
    assert not problems(message, sender="agent", version=2)


def test_a_result_is_judged_by_its_requests_method():
    result = {"jsonrpc": "2.0", "id": 1, "result": {"stopReason": "end_turn"}}
    assert problems(result, sender="agent", version=1, method="session/prompt") == []
    assert problems(result, sender="agent", version=2, method="session/prompt") == [
        "result: 'messageId' is a required property"
    ]


@pytest.mark.parametrize(
    "message",
    [
        [],
        {"id": 1, "result": {}},
        {"jsonrpc": "2.0", "result": {}},
        {"jsonrpc": "2.0", "id": True, "result": {}},
        {"jsonrpc": "2.0", "id": 1, "result": {}, "error": {"code": 1, "message": ""}},
        {"jsonrpc": "2.0", "id": 1, "error": {"code": "1", "message": ""}},
        {"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": "s"}},
    ],
)
def test_bad_envelopes_errors_and_directions_are_problems(message, version):
    assert problems(message, sender="agent", version=version, method="session/close")
