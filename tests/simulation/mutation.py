"""Seeded damage to well-formed input, which reaches far deeper into a parser than random bytes do."""

import json

ODD = [None, True, False, 0, -1, 1.5, 2**31, 2**64, 10**400, 1e308, -1e308, [], {}, [None], [[]], [{}], {"": None}]
ODD += ["", " ", "x", "\0", "a\0b", "\ud83d", "\udc00", "²", "-1", "9" * 5000, "../..", "/", "~", "{", "[" * 2000]
SPLINTERS = [b"", b"\0", b"\n", b"\r\n", b"\xff", b"\xef\xbb\xbf", b'"', b"\\", b"{", b"}", b"[" * 2000, b"\xff" * 8]


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


def mutated(dice, value):
    """A copy of a JSON object with a member or two removed, or replaced by an odd value or by another member."""
    value = json.loads(json.dumps(value))
    for _ in range(dice.choice([1, 1, 2])):
        places = list(_places(value))
        if places:
            (holder, key) = dice.choice(places)
            (other, other_key) = dice.choice(places)
            if dice.random() < 0.15:
                del holder[key]
            else:
                holder[key] = json.loads(json.dumps(dice.choice([*ODD, *[other[other_key]] * 4])))
    return value


def damaged(dice, data):
    """Bytes that are cut short, or have a stretch replaced."""
    at = dice.randrange(len(data) + 1)
    if dice.random() < 0.3:
        return data[:at]
    return data[:at] + dice.choice([*SPLINTERS, dice.randbytes(4)]) + data[at + dice.choice([0, 1, 4, 50]) :]


def line(dice, value):
    """One of the two kinds of damage, or seldom neither."""
    if dice.random() < 0.15:
        return damaged(dice, json.dumps(value).encode())
    return json.dumps(mutated(dice, value), separators=(",", ":")).encode()
