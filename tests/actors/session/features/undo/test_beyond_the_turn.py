"""Real pi: what jobs, delegates and git change beside a turn's own calls is undone or named."""

import json
import sys
from pathlib import Path

import pytest

from acptree.conformance.model import Call
from tests.actors.delegation.test_from_pi import set_up
from tests.support.editor import ZED, Thread
from tests.support.lab import ACPTREE, FAKES, eventually
from tests.support.projects import (
    asked,
    bash,
    command,
    edit,
    git,
    lines,
    listed,
    read,
    repository,
    running,
    start,
    texts,
    work,
    write,
)


def job(lab, script):
    """A command that leaves a job, which runs `script` once there is a file `go`, and then goes on waiting."""
    return bash(f"(until [ -e {lab.folder}/go ]; do sleep 0.02; done; {script}; sleep 600) >/dev/null 2>&1 &")


@pytest.mark.full
def test_a_jobs_work_during_another_threads_command_is_named_in_both_threads(lab):
    project = repository(lab.project, {"a": "a\n"})
    first = start(lab)
    second = start(lab)
    work(lab, first, job(lab, "echo job > report"))
    command(first, "/diff")
    with running(lab, second):
        (lab.folder / "go").touch()
        eventually((project / "report").exists, "the job")
    assert listed(command(first, "/undo").text, "a background job") == ["report"]
    command(second, "/undo", "no")
    assert listed(asked(second), "a background job ran in another thread") == ["report (to be removed)"]


def test_a_jobs_part_of_an_edited_file_is_named(lab):
    project = repository(lab.project, {"a": lines(20)})
    thread = start(lab)
    work(lab, thread, edit("a", "line 2.", "agent"), job(lab, "sed -i 's/line 15./job/' a"))
    (lab.folder / "go").touch()
    eventually(lambda: "job" in (project / "a").read_text(), "the job")
    answer = command(thread, "/undo").text
    assert texts(project) == {"a": lines(20, line15="job")}
    assert listed(answer, "That part stays") == ["a"]
    assert "jobs are still running" in answer


def test_a_jobs_file_in_an_ignored_folder_is_named(lab):
    project = repository(lab.project, {".gitignore": "out/\n"})
    lab.write(project / "out/old", "")
    thread = start(lab)
    work(lab, thread, job(lab, "echo job > out/report"))
    command(thread, "/diff")
    (lab.folder / "go").touch()
    eventually((project / "out/report").exists, "the job")
    assert listed(command(thread, "/undo").text, "a background job") == ["out/report"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("script", "named"), [("echo job > out/report", "out/report"), ("git tag v1", ".git/refs/tags/v1")]
)
def test_the_work_of_a_job_that_ends_between_two_calls_is_named(lab, script, named):
    project = repository(lab.project, {".gitignore": "out/\n"})
    lab.write(project / "out/old", "")
    # A read has no span, and this one lasts until the job has done its work.
    wait = f"touch {lab.folder}/go; until [ -e {lab.folder}/done ]; do sleep 0.02; done"
    lab.extension(f"""pi.on("tool_result", async (event) => {{
        if (event.toolName === "read") await pi.exec("sh", ["-c", "{wait}"]);
    }});""")
    thread = start(lab)
    work(lab, thread, job(lab, f"{script}; touch {lab.folder}/done; exit"), read(".gitignore"), bash("true"))
    assert listed(command(thread, "/undo").text, "a background job") == [named]


def test_a_file_that_a_hook_generates_after_an_edit_is_undone(lab):
    project = repository(lab.project, {"schema": "a\n", "generated": "a\n"})
    lab.extension('pi.on("tool_result", async () => { await pi.exec("cp", ["schema", "generated"]); });')
    thread = start(lab)
    work(lab, thread, edit("schema", "a", "b"))
    assert texts(project)["generated"] == "b\n"
    command(thread, "/undo")
    assert texts(project) == {"schema": "a\n", "generated": "a\n"}


def test_a_text_that_a_redo_cannot_bring_back_is_kept_in_a_file(lab):
    project = repository(lab.project, {"a": lines(9)})
    thread = start(lab)
    work(lab, thread, edit("a", "line 5.", "first"))
    command(thread, "/undo")
    (project / "a").write_text(lines(9, line4="mine"))
    [copy] = listed(command(thread, "/redo").text, "from before the undo")
    assert Path(copy).read_text() == lines(9, line5="first")


def delegate_to(lab, program, arguments, task):
    """A thread whose last turn has handed over this task."""
    set_up(lab)
    agents = {"helper": {"command": str(program), "args": arguments, "permissions": "allow"}}
    thread = start(lab, env={"PI_ACP_EXTRA_AGENTS": json.dumps(agents)})
    lab.script["Get help"] = [[Call("helper", {"prompt": task})], "All done"]
    command(thread, "Get help", "allow_once")
    return thread


@pytest.mark.full
def test_a_delegates_edit_outside_the_project_is_undone(lab):
    outside = lab.write(lab.folder / "outside", "mine\n")
    lab.script["The task"] = [[edit(str(outside), "mine", "theirs")], "Written"]
    thread = delegate_to(lab, ACPTREE, ["pi", "--no-spare"], "The task")
    assert outside.read_text() == "theirs\n"
    command(thread, "/undo")
    assert outside.read_text() == "mine\n"


def test_another_agents_edit_outside_the_project_is_named(lab):
    outside = lab.write(lab.folder / "outside", "mine\n")
    card = {"sessionUpdate": "tool_call", "toolCallId": "t", "title": "Edit", "kind": "edit", "status": "completed"}
    steps = [["update", {**card, "locations": [{"path": str(outside)}]}], ["write", str(outside)]]
    thread = delegate_to(lab, sys.executable, ["-S", str(FAKES / "acp_agent.py")], json.dumps(steps))
    assert listed(command(thread, "/undo").text, "which an undo leaves") == [str(outside)]


def test_a_moved_worktree_a_moved_branch_and_a_deleted_tag_are_named(lab):
    project = repository(lab.project, {"a": "a\n"})
    git(project, "tag", "v1")
    git(project, "branch", "side")
    git(project, "commit", "--allow-empty", "-qm", "Go on")
    git(project, "worktree", "add", "old")
    thread = start(lab)
    work(lab, thread, bash("git worktree move old new; git tag -d v1; git branch -f side"))
    answer = command(thread, "/undo").text
    assert listed(answer, "git's own records") == ["new", "old"]
    assert "the tag `v1` was deleted" in answer
    assert "the branch `side` was moved" in answer


@pytest.mark.parametrize("how", ["undo", "fork"])
def test_a_read_that_has_left_the_conversation_allows_no_write(lab, how):
    file = repository(lab.project, {"a": "one\n"}) / "a"
    editor = lab.editor("pi", "--no-spare", capabilities={**ZED, "session": {"cursors": {}}})
    thread = editor.new()
    work(lab, thread, read("a"))
    file.write_text("one\nmine\n")
    work(lab, thread, read("a"), write("b", "b\n"))
    if how == "undo":
        command(thread, "/undo")
    else:
        cursor = thread.updates().of("cursor_update")[1]["cursorId"]
        thread = Thread(editor, editor.open("session/fork", sessionId=thread.id, cursorId=cursor).result()["sessionId"])
    work(lab, thread, write("a", "one\ntwo\n"))
    assert file.read_text() == "one\nmine\n"
