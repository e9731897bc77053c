"""Real pi: a start that takes long neither loses a prompt nor escapes the time limit."""

import pytest

from tests.cli.test_run_among_others import PI
from tests.cli.test_run_unattended import finish, run, start
from tests.support.lab import assert_gone, eventually

pytestmark = pytest.mark.full

# It holds pi's start until the file `go` is there, and then fails it if the file `fail` is.
HOLDS_THE_START = """const fs = process.getBuiltinModule("fs");
    fs.writeFileSync("pid", process.pid + "\\n");
    return (async () => {
        while (!fs.existsSync("go")) await new Promise((done) => setTimeout(done, 20));
        if (fs.existsSync("fail")) process.exit(7);
    })();"""
NO_PATIENCE = """
from acptree.actors.connection import terminal_methods
terminal_methods.ACCEPT_SECONDS = 0
"""


@pytest.fixture
def detaching(lab, threads):
    """A detached run whose prompt waits in a thread that an editor is loading, for longer than a prompt is watched."""
    thread_id = run(lab, PI, "hello").stderr.split()[-1]
    lab.extension(HOLDS_THE_START)
    folder = lab.write(lab.folder / "patch/sitecustomize.py", NO_PATIENCE).parent
    lab.editor(*PI.split(), env={"PYTHONPATH": str(folder)}).start_load(thread_id)
    eventually(lambda: thread_id in threads.states(), "the thread to be listed")
    process = start(lab, "run", PI, "my task", "--detach", "--session", thread_id)
    eventually(lambda: threads.states() == {thread_id: "working"}, "the prompt to queue")
    return process


def test_a_detached_run_fails_if_its_threads_first_start_does(lab, detaching):
    (lab.project / "fail").touch()
    (lab.project / "go").touch()
    assert finish(detaching).returncode == 1


def test_a_detached_prompt_runs_after_a_slow_first_start(lab, detaching):
    (lab.project / "go").touch()
    assert finish(detaching).returncode == 0
    eventually(lambda: lab.times_asked("my task"), "the prompt to run")


@pytest.mark.parametrize("flags", [(), ("--detach",)], ids=["attached", "detached"])
def test_max_time_ends_a_run_whose_start_hangs(lab, threads, flags):
    lab.extension(HOLDS_THE_START)
    done = run(lab, PI, "hello", "--max-time=3", *flags)
    assert done.returncode == 3
    assert "did not start within" in done.stderr
    assert_gone([each for each in lab.processes() if each not in threads.hosts()], 10)


def test_max_time_fails_a_prompt_that_waits_for_a_start(lab):
    thread = lab.editor(*PI.split(), "--max-time=1").new()
    lab.extension(HOLDS_THE_START)
    assert "--max-time" in thread.say("/restart").error.message


# Each limit on time is noted as its clock starts.
NOTES_THE_CLOCK = """
from acptree.supervision.timer import Timer
start = Timer.start
def noting(self, *seconds):
    if seconds and 1000 < seconds[0] <= 5000:
        with open({!r}, "a") as file:
            print(seconds[0], file=file)
    start(self, *seconds)
Timer.start = noting
"""


@pytest.mark.parametrize("flags", [(), ("--detach",)], ids=["attached", "detached"])
def test_the_turn_of_a_run_gets_only_the_time_that_its_start_has_left(lab, threads, flags):
    clocks = lab.folder / "clocks"
    patch = lab.write(lab.folder / "patch/sitecustomize.py", NOTES_THE_CLOCK.format(str(clocks)))
    lab.env["PYTHONPATH"] = str(patch.parent)
    lab.extension("return new Promise((done) => setTimeout(done, 1000));")
    run(lab, PI, "hello", "--max-time=5000", *flags)
    eventually(lambda: lab.times_asked("hello"), "the prompt to run")
    assert float(clocks.read_text().split()[-1]) < 4999.5
