"""Work off the event loop, and what a cancel does to it."""

import threading

import pytest
import trio

from acptree.supervision import blocking
from acptree.supervision.blocking import off_loop


@pytest.fixture
def disk():
    """A disk that hangs until it is set."""
    answered = threading.Event()
    yield answered
    answered.set()


async def test_an_error_of_the_work_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        await off_loop(divmod, 1, 0)


@pytest.mark.parametrize("abandon", [False, True])
async def test_work_that_hangs_does_not_hold_up_a_cancel(disk, monkeypatch, abandon):
    monkeypatch.setattr(blocking, "PATIENCE_SECONDS", 0.01)
    with trio.move_on_after(0.01) as scope:
        await off_loop(disk.wait, abandon=abandon)
    assert scope.cancelled_caught


async def test_work_that_ends_soon_after_a_cancel_still_gives_its_result():
    token = trio.lowlevel.current_trio_token()
    with trio.CancelScope() as scope:

        def work():
            trio.from_thread.run_sync(scope.cancel, trio_token=token)
            return "written"

        result = await off_loop(work)
    assert result == "written"


async def test_abandoned_work_leaves_its_place_to_other_work(disk):
    trio.to_thread.current_default_thread_limiter().total_tokens = 1
    with trio.move_on_after(0.01):
        await off_loop(disk.wait, abandon=True)
    assert await off_loop(str, 1) == "1"
