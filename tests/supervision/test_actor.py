import pytest
import trio

from acptree.supervision.actor import ChildFailed, ChildSpec, supervising
from acptree.supervision.policy import TEMPORARY, Intensity, Policy, Restart
from acptree.supervision.timer import Timer


def worker(stopped, seconds=0):
    async def run(actor):
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(seconds)
            stopped.append(actor.name)

    return run


async def test_children_stop_newest_first_and_before_their_parent(autojump_clock):
    stopped = []

    async def parent(actor):
        for name in "abc":
            actor.start(ChildSpec("worker", name, worker(stopped, 0.01), TEMPORARY))
        await trio.sleep_forever()

    async with supervising("root", "root") as root:
        middle = root.start(ChildSpec("parent", "parent", parent, TEMPORARY))
        await trio.sleep(1)
        children = list(middle.children)
        await middle.stop("enough")
        assert stopped == ["c", "b", "a"]
        assert root.children == []
        assert [child.stop_reason for child in children] == ["enough"] * 3


async def test_a_wide_tree_stops_about_as_fast_as_its_slowest_child(autojump_clock):
    stopped = []
    async with supervising("root", "root") as root:
        for number in range(256):
            root.start(ChildSpec("worker", str(number), worker(stopped, 3), TEMPORARY))
        await trio.sleep(1)
    assert len(stopped) == 256
    assert trio.current_time() == pytest.approx(4.3)


async def test_a_crash_costs_one_actor_and_is_recorded(autojump_clock, caplog):
    async def crash(actor):
        raise ValueError("oops")

    stopped = []
    async with supervising("root", "root") as root:
        root.start(ChildSpec("worker", "sibling", worker(stopped), TEMPORARY))
        crashed = root.start(ChildSpec("worker", "bad", crash, TEMPORARY))
        await crashed.stopped.wait()
        assert "oops" in crashed.stop_reason
        assert "oops" in caplog.text
        assert stopped == []


class Flaky:
    """A worker whose lives fail at once, unless it is `well`."""

    def __init__(self, root, **policy):
        self.lives = 0
        self.failures = []
        self.well = False
        self.actor = root.start(ChildSpec("worker", "w", self.run, Policy(**policy), self.failures.append, (OSError,)))

    async def run(self, actor):
        self.lives += 1
        if self.well:
            actor.ready()
            await trio.sleep(5)
        raise OSError("down")

    async def message(self, then=1):
        woken = self.actor.wake()
        await trio.sleep(then)
        return woken


async def test_the_next_message_restarts_a_child_until_its_starts_fail_too_quickly(autojump_clock, caplog):
    async with supervising("root", "root") as root:
        child = Flaky(root, restart=Restart.ON_NEXT_MESSAGE, give_up=Intensity(failures=3, seconds=60))
        await trio.sleep(50)
        assert child.lives == 1
        assert [await child.message(pause) for pause in (50, 10, 1, 1)] == [True, True, True, False]
        assert child.lives == 4
        assert len(child.failures) == 4
        assert child.actor.gave_up is True

        child.well = True
        child.actor.restart()
        await trio.sleep(1)
        assert not await child.message(10)  # It was running.
        assert [await child.message(10) for _ in range(5)] == [True] * 5  # A life that was ready is no failed start.
    assert caplog.text == ""


async def test_a_child_that_restarts_on_request_is_woken_from_a_pause_and_not_from_a_failure(autojump_clock):
    async with supervising("root", "root") as root:
        child = Flaky(root, restart=Restart.ON_REQUEST)
        child.well = True
        await trio.sleep(1)
        child.actor.pause()
        assert await child.message(10) is True
        assert await child.message() is False
        child.actor.restart()
        await trio.sleep(1)
        assert child.lives == 3
        assert len(child.failures) == 1
        assert child.actor.alive is True


async def test_a_new_life_begins_only_when_the_children_of_the_last_are_gone(autojump_clock):
    log = []

    async def run(actor):
        log.append("life")
        actor.start(ChildSpec("worker", "slow to stop", worker(log, 3), TEMPORARY))
        await trio.sleep_forever()

    async with supervising("root", "root") as root:
        child = root.start(ChildSpec("parent", "p", run, Policy(restart=Restart.ON_REQUEST)))
        await trio.sleep(1)
        child.restart()
        await trio.sleep(10)
        assert log == ["life", "slow to stop", "life"]


async def test_a_failure_ends_the_parent_only_if_the_policy_says_so(autojump_clock):
    stopped = []

    async def parent(actor):
        actor.start(ChildSpec("worker", "sibling", worker(stopped), TEMPORARY))
        Flaky(actor, restart=Restart.NEVER, ends_parent=True)
        await trio.sleep_forever()

    async with supervising("root", "root") as root:
        await root.start(ChildSpec("parent", "p", parent, TEMPORARY)).stopped.wait()
        assert stopped == ["sibling"]
    with pytest.RaisesGroup(pytest.RaisesExc(ChildFailed, match="down")):
        async with supervising("root", "root") as root:
            root.start(ChildSpec("parent", "p", parent, Policy(restart=Restart.NEVER, ends_parent=True)))
            await trio.sleep(1)


async def test_last_words_get_the_time_that_the_policy_allows(autojump_clock):
    async def run(actor):
        try:
            await trio.sleep_forever()
        finally:
            with actor.stopping():
                await trio.sleep_forever()

    async with supervising("root", "root") as root:
        root.start(ChildSpec("worker", "w", run, Policy(restart=Restart.NEVER, stop_seconds=7)))
        await trio.sleep(1)
    assert trio.current_time() == 8


async def test_a_timer_counts_from_its_last_renewal_and_not_while_held(autojump_clock, nursery):
    alarms = []
    timer = Timer(nursery.start_soon, lambda: alarms.append(trio.current_time()))
    timer.start(10)
    await trio.sleep(4)
    timer.renew()
    await trio.sleep(1)
    with timer.held():
        await trio.sleep(100)
    await trio.sleep(1000)
    assert alarms == [114]


async def test_a_task_that_will_not_stop_does_not_keep_the_children_alive(autojump_clock):
    stopped = []

    async def parent(actor):
        actor.start(ChildSpec("worker", "child", worker(stopped), TEMPORARY))
        actor.beside(lambda: worker(stopped, 25)(actor))
        await worker(stopped, 25)(actor)

    async with supervising("root", "root") as root:
        middle = root.start(ChildSpec("parent", "parent", parent, TEMPORARY))
        await trio.sleep(1)
        middle.cancel("enough")
        await trio.sleep(2)
        assert stopped == ["child"]
