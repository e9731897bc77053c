"""Real pi with the installed extension, delegating to real agents on the scripted model."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from acptree.conformance.model import Call, Pause, Text, Thought
from acptree.conformance.profile import load_profile
from tests.conformance.other_agents import OFFLINE
from tests.support.editor import ZED, Thread
from tests.support.lab import ACPTREE, CACHE, PI, assert_gone, eventually

HELPER = {"helper": {"command": str(ACPTREE), "args": ["pi", "--no-spare", "--permission=ask"], "label": "Helper"}}
ENV = {"PI_ACP_EXTRA_AGENTS": json.dumps(HELPER)}


def set_up(lab, *flags):
    command = [ACPTREE, "setup", "pi-extension", *flags]
    return subprocess.run(command, env=lab.env, cwd=lab.project, capture_output=True, text=True)


def test_setup_says_which_delegates_are_missing(lab):
    lab.env |= {"PI_ACP_CODEX_CMD": "sh", "PI_ACP_EXTRA_AGENTS": json.dumps(HELPER | {"lost": {"command": "gone"}})}
    done = set_up(lab)
    missing = [line for line in done.stdout.splitlines() if "cannot be used yet" in line]
    assert done.returncode == 0
    assert [line.split()[0] for line in missing] == ["claude_code", "lost"]
    assert "npm install --global @agentclientprotocol/claude-agent-acp" in missing[0]


def continuing(tool, prompt):
    """The model's reply that passes on the session of the latest result."""
    return lambda request: [Call(tool, {"prompt": prompt, "session": request.results[-1].text.split()[-1]})]


def delegate_twice(lab, tool, guarded_call, env):
    """One task that needs a permission, and then a second in the same session."""
    lab.script["Get help"] = [[Call(tool, {"prompt": "First task"})], continuing(tool, "Second task"), "All done"]
    lab.script["First task"] = [[Thought("Pondering"), guarded_call], "First answer"]
    lab.script["Second task"] = ["Second answer"]
    editor = lab.editor("pi", "--no-spare", env=env)
    thread = editor.new()
    turn = thread.start("Get help")
    question = editor.question()
    assert "touch made" in json.dumps(question["params"]["toolCall"])
    assert not (lab.project / "made").exists()
    once = next(each for each in question["params"]["options"] if each["kind"] == "allow_once")
    editor.reply(question, {"outcome": {"outcome": "selected", "optionId": once["optionId"]}})
    assert turn.end().text == "All done"
    assert (lab.project / "made").exists()
    first, second = (each.text for each in lab.model.requests[-1].results)
    assert "First answer" in first
    assert "Second answer" in second
    assert "First answer" not in second
    assert first.split()[-1] == second.split()[-1]
    continued = next(each for each in lab.model.requests if "Second task" in each.prompt and each.tools)
    assert "First answer" in [message.text for message in continued.messages]
    assert all(part in json.dumps(turn.updates.of("tool_call_update")) for part in ("Thinking: Pondering", "\\u2713 "))
    return editor, thread


def test_pi_delegates_to_acptree_pi_and_nothing_outlives_it(lab):
    assert set_up(lab).returncode == 0
    editor, thread = delegate_twice(lab, "helper", Call("bash", {"command": "touch made"}), ENV)
    assert {"claude_code", "codex", "helper"} <= set(lab.model.requests[0].tools)

    lab.script["Wait"] = [[Call("helper", {"prompt": "Stall"})]]
    lab.script["Stall"] = [[Text("stalling"), Pause()]]
    turn = thread.start("Wait")
    thread.wait(lambda updates: "stalling" in json.dumps(updates.tools[-1]), "the delegate's text")
    thread.cancel()
    assert turn.end().stop == "cancelled"
    eventually(next(each for each in lab.model.requests if each.prompt == "Stall").hung_up.is_set, "the child to stop")
    thread.close()
    assert_gone([each for each in lab.processes() if each.pid != editor.wire.process.pid])


@pytest.mark.full
def test_a_delegate_s_question_reaches_the_editor_and_a_cancel_withdraws_it(lab):
    set_up(lab)
    lab.extension("""pi.registerCommand("who", {
        handler: async (_, ctx) => ctx.ui.notify(`Hello, ${await ctx.ui.input("Your name?")}`) });""")
    lab.script["Get help"] = [[Call("helper", {"prompt": "/who"})], "All done"]
    editor = lab.editor("pi", "--no-spare", env=ENV)
    thread = editor.new()
    turn = thread.start("Get help")
    question = editor.question()
    assert question["params"]["message"].startswith("Helper asks: Your name?")
    editor.reply(question, {"action": "accept", "content": {"value": "Ada"}})
    assert turn.end().text == "All done"
    assert lab.model.requests[-1].results[-1].text.partition("\n")[0] == "Hello, Ada"

    turn = thread.start("Get help")
    editor.question(1)
    thread.cancel()
    assert turn.end().stop == "cancelled"


