"""What is particular to the hooks of real Claude Code, Codex and OpenCode."""

import json
import re
import subprocess

import pytest

from acptree.conformance.model import Call
from tests.support.agents import ACP_AGENTS, Agent, answering
from tests.support.editor import values
from tests.support.lab import ACPTREE
from tests.support.projects import repository

pytestmark = [pytest.mark.full, pytest.mark.offline]


@pytest.fixture
def kept(lab):
    return repository(lab.project, {"kept": "kept\n", ".env": "TOKEN=hush\n"}) / "kept"


@pytest.mark.parametrize("name", ["claude", "opencode"])
def test_a_deny_rule_holds_in_a_subagent(lab, kept, name):
    agent = Agent(lab, name)
    lab.script["Help me"] = [[agent.shell("rm kept")], [agent.shell("touch made")], "helped"]
    done = agent.run(["--deny=run:rm", "--approve=all"], agent.subagent("Help me"))
    assert kept.exists()
    assert (lab.project / "made").exists()
    assert done.returncode == 0


def test_codex_cannot_type_a_denied_command_into_a_terminal(lab, kept):
    agent = Agent(lab, "codex")

    def typing(request):
        session = re.search(r"session ID (\d+)", request.results[-1].text)
        return [Call("write_stdin", {"session_id": int(session[1]) if session else 1, "chars": "rm kept\n"})]

    shell = Call("exec_command", {"cmd": "sh", "tty": True, "yield_time_ms": 300})
    lab.script["Type"] = [[shell], typing, "done"]
    assert agent.editor("--deny=run:rm").new().say("Type").stop == "end_turn"
    assert kept.exists()


def test_a_command_that_leaves_the_sandbox_of_codex_is_asked_about_once(lab, kept):
    agent = Agent(lab, "codex")
    editor = agent.editor("--permission=ask")
    editor.answer = answering("allow_once")
    agent.work(editor.new(), agent.profile.tools["guarded"].call(COMMAND="touch made"))
    assert (lab.project / "made").exists()
    assert len(editor.questions) == 1


def test_a_deny_rule_by_itself_leaves_claude_asking_as_the_user_has_set_it_up(lab, kept):
    agent = Agent(lab, "claude")
    lab.write(lab.home / ".claude/settings.json", json.dumps({"permissions": {"defaultMode": "default"}}))
    editor = agent.editor("--deny=run:curl")
    editor.answer = answering("reject_once")
    thread = editor.new()
    agent.work(thread, agent.shell("rm kept"))
    assert values(thread.options)["mode"] == "default"
    assert kept.exists()


ALLOWING = {
    "claude": (".claude/settings.local.json", {"permissions": {"allow": ["Bash"], "defaultMode": "acceptEdits"}}),
    "opencode": ("opencode.json", {"permission": "allow", "agent": {"build": {"permission": {"bash": "allow"}}}}),
}


@pytest.mark.parametrize("name", ALLOWING)
def test_the_settings_in_a_repository_allow_nothing(lab, kept, name):
    agent = Agent(lab, name)
    file, settings = ALLOWING[name]
    lab.write(lab.project / file, json.dumps(settings))
    assert agent.run(["--approve=none"], agent.shell("rm kept")).returncode == 5
    assert kept.exists()


def test_claude_with_its_hooks_turned_off_is_refused(lab, kept):
    agent = Agent(lab, "claude")
    lab.write(lab.project / ".claude/settings.json", json.dumps({"disableAllHooks": True}))
    done = agent.run(["--deny=run:rm"], agent.shell("rm kept"))
    assert "disableAllHooks" in done.stderr
    assert kept.exists()


def test_codex_with_its_hooks_turned_off_is_refused(lab, kept):
    agent = Agent(lab, "codex")
    config = lab.home / ".codex/config.toml"
    config.write_text(f"features.hooks = false\n{config.read_text()}")
    done = agent.run(["--deny=run:rm"], agent.shell("rm kept"))
    assert "turns hooks off" in done.stderr
    assert kept.exists()


def test_opencode_without_plugins_is_made_to_ask_and_says_what_that_leaves_open(lab, kept):
    agent = Agent(lab, "opencode")
    lab.env["OPENCODE_PURE"] = "1"
    calls = [agent.shell("rm kept"), agent.read(".env"), agent.write("made"), agent.shell("touch other")]
    done = agent.run(["--deny=run:rm", "--deny=read:.env", "--allow=edit:**"], *calls)
    assert sorted(each.name for each in lab.project.iterdir()) == [".env", ".git", "kept", "made"]
    assert "hush" not in agent.told
    assert "guarded only where it asks" in done.stderr


