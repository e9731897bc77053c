"""The session's table, by enumeration."""

import itertools

import pytest

from acptree.actors.states import TABLE, Input, State, Step

HAS_TURN = (State.WORKING, State.STOPPING)
HAS_PROCESS = (State.STARTING, State.IDLE, *HAS_TURN)


@pytest.mark.parametrize(("state", "event"), list(itertools.product(State, Input)))
def test_every_cell_keeps_the_promises(state, event):
    after, *steps = TABLE.get((state, event), (state,))

    # A turn is answered exactly when it is left, and only an idle engine is sent a prompt.
    assert (Step.ANSWER in steps) == (state in HAS_TURN and after not in HAS_TURN)
    assert (Step.SEND in steps) == ((state, event) == (State.IDLE, Input.PROMPT))
    # A process starts only because somebody asks for one, and never under a turn.
    assert (Step.START in steps) == (after is State.STARTING and state is not State.STARTING)
    if Step.START in steps:
        assert event in (Input.PROMPT, Input.RESTART, Input.WAKE)
        assert state not in HAS_TURN
        assert (state, event) != (State.DOWN, Input.PROMPT)
    if event is Input.EXITED and state in HAS_PROCESS:
        assert after is State.DOWN
    # A cancel empties the queue wherever prompts can wait, and stops any work.
    if event is Input.CANCEL:
        assert (Step.CANCEL_QUEUE in steps) == (state in (State.STARTING, *HAS_TURN))
        assert after is not State.WORKING
    assert (Step.ABORT in steps) == (after is State.STOPPING and (state is State.WORKING or event is Input.BEGAN))
    if state is State.CLOSED:
        assert (after, steps) == (State.CLOSED, [])


def test_time_alone_ends_any_turn():
    state = State.WORKING
    for _ in range(2):
        state = TABLE[state, Input.TIMEOUT][0]
    assert state is State.DOWN
