"""Real pi: an extension's exit hook is waited for, or the user hears that it was cut short."""

import signal
import subprocess

import pytest

from acptree.conformance.model import Call
from tests.support.lab import ACPTREE, assert_gone, eventually

pytestmark = pytest.mark.full

CUT_SHORT = "exit hook"


def exit_hook(lab, seconds):
    lab.extension(
        f"""pi.on("session_shutdown", async () => {{
          const {{ writeFileSync }} = process.getBuiltinModule("fs");
          writeFileSync("began", "");
          await new Promise((done) => setTimeout(done, {seconds * 1000}));
          writeFileSync("ended", "");
        }});"""
    )


def start_run(lab, *flags):
    command = [ACPTREE, "run", "pi", "hello", *flags]
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, env=lab.env, cwd=lab.project, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True
    )


def test_run_waits_for_an_exit_hook(lab):
    exit_hook(lab, 4)
    run = start_run(lab)
    run.communicate(timeout=60)
    assert run.returncode == 0
    assert (lab.project / "ended").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_ends_the_wait_of_run(lab, number):
    exit_hook(lab, 600)
    run = start_run(lab)
    eventually((lab.project / "began").exists, "the hook")
    processes = lab.processes()
    run.send_signal(number)
    assert_gone(processes)
    _, errors = run.communicate()
    assert number == signal.SIGKILL or CUT_SHORT in errors


def test_the_time_limit_of_run_ends_its_wait(lab):
    exit_hook(lab, 600)
    _, errors = start_run(lab, "--max-time=3").communicate(timeout=60)
    assert CUT_SHORT in errors


def test_a_restart_says_that_it_has_cut_an_exit_hook_short(lab):
    exit_hook(lab, 600)
    thread = lab.editor("pi", "--no-spare").new()
    [notice] = thread.say("/restart").updates.notices
    assert CUT_SHORT in notice


def test_the_next_load_says_that_a_close_has_cut_an_exit_hook_short(lab):
    exit_hook(lab, 600)
    thread = lab.editor("pi", "--no-spare").new()
    thread.say("hello")
    thread.close()
    assert CUT_SHORT in lab.log.read_text()
    [notice] = thread.editor.load(thread.id).wait(lambda updates: updates.notices)
    assert CUT_SHORT in notice


def test_the_next_load_says_that_a_close_in_mid_turn_has_cut_an_exit_hook_short(lab):
    exit_hook(lab, 600)
    lab.script["work"] = [[Call("bash", {"command": "touch working; sleep 600"})]]
    thread = lab.editor("pi", "--no-spare").new()
    thread.start("work")
    eventually((lab.project / "working").exists, "the tool")
    thread.close()
    assert CUT_SHORT in lab.log.read_text()
    [notice] = thread.editor.load(thread.id).wait(lambda updates: updates.notices)
    assert CUT_SHORT in notice


def test_a_close_in_mid_turn_lets_a_brief_exit_hook_end(lab):
    exit_hook(lab, 0.3)
    lab.script["work"] = [[Call("bash", {"command": "touch working; sleep 600"})]]
    thread = lab.editor("pi", "--no-spare").new()
    thread.start("work")
    eventually((lab.project / "working").exists, "the tool")
    thread.close()
    assert (lab.project / "ended").exists()
    assert CUT_SHORT not in lab.log.read_text()


@pytest.mark.parametrize(
    ("dialog", "answer"),
    [
        ('confirm("Push it?", "")', "false"),
        ('select("Push it?", ["a"])', "undefined"),
        ('input("Push it?")', "undefined"),
    ],
    ids=["confirm", "select", "input"],
)
def test_an_exit_hook_goes_on_after_a_question_that_nobody_can_answer(lab, dialog, answer):
    lab.extension(
        f"""pi.on("session_shutdown", async (_, ctx) => {{
          const answer = await ctx.ui.{dialog};
          process.getBuiltinModule("fs").writeFileSync("ended", String(answer));
        }});"""
    )
    _, errors = start_run(lab).communicate(timeout=60)
    assert (lab.project / "ended").read_text() == answer
    assert "dismissed: Push it?" in errors


def test_a_restart_names_the_question_of_an_exit_hook(lab):
    lab.extension('pi.on("session_shutdown", (_, ctx) => ctx.ui.confirm("Push it?", ""));')
    [notice] = lab.editor("pi", "--no-spare").new().say("/restart").updates.notices
    assert "dismissed: Push it?" in notice


@pytest.mark.parametrize(
    "body",
    [
        'throw new Error("not saved");',
        'await new Promise(() => setTimeout(() => { throw new Error("not saved"); }, 50));',
    ],
    ids=["throws", "crashes"],
)
def test_an_exit_hook_that_fails_is_reported(lab, body):
    lab.extension(f'pi.on("session_shutdown", async () => {{ {body} }});')
    _, errors = start_run(lab).communicate(timeout=60)
    assert "not saved" in errors
