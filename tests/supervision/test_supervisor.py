import pytest
import trio

from acptree.supervision.countdown import Countdown
from acptree.supervision.policy import Intensity, Policy, Restart, Restarts
from acptree.supervision.supervisor import Actor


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
            actor.start("worker", name, worker(stopped, 0.01))
        await trio.sleep_forever()

    async with Actor("root", "root").running() as root:
        middle = root.start("parent", "parent", parent)
        await trio.sleep(1)
        children = list(middle.children)
        await middle.stop("enough")
        assert (stopped, root.children) == (["c", "b", "a"], [])
        assert [child.stop_reason for child in children] == ["enough"] * 3


async def test_a_wide_tree_stops_about_as_fast_as_its_slowest_child(autojump_clock):
    stopped = []
    async with Actor("root", "root").running() as root:
        for number in range(256):
            root.start("worker", str(number), worker(stopped, 3))
        await trio.sleep(1)
    assert (len(stopped), trio.current_time()) == (256, pytest.approx(4.3))


async def test_a_crash_costs_one_actor_and_is_recorded(autojump_clock, caplog):
    async def crash(actor):
        raise ValueError("oops")

    stopped = []
    async with Actor("root", "root").running() as root:
        root.start("worker", "sibling", worker(stopped))
        crashed = root.start("worker", "bad", crash)
        await crashed.stopped.wait()
        assert ("oops" in crashed.stop_reason, "oops" in caplog.text, stopped) == (True, True, [])


def test_a_policy_gives_up_only_after_quick_failures():
    assert not Restarts(Policy()).allowed
    restarts = Restarts(Policy(Restart.ON_NEXT_MESSAGE, Intensity(failures=3, seconds=60)))
    for now in (0, 50, 100):
        restarts.start_failed(now)
    assert restarts.allowed
    restarts.start_failed(110)
    assert not restarts.allowed
    restarts.forgive()
    assert restarts.allowed


async def test_a_countdown_counts_from_its_last_renewal_and_not_while_held(autojump_clock, nursery):
    alarms = []
    countdown = Countdown(lambda: alarms.append(trio.current_time()))
    nursery.start_soon(countdown.run)
    countdown.start(10)
    await trio.sleep(4)
    countdown.renew()
    await trio.sleep(1)
    with countdown.held():
        await trio.sleep(100)
    await trio.sleep(1000)
    assert alarms == [114]
