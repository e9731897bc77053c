"""Real pi: runs for a thread that another acptree still holds, because its exit hook has not ended."""

import time
from contextlib import contextmanager

import pytest

from tests.cli.test_run_among_others import PI, has_begun
from tests.cli.test_run_unattended import finish, run, start
from tests.runtimes.pi.test_later_steps import TOOLS
from tests.support.lab import eventually

pytestmark = pytest.mark.full

EXIT_HOOK = """pi.on("session_shutdown", async () => {
    fs.writeFileSync("began", "");
    while (!fs.existsSync("go")) await nap(50); });"""


@contextmanager
def closing_thread(lab):
    """Give the id of a thread whose run stays in its exit hook for the block."""
    thread_id = run(lab, PI, "hello").stderr.split()[-1]
    lab.extension(TOOLS + EXIT_HOOK)
    holder = start(lab, "run", PI, "the first task", "--session", thread_id)
    try:
        has_begun(lab)
        yield thread_id
    finally:
        (lab.project / "go").touch()
        finish(holder)


def test_a_detached_run_fails_if_the_host_never_gets_its_thread(lab, threads):
    with closing_thread(lab) as thread_id:
        waiter = start(lab, "run", PI, "the second task", "--detach", "--session", thread_id)
        eventually(threads.hosts, "the host")
        time.sleep(2)  # Nothing shows that the host has begun to wait.
        third = run(lab, PI, "the third task", "--detach", "--session", thread_id)
        finish(waiter)
    assert third.returncode == 1


def test_editors_that_wait_for_a_thread_do_not_list_it(lab, threads):
    with closing_thread(lab) as thread_id:
        for _ in range(2):
            lab.editor("pi", "--no-spare").start_load(thread_id)
        time.sleep(2)  # Nothing shows that they have begun to wait.
        assert threads.states() == {}


def test_a_run_is_told_to_try_a_closing_thread_again(lab):
    with closing_thread(lab) as thread_id:
        assert "Try again once its agent has exited" in run(lab, PI, "my task", "--session", thread_id).stderr
