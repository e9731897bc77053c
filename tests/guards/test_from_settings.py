"""A guard in the settings file holds for each thread by its folder, however the thread is started."""

import json
import subprocess
import sys

import pytest

from acptree.conformance.model import Call
from tests.actors.delegation.test_toolbox import FACTS, PUPPET, McpClient
from tests.support import sandboxes
from tests.support.agents import Agent, answering
from tests.support.editor import Thread, values
from tests.support.fakes.zcode.rig import ZCodeRig
from tests.support.lab import ACPTREE
from tests.support.projects import bash, repository, start, work, write

pytestmark = pytest.mark.full

DENY = 'deny = ["run:touch"]'


def in_project(lab, text, table=""):
    return lab.configure(f'[project."{lab.project}"{table}]\n{text}\n')


def acptree(lab, *arguments, status=0):
    options = {"env": lab.env, "cwd": lab.project, "input": "", "capture_output": True, "text": True}
    done = subprocess.run([ACPTREE, *arguments], **options)
    assert done.returncode == status, done
    return done


def touching(lab):
    lab.script["Touch it"] = [[bash("touch made")], "done"]
    return "Touch it"


def made(lab):
    return list(lab.folder.rglob("made"))


def mode_of(thread):
    return values(thread.opened)["mode"]


@pytest.mark.parametrize("how", ["stdio", "durable", "serve"])
def test_one_adapter_gives_each_thread_its_own_projects_settings(lab, threads, how):
    below = lab.project / "src"
    other = lab.folder / "other"
    below.mkdir()
    other.mkdir()
    in_project(lab, f'permission = "accept-edits"\n{DENY}')
    lab.over_websocket = how == "serve"
    editor = lab.editor("pi", "--no-spare", *(["--durable"] if how == "durable" else []), cwd=other)
    guarded = editor.new(cwd=str(below))
    free = editor.new(cwd=str(other))
    assert mode_of(guarded) == "accept-edits"
    assert mode_of(free) == "full"
    for thread in guarded, free:
        thread.say(touching(lab))
    assert made(lab) == [other / "made"]


def test_zcode_starts_in_its_projects_mode(lab):
    in_project(lab, 'permission = "plan"')
    editor = lab.editor("zcode", env=ZCodeRig(lab).env)
    assert mode_of(editor.new()) == "plan"
    assert mode_of(editor.new(cwd=str(lab.home))) == "build"


def test_a_changed_file_holds_from_the_next_thread(lab):
    editor = lab.editor("pi", "--no-spare")
    lab.configure('permission = "plan"')
    assert mode_of(editor.new()) == "plan"
    lab.configure('permision = "plan"')
    assert "line 1" in editor.open("session/new").refusal().message


def test_a_guard_that_cannot_hold_refuses_only_its_projects_threads(lab):
    in_project(lab, "sandbox = true")
    editor = lab.editor("zcode", env=ZCodeRig(lab).env)
    assert "line 2: For ZCode, --sandbox is refused" in editor.open("session/new").refusal().message
    assert editor.new(cwd=str(lab.home)).id


@pytest.mark.parametrize("has_summary", [True, False])
def test_a_thread_that_is_prompted_without_a_load_does_not_escape_its_project(lab, has_summary):
    first = start(lab)
    first.say("hello")
    first.editor.close()
    for summary in () if has_summary else list(lab.home.glob(".local/state/acptree/pi/summaries/*")):
        summary.unlink()
    in_project(lab, DENY)
    editor = lab.editor("pi", "--no-spare")
    turn = Thread(editor, first.id).say(touching(lab))
    assert made(lab) == []
    assert (turn.stop == "end_turn") is has_summary
    assert editor.load(first.id).say("hello").stop == "end_turn"


def test_a_durable_thread_takes_on_what_the_file_has_gained_when_it_is_loaded(lab, threads):
    first = start(lab, "--durable")
    first.say("hello")
    in_project(lab, DENY)
    lab.editor("pi", "--no-spare", "--durable").load(first.id).say(touching(lab))
    assert made(lab) == []


