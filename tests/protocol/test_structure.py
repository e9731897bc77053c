import enum
from typing import Annotated, Any, Literal

import pytest
from attrs import frozen

from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.structure import Misshapen, lenient, named, strict, unstructure


class Level(enum.Enum):
    LOW = "low"
    HIGH = "high"


@frozen
class Model:
    model_id: str
    context_window: int = 0


@frozen
class State:
    session_id: str = named("sessionID", default="")
    busy: bool = False
    cost: float = 0.0
    level: Level = Level.LOW
    kind: Literal["a", "b"] = "a"
    model: Model | None = None
    models: tuple[Model, ...] = ()
    counts: dict[str, int] | None = None
    raw: Json | None = None
    anything: Any = None


WHOLE = {
    "sessionID": "s",
    "busy": True,
    "cost": 2,
    "level": "high",
    "kind": "b",
    "model": {"modelId": "m", "contextWindow": 8},
    "models": [{"modelId": "n", "contextWindow": 0}],
    "counts": {"a_b": 1},
    "raw": {"x_y": None},
    "anything": [1],
}


@pytest.mark.parametrize("read", [strict, lenient])
def test_a_whole_record_is_read(read):
    expected = State("s", True, 2, Level.HIGH, "b", Model("m", 8), (Model("n"),), {"a_b": 1}, {"x_y": None}, [1])
    assert read(State, WHOLE | {"unknown": 1}) == expected


@pytest.mark.parametrize("read", [strict, lenient])
def test_a_null_is_an_absent_field(read):
    assert read(State, dict.fromkeys(WHOLE)) == State()


def test_what_is_written_is_read_back():
    state = strict(State, WHOLE)
    assert unstructure(state) | {"models": WHOLE["models"]} == WHOLE


def test_each_field_at_fault_is_named_without_its_value():
    with pytest.raises(Misshapen) as caught:
        strict(State, {"busy": "secret", "models": [{"contextWindow": True}]}, "state")
    assert str(caught.value) == (
        "expected true or false at state.busy; required field missing at state.models[0].modelId; "
        "expected a whole number at state.models[0].contextWindow"
    )


def test_a_field_of_the_wrong_type_takes_its_default():
    assert lenient(State, {name: [[]] for name in WHOLE if name != "anything"}) == State()


def test_members_that_do_not_fit_are_left_out():
    state = lenient(State, {"models": [1, {}, None, {"modelId": "m"}], "counts": {"a": "1", "b": 2}})
    assert state == State(models=(Model("m"),), counts={"b": 2})


def test_what_is_no_object_is_an_empty_record():
    assert lenient(State, "text") == State()


def test_a_field_without_a_default_is_needed_even_so():
    with pytest.raises(Misshapen, match="modelId"):
        lenient(Model, {"modelId": 1})


@frozen
class Nested:
    size: int = named("usage.context.size", default=0)
    code: Annotated[int, int] = 0


@pytest.mark.parametrize(
    ("record", "expected"),
    [({"usage": {"context": {"size": 3}}, "code": "7"}, Nested(3, 7)), ({"usage": [], "code": "seven"}, Nested())],
)
def test_a_field_can_lie_deep_or_have_a_reader_of_its_own(record, expected):
    assert lenient(Nested, record) == expected
