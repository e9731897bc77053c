"""Durable threads of agents that are not ours, and their names."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from acptree.conformance.model import Call
from acptree.conformance.profile import load_profile
from tests.conformance.other_agents import OFFLINE
from tests.support.lab import ACPTREE, CACHE, FAKES
from tests.support.links import ENV

PUPPET = ("--", sys.executable, "-S", str(FAKES / "acp_agent.py"))
OPTIONS = [{"optionId": "go", "name": "Go", "kind": "allow_once"}]
ASK = ["session/request_permission", {"toolCall": {"toolCallId": "t", "title": "Look"}, "options": OPTIONS}]


@pytest.mark.parametrize("served", [False, pytest.param(True, marks=pytest.mark.full)], ids=["stdio", "serve"])
def test_any_agent_waits_for_its_answer_through_a_change_of_editors(lab, threads, served):
    lab.env |= ENV
    command = ("agent", "--durable", *PUPPET)
    command = ("connect", lab.serve(*command).url) if served else command
    first = lab.editor(*command)
    thread = first.new()
    thread.start(json.dumps([ASK]))
    first.question()
    first.close()
    second = lab.editor(*command)
    loaded = second.load(thread.id)
    second.question()
    assert "Look" in threads("allow", thread.id).stdout
    loaded.wait(lambda updates: '"optionId": "go"' in updates.text)


def test_an_agent_runs_its_own_commands_and_has_the_disk_once_the_editor_has_gone(lab, threads):
    file = lab.write(lab.project / "file", "on disk")
    editor = lab.editor("agent", "--durable", *PUPPET)
    editor.buffers = None
    thread = editor.new()
    thread.start(json.dumps([["fs/read_text_file", {"path": str(file)}], ["facts", None]]))
    assert editor.question()["method"] == "fs/read_text_file"
    editor.close()
    loaded = lab.editor("agent", "--durable", *PUPPET).load(thread.id)
    read, facts = json.loads(loaded.wait(lambda updates: updates.text))
    assert read == {"content": "on disk"}
    assert "terminal" not in facts["offered"]


@pytest.mark.full
@pytest.mark.parametrize(("verb", "outcome"), [("close --all", "pass"), ("--all", "fail")])
def test_conform_demands_that_the_declared_command_leaves_nothing(lab, threads, verb, outcome):
    report = lab.folder / "report.json"
    ending = f"--end-threads={shlex.quote(str(ACPTREE))} threads {verb}"
    options = ("--profile=pi", "--only=processes.sigkill@v1", f"--json={report}", ending)
    threads(*options, "--", ACPTREE, "pi", "--durable", "--no-spare", command="conform")
    assert [check["outcome"] for check in json.loads(report.read_bytes())["checks"]] == [outcome]


@pytest.mark.full
@pytest.mark.parametrize(("name", "tool", "key"), [("claude", "Bash", "command"), ("codex", "exec_command", "cmd")])
def test_claude_and_codex_are_known_by_name_and_outlive_their_editor(lab, threads, request, name, tool, key):
    if "LOOPBACK_ONLY" not in os.environ:
        again = [sys.executable, "-m", "pytest", "-q", "-m", "full", request.node.nodeid]
        env = {**os.environ, "LOOPBACK_ONLY": "1", "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
        subprocess.run([*OFFLINE, *again], env=env, cwd=request.config.rootpath, check=True)
        return
    path = f"{CACHE}/agents/node_modules/.bin:{lab.env['PATH']}"
    lab.env |= {**load_profile(name).prepare(lab.home, lab.model.url), "PATH": path}
    job = {key: "touch made"} | ({"sandbox_permissions": "require_escalated"} if name == "codex" else {})
    lab.teach({"greet me": ["hi there"], "do the job": ([Call(tool, job)], "job done")})
    assert "hi there" in threads(name, "greet me", command="run", input="", cwd=lab.project).stdout
    threads("zed", "--yes", "--durable", f"--engine={name}", command="setup")
    report = json.loads(threads(name, "--json", command="doctor", cwd=lab.project).stdout)
    assert [finding["usable"] for finding in report["engines"] + report["editor"]] == [True, True]

    first = lab.editor(name, "--durable")
    thread = first.new()
    thread.request("session/set_mode", modeId=load_profile(name).asking_mode).result()
    thread.start("do the job")
    first.question()
    first.adapter.kill()
    assert "touch made" in threads("allow", thread.id).stdout
    lab.editor(name, "--durable").load(thread.id).wait(lambda updates: "job done" in updates.text)
    assert (lab.project / "made").exists()
    for editor in lab.editors:
        editor.problems = editor.faults.copy  # What the agent adds to the schema is passed on.
