"""The four promises under seeded storms, and the proof that the storms can tell when they are broken."""

import pytest

from acptree.actors import session, states, turns
from acptree.actors.states import Input, State, Step
from acptree.supervision.policy import Restarts
from tests.simulation.storm import play


@pytest.mark.parametrize("first", range(0, 360, 120))
def test_the_promises_hold(first):
    for storm in map(play, range(first, first + 120)):
        assert storm.faults == [], "\n".join(storm.log)


def resend_after_a_restart(patch):
    original = turns.Turns.exited

    def exited(self, failure):
        if self.restarts.allowed and self.queue.active:
            pending = self.queue.active.pop()
            pending.turn.delivered = pending.turn.cancelled = False
            original(self, failure)
            self.queue.waiting.append(pending)
            self._advance()
        else:
            original(self, failure)

    patch.setattr(turns.Turns, "exited", exited)


def restart_whatever_the_policy(patch):
    patch.setattr(Restarts, "allowed", True)


def wait_for_ever_on_an_ignored_abort(patch):
    patch.delitem(states.TABLE, (State.STOPPING, Input.TIMEOUT))


def answer_before_the_last_tokens(patch):
    patch.setitem(states.TABLE, (State.WORKING, Input.BEGAN), (State.IDLE, Step.SHOW, Step.ANSWER))


def let_one_exit_stop_every_thread(patch):
    original = session.Session._exited

    def exited(self, failure):
        original(self, failure)
        for actor in self.node._root.children:
            for below in actor.children if actor is not self.node else ():
                below.children and actor.cancel("a neighbour failed")

    patch.setattr(session.Session, "_exited", exited)


def keep_a_thread_whose_editor_is_gone(patch):
    async def outlive(self, grace):
        pass

    patch.setattr(session.Session, "_outlive_editor", outlive)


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
