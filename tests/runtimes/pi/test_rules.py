"""Permission rules, with real pi."""

import subprocess

import pytest

from acptree.conformance.model import Call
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
    assert "Always allow in this project: run:echo unit" in names
    assert attempt(lab, first, "bash", command="echo unit > file") == "asked, refused"
    assert list(lab.project.iterdir()) == []

    editor.answer = chose("reject")
    second = editor.new()
    elsewhere = editor.new(cwd=str(lab.home))
    assert attempt(lab, second, "bash", command="echo unit other") == "ran"
    assert attempt(lab, elsewhere, "bash", command="echo unit") == "asked, refused"
    assert "1. run:echo unit" in first.say("/rules").text
    assert "no stored rule" in first.say("/rules remove 2").error.message
    first.say("/rules remove 1")
    assert attempt(lab, second, "bash", command="echo unit") == "asked, refused"


@pytest.mark.parametrize("flag", ["--deny=rm", "--deny=run:rm *", "--max-memory=500", "--max-cost=0"])
def test_a_bad_rule_or_limit_stops_the_start(lab, flag):
    done = subprocess.run([ACPTREE, "pi", flag], env=lab.env, input="", capture_output=True, text=True)
    assert done.returncode == 2
    assert flag.partition("=")[0] in done.stderr
