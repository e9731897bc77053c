import re
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from acptree.actors.mcp_bridge.actor import tool_name
from acptree.actors.mcp_bridge.content import Overflow, result_from
from acptree.protocol.events import Choice, Image
from acptree.protocol.forms import CONFIRM, form_for


@given(st.lists(st.tuples(st.text("a-_é ", max_size=70), st.text("a-_.", max_size=3)), max_size=12))
def test_names_are_distinct_and_fit_every_provider(tools):
    taken = set()
    for server, tool in tools:
        taken.add(tool_name(server, tool, taken))
    assert len(taken) == len(tools)
    assert all(re.fullmatch(r"mcp__\w{1,59}", name, re.ASCII) for name in taken)


def test_what_does_not_fit_a_result_is_saved_until_the_server_ends():
    overflow = Overflow()
    text = "a" * 40_000 + "b" * 40_000
    image = {"type": "resource", "resource": {"uri": "x:1", "blob": "AAAA", "mimeType": "image/png"}}
    cut, kept = result_from({"content": [{"type": "text", "text": text}, image]}, overflow).content
    [sound] = result_from({"content": [{"type": "audio", "data": "aGk=", "mimeType": "audio/x"}]}, overflow).content
    paths = [Path(re.search(r"saved in (.*)]", each)[1]) for each in (cut, sound)]
    assert len(cut) < 51_000
    assert cut[0] + cut[-1] == "ab"
    assert kept == Image("AAAA", "image/png")
    assert [path.read_text() for path in paths] == [text, "hi"]
    overflow.discard()
    assert not paths[0].parent.exists()


def test_a_result_is_never_empty():
    assert result_from({"content": [], "structuredContent": {"é": 1}}, Overflow()).content == ('{"é": 1}',)
    assert result_from({"content": [{"type": "text", "text": ""}]}, Overflow()).content == ("(no output)",)


def test_questions_become_forms():
    def form(**properties):
        return form_for("s", {"message": "?", "requestedSchema": {"properties": properties, "required": ["one"]}})

    one, many, maybe = form(
        one={"type": "string", "enum": ["a"], "enumNames": ["A"]},
        many={"type": "array", "items": {"anyOf": [{"const": "b", "title": "B"}]}},
        maybe={"anyOf": [{"type": "integer"}, {"type": "null"}]},
    ).fields
    assert one.choices == (Choice("a", "A"),)
    assert one.required is True
    assert many.choices == (Choice("b", "B"),)
    assert maybe.kind.value == "integer"
    assert maybe.required is False
    assert [field.name for field in form().fields] == [CONFIRM]
    assert form(nested={"type": "object"}) is None
