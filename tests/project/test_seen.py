"""The record of what a model has read is not taken for empty while it cannot be read."""

import pytest

from acptree.project.seen import Seen


@pytest.fixture
def record(tmp_path):
    """A thread's record, and a function that makes it unreadable or readable again."""
    file = tmp_path / "seen.json"
    earlier = Seen(lambda: file)
    earlier.note("/a", "mark")
    earlier.save()

    def toggle():
        if file.is_dir():
            file.rmdir()
            (tmp_path / "aside").rename(file)
        else:
            file.rename(tmp_path / "aside")
            file.mkdir()

    return Seen(lambda: file), toggle


def test_a_record_that_could_not_be_read_is_read_again(record):
    seen, toggle = record
    toggle()
    with pytest.raises(OSError, match=r"seen\.json"):
        seen.note("/b", "other")
    toggle()
    assert seen.knows("/a", "mark")


def test_an_undo_forgets_a_record_that_cannot_be_read(record):
    seen, toggle = record
    toggle()
    seen.forget_files()
    toggle()
    assert not seen.knows("/a", "mark")