@pytest.mark.full
def test_pi_alone_refuses_for_lack_of_a_person_and_ends_with_its_delegates(lab):
    set_up(lab)
    lab.script["Get help"] = [[Call("helper", {"prompt": "The task"})], lambda request: [Text(request.results[0].text)]]
    lab.script["The task"] = [[Call("bash", {"command": "touch made"})], "I could not"]
    run = {"env": lab.env | ENV, "cwd": lab.project, "input": "", "capture_output": True, "text": True, "timeout": 60}
    answer = subprocess.run([PI, "-p", "Get help"], **run).stdout
    assert "I could not\n\nPermission was refused, since there is nobody to ask: touch made" in answer
    assert not (lab.project / "made").exists()
    assert_gone(lab.processes())


@pytest.mark.full
def test_a_malformed_variable_is_shown_in_pi_which_works_all_the_same(lab):
    set_up(lab)
    turn = lab.editor("pi", "--no-spare", env={"PI_ACP_EXTRA_AGENTS": "{oops"}).new().say("hello")
    assert turn.text == "ok"
    assert "PI_ACP_EXTRA_AGENTS: not JSON at line 1, column 2" in turn.updates.notices[0]


@pytest.mark.full
def test_setup_installs_updates_and_removes_only_its_own_file(lab):
    everywhere, here = (
        folder / "extensions/acptree-delegation.js" for folder in (lab.agent_folder, lab.project / ".pi")
    )
    assert [set_up(lab, *flags).returncode for flags in ([], [], ["--project"])] == [0, 0, 0]
    assert everywhere.read_text() == here.read_text()
    assert json.dumps([str(ACPTREE), "mcp"]) in here.read_text()
    set_up(lab, "--project", "--remove")
    assert everywhere.exists()
    assert not here.exists()
    assert set_up(lab, "--project", "--remove").returncode == 0
    everywhere.write_text("// mine")
    assert [set_up(lab, *flags).returncode for flags in ([], ["--remove"])] == [1, 1]
    assert everywhere.read_text() == "// mine"


@pytest.mark.full
@pytest.mark.parametrize(("tool", "profile"), [("claude_code", "claude"), ("codex", "codex")])
def test_pi_delegates_to_the_real_agents(lab, request, tool, profile):
    if "LOOPBACK_ONLY" not in os.environ:
        again = [sys.executable, "-m", "pytest", "-q", "-m", "full", request.node.nodeid]
        env = {**os.environ, "LOOPBACK_ONLY": "1", "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
        subprocess.run([*OFFLINE, *again], env=env, cwd=Path(request.config.rootpath), check=True)
        return
    set_up(lab)
    agent = load_profile(profile)
    settings = {"env": agent.prepare(lab.home, lab.model.url), "mode": agent.asking_mode, "stripEnv": []}
    settings["env"]["PATH"] = path = f"{CACHE}/agents/node_modules/.bin:{lab.env['PATH']}"
    call = {
        "claude": Call("Bash", {"command": "touch made"}),
        "codex": Call("exec_command", {"cmd": "touch made", "sandbox_permissions": "require_escalated"}),
    }[profile]
    delegate_twice(lab, tool, call, {"PATH": path, "PI_ACP_EXTRA_AGENTS": json.dumps({tool: settings})})
    if profile == "claude":
        del settings["mode"]
        write_as_a_child_session(lab, {"PATH": path, "PI_ACP_EXTRA_AGENTS": json.dumps({tool: settings})})


def write_as_a_child_session(lab, env):
    """Claude would not ask by default. It does because the thread that calls it must."""
    lab.script["Have it written"] = [[Call("claude_code", {"prompt": "Write the note"})], "All done"]
    lab.script["Write the note"] = [[Call("Write", {"file_path": str(lab.project / "note"), "content": "a"})], "Noted"]
    editor = lab.editor("pi", "--no-spare", "--permission=ask", env=env, capabilities={**ZED, "subagents": {}})
    editor.answer = lambda question: {"outcome": {"outcome": "selected", "optionId": "allow_once"}}
    updates = editor.new().say("Have it written").updates
    child = Thread(editor, updates.of("subagent_update")[0]["sessionId"])
    [write] = child.updates().tools
    assert editor.questions[-1]["params"]["sessionId"] == child.id
    assert child.updates().text == "Noted"
    assert write["status"] == "completed"
    assert write["content"][0]["type"] == "diff"
    assert child.updates().of("usage_update")[-1]["cost"]["amount"] > 0
