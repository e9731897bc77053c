"""What a durable thread takes from the entry that opens it, and from each that loads it."""

import json
import os
import pkgutil

import pytest

from acptree.conformance.model import Call, Pause, Text
from tests.actors.durable.test_host import DURABLE, editor_of
from tests.actors.durable.test_other_agents import PUPPET
from tests.support.editor import ZED, values
from tests.support.lab import ACPTREE, eventually
from tests.support.rigs import RIGS

TOUCH = [[Call("bash", {"command": "touch made"})], "done"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("start", "question", "answer"),
    [
        ("umask 071; exec", "umask", "0071"),
        ("ulimit -t 5000; exec", "ulimit -t", "5000"),
        ("exec nice -n 1", "nice", str(min(19, os.nice(0) + 1))),
    ],
    ids=["umask", "limits", "nice"],
)
def test_a_thread_has_the_process_settings_of_its_own_entry(lab, threads, start, question, answer):
    lab.script["show"] = [Call("bash", {"command": question})], "done"
    lab.editor(*DURABLE)
    second = editor_of(lab, ["sh", "-c", f'{start} "$@"', "sh", ACPTREE, *DURABLE])
    assert second.new().say("show").updates.tools[0]["output"].strip() == answer


@pytest.mark.parametrize("flag", ["--permission=plan", pytest.param("--deny=run:touch", marks=pytest.mark.full)])
def test_a_live_thread_is_held_to_the_guards_of_the_entry_that_loads_it(lab, threads, flag):
    lab.script["work"] = TOUCH
    thread = lab.editor(*DURABLE).new()
    assert lab.editor(*DURABLE, flag).load(thread.id).say("work").stop == "end_turn"
    assert not (lab.project / "made").exists()


@pytest.mark.full
def test_a_prompt_without_a_load_is_held_to_them_too(lab, threads):
    lab.script["work"] = TOUCH
    thread = lab.editor(*DURABLE).new()
    thread.editor = lab.editor(*DURABLE, "--permission=plan")
    assert thread.say("work").stop == "end_turn"
    assert not (lab.project / "made").exists()


@pytest.mark.full
def test_a_thread_that_sleeps_wakes_in_the_narrower_mode(lab, threads):
    lab.script["work"] = TOUCH
    thread = lab.editor(*DURABLE, "--idle-timeout=0.2").new()
    thread.say("hello")
    eventually(lambda: threads.states() == {thread.id: "asleep"}, "it to sleep")
    loaded = lab.editor(*DURABLE, "--permission=plan").load(thread.id)
    assert values(loaded.opened)["mode"] == "plan"
    loaded.say("work")
    assert not (lab.project / "made").exists()


@pytest.mark.full
def test_an_allow_rule_that_the_loading_entry_lacks_no_longer_counts(lab, threads):
    lab.script["work"] = TOUCH
    thread = lab.editor(*DURABLE, "--permission=ask", "--allow=run:touch").new()
    second = lab.editor(*DURABLE, "--permission=ask")
    second.load(thread.id).start("work")
    assert second.question()["params"]["toolCall"]["title"] == "touch made"


@pytest.mark.full
def test_a_turn_under_way_gets_the_time_limit_of_the_entry_that_loads_it(lab, threads):
    lab.script["stall"] = [[Text("stalling"), Pause()]]
    thread = lab.editor(*DURABLE).new()
    turn = thread.start("stall")
    thread.wait(lambda updates: updates.text)
    lab.editor(*DURABLE, "--max-time=0.3").load(thread.id)
    assert turn.end().error.data["errorType"] == "timeLimit"


def test_the_editor_is_told_what_has_been_narrowed(lab, threads):
    thread = lab.editor("agent", "--durable", "--allow=run:rm", *PUPPET).new()
    loaded = lab.editor("agent", "--durable", *PUPPET).load(thread.id)
    loaded.wait(lambda updates: "--allow" in "".join(updates.notices))


def test_an_agent_that_runs_unguarded_is_not_joined_with_a_deny_rule(lab, threads):
    thread = lab.editor("agent", "--durable", *PUPPET).new()
    editor = lab.editor("agent", "--durable", "--deny=run:rm", *PUPPET)
    error = editor.request("session/load", sessionId=thread.id, cwd=str(lab.project), mcpServers=[]).response()["error"]
    assert error["data"]["errorType"] == "unguardable"


def test_version_1_is_not_offered_close_and_may_still_use_it(lab, threads):
    editor = lab.editor("agent", "--durable", *PUPPET)
    assert "close" not in editor.agent["agentCapabilities"]["sessionCapabilities"]
    editor.new().close()
    assert threads.rows() == []


def test_zed_is_sent_the_slash_menu_again_after_a_load(lab, threads):
    thread = lab.editor("agent", "--durable", *PUPPET).new()
    zed = lab.start("agent", "--durable", *PUPPET)
    info = {"name": "zed", "version": "1"}
    zed.request("initialize", protocolVersion=1, clientInfo=info, clientCapabilities=ZED).result()
    zed.load(thread.id).wait(lambda updates: len(updates.of("available_commands_update")) > 1)


@pytest.mark.full
@pytest.mark.parametrize(("mebibytes", "notices"), [(8, 0), (48, 1)])
def test_a_turn_goes_on_while_its_editor_does_not_read(lab, threads, mebibytes, notices):
    editor = lab.editor("agent", "--durable", *PUPPET)
    thread = editor.new()
    editor.reading.clear()
    title = ["update", {"sessionUpdate": "session_info_update", "title": "All sent"}]
    turns = [thread.start(json.dumps([["think", "x" * (1 << 20)]] * 8)) for _ in range(mebibytes // 8)]
    thread.start(json.dumps([title]))
    eventually(lambda: threads.rows()[0]["title"] == "All sent", "the turns to go on")
    editor.reading.set()
    assert turns[-1].end().stop == "end_turn"
    assert sum("Load it again" in notice for notice in thread.updates().notices) == notices


@pytest.mark.full
def test_an_engine_that_keeps_its_own_mode_refuses_a_load_by_a_stricter_entry(lab, threads):
    rig = pkgutil.resolve_name(RIGS["zcode"])(lab)
    thread = rig.editor("--durable").new()
    stricter = rig.editor("--durable", "--bb-permission=plan")
    assert stricter.start_load(thread.id).refusal().data["errorType"] == "unguardable"
