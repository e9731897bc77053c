"""A session's states, as one table. `turns.py` carries out the steps."""

import enum


class State(enum.Enum):
    STARTING = "starting"
    IDLE = "idle"
    WORKING = "working"
    STOPPING = "stopping"
    DOWN = "down"
    ASLEEP = "asleep"
    CLOSED = "closed"


class Input(enum.Enum):
    PROMPT = "a prompt is first in the queue"
    RESTART = "the user asks for a fresh process"
    WAKE = "the engine is needed"
    CANCEL = "the user cancels"
    READY = "the engine has started"
    BEGAN = "the engine begins work, or acknowledges a prompt"
    ENDED = "the turn ends"
    EXITED = "the engine exits, or fails to start"
    TIMEOUT = "the time limit of this state passes"


class Step(enum.Enum):
    START = "start the engine"
    SEND = "send the first prompt in the queue"
    SHOW = "tell the editor that work is under way"
    ABORT = "ask the engine to stop"
    ANSWER = "answer the prompt of this turn"
    CANCEL_QUEUE = "end the queued prompts as cancelled"
    FAIL_QUEUE = "fail the queued prompts"
    ASK_POLICY = "wake the engine if its policy allows, or else fail the first prompt in the queue"
    BLAME_SILENCE = "make this turn a failure"
    KILL = "kill the engine"
    SLEEP = "stop the engine"


STARTING, IDLE, WORKING, STOPPING, DOWN, ASLEEP, CLOSED = State

# A prompt always joins the queue first. A pair that is not listed changes nothing, so there the prompt just waits.
TABLE: dict[tuple[State, Input], tuple[State, *tuple[Step, ...]]] = {
    (STARTING, Input.CANCEL): (STARTING, Step.CANCEL_QUEUE),
    (STARTING, Input.READY): (IDLE,),
    (STARTING, Input.EXITED): (DOWN, Step.FAIL_QUEUE),
    #
    (IDLE, Input.PROMPT): (WORKING, Step.SEND),
    (IDLE, Input.RESTART): (STARTING, Step.START),
    (IDLE, Input.BEGAN): (WORKING, Step.SHOW),
    (IDLE, Input.EXITED): (DOWN,),
    (IDLE, Input.TIMEOUT): (ASLEEP, Step.SLEEP),
    #
    (WORKING, Input.CANCEL): (STOPPING, Step.CANCEL_QUEUE, Step.ABORT),
    (WORKING, Input.BEGAN): (WORKING, Step.SHOW),
    (WORKING, Input.ENDED): (IDLE, Step.ANSWER),
    (WORKING, Input.EXITED): (DOWN, Step.ANSWER, Step.FAIL_QUEUE),
    (WORKING, Input.TIMEOUT): (STOPPING, Step.BLAME_SILENCE, Step.ABORT),
    #
    (STOPPING, Input.CANCEL): (STOPPING, Step.CANCEL_QUEUE),
    (STOPPING, Input.BEGAN): (STOPPING, Step.SHOW, Step.ABORT),
    (STOPPING, Input.ENDED): (IDLE, Step.ANSWER),
    (STOPPING, Input.EXITED): (DOWN, Step.ANSWER),
    (STOPPING, Input.TIMEOUT): (DOWN, Step.KILL, Step.ANSWER),
    #
    (DOWN, Input.PROMPT): (DOWN, Step.ASK_POLICY),
    (DOWN, Input.RESTART): (STARTING, Step.START),
    (DOWN, Input.WAKE): (STARTING, Step.START),
    #
    (ASLEEP, Input.PROMPT): (STARTING, Step.START),
    (ASLEEP, Input.RESTART): (STARTING, Step.START),
    (ASLEEP, Input.WAKE): (STARTING, Step.START),
}
