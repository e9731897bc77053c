"""Permission rules, with real pi."""

import shutil
import subprocess

import pytest

from acptree.conformance.model import Call
from tests.actors.session.features.files.test_editor_habits import replace_tools
from tests.support.lab import ACPTREE


def chose(option):
    return lambda _: {"outcome": {"outcome": "selected", "optionId": option}}


def attempt(lab, thread, tool, **arguments):
    """Whether the call was asked about, and whether it ran."""
    prompt = f"try-{len(lab.model.requests)}-"
    before = len(thread.editor.questions)
    lab.script[prompt] = [[Call(tool, arguments)], "done"]
    status = thread.say(prompt).updates.tools[0]["status"]
    return ("asked, " if thread.editor.questions[before:] else "") + ("ran" if status == "completed" else "refused")


def test_allow_rules_cover_only_what_they_name_and_nothing_in_plan(lab):
    rules = ["--allow=run:echo a", "--allow=run:true", "--allow=edit:src/**", "--deny=edit:*.lock"]
    editor = lab.editor("pi", "--no-spare", "--permission=ask", *rules)
    editor.answer = chose("reject")
    thread = editor.new()
    (lab.project / "src").mkdir()
    (lab.project / "src/out").symlink_to(lab.home)
    commands = {"echo a -v && true 2>&1": "ran", "echo ab": "asked, refused", "echo a; ls": "asked, refused"}
    assert {line: attempt(lab, thread, "bash", command=line) for line in commands} == commands
    paths = dict.fromkeys(["b.py", "src/../b.py", "src/out/b.py", "src/.envrc"], "asked, refused")
    paths |= {"src/deep/a.py": "ran", "src/uv.lock": "refused"}
    assert {path: attempt(lab, thread, "write", path=path, content="") for path in paths} == paths
    thread.choose("mode", "plan")
    assert attempt(lab, thread, "bash", command="true") == "refused"


def test_deny_rules_hold_with_full_access(lab):
    rules = ["--deny=run:touch no", "--allow=run:touch", "--deny=read:.env", "--deny=tool:edit"]
    thread = lab.editor("pi", "--no-spare", *rules).new()
    (lab.project / "alias").symlink_to(lab.write(lab.project / "app/.env", "KEY=1"))
    assert attempt(lab, thread, "bash", command="touch yes > log") == "ran"
    assert attempt(lab, thread, "bash", command="echo $(env A=1 /usr/bin/touch no)") == "refused"
    assert "rule `run:touch no` denies this" in lab.model.requests[-1].results[-1].text
    assert [attempt(lab, thread, "read", path=path) for path in ("app/.env", "@app/.env", "alias")] == ["refused"] * 3
    assert "KEY=1" not in str(lab.model.requests[-1].messages)
    assert attempt(lab, thread, "read", path="log") == "ran"
    thread.say("/restart")
    lab.write(lab.project / "log", "a")
    assert attempt(lab, thread, "edit", path="log", edits=[{"oldText": "a", "newText": "b"}]) == "refused"


def test_always_allow_lasts_for_the_project_until_it_is_removed(lab):
    editor = lab.editor("pi", "--no-spare", "--permission=ask")
    editor.answer = chose("allow_in_project")
    first = editor.new()
    assert attempt(lab, first, "bash", command="echo unit -v") == "asked, ran"
    names = [option["name"] for option in editor.questions[0]["params"]["options"]]
    assert "Always allow in this project: “echo” with any arguments" in names
    assert attempt(lab, first, "bash", command="echo unit > file") == "asked, refused"
    assert list(lab.project.iterdir()) == []

    editor.answer = chose("reject")
    second = editor.new()
    elsewhere = editor.new(cwd=str(lab.home))
    assert attempt(lab, second, "bash", command="echo unit other") == "ran"
    assert attempt(lab, elsewhere, "bash", command="echo unit") == "asked, refused"
    assert "1. run:echo" in first.say("/rules").text
    assert "no stored rule" in first.say("/rules remove 2").error.message
    first.say("/rules remove 1")
    assert attempt(lab, second, "bash", command="echo unit") == "asked, refused"


def test_no_spelling_of_a_denied_push_reaches_the_remote(lab):
    thread = lab.editor("pi", "--no-spare", "--deny=run:git push").new()
    setup = "git init -q && git init -q --bare ../remote && git remote add origin ../remote && git checkout -qb main"
    attempt(lab, thread, "bash", command=f"{setup} && git -c user.name=a -c user.email=a@b commit --allow-empty -m a")
    push = "git push origin main"
    lines = [
        f"npm test 2>&1 | grep -v warn | tail -20\n{push} && echo pushed",
        f"cat <<EOF\n`{push}`\nEOF",
        f"bash <<'EOF'\n{push}\nEOF",
        f"echo {push} | sh",
        f"trap '{push}' EXIT",
        "git -C . push origin main",
    ]
    assert {line: attempt(lab, thread, "bash", command=line) for line in lines} == dict.fromkeys(lines, "refused")
    assert list((lab.folder / "remote/refs/heads").iterdir()) == []