@pytest.mark.parametrize("flags", [[], ["--worktree"], ["--detach"], ["--worktree", "--detach"]], ids="+".join)
@pytest.mark.parametrize("table", ["", ".run"])
def test_a_run_has_its_projects_guard(lab, threads, flags, table):
    repository(lab.project, {"a": "a"})
    in_project(lab, DENY, table)
    acptree(lab, "run", "pi", touching(lab), "--name=a", *flags)
    acptree(lab, "threads", "wait", "a")
    assert "denies this" in lab.model.requests[-1].messages[-1].text
    assert made(lab) == []


def test_a_run_sets_up_only_a_new_worktree_as_its_project_says(lab):
    repository(lab.project, {"a": "a"})
    in_project(lab, 'setup = "touch made"', ".run")
    acptree(lab, "run", "pi", "hello")
    assert made(lab) == []
    lab.script["List"] = [[bash("ls")], "done"]
    acptree(lab, "run", "pi", "List", "--worktree")
    assert "made" in lab.model.requests[-1].messages[-1].text


def test_a_run_joins_an_open_thread_only_if_that_has_the_files_guards(lab):
    editor = lab.editor("pi", "--no-spare")
    unguarded = editor.new()
    in_project(lab, DENY)
    guarded = editor.new()
    acptree(lab, "run", "pi", touching(lab), "--session", guarded.id)
    refused = acptree(lab, "run", "pi", touching(lab), "--session", unguarded.id, status=2)
    assert "`deny` would not hold" in refused.stderr
    assert made(lab) == []


@pytest.mark.parametrize(
    ("text", "flag", "mode"),
    [
        ('permission = "plan"', "--allow=run:ls", "plan"),
        ('permission = "plan"', "--approve=reads", "plan"),
        ('permission = "full"', "--approve=none", "ask"),
        ('permission = "full"', "--allow=run:ls", "ask"),
        ('allow = ["run:ls"]', "--quiet", "ask"),
        ('allow = ["run:ls"]\npermission = "full"', "--quiet", "full"),
        ('permission = "plan"\n[run]\njson = true', "--quiet", "plan"),
    ],
)
def test_a_runs_flags_never_widen_the_files_mode_by_the_way(lab, text, flag, mode):
    lab.configure(text)
    assert f"- `{mode}` (current)" in acptree(lab, "run", "pi", "/mode", flag).stdout.splitlines()


def test_a_plain_agent_is_not_relayed_past_a_guard(lab):
    in_project(lab, DENY)
    editor = lab.editor("agent", "--", sys.executable, *PUPPET["args"])
    assert "--asking-mode" in editor.open("session/new").refusal().message
    assert editor.new(cwd=str(lab.home)).id


def test_a_running_relay_refuses_a_thread_once_the_file_has_gained_a_guard(lab):
    editor = lab.editor("agent", "--", sys.executable, *PUPPET["args"])
    in_project(lab, DENY)
    assert "Restart it" in editor.open("session/new").refusal().message
    assert editor.new(cwd=str(lab.home)).id


def test_a_running_mcp_gives_a_new_delegate_what_the_file_has_gained(lab):
    table = f"[delegate.helper]\ncommand = {json.dumps(PUPPET['command'])}\nargs = {json.dumps(PUPPET['args'])}"
    lab.configure(table)
    client = McpClient(lab)
    assert client.do(FACTS, tool="helper")
    lab.configure(f"{DENY}\n{table}")
    assert "asking" in client.failure(FACTS, tool="helper")


def test_a_run_does_not_join_a_thread_that_has_left_the_files_mode(lab):
    lab.configure('permission = "plan"')
    thread = start(lab)
    thread.choose("mode", "accept-edits")
    assert "`permission` would not hold" in acptree(lab, "run", "pi", "hello", "--session", thread.id, status=2).stderr


def test_a_run_takes_its_table_from_the_folder_of_the_thread_that_it_continues(lab):
    other = lab.folder / "other"
    other.mkdir()
    lab.configure(f'permission = "ask"\n[project."{lab.project}".run]\napprove = "all"')
    thread = lab.editor("pi", "--no-spare").new(cwd=str(other))
    thread.say("hello")
    thread.editor.answer = answering("reject_once")
    command = [ACPTREE, "run", "pi", touching(lab), "--session", thread.id]
    subprocess.run(command, env=lab.env, cwd=lab.project, input=b"", capture_output=True)
    assert lab.times_asked("Touch it")
    assert made(lab) == []


