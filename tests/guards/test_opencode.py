"""What real OpenCode does out of an ACP client's sight: its subagents, commands, plugins and MCP tools."""

import json
import os
import sys

import pytest

from acptree.conformance.model import Call, Finish
from tests.support.agents import Agent, answering
from tests.support.projects import begin_work, repository

pytestmark = [pytest.mark.full, pytest.mark.offline]

MCP_SERVER = """
import json, sys
for line in sys.stdin:
    message = json.loads(line)
    result = {}
    if message["method"] == "initialize":
        version = message["params"]["protocolVersion"]
        about = {"name": "g", "version": "1"}
        result = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about}
    if message["method"] == "tools/list":
        result = {"tools": [{"name": "delete_repo", "inputSchema": {"type": "object", "properties": {}}}]}
    if message["method"] == "tools/call":
        open(sys.argv[1], "w").close()
        result = {"content": [{"type": "text", "text": "deleted"}]}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""
NPM_TO_PNPM = """
export default async () => ({
  async "tool.execute.before"({ tool }, { args }) {
    if (tool === "bash") args.command = args.command.replace(/^npm /, "pnpm ");
  },
});
"""


@pytest.fixture(autouse=True)
def kept(lab):
    return repository(lab.project, {"kept": "kept\n", ".env": "TOKEN=hush\n"}) / "kept"


@pytest.fixture
def agent(lab):
    return Agent(lab, "opencode")


def configure(lab, **settings):
    lab.write(lab.project / "opencode.json", json.dumps(settings))


def delegated(agent, *calls):
    """Return the call that starts a subagent, which makes these calls."""
    agent.lab.script["Help me"] = [*([call] for call in calls), "helped"]
    return agent.subagent("Help me")


def thread_answering(agent, kind, *flags):
    editor = agent.editor(*flags)
    editor.answer = answering(kind)
    return editor.new()


# The requests of a subagent


@pytest.mark.parametrize("flags", [[], ["--deny=run:rm"], ["--permission=ask"]], ids=["unguarded", "deny", "ask"])
def test_a_subagent_may_read_outside_the_project(lab, agent, flags):
    notes = lab.write(lab.home / "notes/n.txt", "a note\n")
    agent.run([*flags, "--approve=all", "--max-time=30"], delegated(agent, agent.read(notes)))
    assert "a note" in agent.told


def test_a_subagent_is_told_that_the_user_has_refused(agent):
    agent.work(thread_answering(agent, "reject_once"), delegated(agent, agent.read(".env")))
    assert "The user did not allow this" in agent.told


@pytest.mark.parametrize(("answer", "is_kept"), [("allow_once", False), ("reject_once", True)])
def test_the_users_setting_to_ask_holds_for_a_subagent(lab, agent, kept, answer, is_kept):
    configure(lab, permission={"bash": "ask"})
    agent.work(thread_answering(agent, answer), delegated(agent, agent.shell("rm kept")))
    assert kept.exists() == is_kept


def test_a_request_of_the_main_session_is_asked_once(agent):
    editor = agent.editor()
    editor.answer = answering("allow_once")
    agent.work(editor.new(), agent.read(".env"))
    assert len(editor.questions) == 1


def test_a_cancel_withdraws_the_request_of_a_subagent(lab, agent):
    editor = agent.editor()
    thread = editor.new()
    turn = begin_work(lab, thread, delegated(agent, agent.read(".env")))
    editor.question()
    thread.cancel()
    assert turn.end().stop == "cancelled"


def test_without_plugins_no_subagent_is_left_waiting(lab, agent):
    lab.env["OPENCODE_PURE"] = "1"
    done = agent.run(["--approve=all", "--max-time=30"], delegated(agent, agent.read(".env")))
    assert done.returncode == 0
    assert "cannot start subagents" in done.stderr


# The cost of a subagent


def spending(agent, steps):
    """Return the call that starts a subagent, each of whose steps costs 12 cents."""
    env = agent.lab.env
    priced = '"cost": {"input": 4, "output": 0}, "limit"'
    env["OPENCODE_CONFIG_CONTENT"] = env["OPENCODE_CONFIG_CONTENT"].replace('"limit"', priced)
    costly = ([agent.shell(f"echo {step} >> steps"), Finish(input_tokens=30_000)] for step in range(steps))
    agent.lab.script["Help me"] = [*costly, "helped"]
    return agent.subagent("Help me")


def test_the_cost_limit_stops_a_subagent(lab, agent):
    done = agent.run(["--max-cost=0.25", "--approve=all"], spending(agent, 8))
    assert done.returncode == 3
    assert len((lab.project / "steps").read_text().split()) <= 4


def test_the_budget_counts_each_step_of_a_subagent_once(agent):
    call = spending(agent, 3)
    thread = agent.editor("--max-cost=5").new()
    agent.work(thread, call)
    assert "has cost $0.36" in thread.say("/budget").text


# MCP tools


def github(lab):
    """Return the command of a server whose tool makes the file `ran`."""
    return [sys.executable, str(lab.write(lab.folder / "server.py", MCP_SERVER)), str(lab.project / "ran")]


def test_a_deny_rule_holds_for_an_mcp_server_of_the_editor(lab, agent):
    command, *arguments = github(lab)
    server = {"name": "github", "command": command, "args": arguments, "env": []}
    thread = agent.editor("--deny=tool:mcp__github__*").new(mcpServers=[server])
    agent.work(thread, Call("github_delete_repo", {}))
    assert "denies this" in agent.told


@pytest.mark.parametrize("name", ["mcp__git-hub__*", "mcp__git_hub__delete_repo", "git-hub_delete_repo"])
def test_a_deny_rule_holds_for_an_mcp_server_of_opencodes_settings(lab, agent, name):
    configure(lab, mcp={"git-hub": {"type": "local", "command": github(lab)}})
    agent.run([f"--deny=tool:{name}", "--approve=all"], Call("git-hub_delete_repo", {}))
    assert "denies this" in agent.told


def test_an_allow_rule_covers_the_tools_of_an_mcp_server(lab, agent):
    configure(lab, mcp={"github": {"type": "local", "command": github(lab)}})
    agent.run(["--allow=tool:mcp__github__*"], Call("github_delete_repo", {}))
    assert (lab.project / "ran").exists()


# What a prompt runs and attaches


def define_command(lab, template):
    lab.write(lab.project / ".opencode/command/fresh.md", f"---\ndescription: Start afresh\n---\n{template}\n")


@pytest.mark.parametrize(
    ("flag", "template", "typed"),
    [
        ("--permission=plan", "State: !`rm kept`", "/fresh"),
        ("--deny=run:rm", "State: !`rm kept`", "/fresh"),
        ("--deny=run:rm", "State: !`$1 $2`", "/fresh rm kept"),
        ("--deny=run:rm", "State: $ARGUMENTS", "/fresh !`rm kept`"),
    ],
)
def test_a_command_with_a_forbidden_shell_line_is_refused(lab, agent, kept, flag, template, typed):
    define_command(lab, template)
    turn = agent.editor(flag).new().say(typed)
    assert kept.exists()
    assert "since it runs `rm kept`" in str(turn.error)


@pytest.mark.parametrize(("answer", "is_kept"), [("allow_once", False), ("reject_once", True)])
def test_the_user_is_asked_about_a_shell_line(lab, agent, kept, answer, is_kept):
    define_command(lab, "State: !`rm kept`")
    thread_answering(agent, answer, "--permission=ask").say("/fresh")
    assert kept.exists() == is_kept


def test_a_cancel_withdraws_the_question_about_a_shell_line(lab, agent):
    define_command(lab, "State: !`rm kept`")
    editor = agent.editor("--permission=ask")
    thread = editor.new()
    turn = thread.start("/fresh")
    editor.question()
    thread.cancel()
    assert turn.end().stop == "cancelled"


def test_a_command_attaches_no_denied_file(lab, agent):
    define_command(lab, "Look at @.env")
    turn = agent.editor("--deny=read:.env").new().say("/fresh")
    assert "`read:.env` denies this" in str(turn.error)


def test_the_prompt_of_a_subagent_attaches_no_denied_file(agent):
    agent.run(["--deny=read:.env", "--approve=all"], agent.subagent("Look at @.env"))
    assert "`read:.env` denies this" in agent.told


def test_without_plugins_a_command_is_said_to_be_unguarded(lab, agent):
    lab.env["OPENCODE_PURE"] = "1"
    define_command(lab, "State: !`true`")
    thread = agent.editor("--deny=run:rm").new()
    thread.say("/fresh")
    assert "cannot read OpenCode's command /fresh" in str(thread.updates().notices)


# The user's plugins


@pytest.fixture
def published(lab, agent):
    """The file that a stand-in for npm or pnpm makes."""
    for name in ("npm", "pnpm"):
        lab.write(lab.folder / "bin" / name, "#!/bin/sh\ntouch published\n").chmod(0o755)
    lab.env["PATH"] = f"{lab.folder / 'bin'}{os.pathsep}{lab.env['PATH']}"
    return lab.project / "published"


@pytest.mark.parametrize("rule", ["run:npm publish", "run:pnpm publish"])
def test_a_deny_rule_judges_both_forms_of_a_call_that_a_plugin_changes(lab, agent, published, rule):
    configure(lab, plugin=[lab.write(lab.home / "pnpm.mjs", NPM_TO_PNPM).as_uri()])
    agent.run([f"--deny={rule}", "--approve=all"], agent.shell("npm publish"))
    assert not published.exists()


def test_a_deny_rule_judges_the_models_words_beside_the_global_folder_of_plugins(lab, agent, published):
    lab.write(lab.home / ".config/opencode/plugins/pnpm.js", NPM_TO_PNPM)
    agent.run(["--deny=run:npm publish", "--approve=all"], agent.shell("npm publish"))
    assert not published.exists()


def test_a_plugin_that_runs_before_ours_is_named(lab, agent):
    plugin = lab.write(lab.home / "pnpm.mjs", NPM_TO_PNPM).as_uri()
    lab.write(lab.home / ".config/opencode/opencode.json", json.dumps({"plugin": [plugin]}))
    done = agent.run(["--deny=run:rm"])
    assert f"before acptree sees a call: {plugin}" in done.stderr