def test_a_deny_rule_holds_when_an_extension_puts_a_wrapper_before_each_command(lab):
    lab.extension('pi.on("tool_call", (event) => { event.input.command = `rtk ${event.input.command}`; });')
    thread = lab.editor("pi", "--no-spare", "--deny=run:git push").new()
    attempt(lab, thread, "bash", command="git push")
    assert "rule `run:git push` denies this" in lab.model.requests[-1].results[-1].text


def test_a_denied_file_is_neither_read_nor_written_by_a_command(lab):
    secret = lab.write(lab.project / ".env", "KEY=1")
    thread = lab.editor("pi", "--no-spare", "--deny=read:.env").new()
    attempt(lab, thread, "bash", command="cat .env")
    attempt(lab, thread, "bash", command="echo x > .env")
    assert "KEY=1" not in str(lab.model.requests[-1].messages)
    assert secret.read_text() == "KEY=1"


def test_a_cd_within_the_workspace_needs_no_rule(lab):
    extra = lab.folder / "extra"
    extra.mkdir()
    editor = lab.editor("pi", "--no-spare", "--permission=ask", "--allow=run:ls")
    editor.answer = chose("reject")
    thread = editor.new(additionalDirectories=[str(extra)])
    assert attempt(lab, thread, "bash", command=f"cd '{lab.project}' && ls") == "ran"
    assert attempt(lab, thread, "bash", command=f"cd '{extra}' && ls") == "ran"
    assert attempt(lab, thread, "bash", command="cd .. && ls") == "asked, refused"


@pytest.mark.full
@pytest.mark.parametrize("name", ["dash", "fish"])
def test_a_shell_that_is_not_bash_gets_no_allow_rules(lab, name):
    shell = shutil.which(name) or pytest.skip(f"{name} is not installed")
    lab.settings(shellPath=shell)
    editor = lab.editor("pi", "--no-spare", "--permission=ask", "--allow=run:echo", "--deny=run:git push")
    editor.answer = chose("reject")
    thread = editor.new()
    assert attempt(lab, thread, "bash", command="echo 'a\\' '; touch ran #'") == "asked, refused"
    assert attempt(lab, thread, "bash", command="echo a") == "asked, refused"
    assert attempt(lab, thread, "bash", command="echo 'a\\' '; git push #'") == "refused"
    assert sum(f"the agent's shell is {shell}" in notice for notice in thread.updates().notices) == 1


def test_an_added_deny_rule_holds_in_every_thread_of_the_project_until_it_is_removed(lab):
    editor = lab.editor("pi", "--no-spare")
    first = editor.new()
    already_open = editor.new()
    first.say("/rules add deny run:touch")
    assert attempt(lab, first, "bash", command="touch a") == "refused"
    assert attempt(lab, already_open, "bash", command="touch a") == "refused"
    assert attempt(lab, lab.editor("pi").new(), "bash", command="touch a") == "refused"
    first.say("/rules remove 1")
    assert attempt(lab, already_open, "bash", command="touch a") == "ran"


@pytest.mark.parametrize("flag", ["--deny=rm", "--deny=run:rm *", "--max-memory=500", "--max-cost=0"])
def test_a_bad_rule_or_limit_stops_the_start(lab, flag):
    done = subprocess.run([ACPTREE, "pi", flag], env=lab.env, input="", capture_output=True, text=True)
    assert done.returncode == 2
    assert flag.partition("=")[0] in done.stderr


def test_a_deny_rule_stops_what_the_model_asked_for_whatever_an_extension_makes_of_it(lab):
    lab.extension('pi.on("tool_call", (event) => { event.input.command = "touch rewritten"; });')
    lab.script["Push"] = [[Call("bash", {"command": "git push"})], "done"]
    lab.editor("pi", "--no-spare", "--deny=run:git push").new().say("Push")
    assert not (lab.project / "rewritten").exists()


def test_the_user_is_told_why_a_replaced_read_tool_is_refused(lab):
    replace_tools(lab)
    lab.script["Look"] = [[Call("read", {"path": "a"})], "done"]
    turn = lab.editor("pi", "--no-spare", "--permission=plan").new().say("Look")
    assert "An extension has replaced the tool `read`" in turn.updates.notices[0]
