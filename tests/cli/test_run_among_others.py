"""Real pi: a run in a thread that it shares keeps to its own prompt, and that prompt is never lost in silence."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from acptree.conformance.model import Call, Pause, Text
from tests.actors.durable.test_host import DURABLE
from tests.actors.durable.test_other_agents import PUPPET
from tests.cli.test_run import IN_A_MACS_TERMINAL
from tests.cli.test_run_unattended import finish, prompts, run, start
from tests.support.lab import ACPTREE, eventually

pytestmark = pytest.mark.full

PI = "pi --no-spare"
STALL = [[Text("stalling"), Pause()]]
TOUCH = [[Call("bash", {"command": "touch made"})], "done"]
UNTIL_GO = [Call("bash", {"command": "touch began; until [ -e go ]; do sleep 0.05; done"})]
ASKS_FOR_TEXT = 'pi.on("before_agent_start", async (_, ctx) => { await ctx.ui.input("Which branch?"); });'
ASKS_AT_THE_START = """pi.on("before_agent_start", async (event, ctx) => {
    if (event.prompt === "ask") await ctx.ui.confirm("Begin?", ""); });"""
# Once a file is there, an hour has passed on the clock of each turn. A turn with a longer limit, or none, goes on.
SKIPS_AN_HOUR = """
import os, trio
from acptree.actors.session.features.limits import Limits
turn_began = Limits.turn_began
def skipping(self):
    async def skip():
        while not os.path.exists({!r}):
            await trio.sleep(0.02)
        self._clock.start(max(self._clock._due - trio.current_time() - 3600, 0))
    turn_began(self)
    self.thread.actor.beside(skip)
