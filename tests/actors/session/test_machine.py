"""The session's machine: as lists of inputs and effects, and in every state that it can reach."""

import copy
from collections import Counter
from typing import get_args

import attrs
import pytest

from acptree.actors.session import effects as do
from acptree.actors.session import inputs as on
from acptree.actors.session import states
from acptree.actors.session.machine import Machine
from acptree.actors.session.queue import QueuedPrompt
from acptree.actors.session.states import Timeouts
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure

END = ev.StopReason.END_TURN
CANCELLED = ev.StopReason.CANCELLED
DIED = Failure("piExited", "pi died.")
UNSEEN = do.StartTimer | do.CloseCalls | do.TurnBegan | do.EndTurn | do.TurnEnded | do.Changed


def idle(*, steer=False):
    machine = Machine("pi", Timeouts(idle=60, silence=600, abort=5), steer=steer)
    machine.handle(on.Ready())
    return machine


def after(machine, *inputs):
    """The effects of the last input on editors and the engine, with features that do their part at once."""
    for each in inputs:
        effects = machine.handle(each)
        while isinstance(machine.state, states.Ending):
            effects += machine.handle(on.Settled())
    return [effect for effect in effects if not isinstance(effect, UNSEEN)]


def errors(effects):
    answers = (effect for effect in effects if isinstance(effect, do.Answer))
    return [(answer.prompt.id, answer.outcome.kind, answer.outcome.data["delivered"]) for answer in answers]


@pytest.fixture
def a():
    return QueuedPrompt("a")


@pytest.fixture
def b():
    return QueuedPrompt("b")


def test_a_start_that_is_overdue_fails_the_prompts_that_wait_for_it(a):
    machine = Machine("pi", Timeouts(idle=60, silence=600, abort=5), steer=False)
    assert errors(after(machine, on.Prompted(a), on.Overdue(Failure("timeLimit", "")))) == [("a", "timeLimit", False)]


def test_a_turn_and_the_prompt_that_waits_for_it(a, b):
    machine = idle()
    assert after(machine, on.Prompted(a)) == [do.Send(a)]
    assert after(machine, on.Prompted(b)) == []
    assert after(machine, on.Writing(a)) == [do.Write(a)]
    assert after(machine, on.Accepted(a, "m1")) == [do.Confirm(a), do.Show(ev.Running())]
    assert after(machine, on.Began(), on.Ended(END)) == []
    assert after(machine, on.Finished(a, END)) == [do.Show(ev.Idle(END)), do.Answer(a, END), do.Send(b)]


def test_a_prompt_is_written_again_only_after_a_refusal(a):
    machine = idle()
    assert after(machine, on.Prompted(a), on.Writing(a), on.Writing(a)) == []
    assert after(machine, on.Refused(a), on.Writing(a)) == [do.Write(a)]


def test_a_cancel_before_the_write_means_that_there_is_none(a):
    machine = idle()
    assert after(machine, on.Prompted(a), on.Cancelled()) == [do.WithdrawQuestions(), do.Recall()]
    assert after(machine, on.Writing(a)) == []


def test_an_abort_waits_until_it_cannot_overtake_its_prompt_and_its_verdict_stands(a):
    machine = idle()
    assert do.Abort() not in after(machine, on.Prompted(a), on.Writing(a), on.Cancelled())
    assert do.Abort() in after(machine, on.Accepted(a, "m1"))
    assert do.Answer(a, CANCELLED) in after(machine, on.Finished(a, END))


def test_silence_stops_a_turn_unless_a_person_is_asked_and_then_kills(a):
    machine = idle()
    assert after(machine, on.Prompted(a), on.Writing(a), on.Began(), on.TimedOut(asking=True)) == []
    assert do.Abort() in after(machine, on.TimedOut())
    [kill] = after(machine, on.TimedOut())
    assert errors(after(machine, on.Exited(kill.failure, wakes=False))) == [("a", "settleTimeout", True)]


def test_an_exit_fails_the_turn_and_the_queue_and_says_which_prompt_was_delivered(a, b):
    effects = after(idle(), on.Prompted(a), on.Writing(a), on.Prompted(b), on.Exited(DIED, wakes=True))
    assert errors(effects) == [("a", "piExited", True), ("b", "piExited", False)]
    assert do.Wake() not in effects


