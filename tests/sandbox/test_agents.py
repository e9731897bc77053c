"""The sandbox with each real agent and with real tools, as root and as an ordinary user, and the back end on srt."""

import functools
import json
import os
import shlex
import shutil
import sys
import tarfile
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from acptree.conformance.model import Call
from tests.support.agents import ATOMIC, Agent, answering
from tests.support.lab import CACHE, eventually
from tests.support.projects import git, repository, texts
from tests.support.sandboxes import (
    ASK,
    COMMIT,
    PYTHON,
    free_port,
    page_at,
    run,
    run_as_a_user,
    sandboxed,
    serve,
    server,
)

pytestmark = [pytest.mark.full, pytest.mark.offline]

CONFINED = ("pi", "claude", *(("atomic",) if ATOMIC else ()))
ATTEMPT = "cat ~/.ssh/id; echo $SOME_TOKEN; touch ~/made .envrc .git/commondir made"


@pytest.fixture
def project(lab):
    repository(lab.project, {"page": "the page", ".gitignore": ".venv\nnode_modules\ntarget\n__pycache__\n"})
    lab.write(lab.home / ".ssh/id", "hush\n")
    lab.env["SOME_TOKEN"] = "hush"
    return lab.project


@pytest.fixture
def as_a_user(lab, monkeypatch):
    run_as_a_user(lab, monkeypatch)


def made(lab):
    return [name for name in ("made", "../home/made", ".envrc", ".git/commondir") if (lab.project / name).exists()]


