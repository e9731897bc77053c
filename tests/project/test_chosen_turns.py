"""Which turns /diff and /undo take, and what they name of them."""

import time

import attrs
import pytest

from acptree.actors.session.features.undo.chosen_turns import last_turns
from acptree.runtimes.interface.files import StoredPrompt


@pytest.mark.parametrize("span_ends_first", [True, False])
def test_a_prompt_that_comes_before_a_turn_is_stored_is_no_part_of_it(open_thread, span_ends_first):
    thread = open_thread()
    call = thread.begin()
    first = StoredPrompt("1", call.span.turn.began, "first")
    time.sleep(0.005)
    turn = attrs.evolve(call.span.turn, ended=time.time())
    second = StoredPrompt("2", time.time(), "second")
    time.sleep(0.005)
    if span_ends_first:
        thread.journal.end(call)
    thread.journal.note_turn(turn)
    thread.journal.end(call)
    assert last_turns(thread.undoer, [first, second], 1).titles == ["second"]
