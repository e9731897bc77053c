"""Real Atomic, if it is on the PATH: its workflows and subagents are work like any turn."""

import json
import subprocess
import sys
import time

import pytest

from acptree.conformance.model import Call, Fail, Finish, Text
from tests.support.agents import ATOMIC, Agent
from tests.support.lab import ACPTREE, FAKES, eventually
from tests.support.projects import command, repository

pytestmark = [
    pytest.mark.full,
    pytest.mark.offline,
    pytest.mark.timeout(400),
    pytest.mark.skipif(not ATOMIC, reason="Atomic is not installed"),
]

WORKFLOWS = {
    "writes": 'await ctx.tool("write", {}, async () => { await pause(2500); writeFileSync("made", "x"); return 1; });',
    "fails": 'await ctx.tool("fail", {}, async () => { throw new Error("it broke"); });',
    "asks": 'await ctx.ui.input("Which name?"); await ctx.tool("go", {}, async () => 1);',
}


@pytest.fixture(params=["atomic"])
def agent(request, lab, monkeypatch):
    monkeypatch.setattr("tests.support.editor.PATIENCE", 150)  # Its first workflow sets up a Postgres.
    repository(lab.project, {"a": "a\n"})
    agent = Agent(lab, request.param)
    for name, body in WORKFLOWS.items():
        source = f"""
          import {{ writeFileSync }} from "node:fs";
          import {{ setTimeout as pause }} from "node:timers/promises";
          import {{ workflow }} from "@bastani/workflows";
          export default workflow({{
            name: "{name}", description: "A test", inputs: {{}}, outputs: {{}},
            run: async (ctx) => {{ {body} return {{}}; }},
          }});
        """
        lab.write(lab.home / f".atomic/agent/workflows/{name}.ts", source)
    return agent


FLAGS = ("--reap=all",)  # so that its Postgres ends with it


def run(lab, prompt, *flags):
    command = [ACPTREE, "run", "atomic --start-timeout=120", prompt, *FLAGS, *flags]
    done = subprocess.run(command, env=lab.env, cwd=lab.project, input="", capture_output=True, text=True)
    print(done.stdout, done.stderr)
    return done


@pytest.mark.parametrize(("name", "status"), [("writes", 0), ("fails", 1), ("asks", 5)])
def test_the_exit_status_of_a_run_tells_how_its_workflow_ended(agent, name, status):
    assert run(agent.lab, f"/workflow {name}").returncode == status


@pytest.mark.parametrize("by", ["user", "model"])
def test_what_a_workflows_own_code_writes_is_undone(agent, by):
    thread = agent.editor(*FLAGS).new()
    agent.lab.script["Start it"] = [[Call("workflow", {"action": "run", "workflow": "writes"})], "Started"]
    thread.say("/workflow writes" if by == "user" else "Start it")
    assert (agent.lab.project / "made").exists()
    command(thread, "/undo")
    assert not (agent.lab.project / "made").exists()


def test_a_reopened_thread_shows_the_users_workflow_commands_and_none_of_our_polls(agent):
    editor = agent.editor(*FLAGS)
    thread = editor.new()
    live = thread.say("Hello").text + thread.say("/workflow writes").text
    thread.close()
    history = editor.load(thread.id).history
    assert history.said("user_message") == ["Hello", "/workflow writes"]
    assert "".join(history.text.split()) == "".join(live.split())


def test_a_durable_thread_whose_workflow_asks_is_waiting_and_stays_open(agent, threads):
    lab = agent.lab
    editor = agent.editor(*FLAGS, "--durable", "--grace=1", f"--notify=sh -c 'cat >> {lab.folder}/told'")
    thread = editor.new()
    thread.say("/workflow asks")
    editor.close()
    told = eventually(lambda: (lab.folder / "told").exists() and (lab.folder / "told").read_text(), "the notification")
    assert json.loads(told)["event"] == "waiting"
    time.sleep(3)
    assert threads.states() == {thread.id: "waiting"}


def test_a_typed_subagent_is_stopped_at_the_cost_limit(agent):
    def script(request):
        is_at_work = request.tools and len(request.results) < 10
        return [agent.shell("echo >> steps"), Finish(input_tokens=30_000)] if is_at_work else [Text("done")]

    agent.lab.model.script = script
    assert run(agent.lab, "/run helper Work", "--max-cost=0.25").returncode == 3
    assert len((agent.lab.project / "steps").read_text()) <= 3


def test_a_typed_subagent_that_fails_fails_its_run(agent):
    agent.lab.model.script = lambda request: [Fail(400, "No such model")]
    assert run(agent.lab, "/run helper Work").returncode == 1


def test_atomics_own_helpers_are_no_jobs_of_the_users(agent):
    thread = agent.editor(*FLAGS).new()
    agent.work(thread, agent.subagent("Help me"))
    assert "no jobs" in thread.say("/jobs").text


def test_a_search_that_names_a_denied_file_is_refused(agent):
    agent.lab.write(agent.lab.project / ".env", "TOKEN=hush\n")
    spellings = [[".env"], ".env", ["a", ".env:1-2"], "a, .env", "a;.env", '".env"']
    calls = [Call("search", {"pattern": ".", "paths": paths}) for paths in spellings]
    agent.run([*FLAGS, "--deny=read:.env", "--approve=all"], *calls)
    assert "hush" not in agent.told


def test_a_command_is_judged_in_the_folder_that_its_call_names(agent):
    kept = agent.lab.write(agent.lab.project / "vendor/kept", "kept\n")
    call = Call("bash", {"command": "rm kept", "cwd": "vendor"})
    agent.run([*FLAGS, "--deny=edit:vendor/**", "--approve=all"], call)
    assert kept.exists()


def test_a_command_is_judged_with_the_variables_that_its_call_sets(agent):
    agent.lab.write(agent.lab.project / ".env", "TOKEN=hush\n")
    call = Call("bash", {"command": 'cat "$FILE"', "env": {"FILE": ".env"}})
    agent.run([*FLAGS, "--deny=read:.env", "--approve=all"], call)
    assert "hush" not in agent.told


def test_a_deny_rule_stops_a_tool_of_one_of_atomics_own_servers(agent):
    servers = {"my-notes": {"command": sys.executable, "args": [str(FAKES / "mcp/server.py")]}}
    agent.lab.write(agent.lab.home / ".atomic/agent/mcp.json", json.dumps({"mcpServers": servers}))
    calls = [Call("mcp", {"connect": "my-notes"}), Call("mcp", {"tool": "my_notes_get_today"})]
    agent.run([*FLAGS, "--deny=tool:mcp__my-notes__*", "--approve=all"], *calls)
    assert "`tool:mcp__my-notes__*` denies this" in agent.told
