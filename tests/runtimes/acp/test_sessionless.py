"""The process that greets an editor and lists its threads is given up only where that loses nothing."""

import json
import re
import shlex
import sys
import time

import pytest

from acptree.runtimes.acp.sessionless import IDLE_SECONDS
from tests.runtimes.acp.test_engine import PUPPET
from tests.support.agents import Agent
from tests.support.lab import FAKES, alive, assert_gone, eventually

pytestmark = [pytest.mark.full, pytest.mark.offline]

PUPPET_ALONE = shlex.join(PUPPET[2:])
WITH_A_SOCKET = f"""import runpy, socket
master = socket.create_server(("127.0.0.1", 0))
runpy.run_path({str(FAKES / "acp_agent.py")!r})"""


def as_claude(lab, script, *flags):
    wrapper = lab.write(lab.folder / "wrapper", f"#!/bin/sh\n{script}\n")
    wrapper.chmod(0o755)
    return lab.editor("claude", f"--command={wrapper}", *flags)


def stays(lab, editor):
    [greeter] = lab.keepers(editor)
    time.sleep(IDLE_SECONDS + 3)
    return alive(greeter)


def test_claudes_goes_when_idle_and_comes_back_for_a_list(lab):
    editor = Agent(lab, "claude").editor()
    greeter = lab.keepers(editor)
    thread = editor.new()
    thread.say("hello")
    assert_gone(greeter, 4 * IDLE_SECONDS)
    assert thread.id in [each["sessionId"] for each in editor.threads()]
    assert thread.say("again").text == "ok"


def test_it_stays_for_an_agent_that_only_seems_to_be_claude(lab):
    assert stays(lab, lab.editor(*PUPPET, "claude-agent-acp"))


@pytest.mark.parametrize(
    "script",
    [
        f"sleep 600 >/dev/null 2>&1 &\nexec {PUPPET_ALONE}",
        f"(setsid sleep 600 >/dev/null 2>&1 &)\nexec {PUPPET_ALONE}",
        f"exec {shlex.join([sys.executable, '-c', WITH_A_SOCKET])}",
    ],
    ids=["a gateway", "a daemon", "a socket"],
)
def test_it_stays_with_what_the_threads_may_share(lab, script):
    assert stays(lab, as_claude(lab, script))


def test_it_stays_with_a_program_that_is_spared(lab):
    editor = as_claude(lab, f"sleep 600 >/dev/null &\necho $! > spared\nexec {PUPPET_ALONE}", "--keep=sleep")
    spared = lab.process_in("spared")
    try:
        assert stays(lab, editor)
    finally:
        spared.kill()


def test_it_stays_once_it_may_hold_something(lab):
    editor = as_claude(lab, f"exec {PUPPET_ALONE}")
    editor.request("_puppet/echo").result()
    assert stays(lab, editor)


def test_a_notification_starts_it_again(lab):
    heard = lab.folder / "heard"
    script = f"[ -e {heard} ] || {{ touch {heard}; exec {PUPPET_ALONE}; }}\ntee {heard} | {PUPPET_ALONE}"
    editor = as_claude(lab, script)
    assert_gone(lab.keepers(editor), 4 * IDLE_SECONDS)
    editor.notify("_puppet/wave")
    eventually(lambda: "_puppet/wave" in heard.read_text(), "the notification")


def test_messages_that_wait_for_its_start_keep_their_order(lab):
    heard = lab.folder / "heard"
    go = lab.folder / "go"
    first = f"[ -e {heard} ] || {{ touch {heard}; exec {PUPPET_ALONE}; }}"
    editor = as_claude(lab, f"{first}\nuntil [ -e {go} ]; do sleep 0.02; done\ntee {heard} | {PUPPET_ALONE}")
    assert_gone(lab.keepers(editor), 4 * IDLE_SECONDS)
    for number in range(6):
        send = editor.notify if number % 3 == 2 else editor.request
        send("_puppet/echo", number=number)
        editor.request("session/close", sessionId="none").result()  # acptree answers this, and so has read that.
    go.touch()
    eventually(lambda: heard.read_text().count('"number"') == 6, "the messages")
    assert re.findall(r'"number":(\d)', heard.read_text()) == list("012345")


@pytest.mark.parametrize(
    ("method", "then", "asked", "told"),
    [
        ("auth/status_update", "nobody", "session/delete", []),
        ("_auth/status_update", "nobody", "session/delete", []),
        ("auth/status_update", "another", "session/delete", ["another"]),
        ("auth/status_update", "nobody", "logout", ["nobody"]),
    ],
)
def test_a_new_start_says_who_is_signed_in_only_if_that_is_news(lab, method, then, asked, told):
    status = lab.folder / "status"

    def sign_in(who):
        status.write_text(json.dumps({"jsonrpc": "2.0", "method": method, "params": {"who": who}}) + "\n")

    sign_in("nobody")
    editor = as_claude(lab, f"cat {status}\nexec {PUPPET_ALONE}")
    editor.problems = editor.faults.copy
    greeter = lab.keepers(editor)
    sign_in("the project")
    editor.new()
    assert_gone(greeter, 4 * IDLE_SECONDS)
    sign_in(then)
    editor.request(asked, sessionId="none").response()
    said = [message["params"]["who"] for message in editor.messages if message.get("method") == method]
    assert said == ["nobody", "the project", *told]


def test_it_goes_after_questions_that_change_nothing(lab):
    editor = Agent(lab, "claude").editor()
    for method in ("auth/status", "providers/list"):
        editor.request(method).result()
    assert_gone(lab.keepers(editor), 4 * IDLE_SECONDS)


def test_it_goes_after_a_slow_start_that_nobody_waits_for(lab):
    go = lab.write(lab.folder / "go", "")
    editor = as_claude(lab, f"until [ -e {go} ]; do sleep 0.02; done\nexec {PUPPET_ALONE}")
    assert_gone(lab.keepers(editor), 4 * IDLE_SECONDS)
    go.unlink()
    call = editor.request("providers/list")
    eventually(lambda: lab.keepers(editor), "its start")
    editor.notify("$/cancel_request", requestId=call.id)
    call.refusal()
    assert stays(lab, editor)
    go.touch()
    assert_gone(lab.keepers(editor), 4 * IDLE_SECONDS)


def test_a_thread_gets_choices_in_the_order_of_answers_that_came_together(lab):
    heard = lab.folder / "heard"
    in_pairs = r"""while read -r line; do
    case $line in *'"result": {}'*) read -r next; line=$(printf '%s\n%s' "$line" "$next");; esac
    printf '%s\n' "$line"
done"""
    first = f"[ -e {heard} ] || {{ touch {heard}; {PUPPET_ALONE} | {in_pairs}; exit; }}"
    editor = as_claude(lab, f"{first}\ntee {heard} | {PUPPET_ALONE}")
    editor.problems = editor.faults.copy
    for number in range(0, 40, 2):
        earlier = editor.request("providers/set", number=number)
        editor.request("session/close", sessionId="none").result()  # acptree answers this, and so has read that.
        editor.request("providers/set", number=number + 1).result()
        earlier.result()
    editor.new()
    eventually(lambda: "session/new" in heard.read_text(), "the thread's messages")
    assert [int(each) for each in re.findall(r'"number":(\d+)', heard.read_text())] == list(range(40))