Limits.turn_began = skipping
"""


def detached(lab, threads, prompt, *flags, state="idle"):
    thread_id = run(lab, PI, prompt, "--detach", *flags).stdout.strip()
    eventually(lambda: threads.states() == {thread_id: state}, f"the thread to be {state}")
    return thread_id


def stopped_at_its_limit(lab, threads):
    """Return the id of a detached thread whose turn has passed `--max-time`, however long its start took."""
    lab.script["stall"] = STALL
    patch = lab.write(lab.folder / "patch/sitecustomize.py", SKIPS_AN_HOUR.format(str(lab.folder / "later")))
    lab.env["PYTHONPATH"] = str(patch.parent)
    thread_id = detached(lab, threads, "stall", "--max-time=1h", state="working")
    eventually(lambda: lab.times_asked("stall"), "the model to stall")
    (lab.folder / "later").touch()
    eventually(lambda: threads.states() == {thread_id: "idle"}, "the limit to stop the turn")
    (lab.folder / "later").unlink()
    return thread_id


def has_begun(lab):
    eventually((lab.project / "began").exists, "the command")


def test_a_detached_prompt_past_the_cost_limit_is_refused(lab, threads):
    thread_id = detached(lab, threads, "hello", "--max-cost=0.0000001")
    assert run(lab, PI, "again", "--detach", "--session", thread_id).returncode == 3


def test_a_queued_prompt_that_never_ran_is_named_to_whoever_comes_next(lab, threads):
    lab.script["crash"] = [UNTIL_GO, [Call("bash", {"command": "kill -9 $PPID"})], "done"]
    thread_id = detached(lab, threads, "crash", state="working")
    run(lab, PI, "the second task", "--detach", "--session", thread_id)
    (lab.project / "go").touch()
    eventually(lambda: threads.states() == {thread_id: "down"}, "the crash")
    threads.start("attach", thread_id).shows("did not get its turn: the second task")


def test_the_queued_prompts_of_an_editor_that_has_left_are_named_if_they_never_ran(lab, threads):
    lab.script["crash"] = [UNTIL_GO, [Call("bash", {"command": "kill -9 $PPID"})], "done"]
    editor = lab.editor(*DURABLE)
    thread = editor.new()
    thread.start("crash")
    has_begun(lab)
    for number in range(30):
        thread.start(f"task {number} of mine")
    editor.threads()
    editor.close()
    (lab.project / "go").touch()
    eventually(lambda: threads.states() == {thread.id: "down"}, "the crash")
    threads.start("attach", thread.id).shows("did not get its turn: task 0 of mine")


def test_a_prompt_that_is_left_in_a_thread_which_is_not_durable_comes_with_a_warning(lab, threads):
    thread = lab.editor("pi", "--no-spare").new()
    assert "not durable" in threads("send", thread.id, "hello", "--no-wait").stderr


def test_a_run_of_another_agent_is_refused_in_an_open_thread(lab):
    thread = lab.editor("pi", "--no-spare").new()
    assert run(lab, shlex.join(PUPPET[1:]), "[]", "--session", thread.id).returncode == 2
    assert not lab.model.requests


def test_a_detached_turn_that_a_limit_stopped_says_so_to_the_next_editor(lab, threads):
    thread_id = stopped_at_its_limit(lab, threads)
    lab.editor(*DURABLE).load(thread_id).wait(lambda updates: "--max-time" in str(updates))


def test_a_failure_that_went_to_an_editor_is_shown_to_the_next_one_too(lab, threads):
    lab.script["crash"] = [[Call("bash", {"command": "kill -9 $PPID"})], "done"]
    thread = lab.editor(*DURABLE).new()
    assert thread.say("crash").error
    lab.editor(*DURABLE).load(thread.id).wait(lambda updates: "SIGKILL" in str(updates.notices))


def test_a_run_says_when_its_thread_stays_in_a_stricter_mode(lab):
    run(lab, f"{PI} --permission=ask", "hello", "--name=job")
    assert "stays in its mode ask" in run(lab, f"{PI} --permission=full", "again", "--name=job").stderr
    assert "stays in its mode" not in run(lab, PI, "again", "--name=job").stderr


def test_a_run_that_passes_its_time_leaves_the_prompts_of_others(lab):
    lab.script["stall"] = STALL
    thread = lab.editor("pi", "--no-spare").new()
    guest = start(lab, "run", PI, "stall", "--session", thread.id, "--max-time=3")
    thread.wait(lambda updates: "stalling" in updates.text)
    assert thread.say("queued").stop == "end_turn"
    assert finish(guest).returncode == 3


def test_a_run_that_passes_its_time_stops_a_turn_that_has_not_reached_the_model(lab, threads):
    lab.extension(ASKS_AT_THE_START)
    thread = lab.editor("pi", "--no-spare").new()
    assert run(lab, PI, "ask", "--session", thread.id, "--max-time=2").returncode == 3
    eventually(lambda: threads.states() == {thread.id: "idle"}, "the turn to stop")


def test_a_run_answers_a_question_that_comes_before_its_prompt_is_taken(lab, threads):
    lab.extension(ASKS_AT_THE_START)
    assert run(lab, PI, "ask", "--session", detached(lab, threads, "hello")).returncode == 5


def test_a_run_answers_once_the_editor_has_left(lab, threads):
    lab.script["work"] = TOUCH
    editor = lab.editor(*DURABLE, "--permission=ask")
    guest = start(lab, "run", PI, "work", "--session", editor.new().id)
    editor.question()
    editor.close()
    assert finish(guest).returncode == 5


def test_a_refusal_counts_for_the_run_whose_turn_it_is_in(lab, threads):
    lab.script["wait"] = [UNTIL_GO, "done"]
    lab.script["work"] = [[Call("write", {"path": "made", "content": ""})], "done"]
    owner = start(lab, "run", f"{PI} --permission=ask", "wait", "--approve=all")
    has_begun(lab)
    [thread_id] = threads.states()
    guest = start(lab, "run", PI, "work", "--session", thread_id, "--json")
    guest.stdout.readline()
    threads("send", thread_id, "/jobs", "--no-wait")  # which gives the guest the time to queue its prompt
    (lab.project / "go").touch()
    assert finish(guest).returncode == 5
    assert finish(owner).returncode == 0


def test_an_approval_does_not_cover_a_prompt_that_an_editor_steers(lab):
    lab.script["wait"] = [UNTIL_GO, "done"]
    lab.script["work"] = TOUCH
    editor = lab.editor("pi", "--no-spare", "--permission=ask", "--when-busy=steer")
    thread = editor.new()
    guest = start(lab, "run", PI, "wait", "--approve=all", "--session", thread.id)
    has_begun(lab)
    thread.start("work")
    editor.threads()
    (lab.project / "go").touch()
    finish(guest)
    assert editor.question()["params"]["toolCall"]["title"] == "touch made"


def test_a_stricter_entry_ends_the_approval_of_a_queued_prompt(lab, threads):
    lab.script["wait"] = [UNTIL_GO, "done"]
    lab.script["work"] = TOUCH
    thread_id = detached(lab, threads, "wait", state="working")
    has_begun(lab)
    run(lab, PI, "work", "--detach", "--approve=all", "--session", thread_id)
    editor = lab.editor(*DURABLE, "--permission=ask")
    editor.load(thread_id)
    (lab.project / "go").touch()
    assert editor.question()["params"]["toolCall"]["title"] == "touch made"


@pytest.mark.parametrize("words", [("pi -- -nt",), ("pi --max-cost 5",), (PI, "--cwd", "..")], ids=str)
def test_what_would_not_hold_in_an_open_thread_is_refused(lab, words):
    thread = lab.editor("pi", "--no-spare").new()
    assert run(lab, words[0], "hello", *words[1:], "--session", thread.id).returncode == 2


def test_a_named_run_takes_back_a_mode_that_was_widened(lab, threads):
    lab.script["work"] = [[Call("write", {"path": "made", "content": ""})], "done"]
    flags = ("--name=job", "--approve=none")
    threads("send", detached(lab, threads, "hello", *flags), "/mode accept-edits")
    assert run(lab, PI, "work", *flags).returncode == 5


def test_a_named_run_takes_back_a_mode_that_is_widened_ahead_of_it_in_the_queue(lab, threads):
    go = threading.Event()
    lab.script["wait"] = [[Pause(until=go), Text("done")]]
    lab.script["work"] = [[Call("write", {"path": "made", "content": ""})], "done"]
    flags = ("--name=job", "--approve=none")
    thread_id = detached(lab, threads, "wait", *flags, state="working")
    threads("send", thread_id, "/mode accept-edits", "--no-wait")
    run(lab, PI, "work", "--detach", *flags)
    go.set()
    eventually(lambda: threads.states() == {thread_id: "waiting"}, "the request for the write")


def test_the_limit_of_a_run_stops_no_turn_of_an_editor_that_steers(lab):
    go = threading.Event()
    lab.script["wait"] = [[Pause(until=go), Call("bash", {"command": "true"})], "done"]
    thread = lab.editor("pi", "--no-spare", "--when-busy=steer").new()
    turn = thread.start("wait")
    eventually(lambda: lab.model.requests, "the turn")
    assert run(lab, PI, "hello", "--session", thread.id, "--max-time=1").returncode == 3
    go.set()
    assert turn.call.result()["stopReason"] == "end_turn"


def test_the_wait_for_another_run_of_the_same_name_has_the_time_limit(lab):
    go = threading.Event()
    lab.script["wait"] = [[Pause(until=go), Text("done")]]
    with ThreadPoolExecutor() as pool:
        pool.submit(run, lab, PI, "wait", "--name=job")
        eventually(lambda: lab.model.requests, "the first run")
        status = run(lab, PI, "hello", "--name=job", "--max-time=1").returncode
        go.set()
    assert status == 3


def test_a_run_of_one_acp_agent_is_refused_in_the_open_thread_of_another(lab):
    thread = lab.editor("acp", "--", *PUPPET[1:]).new()
    assert run(lab, shlex.join([*PUPPET[1:], "other"]), "[]", "--session", thread.id).returncode == 2


def test_a_load_does_not_raise_a_budget(lab, threads):
    thread = lab.editor(*DURABLE, "--max-cost=10").new()
    thread.say("/budget 1")
    assert "$1.00" in lab.editor(*DURABLE, "--max-cost=5").load(thread.id).say("/budget").text


def test_each_run_whose_job_a_limit_ends_exits_with_3(lab):
    forks = {"command": "for i in 1 2 3 4 5 6; do sleep 60 & done; wait"}
    lab.teach({prompt: ([Call("bash", forks)], "done") for prompt in ("fork once", "fork twice")})
    thread = lab.editor("pi", "--no-spare", "--max-processes=3").new()
    assert [run(lab, PI, prompt, "--session", thread.id).returncode for prompt in ("fork once", "fork twice")] == [3, 3]


def on_a_terminal(lab, *arguments, ahead=b"", once, typed):
    """Run with a keyboard, and return all that the screen has shown."""
    ours, theirs = pty.openpty()
    os.write(ours, ahead)
    command = [sys.executable, "-P", "-c", IN_A_MACS_TERMINAL, "run", *arguments]
    with subprocess.Popen(command, env=lab.env, cwd=lab.project, stdin=theirs), open(ours, "r+b", 0) as screen:
        os.close(theirs)
        shown = b""
        while once not in shown:
            shown += screen.read(1000)
        screen.write(typed)
        while b"session: " not in shown.partition(once)[2]:
            shown += screen.read(1000)
        return shown.decode()


def test_what_was_typed_before_a_question_does_not_answer_it(lab):
    lab.script["work"] = TOUCH
    on_a_terminal(lab, f"{PI} --permission=ask", "work", ahead=b"y\n", once=b"Choose a number", typed=b"\n")
    assert not (lab.project / "made").exists()


def test_a_run_fills_in_a_form_of_a_thread_that_is_open_elsewhere(lab, threads):
    schema = {"type": "object", "properties": {"sure": {"type": "boolean"}}, "required": ["sure"]}
    form = json.dumps([["elicitation/create", {"mode": "form", "message": "Order", "requestedSchema": schema}]])
    agent = shlex.join(PUPPET[1:])
    thread_id = run(lab, agent, "[]", "--detach").stdout.strip()
    assert '"sure": true' in on_a_terminal(lab, agent, form, "--session", thread_id, once=b"y or n", typed=b"y\n")


def test_a_run_under_nohup_outlives_its_terminal(lab):
    lab.script["wait"] = [UNTIL_GO, "done"]
    command = ["nohup", ACPTREE, "run", PI, "wait"]
    nothing = subprocess.DEVNULL
    with subprocess.Popen(command, env=lab.env, cwd=lab.project, stdin=nothing, stdout=nothing) as process:
        has_begun(lab)
        process.send_signal(signal.SIGHUP)
        (lab.project / "go").touch()
    assert process.returncode == 0
    assert prompts(lab) == ["wait"]


def test_a_named_run_is_refused_once_an_editor_has_reopened_its_thread(lab, threads):
    editor = lab.editor(*DURABLE)
    flags = ("--name=job", "--deny=run:touch")
    thread_id = detached(lab, threads, "hello", *flags)
    threads("close", thread_id)
    editor.load(thread_id)
    assert run(lab, PI, "work", *flags).returncode == 2


def test_a_named_run_puts_its_model_back(lab, threads):
    flags = ("--name=job", "--model=lab/smart")
    thread_id = detached(lab, threads, "hello", *flags)
    threads("send", thread_id, "/model lab/org/plain")
    assert "`lab/smart` (current)" in run(lab, PI, "/model", *flags).stdout


def test_a_run_is_refused_for_a_folder_that_it_names_and_is_in(lab):
    thread = lab.editor("pi", "--no-spare").new()
    command = [ACPTREE, "run", PI, "hello", "--session", thread.id, "--cwd=."]
    assert subprocess.run(command, cwd=lab.home, env=lab.env, input=b"", capture_output=True).returncode == 2


def test_a_detached_run_prints_the_warnings_of_the_start(lab, threads):
    lab.write(lab.project / ".pi/extensions/guard.js", "export default function () {}")
    assert "trust" in run(lab, PI, "hello", "--detach").stderr


def test_a_detached_run_warns_of_a_thread_that_is_not_durable(lab):
    thread = lab.editor("pi", "--no-spare").new()
    assert "not durable" in run(lab, PI, "hello", "--detach", "--session", thread.id).stderr


def test_only_the_next_run_is_told_how_a_detached_turn_failed(lab, threads):
    thread_id = stopped_at_its_limit(lab, threads)
    told = ["--max-time" in run(lab, PI, "hello", "--session", thread_id).stderr for _ in range(2)]
    assert told == [True, False]


def test_a_typed_question_waits_in_a_detached_run(lab, threads):
    lab.extension(ASKS_FOR_TEXT)
    terminal = threads.start("attach", detached(lab, threads, "hello", state="waiting"))
    terminal.shows("Which branch?")


def test_a_typed_question_that_a_run_dismisses_counts_as_refused(lab):
    lab.extension(ASKS_FOR_TEXT)
    assert run(lab, PI, "hello").returncode == 5


def test_piped_input_is_never_a_command(lab):
    command = [ACPTREE, "run", PI, "Which routes?"]
    subprocess.run(command, cwd=lab.project, env=lab.env, input=b"/session\n/users\n", capture_output=True, check=True)
    assert prompts(lab) == ["Which routes? \n\n/session\n/users"]


@pytest.mark.full
def test_a_start_of_an_id_that_fits_an_open_and_a_stored_thread_is_refused(lab):
    editor = lab.editor(*PI.split())
    stored = editor.new()
    stored.say("first")
    stored.close()
    shared = editor.new().id[:3]  # pi's ids begin with the time.
    assert run(lab, PI, "second", "--session", shared).returncode == 2
