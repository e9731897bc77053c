"""Real pi: an idle thread gives up its process when that loses nothing, and the user does not notice."""

import json
import sys
import time
from contextlib import suppress

import psutil
import pytest

from acptree.conformance.model import Call, Finish, Text
from tests.runtimes.pi.test_history import conversation, in_terminal, left_open_in_terminal
from tests.support.editor import values
from tests.support.lab import FAKES, alive, assert_gone, eventually

SOON = "--sleep-after=0.3"


def allow(option):
    return lambda _: {"outcome": {"outcome": "selected", "optionId": option}}


def in_project(lab, editor, project):
    found = []
    for process in lab.engines(editor):
        with suppress(psutil.Error):
            found += [process] * (process.cwd() == str(project))
    return found


def process_of(lab, editor, project):
    return eventually(lambda: in_project(lab, editor, project), "pi")[0]


def until_asleep(lab, editor):
    assert_gone(in_project(lab, editor, editor.cwd), 20)


def test_a_thread_wakes_in_the_waiting_process_as_it_was_and_shows_only_the_answer(lab):
    lab.write(lab.project / ".pi/settings.json", "{}")  # so that each start has a warning about trust
    lab.teach({"run": [[Call("bash", {"command": "echo $PPID > pi.pid"})], "ran"]})
    editor = lab.editor("pi", "--sleep-after=1", "--permission=accept-edits")
    editor.answer = allow("allow_always")
    thread = editor.new()
    thread.choose("thought_level", "high")
    thread.choose("mode", "ask")
    assert thread.say("run").text == "ran"
    assert any("trust" in notice for notice in thread.updates().notices)
    before = lab.model.requests[-1]
    options = values(thread.options)

    until_asleep(lab, editor)
    [waiting] = eventually(lambda: list(filter(alive, lab.engines(editor))), "a process to wake in")
    since = len(editor.messages)
    assert thread.say("run").text == "ran"

    assert int((lab.project / "pi.pid").read_text()) == waiting.pid
    assert len(editor.questions) == 1
    shown = {update["sessionUpdate"] for update in thread.updates(since)}
    assert shown <= {"tool_call", "tool_call_update", "agent_message_chunk", "usage_update"}
    assert values(thread.options) == options
    after = lab.model.requests[-1]
    assert after.body["messages"][: len(before.body["messages"])] == before.body["messages"]
    assert {**after.body, "messages": None} == {**before.body, "messages": None}


def test_a_thread_that_has_had_no_prompt_keeps_its_model_through_a_sleep_or_says_that_it_is_gone(lab):
    editor = lab.editor("pi", SOON)
    thread = editor.new()
    thread.choose("model", "lab/org/plain")
    until_asleep(lab, editor)
    woken = thread.say("hello")
    assert lab.model.requests[-1].model == "org/plain"
    assert woken.updates.of("config_option_update") == []

    until_asleep(lab, editor)
    models = lab.agent_folder / "models.json"
    models.write_text(models.read_text().replace("org/plain", "other"))
    assert any("lab/org/plain is no longer available" in each for each in thread.say("again").updates.notices)


@pytest.mark.full
def test_what_happens_to_the_file_of_a_sleeping_thread_is_shown_when_it_wakes(lab):
    editor = lab.editor("pi", SOON)
    thread = editor.new()
    thread.say("first")
    for number in "12":
        until_asleep(lab, editor)
        in_terminal(lab, f"theirs {number}")
        woken = thread.say(f"ours {number}").updates
        assert woken.said("user_message") == [f"theirs {number}"]
        assert ["Another pi" in notice for notice in woken.notices] == [True]
    assert conversation(lab) == ["first", "theirs 1", "ours 1", "theirs 2", "ours 2"]

    until_asleep(lab, editor)
    next(lab.agent_folder.rglob(f"*{thread.id}.jsonl")).unlink()
    assert any("has been deleted" in notice for notice in thread.say("fourth").updates.notices)


def test_a_thread_wakes_with_its_own_turns_though_a_terminal_has_gone_on_without_them(lab):
    editor = lab.editor("pi", SOON)
    thread = editor.new()
    thread.say("first")
    terminal = left_open_in_terminal(lab)
    thread.say("here")
    until_asleep(lab, editor)
    terminal("theirs")
    notices = thread.say("next").updates.notices
    assert conversation(lab) == ["first", "here", "next"]
    assert ["branch of their own" in notice for notice in notices] == [True]


def test_a_wake_does_not_start_a_broken_mcp_server_again(lab):
    broken = {"name": "broken", "command": "sh", "args": ["-c", "echo >> starts"], "env": []}
    editor = lab.editor("pi", SOON, "--mcp")
    thread = editor.new(mcpServers=[broken])
    thread.say("first")
    thread.wait(lambda updates: any("could not be started" in notice for notice in updates.notices))
    until_asleep(lab, editor)
    assert thread.say("again").updates.notices == []
    assert (lab.project / "starts").read_text() == "\n"


@pytest.mark.full
def test_a_thread_stays_awake_for_a_job_an_extension_a_server_of_pis_or_a_cache_that_pi_keeps_warm(lab):
    models = json.loads((lab.agent_folder / "models.json").read_text())
    models["providers"]["lab"]["models"][0] |= {"promptCache": {"short": 300}, "contextWindow": 2_000_000}
    (lab.agent_folder / "models.json").write_text(json.dumps(models))
    server = {"command": sys.executable, "args": [str(FAKES / "mcp/lean.py")]}
    lab.write(lab.folder / "extension/.pi/extensions/mine.js", "export default () => {};")
    lab.write(lab.folder / "server/.pi/mcp.json", json.dumps({"mcpServers": {"lean": server}}))
    job = Call("bash", {"command": f"nohup sleep 600 >/dev/null 2>&1 & echo $! > '{lab.project}/job.pid'"})
    lab.teach({"job": [[job], "started"], "cache": [[Text("ok"), Finish(input_tokens=900_000)]]})
    editor = lab.editor("pi", "--sleep-after=1", "--", "--approve")
    awake = {}
    for reason in ("job", "extension", "server", "cache"):
        project = lab.folder / reason
        project.mkdir(exist_ok=True)
        editor.new(cwd=str(project)).say(reason)
        awake[reason] = process_of(lab, editor, project)

    # By the time that a later thread has slept, the others have been looked at.
    editor.new().say("nothing")
    until_asleep(lab, editor)
    assert [reason for reason, process in awake.items() if not alive(process)] == []

    lab.process_in("job.pid").kill()
    assert_gone([awake["job"]], 20)


def test_looking_whether_a_thread_can_sleep_does_not_put_off_its_idle_timeout(lab):
    lab.extension("")
    editor = lab.editor("pi", SOON, "--idle-timeout=2")
    thread = editor.new()
    thread.say("hello")
    until_asleep(lab, editor)
    assert thread.say("again").text == "ok"


def test_a_prompt_that_comes_just_as_a_thread_falls_asleep_is_sent_once(lab):
    thread = lab.editor("pi", "--sleep-after=0.01").new()
    for number in range(8):
        assert thread.say(f"prompt {number}.").text == "ok"
        time.sleep(0.008 + number * 0.004)
    assert [lab.times_asked(f"prompt {number}.") for number in range(8)] == [1] * 8