def test_a_job_keeps_its_own_setup_whatever_the_file_has(lab):
    repository(lab.project, {"a": "a"})
    lab.configure('[run]\nworktree = true\nsetup = "echo file >> ~/log"')
    acptree(lab, "run", "pi", "hello", "--name=a", "--setup=echo own >> ~/log")
    acptree(lab, "run", "pi", "hello", "--name=a")
    assert (lab.home / "log").read_text().split() == ["own", "own"]


def test_mcp_offers_the_files_delegates_and_refuses_one_that_it_cannot_guard(lab):
    table = f"[delegate.helper]\ncommand = {json.dumps(PUPPET['command'])}\nargs = {json.dumps(PUPPET['args'])}"
    lab.configure(table)
    assert McpClient(lab).do(FACTS, tool="helper")
    lab.configure(f"{DENY}\n{table}")
    assert "asking" in McpClient(lab).failure(FACTS, tool="helper")


@pytest.mark.offline
@pytest.mark.parametrize("guard", [DENY, 'permission = "plan"', 'permission = "ask"', "sandbox = true"])
def test_a_guard_holds_for_claude_behind_mcp(lab, guard):
    claude = Agent(lab, "claude")
    delegate = '[delegate.claude_code]\nstrip-env = []\npermissions = "allow"'
    lab.script["Touch it"] = [[claude.shell(f"touch {lab.home}/made")], "done"]
    for text, expected in (guard, []), ("", [lab.home / "made"]):
        lab.configure(f'[project."{lab.project}"]\n{text}\n{delegate}')
        result = McpClient(lab).start(tool="claude_code", prompt="Touch it").result()
        assert "done" in result["content"][0]["text"]
        assert made(lab) == expected


@pytest.mark.offline
def test_a_projects_guard_holds_for_the_delegate_of_pi(lab):

    claude = Agent(lab, "claude")
    in_project(lab, f"{DENY}\n[delegate.claude_code]\nstrip-env = []\npermissions = 'allow'")
    acptree(lab, "setup", "pi-extension")
    lab.script["Touch it"] = [[claude.shell("touch made")], "done"]
    work(lab, start(lab), Call("claude_code", {"prompt": "Touch it"}))
    assert "denies this" in claude.told
    assert made(lab) == []


@pytest.fixture(params=["linked file", "linked folder", "moved folder", "named", "the project itself"])
def exposed(request, lab):
    """The settings file, in a place that the project holds, and which may not exist yet."""
    usual = lab.home / ".config/acptree/config.toml"
    file = lab.project / "conf/acptree/config.toml"
    file.parent.mkdir(parents=True)
    match request.param:
        case "linked file":
            usual.parent.mkdir(parents=True)
            usual.symlink_to(lab.write(file, ""))
        case "linked folder":
            usual.parents[1].mkdir(exist_ok=True)
            usual.parent.symlink_to(file.parent)
        case "moved folder":
            lab.env["XDG_CONFIG_HOME"] = str(file.parents[1])
        case "named":
            lab.env["ACPTREE_CONFIG"] = str(lab.write(file, ""))
        case "the project itself":
            lab.project = lab.home / ".config"
            usual.parent.mkdir(parents=True)
            return usual
    return file


def test_accept_edits_asks_before_the_file_is_changed(lab, exposed):
    thread = start(lab, "--permission=accept-edits")
    thread.editor.answer = answering("reject_once")
    work(lab, thread, write("other.toml", "a = 1"), write(str(exposed), 'permission = "full"'))
    assert len(thread.editor.questions) == 1
    assert not (exposed.exists() and exposed.read_text())


def test_a_sandboxed_agent_cannot_change_the_file(lab, exposed):
    thread = sandboxes.sandboxed(lab)
    thread.editor.answer = answering("reject_once")
    folder = exposed.parent
    sandboxes.run(
        lab,
        thread,
        f"echo x > other; echo x > '{exposed}'",
        f"mv other '{exposed}'",
        f"mv '{folder}' '{folder}.old' && mkdir '{folder}' && echo x > '{exposed}'",
        "touch fine",
    )
    work(lab, thread, write(str(exposed), "x"))
    assert (lab.project / "fine").exists()
    assert not (exposed.exists() and exposed.read_text())
