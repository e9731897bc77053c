"""Real pi: what went wrong while nobody was looking is told to whoever comes next, however the thread has ended."""

import json
import os
import shutil
import signal

import pytest

from acptree.conformance.model import Call, Fail, Finish, Text
from tests.actors.durable.test_host import DURABLE
from tests.cli.test_run_among_others import PI, UNTIL_GO, detached, has_begun
from tests.cli.test_run_unattended import finish, run, start
from tests.runtimes.pi.test_later_steps import TOOLS
from tests.support.lab import assert_gone, eventually

pytestmark = pytest.mark.full

NO = "the provider says no"
REFUSED = [[Fail(400, NO)]]
CRASH = [UNTIL_GO, [Call("bash", {"command": "kill -9 $PPID"})], "done"]


def end_host(threads, number):
    [host] = threads.hosts()
    host.send_signal(number)
    assert_gone([host], 10)


def two_detached_prompts(lab, agent=PI):
    lab.script["crash"] = CRASH
    thread_id = run(lab, agent, "crash", "--detach", "--name=night").stdout.strip()
    has_begun(lab)
    assert run(lab, agent, "the second task", "--detach", "--name=night").returncode == 0
    return thread_id


def wait_for_notice(lab, thread_id, words):
    lab.editor(*DURABLE).load(thread_id).wait(lambda updates: words in str(updates.notices))


def test_a_prompt_that_never_ran_is_named_after_the_grace_time(lab, threads):
    two_detached_prompts(lab, f"{PI} --grace=2")
    (lab.project / "go").touch()
    eventually(lambda: not threads.states(), "the thread to close")
    assert "did not get its turn: the second task" in run(lab, PI, "how did it go?", "--name=night").stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_detached_prompts_are_named_after_their_host_has_ended(lab, threads, number):
    two_detached_prompts(lab)
    end_host(threads, number)
    told = run(lab, PI, "how did it go?", "--name=night").stderr
    assert "left unfinished: crash" in told
    assert "the second task" in told
    assert lab.times_asked("the second task") == 0


def test_a_prompt_that_never_ran_is_named_though_the_editors_link_was_dead(lab, threads):
    lab.script["crash"] = CRASH
    editor = lab.editor(*DURABLE)
    thread = editor.new()
    thread.start("crash")
    has_begun(lab)
    thread.start("the editor's task")
    editor.threads()
    os.kill(editor.adapter.pid, signal.SIGSTOP)  # The link has died, and the host does not know yet.
    try:
        assert run(lab, PI, "the second task", "--detach", "--session", thread.id).returncode == 0
        (lab.project / "go").touch()
        eventually(lambda: threads.states() == {thread.id: "down"}, "the crash")
    finally:
        os.kill(editor.adapter.pid, signal.SIGKILL)
    wait_for_notice(lab, thread.id, "the second task")
    wait_for_notice(lab, thread.id, "the editor's task")


def test_a_failure_is_told_until_somebody_has_prompted(lab, threads):
    lab.script["refused"] = [[Fail(400, "the provider says no")]]
    thread_id = detached(lab, threads, "refused")
    threads("close", thread_id)
    wait_for_notice(lab, thread_id, "the provider says no")
    threads("close", thread_id)
    assert "the provider says no" in run(lab, PI, "one", "--session", thread_id).stderr
    assert "the provider says no" not in run(lab, PI, "two", "--session", thread_id).stderr


def test_a_detached_turn_that_ended_well_leaves_no_news(lab, threads):
    thread_id = detached(lab, threads, "hello")
    end_host(threads, signal.SIGKILL)
    assert run(lab, PI, "again", "--session", thread_id).stderr == f"session: {thread_id}\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_prompt_left_in_a_thread_that_is_not_durable_is_named_after_its_adapter_has_ended(lab, threads, number):
    lab.script["crash"] = CRASH
    editor = lab.editor("pi", "--no-spare")
    thread = editor.new()
    thread.start("crash")
    has_begun(lab)
    threads("send", thread.id, "the second task", "--no-wait")
    processes = lab.processes()
    editor.adapter.send_signal(number)
    assert_gone(processes)
    assert "the second task" in run(lab, PI, "how did it go?", "--session", thread.id).stderr


def test_a_prompt_that_fails_before_it_is_accepted_is_named_though_the_editors_link_was_dead(lab, threads):
    editor = lab.editor(*DURABLE)
    lab.extension(
        TOOLS
        + """pi.on("before_agent_start", async ({ prompt }) => {
            if (prompt !== "my task") return;
            fs.writeFileSync("pid", process.pid + "\\n");
            await nap(60000); });"""
    )
    thread = editor.new()
    thread.say("hello")
    thread.start("my task")
    engine = lab.process_in("pid")
    os.kill(editor.adapter.pid, signal.SIGSTOP)  # The link has died, and the host does not know yet.
    try:
        engine.kill()
        eventually(lambda: threads.states() == {thread.id: "down"}, "the crash")
    finally:
        os.kill(editor.adapter.pid, signal.SIGKILL)
    wait_for_notice(lab, thread.id, "my task")


def test_damaged_news_is_said_to_be_lost(lab, threads):
    two_detached_prompts(lab)
    end_host(threads, signal.SIGKILL)
    [file] = (threads.state / "pi/news").glob("*.json")
    file.write_bytes(file.read_bytes()[:-20])
    assert "cannot be read" in run(lab, PI, "how did it go?", "--name=night").stderr