def test_an_answer_stands_if_the_engine_leaves_on_purpose_while_the_turn_is_ending(a):
    machine = ending(a)
    machine.handle(on.Halted(END))
    assert do.Answer(a, END) in machine.handle(on.Exited(DIED, wakes=False))


def test_the_supervisors_word_decides_whether_a_prompt_wakes_the_engine_and_restart_always_does(a, b):
    assert after(idle(), on.Exited(DIED, wakes=True), on.Prompted(a)) == [do.Wake()]
    machine = idle()
    assert errors(after(machine, on.Exited(DIED, wakes=False), on.Prompted(b))) == [("b", "piExited", False)]
    restart = QueuedPrompt("r", restarts=True)
    assert after(machine, on.Prompted(restart)) == [do.Restart()]
    assert after(machine, on.Ready()) == [do.Send(restart)]


def test_a_prompt_waits_for_work_of_the_engines_own_which_does_not_end_it(a):
    machine = idle()
    assert after(machine, on.Began(), on.Prompted(a)) == []
    assert after(machine, on.Ended(END)) == [do.Show(ev.Idle(END)), do.Send(a)]


def test_a_steered_prompt_shares_the_turn_or_else_is_never_sent_again(a, b):
    machine = idle(steer=True)
    c = QueuedPrompt("c")
    assert after(machine, on.Prompted(a), on.Writing(a), on.Accepted(a, "m1"), on.Prompted(b)) == [do.Steer(b)]
    after(machine, on.Writing(b), on.Accepted(b, "m2"), on.Prompted(c), on.Writing(c))
    *_, first, second, third = after(machine, on.Finished(a, END))
    assert first == do.Answer(a, END)
    assert second == do.Answer(b, END)
    assert errors([third]) == [("c", "unconfirmed", True)]


def ending(prompt):
    """A machine whose features have yet to do their part in this prompt's turn."""
    machine = idle()
    after(machine, on.Prompted(prompt), on.Writing(prompt), on.Accepted(prompt, "m1"))
    assert do.EndTurn(END) in machine.handle(on.Finished(prompt, END))
    return machine


def test_work_that_begins_while_a_turn_ends_is_a_turn_of_its_own(a):
    assert after(ending(a), on.Began()) == [do.Show(ev.Idle(END)), do.Answer(a, END), do.Show(ev.Running())]


def test_a_cancel_while_a_turn_ends_stops_that_work_too(a):
    machine = ending(a)
    machine.handle(on.Began())
    effects = after(machine, on.Cancelled())
    assert do.Answer(a, CANCELLED) in effects
    assert do.Abort() in effects


def test_features_that_take_too_long_do_not_hold_the_answer_up(a):
    assert do.Answer(a, END) in ending(a).handle(on.TimedOut())


def test_a_thread_sleeps_if_nothing_has_happened_while_its_engine_was_asked():
    assert after(idle(), on.Tired(), on.Checked(may_sleep=True)) == [do.Sleep()]


def test_a_thread_stays_awake_if_it_had_a_turn_while_its_engine_was_asked():
    assert after(idle(), on.Tired(), on.Began(), on.Ended(END), on.Checked(may_sleep=True)) == []


def test_asking_an_engine_about_sleep_leaves_the_idle_timeout_running():
    machine = idle()
    assert machine.handle(on.Tired()) + machine.handle(on.Checked(may_sleep=False)) == []


def test_what_cannot_happen_raises():
    with pytest.raises(AssertionError, match="cannot happen"):
        idle().handle(on.Ready())


# Every reachable state


