"""The promises under seeded storms, and the proof that the storms can tell when they are broken."""

import pytest

from acptree.actors.session import inputs
from acptree.actors.session.actor import Session
from acptree.actors.session.features.grace import Grace
from acptree.actors.session.machine import Machine
from acptree.actors.session.states import Stopping, Working
from acptree.protocol.events import StopReason
from acptree.supervision.actor import Actor
from tests.simulation.hosted import Hosted
from tests.simulation.storm import play


@pytest.mark.parametrize("first", [0, *(pytest.param(each, marks=pytest.mark.full) for each in (120, 240))])
def test_the_promises_hold(first):
    for storm in map(play, range(first, first + 120)):
        assert storm.faults == [], "\n".join(storm.log)


@pytest.mark.full
@pytest.mark.timeout(600)  # It takes a minute of CPU time.
def test_they_hold_in_a_host_with_terminals():
    for storm in (play(seed, Hosted) for seed in range(600)):
        assert storm.faults == [], "\n".join(storm.log)


def test_a_hosted_storm_catches_a_turn_that_is_closed_with_its_editor(monkeypatch):
    monkeypatch.setattr(Grace, "_ended", lambda self: self.thread.actor.cancel("too early"))
    assert any("lost with its editor" in fault for seed in range(60) for fault in play(seed, Hosted).faults)


def meddle(patch, change):
    """`change(machine, input)` may return the effects in the machine's place."""
    handle = Machine.handle

    def changed(machine, event):
        instead = change(machine, event)
        return handle(machine, event) if instead is None else instead

    patch.setattr(Machine, "handle", changed)
    return handle


def resend_after_a_restart(patch):
    def change(machine, event):
        if isinstance(event, inputs.Exited) and event.wakes and machine.active:
            prompt = machine.active.pop()
            prompt.written = prompt.stopped = False
            return [*handle(machine, event), *handle(machine, inputs.Prompted(prompt))]
        return None

    handle = meddle(patch, change)


def restart_whatever_the_policy(patch):
    patch.setattr(Actor, "wakes", True)


def wait_for_ever_on_an_ignored_abort(patch):
    meddle(
        patch, lambda machine, event: [] if (type(machine.state), type(event)) == (Stopping, inputs.TimedOut) else None
    )


def answer_before_the_last_tokens(patch):
    def change(machine, event):
        if isinstance(event, inputs.Accepted) and type(machine.state) is Working and machine.state.call is event.prompt:
            return [*handle(machine, event), *handle(machine, inputs.Finished(event.prompt, StopReason.END_TURN))]
        return None

    handle = meddle(patch, change)


def let_one_exit_stop_every_thread(patch):
    report = Session._report

    def exited(self, event):
        report(self, event)
        for actor in self.actor._root.children if isinstance(event, inputs.Exited) else ():
            for below in actor.children if actor is not self.actor else ():
                below.children and actor.cancel("a neighbour failed")

    patch.setattr(Session, "_report", exited)


def keep_a_thread_whose_editor_is_gone(patch):
    patch.setattr(Session, "detach", lambda self, subscriber: self.thread.subscribers.remove(subscriber))


@pytest.mark.parametrize(
    ("sabotage", "symptom"),
    [
        (resend_after_a_restart, "twice"),
        (restart_whatever_the_policy, "against its policy"),
        (wait_for_ever_on_an_ignored_abort, "never answered"),
        (answer_before_the_last_tokens, "its engine never finished it"),
        (let_one_exit_stop_every_thread, "another thread's fault"),
        (keep_a_thread_whose_editor_is_gone, "is left"),
    ],
)
def test_a_storm_catches_each_way_of_breaking_them(monkeypatch, sabotage, symptom):
    sabotage(monkeypatch)
    assert any(symptom in fault for seed in range(400) for fault in play(seed).faults)


@pytest.mark.parametrize("seed", [8220, 9067])
def test_a_turn_that_ends_just_as_its_prompt_is_to_be_sent(seed):
    assert play(seed).faults == []
