"""Real pi: what went wrong while nobody was looking is told to whoever comes next, however the thread has ended."""

import os
import signal

import pytest

from acptree.conformance.model import Call, Fail
from tests.actors.durable.test_host import DURABLE
from tests.cli.test_run_among_others import PI, UNTIL_GO, detached, has_begun
from tests.cli.test_run_unattended import run
from tests.support.lab import assert_gone, eventually

pytestmark = pytest.mark.full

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
