import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acptree.protocol.jsonrpc.framing import BadFrame, LineSplitter, Oversized, decode, encode

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
JSON = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=10)


@given(st.lists(JSON, max_size=5), st.integers(1, 40), st.sampled_from([b"\n", b"\r\n", b"\n\n"]))
def test_messages_survive_any_split_into_reads(values, size, newline):
    data = newline.join(map(encode, values))
    splitter = LineSplitter()
    lines = [line for at in range(0, len(data), size) for line in splitter.feed(data[at : at + size])]
    assert [decode(line) for line in lines + splitter.finish()] == values


@given(st.integers(1, 70))
def test_a_line_over_the_limit_is_reported_once_and_its_neighbours_are_kept(size):
    data = b"before\n" + b"x" * 50 + b"\n" + b"y" * 10 + b"\n"
    splitter = LineSplitter(limit=10)
    lines = [line for at in range(0, len(data), size) for line in splitter.feed(data[at : at + size])]
    assert [isinstance(line, Oversized) or line for line in lines] == [b"before", True, b"y" * 10]


@given(st.binary() | st.text('[]{}",:\\u0123456789.eE-dtrue ').map(str.encode))
def test_any_bytes_give_a_value_that_can_be_sent_on_or_a_bad_frame(line):
    try:
        value = decode(line)
    except BadFrame as error:
        assert str(error).startswith("the message is")
    else:
        json.loads(encode(value), parse_constant=pytest.fail)


def test_nesting_is_counted_in_the_value_and_not_in_its_strings():
    assert decode(b"[" * 200 + b"]" * 200)
    assert decode(encode(["[" * 1000, [[]] * 1000]))[0] == "[" * 1000
    with pytest.raises(BadFrame, match="limit of 200"):
        decode(b'{"a":' * 201 + b"1" + b"}" * 201)


def test_what_is_sent_is_one_line_of_utf8():
    assert encode("a\u2028\ud83d\ude00\udc00") == '"a\\u2028\U0001f600\ufffd"'.encode()