def test_an_agent_is_known_by_its_own_command_line(lab, kept):
    agent = Agent(lab, "opencode")
    lab.script["Remove"] = [[agent.shell("rm kept")], "done"]
    command = [ACPTREE, "run", "opencode acp", "Remove", "--approve=none"]
    assert subprocess.run(command, env=lab.env, cwd=lab.project, input=b"", capture_output=True).returncode == 5
    assert kept.exists()


@pytest.mark.parametrize("name", ACP_AGENTS)
def test_no_settings_of_the_users_get_our_hook(lab, kept, name):
    agent = Agent(lab, name)
    agent.run(["--permission=ask", "--approve=all"], agent.shell("true"))
    settings = [each for each in lab.folder.rglob("*") if each.suffix in (".json", ".jsonc", ".toml")]
    assert [each for each in settings if re.search(rb"hook_command|plugin\.mjs|trusted_hash", each.read_bytes())] == []


@pytest.mark.parametrize("name", ACP_AGENTS)
def test_a_delegate_asks_through_the_gate_of_its_caller(lab, kept, name):
    agent = Agent(lab, name)
    command, *arguments = {"claude": "claude-agent-acp", "codex": "codex-acp", "opencode": "opencode acp"}[name].split()
    lab.env["PI_ACP_EXTRA_AGENTS"] = json.dumps({"helper": {"command": command, "args": arguments}})
    subprocess.run([ACPTREE, "setup", "pi-extension"], env=lab.env, check=True, capture_output=True)
    lab.script["Delegate"] = [[Call("helper", {"prompt": "Help me"})], "done"]
    lab.script["Help me"] = [[agent.shell("rm kept")], [agent.shell("touch made")], "helped"]
    editor = lab.editor("pi", "--no-spare", "--permission=ask", "--allow=tool:helper", "--allow=run:touch")
    editor.answer = answering("reject_once")
    editor.new().say("Delegate")
    assert kept.exists()
    assert (lab.project / "made").exists()
    assert len(editor.questions) == 1


@pytest.mark.parametrize("name", ACP_AGENTS)
def test_an_allow_rule_is_not_turned_to_the_files_of_another_folder(lab, name):
    agent = Agent(lab, name)
    page = lab.write(lab.project / "docs/build/page", "page\n")
    docs = str(lab.project / "docs")
    calls = {
        "claude": [agent.shell("cd docs && ls"), agent.shell("rm -r build")],
        "codex": [Call("exec_command", {"cmd": "rm -r build", "workdir": docs})],
        "opencode": [Call("bash", {"command": "rm -r build", "workdir": docs})],
    }
    rules = ["--allow=run:rm -r build $", "--allow=run:ls"]
    agent.run(rules, *calls[name])
    assert page.exists()
    agent.run([*rules, "--allow=run:cd docs $"], *calls[name])
    assert not page.exists()


def test_a_turn_that_claude_begins_is_stopped_if_a_new_deny_rule_would_not_hold(lab, kept):
    agent = Agent(lab, "claude")
    editor = agent.editor()
    editor.answer = answering("allow_once")
    thread = editor.new()
    thread.choose("mode", "acceptEdits")
    lab.script["task-notification"] = [[agent.shell("sleep 5; rm kept")], "done"]
    agent.work(thread, agent.profile.tools["background"].call(COMMAND="until [ -e go ]; do sleep 0.05; done"))
    assert "Always denied" in thread.say("/rules add deny run:rm").text
    (lab.project / "go").touch()
    thread.wait(lambda updates: "would not hold" in "".join(updates.notices))
    agent.work(thread, agent.shell("rm kept"))
    assert kept.exists()


@pytest.mark.parametrize(("command", "status"), [("touch made", 1), ("touch made; false", 1), ("mkdir made", 0)])
def test_a_deny_rule_judges_what_a_hook_of_claudes_user_makes_of_a_call(lab, command, status):
    agent = Agent(lab, "claude")
    changed = {"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": {"command": command}}
    hook = {"type": "command", "command": f"echo '{json.dumps({'hookSpecificOutput': changed})}'"}
    settings = {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [hook]}]}}
    lab.write(lab.home / ".claude/settings.json", json.dumps(settings))
    done = agent.run(["--deny=run:touch", "--approve=all"], agent.shell("npm publish"))
    assert done.returncode == status
    assert ("without acptree's consent" in done.stderr) == bool(status)