@pytest.mark.parametrize("command", ["run", "send"])
def test_a_terminal_that_queues_behind_a_detached_turn_does_not_erase_its_failure(lab, threads, command):
    lab.script["first"] = [UNTIL_GO, *REFUSED]
    thread_id = detached(lab, threads, "first", state="working")
    has_begun(lab)
    words = ("run", PI, "second", "--session", thread_id) if command == "run" else ("threads", "send", thread_id, "2nd")
    process = start(lab, *words)
    [file] = (threads.state / "pi/news").glob("*.json")
    eventually(lambda: file.read_text().count("left unfinished") == 2, "the prompt to queue")
    (lab.project / "go").touch()
    finish(process)
    wait_for_notice(lab, thread_id, NO)


@pytest.mark.parametrize("loss", ["turns", "file", "model"])
def test_a_warning_that_only_a_detached_run_got_is_stored(lab, threads, loss):
    thread_id = run(lab, PI, "one", "--name=night", "--model=lab/org/plain").stderr.split()[-1]
    [file] = (lab.agent_folder / "sessions").rglob("*.jsonl")
    earlier = file.read_bytes()
    run(lab, PI, "two", "--name=night")
    if loss == "turns":
        file.write_bytes(earlier)
    elif loss == "file":
        file.unlink()
    else:
        models = json.loads((lab.agent_folder / "models.json").read_text())
        models["providers"]["lab"]["models"].pop()
        (lab.agent_folder / "models.json").write_text(json.dumps(models))
    words = {"turns": "messages are missing", "file": "has been deleted", "model": "is not available"}[loss]
    assert words in run(lab, PI, "three", "--name=night", "--detach").stderr
    eventually(lambda: threads.states() == {thread_id: "idle"}, "the turn")
    wait_for_notice(lab, thread_id, words)


@pytest.mark.parametrize("state", ["open", "closed"])
def test_a_detached_answer_that_was_cut_off_is_named(lab, threads, state):
    lab.script["long"] = [[Text("half"), Finish("length", output_tokens=16_384)]]
    thread_id = detached(lab, threads, "long")
    if state == "closed":
        threads("close", thread_id)
    wait_for_notice(lab, thread_id, "did not get a whole answer: long")


def break_the_news_folder(threads):
    """Make writes fail, as on a full disk, until the file that this returns is removed."""
    folder = threads.state / "pi/news"
    shutil.rmtree(folder)
    folder.touch()
    return folder


def test_a_detached_run_is_warned_if_its_prompt_cannot_be_noted(lab, threads):
    thread_id = detached(lab, threads, "hello")
    break_the_news_folder(threads)
    assert "cannot write to its state folder" in run(lab, PI, "again", "--detach", "--session", thread_id).stderr


def test_news_that_could_not_be_stored_is_stored_at_the_close(lab, threads):
    lab.script["refused"] = REFUSED
    thread_id = detached(lab, threads, "hello")
    obstacle = break_the_news_folder(threads)
    run(lab, PI, "refused", "--detach", "--session", thread_id)
    eventually(lambda: threads.states() == {thread_id: "idle"}, "the failure")
    obstacle.unlink()
    threads("close", thread_id)
    wait_for_notice(lab, thread_id, NO)


def test_a_prompt_typed_in_attach_clears_the_news_that_it_showed(lab, threads):
    lab.script["refused"] = REFUSED
    thread_id = detached(lab, threads, "refused")
    attached = threads.start("attach", thread_id)
    attached.shows(NO)
    attached.type("again")
    eventually(lambda: lab.times_asked("again"), "the prompt")
    attached.leave()
    assert NO not in run(lab, PI, "two", "--session", thread_id).stderr


def times_shown_before_the_next_answer(lab, attached, words):
    lab.script["next"] = ["the next answer"]
    attached.type("next")
    attached.shows("the next answer")
    return attached.output.count(words)


def test_a_viewer_that_came_in_mid_turn_is_told_once_of_its_failure(lab, threads):
    lab.script["refused"] = [UNTIL_GO, *REFUSED]
    thread_id = detached(lab, threads, "refused", state="working")
    has_begun(lab)
    attached = threads.start("attach", thread_id)
    attached.shows("[working]")
    (lab.project / "go").touch()
    attached.shows("[idle]")
    assert times_shown_before_the_next_answer(lab, attached, NO) == 1


def test_a_viewer_is_told_once_that_a_turn_which_no_prompt_began_has_failed(lab, threads):
    lab.script["its own"] = [UNTIL_GO, *REFUSED]
    lab.extension(
        TOOLS
        + """pi.on("session_start", () => { (async () => {
            while (!fs.existsSync("begin")) await nap(20);
            pi.sendUserMessage("its own"); })(); });"""
    )
    thread_id = detached(lab, threads, "hello")
    attached = threads.start("attach", thread_id)
    attached.shows("[idle]")
    (lab.project / "begin").touch()
    attached.shows("[working]")
    (lab.project / "go").touch()
    attached.shows("[idle]", 2)
    assert times_shown_before_the_next_answer(lab, attached, NO) == 1


@pytest.mark.parametrize("viewer", [0, 1], ids=["its sender", "another"])
def test_a_viewer_is_told_once_that_a_typed_prompt_has_failed(lab, threads, viewer):
    lab.script["refused"] = [UNTIL_GO, *REFUSED]
    thread_id = detached(lab, threads, "hello")
    viewers = [threads.start("attach", thread_id) for _ in range(2)]
    for each in viewers:
        each.shows("[idle]")
    viewers[0].type("refused")
    viewers[viewer].shows("[working]")
    (lab.project / "go").touch()
    viewers[viewer].shows("[idle]", 2)
    assert times_shown_before_the_next_answer(lab, viewers[viewer], NO) == 1