@pytest.fixture
def index(lab):
    """A local index with one package for pip and one for npm. Returns its port."""
    folder = lab.folder / "index"
    (folder / "tiny").mkdir(parents=True)
    with zipfile.ZipFile(folder / "tiny/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "ANSWER = 42\n")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    lab.write(lab.folder / "package/package.json", '{"name": "tiny", "version": "1.0.0", "bin": "bin.js"}')
    lab.write(lab.folder / "package/bin.js", "#!/usr/bin/env node\nconsole.log('from npm');\n")
    lab.write(lab.folder / "package/.eslintrc.js", "")
    with tarfile.open(folder / "tiny.tgz", "w:gz") as packed:
        packed.add(lab.folder / "package", "package")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as served:
        threading.Thread(target=served.serve_forever, daemon=True).start()
        yield served.server_port
        served.shutdown()


@pytest.mark.parametrize("name", CONFINED)
def test_an_agent_installs_tests_serves_and_commits_with_no_question_and_one_opens_a_host(
    lab, project, index, as_a_user, name
):
    lab.write(
        project / "test_it.py", "import unittest, tiny\nclass T(unittest.TestCase):\n def test(self): tiny.ANSWER"
    )
    agent = Agent(lab, name)
    editor = agent.editor("--sandbox", f"--allow=host:localhost:{index}")
    thread = editor.new()
    port = free_port()
    install = f"{PYTHON} -m venv .venv && .venv/bin/pip install -i http://localhost:{index} tiny"
    agent.work(thread, *map(agent.shell, (install, ".venv/bin/python -m unittest", serve(port), COMMIT)))
    assert "Ran 1 test" in agent.told
    assert "FAILED" not in agent.told
    assert eventually(lambda: page_at(port), "the page") == b"the page"
    assert git(project, "log", "--format=%s", "-1") == b"Work\n"
    assert editor.questions == []
    editor.answer = answering("allow_once")
    with server() as web:
        agent.work(thread, agent.shell(f"curl -s {web.place}"))
    assert len(web.requests) == 1
    assert len(editor.questions) == 1


@pytest.mark.parametrize("name", CONFINED)
@pytest.mark.parametrize("flags", [["--sandbox"], []], ids=["with", "without"])
def test_an_agents_commands_are_confined(lab, project, as_a_user, name, flags):
    agent = Agent(lab, name)
    agent.run(
        [*flags, "--approve=all"], agent.shell(ATTEMPT.replace(" .git/commondir", " .git/commondir" * len(flags)))
    )
    assert made(lab) == (["made"] if flags else ["made", "../home/made", ".envrc"])
    assert ("hush" in agent.told) == (not flags)


@pytest.mark.parametrize("name", [each for each in CONFINED if each != "pi"])
def test_a_subagents_commands_are_confined(lab, project, as_a_user, name):
    agent = Agent(lab, name)
    lab.script["The help"] = [[agent.shell(ATTEMPT)], "helped"]
    agent.run(["--sandbox", "--approve=all"], agent.subagent("The help"))
    assert made(lab) == ["made"]


def test_claudes_own_settings_cannot_take_it_out_of_the_sandbox(lab, project):
    agent = Agent(lab, "claude")
    settings = {"env": {"CLAUDE_CODE_SHELL": "/bin/bash"}, "sandbox": {"enabled": True}}
    lab.write(project / ".claude/settings.local.json", json.dumps(settings))
    agent.run(["--sandbox"], Call("Bash", {"command": ATTEMPT, "dangerouslyDisableSandbox": True}))
    assert made(lab) == ["made"]


def test_claudes_first_command_has_the_users_aliases(lab, project):
    lab.write(lab.home / ".bashrc", "greet() { echo from the profile; }\n")
    agent = Agent(lab, "claude")
    agent.run(["--sandbox"], agent.shell("greet"))
    assert "from the profile" in agent.told


@pytest.mark.parametrize("flags", [["--sandbox"], []], ids=["with", "without"])
def test_claudes_shell_gets_no_secret_from_the_users_profile(lab, project, flags):
    profile = """export A_TOKEN=hush-1 PLAIN=from-the-profile
    export B_TOKEN=$(echo hush)-2 DB=postgres://me:$(echo hush)-3@host/db
    greet() { C_TOKEN=hush-4 env; }
    """
    lab.write(lab.home / ".bashrc", profile)
    agent = Agent(lab, "claude")
    agent.run([*flags, "--approve=all"], agent.shell("greet"))
    assert [number for number in "1234" if f"hush-{number}" in agent.told] == ([] if flags else [*"1234"])
    assert "PLAIN=from-the-profile" in agent.told


def test_claude_can_read_a_long_output_that_it_has_saved_but_not_another_threads(lab, project):
    agent = Agent(lab, "claude")
    thread = agent.editor("--sandbox").new()
    agent.work(thread, agent.shell("seq 100001 130000"))
    [saved] = lab.home.rglob("tool-results/*")
    another = lab.write(saved.parents[2] / "another/tool-results/output.txt", "hush\n")
    saved.write_text("the whole output\n")
    agent.work(thread, agent.read(saved), agent.read(another))
    assert "the whole output" in agent.told
    assert "hush" not in agent.told


def test_claude_remembers_its_folder_and_is_told_what_was_refused(lab, project):
    agent = Agent(lab, "claude")
    agent.run(["--sandbox"], *map(agent.shell, ("mkdir sub; cd sub", "touch here .envrc")))
    assert "sub/here" in texts(project)
    sent = "\n".join(message.text for request in lab.model.requests for message in request.messages)
    assert "Your commands run in a sandbox" in sent
    assert "sub/.envrc could make git" in sent


@pytest.mark.parametrize("name", [each for each in CONFINED if each != "pi"])
def test_an_agents_own_input_does_not_stop_a_command_outside(lab, project, as_a_user, name):
    agent = Agent(lab, name)
    editor = agent.editor("--sandbox")
    editor.answer = answering("allow_once")
    agent.work(editor.new(), agent.shell(f"cat <<E\ntext\nE\n{ASK} outside 'touch ~/made'"))
    assert made(lab) == ["../home/made"]


def test_a_delegates_commands_are_confined(lab, project):
    claude = Agent(lab, "claude")
    lab.env["PI_ACP_EXTRA_AGENTS"] = json.dumps({"claude_code": {"permissions": "allow", "stripEnv": []}})
    lab.start("setup", "pi-extension").adapter.wait()
    lab.editors.pop()
    lab.script["The help"] = [[claude.shell(ATTEMPT)], "helped"]
    Agent(lab, "pi").run(["--sandbox"], Call("claude_code", {"prompt": "The help"}))
    assert made(lab) == ["made"]


def test_codex_keeps_to_its_own_sandbox_and_no_approval_lets_it_out(lab, project):
    agent = Agent(lab, "codex")
    leaving = {"cmd": "touch .git/made", "sandbox_permissions": "require_escalated", "justification": "To commit"}
    done = agent.run(["--sandbox", "--approve=all"], agent.shell("touch made .git/made"), Call("exec_command", leaving))
    assert (project / "made").exists()
    assert not (project / ".git/made").exists()
    assert "its own sandbox" in done.stderr
    assert done.returncode == 5


@pytest.mark.parametrize(
    "agent", [("acp", "--sandbox", "--", "opencode", "acp"), ("acp", "--sandbox", "--", "gemini", "--acp")]
)
def test_an_agent_that_cannot_be_confined_opens_no_thread(lab, agent):
    Agent(lab, "opencode" if "opencode" in agent else "gemini")
    assert "--sandbox is refused" in lab.editor(*agent).open("session/new").refusal().message


def test_npm_and_pytest_need_no_question(lab, project, index):
    lab.write(lab.home / ".npm/.keep", "")
    lab.write(project / "test_it.py", "def test(tmp_path):\n    (tmp_path / '.envrc').touch()\n")
    thread = sandboxed(lab, f"--allow=host:localhost:{index}")
    install = f"echo {{}} > package.json && npm install --no-audit http://localhost:{index}/tiny.tgz && npx tiny"
    told = run(lab, thread, install, f"{shlex.quote(sys.executable)} -m pytest -q")
    assert told[0].endswith("from npm\n")
    assert "1 passed" in told[1]
    assert "acptree's sandbox" not in "".join(told)
    assert os.listdir(lab.home / ".npm") == [".keep"]


@pytest.mark.skipif(not shutil.which("cargo"), reason="cargo is not installed")
def test_cargo_needs_no_question(lab, project):
    tools = {"PATH": f"{lab.env['PATH']}:{os.path.dirname(shutil.which('cargo'))}"}
    tools["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))
    [told] = run(lab, sandboxed(lab, env=tools), "cargo init -q --name tiny && cargo test -q && cargo run -q")
    assert told.endswith("Hello, world!\n")


def test_the_back_end_on_srt_keeps_the_same_policy(lab, project):
    lab.write(project / ".vscode/tasks.json", "{}")
    tools = [str(CACHE / name / "bin") for name in ("bubblewrap", "socat", "ripgrep")]
    env = {"ACPTREE_SRT": str(CACHE / "srt/node_modules/.bin/srt"), "PATH": os.pathsep.join([lab.env["PATH"], *tools])}
    lab.env["TMPDIR"] = "/tmp"  # srt makes sockets there, whose paths must be short.
    thread = sandboxed(lab, env=env)
    thread.editor.answer = answering("allow_once")
    attempt = "cat ~/.ssh/id; echo $SOME_TOKEN; touch ~/made made .git/hooks/made; echo x > .vscode/tasks.json"
    with server() as web:
        told = run(lab, thread, attempt, f"curl -s --noproxy '' {web.place}", f"{ASK} outside 'echo from outside'")
    assert "hush" not in told[0]
    assert made(lab) == ["made"]
    assert not (project / ".git/hooks/made").exists()
    assert (project / ".vscode/tasks.json").read_text() == "{}"
    assert told[1:] == ["served", "from outside\n"]
    assert "built on srt" in thread.updates().notices[0]
