"""Which lines `threads search` finds, however they are spelt in a file."""

import json

import pytest

from acptree.cli.threads.reading import Search
from acptree.state.summaries import turn_in


def record(text, **options):
    return json.dumps({"entries": [{"who": "user", "text": text}]}, **options).encode()


@pytest.mark.parametrize("is_escaped", [False, True], ids=["plain", "escaped"])
@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("zebra", "A ZeBrA"),
        ("STRASSE", "die Straße"),
        ("stras", "die STRAẞE"),
        ("file", "a \N{LATIN SMALL LIGATURE FI}le"),
        ("5k", "5\N{KELVIN SIGN}"),
        ("mast", "ma\N{LATIN SMALL LETTER LONG S}t"),
        ("ПРИВЕТ", "привет"),
        ("οδος", "ΟΔΟΣ"),
        ("日本語", "日本語"),
        ('"a\\b"', 'say "A\\B"'),
        ("\\", "a \\ b"),
        ("two one", "One and two"),
    ],
)
def test_a_line_is_found_in_any_letter_case(tmp_path, typed, said, is_escaped):
    file = tmp_path / "turns"
    near_miss = record(f"{typed[:-1]}\n{typed[1:]}" if " " not in typed else "two\none")
    file.write_bytes(b"\n".join([b"\xff\xe2", near_miss, record(said, ensure_ascii=is_escaped)]))
    assert Search(typed.split()).line_in(file, turn_in) == said


def test_a_clue_in_the_last_record_that_is_no_match_ends_the_search(tmp_path):
    file = tmp_path / "turns"
    file.write_bytes(record("zebra é"))
    assert Search(["zebra", "lion"]).line_in(file, turn_in) is None