@attrs.define
class World:
    """A machine, two prompts, and what an engine and a timer know from its effects."""

    machine: Machine
    prompts: list
    posted: int = 0
    engine: str = "starting"
    call: QueuedPrompt | None = None
    steered: list = attrs.Factory(list)
    timer: bool = False
    ending: bool = False
    unrefused: Counter = attrs.Factory(Counter)
    answers: Counter = attrs.Factory(Counter)

    def possible(self):
        # What is put off until a turn has ended could grow without end.
        has_room = len(getattr(self.machine.state, "later", ())) < 1
        if has_room:
            yield from (on.Cancelled(), on.Halted(DIED))
        yield from (on.Needed(), on.Reloaded(True), on.Reloaded(False), on.Closing(CANCELLED), on.Overdue(DIED))
        yield from map(on.Prompted, self.prompts[self.posted : self.posted + 1])
        yield from (on.Withdrawn(prompt, stops) for prompt in self.prompts[: self.posted] for stops in (False, True))
        if isinstance(self.machine.state, states.Idle | states.Asleep | states.Closed):
            yield from (on.Tired(), on.Checked(True), on.Checked(False), on.Asked())
        if self.ending:
            yield on.Settled()
        if self.timer:
            yield from (on.TimedOut(), on.TimedOut(asking=True))
        if self.engine == "starting":
            yield on.Ready()
        if self.engine != "gone":
            yield from (on.Exited(DIED, True), on.Exited(DIED, False))
            yield from (on.Began(), on.Ended(END)) if has_room else ()
        if self.call:
            yield on.Outdated()
            yield from (on.Finished(self.call, outcome) for outcome in (END, CANCELLED, DIED))
            for prompt in (self.call, *self.steered):
                yield from (on.Writing(prompt), on.Refused(prompt), on.Accepted(prompt, "m"))

    def take(self, event):
        match event:
            case on.Prompted():
                self.posted += 1
            case on.Ready():
                self.engine = "ready"
            case on.Refused(prompt):
                self.unrefused[prompt.id] = 0
            case on.Finished() | on.Exited() | on.Closing():
                self.call = None
                self.steered = []
                self.engine = self.engine if isinstance(event, on.Finished) else "gone"
        for effect in self.machine.handle(event):
            self.see(effect)

    def see(self, effect):
        match effect:
            case do.Send(prompt):
                assert self.engine == "ready"
                assert self.call is None
                self.call = prompt
            case do.Steer(prompt):
                self.steered.append(prompt)
            case do.Write(prompt):
                self.unrefused[prompt.id] += 1
                assert self.unrefused[prompt.id] == 1
                assert self.answers[prompt.id] == 0
            case do.Answer(prompt, outcome):
                self.answers[prompt.id] += 1
                assert self.answers[prompt.id] == 1
                assert not isinstance(outcome, Failure) or outcome.data["delivered"] == bool(self.unrefused[prompt.id])
            case do.Wake() | do.Restart():
                self.engine = "starting"
            case do.EndTurn() | do.TurnEnded():
                self.ending = isinstance(effect, do.EndTurn)
            case do.Sleep():
                self.engine = "gone"
            case do.Kill(failure):
                self.take(on.Exited(failure, False))
            case do.StartTimer(seconds):
                self.timer = seconds < float("inf")

    def fork(self):
        failures = [getattr(self.machine.state, name, None) for name in ("failure", "verdict", "outcome")]
        return copy.deepcopy(self, {id(each): each for each in (*failures, DIED)})

    def key(self):
        machine = self.machine
        known = (self.posted, self.engine, self.call, self.steered, self.timer, +self.unrefused)
        return repr((machine.state, machine.waiting, machine.active, machine.outdated, self.prompts, known))


@pytest.mark.full
@pytest.mark.parametrize("restarts", [False, True])
def test_in_every_reachable_state_no_prompt_is_written_twice_or_lost_and_every_turn_has_a_time_limit(restarts):
    machine = Machine("pi", Timeouts(idle=60, silence=600, abort=5), steer=True)
    unexplored = [World(machine, [QueuedPrompt("a", restarts=restarts), QueuedPrompt("b")])]
    seen = set()
    pairs = set()
    while unexplored:
        world = unexplored.pop()
        for number, _ in enumerate(world.possible()):
            later = world.fork()
            event = list(later.possible())[number]
            pairs.add((type(later.machine.state), type(event)))
            later.take(event)
            machine = later.machine
            held = Counter(prompt.id for prompt in machine.waiting + machine.active)
            assert held + later.answers == Counter(prompt.id for prompt in later.prompts[: later.posted])
            assert not held or isinstance(machine.state, states.Starting | states.Working)
            assert later.timer or not isinstance(machine.state, states.Working)
            if later.key() not in seen:
                seen.add(later.key())
                unexplored.append(later)
    assert {state for state, _ in pairs} == set(get_args(states.State))
    assert {event for _, event in pairs} == set(get_args(on.Input))
