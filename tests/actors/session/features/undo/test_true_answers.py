"""Real pi: an undo misses nothing that the turn did, and says only what is true."""

import json
import stat
import subprocess

import pytest

from tests.support.editor import values
from tests.support.lab import ACPTREE, assert_gone, eventually
from tests.support.projects import (
    GIT_ENV,
    asked,
    bash,
    choose,
    command,
    edit,
    git,
    lines,
    listed,
    next_prompt,
    repository,
    start,
    texts,
    work,
    write,
)

pytestmark = pytest.mark.full


def run(lab, *arguments):
    command = [ACPTREE, "run", "pi", *arguments, "--name=job"]
    return subprocess.run(command, env=lab.env, cwd=lab.project, input="", capture_output=True, text=True)


def test_a_moved_folder_is_moved_back(lab):
    project = repository(lab.project, {"src/a.py": "a\n", "src/deep/b.py": "b\n", ".gitignore": "__pycache__/\n"})
    lab.write(project / "src/__pycache__/a.pyc", "compiled")
    before = texts(project)
    thread = start(lab)
    work(lab, thread, bash("git mv src lib"))
    answer = command(thread, "/undo").text
    assert texts(project) == before
    assert not (project / "lib").exists()
    assert "lib/a.py" in listed(answer, "git's index")


def test_what_cannot_be_kept_is_said_before_the_first_command(lab):
    repository(lab.project, {})
    (lab.project / "video.mp4").write_bytes(bytes(9 << 20))
    thread = start(lab)
    work(lab, thread, bash("echo output; rm video.mp4"))
    [notice] = thread.updates().of("notice")
    assert "video.mp4" in notice["description"]
    output = next(each for each in thread.updates() if "terminal_output" in each.get("_meta", {}))
    assert thread.updates().index(notice) < thread.updates().index(output)
    assert listed(command(thread, "/undo").text, "no copy of them could be kept") == ["video.mp4"]


def test_deleting_an_inner_repositorys_history_costs_only_that(lab):
    project = repository(lab.project, {"a.txt": "a\n"})
    repository(project / "vendor", {"v.txt": "v\n"})
    thread = start(lab)
    work(lab, thread, bash("rm -rf vendor/.git; echo x > a.txt; echo x > vendor/v.txt"))
    assert listed(command(thread, "/undo").text, "Not undone") == ["vendor/.git"]
    assert texts(project) == {"a.txt": "a\n", "vendor/v.txt": "v\n"}


def test_a_write_over_an_ignored_file_or_one_outside_is_undone(lab):
    project = repository(lab.project, {".gitignore": ".env\nbuild/\n"})
    files = [lab.write(path, "old\n") for path in (project / ".env", project / "build/out", lab.folder / "outside")]
    thread = start(lab)
    work(lab, thread, *(write(str(file), "new\n") for file in files))
    command(thread, "/undo")
    assert [file.read_text() for file in files] == ["old\n"] * 3


def test_a_command_in_a_plain_folder_of_repositories_is_undone(lab):
    repository(lab.project / "one", {"a.txt": "a\n"})
    lab.write(lab.project / "notes.txt", "notes\n")
    thread = start(lab)
    work(lab, thread, bash("echo x > one/a.txt; rm notes.txt"))
    command(thread, "/undo")
    assert texts(lab.project) == {"one/a.txt": "a\n", "notes.txt": "notes\n"}


def test_a_command_is_undone_above_the_project_and_in_additional_folders(lab):
    repository(lab.project, {"a.txt": "a\n", "sub/b.txt": "b\n"})
    further = lab.write(lab.folder / "further/c.txt", "c\n")
    editor = lab.editor("pi", "--no-spare")
    thread = editor.new(cwd=str(lab.project / "sub"), additionalDirectories=[str(further.parent)])
    work(lab, thread, bash(f"echo x > ../a.txt; echo x > {further}"))
    command(thread, "/undo")
    assert (lab.project / "a.txt").read_text() == "a\n"
    assert further.read_text() == "c\n"


def test_a_deleted_file_comes_back_with_its_whole_mode(lab):
    file = repository(lab.project, {"key": "k\n", "twin": "k\n"}) / "key"
    file.chmod(0o600)
    thread = start(lab)
    work(lab, thread, bash("rm twin key"))
    command(thread, "/undo")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize("hook", ["agent_end", "turn_end", "tool_result"])
def test_what_an_extension_formats_is_undone_with_the_edit(lab, hook):
    lab.extension(f"""
      const {{ readFileSync, writeFileSync }} = process.getBuiltinModule("node:fs");
      pi.on("{hook}", () => void writeFileSync("a.txt", readFileSync("a.txt", "utf8").toUpperCase()));
    """)
    repository(lab.project, {"a.txt": "one\ntwo\n"})
    thread = start(lab)
    work(lab, thread, edit("a.txt", "one", "three"))
    assert texts(lab.project) == {"a.txt": "THREE\nTWO\n"}
    command(thread, "/undo")
    assert texts(lab.project) == {"a.txt": "one\ntwo\n"}


def test_an_extensions_command_is_a_turn_of_its_own(lab):
    lab.extension("""
      const handler = async () => process.getBuiltinModule("node:fs").writeFileSync("made.txt", "made");
      pi.registerCommand("make", { handler });
    """)
    thread = start(lab)
    work(lab, thread, write("a.txt", "a\n"))
    thread.say("/make")
    command(thread, "/undo")
    assert texts(lab.project) == {"a.txt": "a\n"}


def test_a_fork_says_that_it_has_no_record_of_its_parents_turn(lab):
    thread = start(lab)
    work(lab, thread, write("a.txt", "a\n"))
    command(thread, "/fork Copy")
    [copy] = (row["sessionId"] for row in thread.editor.threads() if row["title"] == "Copy")
    copy = thread.editor.load(copy)
    assert "There is no record" in command(copy, "/undo").text
    assert "may still stand" in next_prompt(lab, copy)


def test_a_turn_of_pis_terminal_has_no_record(lab):
    thread = start(lab)
    work(lab, thread, write("a.txt", "a\n"))
    thread.close()
    lab.script["in the terminal"] = [[write("b.txt", "b\n")], "done"]
    [file] = lab.agent_folder.glob("sessions/*/*.jsonl")
    terminal = ["pi", "--session", file, "-p", "in the terminal"]
    subprocess.run(terminal, env=lab.env, cwd=lab.project, input=b"", check=True, capture_output=True)
    answer = command(thread.editor.load(thread.id), "/undo").text
    assert listed(answer, "There is no record") == ["in the terminal"]
    assert set(texts(lab.project)) == {"a.txt", "b.txt"}


def test_a_journal_that_was_deleted_costs_only_the_turns_so_far(lab):
    thread = start(lab)
    work(lab, thread, write("a.txt", "a\n"))
    command(thread, "/diff")
    subprocess.run(["rm", "-r", *lab.home.glob("**/journal")], check=True)
    work(lab, thread, bash("echo b > b.txt"))
    assert len(listed(command(thread, "/undo 2").text, "There is no record")) == 1
    assert texts(lab.project) == {"a.txt": "a\n"}


def test_what_a_background_job_has_written_since_is_named(lab):
    thread = start(lab)
    go = lab.folder / "go"
    work(lab, thread, bash(f"(until [ -e {go} ]; do sleep 0.02; done; echo x > late.txt) > /dev/null 2>&1 &"))
    go.touch()
    eventually((lab.project / "late.txt").exists, "the job")
    assert listed(command(thread, "/undo").text, "a background job") == ["late.txt"]


def test_an_undo_is_not_applied_to_another_branch_unasked(lab):
    project = repository(lab.project, {"base": "base\n"})
    git(project, "branch", "other")
    lab.write(project / "only-here", "x\n")
    git(project, "add", "-A")
    git(project, "commit", "-qm", "Add")
    thread = start(lab)
    work(lab, thread, bash("rm only-here"))
    git(project, "checkout", "-q", "other")
    assert "git has since gone to the branch `other`" in command(thread, "/undo").text
    assert texts(project) == {"base": "base\n"}
    command(thread, "/undo .")
    assert "git has since gone to the branch `other`" in asked(thread)
    assert "only-here" in texts(project)


def test_a_new_branch_on_the_same_commit_is_no_obstacle(lab):
    project = repository(lab.project, {"a.txt": "a\n"})
    thread = start(lab)
    work(lab, thread, edit("a.txt", "a", "b"))
    git(project, "checkout", "-qb", "new")
    command(thread, "/undo")
    assert texts(project) == {"a.txt": "a\n"}


def test_a_branch_and_a_commit_of_the_turn_are_named(lab):
    project = repository(lab.project, {"a.txt": "a\n"})
    thread = start(lab)
    commit = "git -c user.name=a -c user.email=a@example.invalid commit -qam x"
    work(lab, thread, bash(f"git checkout -qb feature; echo b > a.txt; {commit}"))
    made = git(project, "rev-parse", "HEAD").decode()[:8]
    assert f"to the branch `feature` at commit {made}" in command(thread, "/undo").text
    assert made in next_prompt(lab, thread)


def test_the_model_is_told_which_of_its_undone_edits_still_stand(lab):
    project = repository(lab.project, {"a.txt": "a\n", "b.txt": "b\n"})
    thread = start(lab)
    work(lab, thread, edit("a.txt", "a", "agent"), edit("b.txt", "b", "agent"))
    (project / "a.txt").write_text("agent and user\n")
    command(thread, "/undo")
    assert listed(next_prompt(lab, thread), "still stand") == ["a.txt"]


def test_the_model_is_told_once_of_an_edit_that_the_user_has_rejected(lab):
    project = repository(lab.project, {"rejected": lines(20), "accepted": lines(20)})
    thread = start(lab)
    work(lab, thread, *(edit(name, "line 2.", "agent") for name in ("rejected", "accepted")))
    (project / "rejected").write_text(lines(20))
    (project / "accepted").write_text(lines(20, line2="agent", line9="user"))
    assert listed(next_prompt(lab, thread), "rejected") == ["rejected"]
    assert next_prompt(lab, thread) == ""


def test_a_model_and_a_thinking_level_outlast_an_undo_and_a_load(lab):
    file = lab.agent_folder / "models.json"
    settings = json.loads(file.read_text())
    [provider] = settings["providers"].values()
    provider["models"].append({**provider["models"][0], "id": "another", "name": "Another", "reasoning": True})
    file.write_text(json.dumps(settings))
    thread = start(lab)
    thread.say("first")
    work(lab, thread, write("a.txt", "a\n"))
    command(thread, "/model another")
    command(thread, "/thinking high")
    chosen = values(thread.options)
    command(thread, "/undo")
    thread.close()
    assert values(thread.editor.load(thread.id).opened) == chosen


def test_another_extensions_undo_is_not_asked_and_approve_all_means_all(lab):
    lab.extension("""
      pi.on("session_before_tree", async (_event, ctx) => ({ cancel: !(await ctx.ui.select("Restore?", ["a", "b"])) }));
    """)
    lab.script["task"] = [[write("a.txt", "a\n")], [bash("echo b > b.txt")], "done"]
    run(lab, "task")
    done = run(lab, "/undo", "--approve=all")
    assert done.returncode == 0, done.stderr
    assert "conversation stays" not in done.stderr
    assert texts(lab.project) == {}


@pytest.mark.parametrize("flags", [(), ("--quiet",)])
def test_a_terminal_gets_a_diff_that_git_applies(lab, flags):
    project = repository(lab.project, {"a b.txt": "one\ntwo\n", "gone": "gone\n"})
    lab.script["task"] = [[edit("a b.txt", "two", "2")], [bash("rm gone; echo new > new")], "done"]
    run(lab, "task")
    patch = run(lab, "/diff", *flags).stdout
    subprocess.run(["git", "apply", "--reverse"], cwd=project, env=GIT_ENV, input=patch, text=True, check=True)
    assert texts(project) == {"a b.txt": "one\ntwo\n", "gone": "gone\n"}


def test_a_plain_undo_has_no_footnote(lab):
    repository(lab.project, {"a.txt": "a\n"})
    thread = start(lab)
    work(lab, thread, edit("a.txt", "a", "b"))
    assert command(thread, "/diff").text == "The last turn changed 1 file:\n\n```\na.txt\n```"
    answer = "Undid the last turn. /redo takes that back.\n\nFiles put back:\n\n```\na.txt\n```"
    assert command(thread, "/undo").text == answer


@pytest.mark.parametrize("typed", ["é b.txt", '"é b.txt"', "@é b.txt", "./é b.txt"])
def test_one_files_changes_are_taken_back_and_the_conversation_stays(lab, typed):
    project = repository(lab.project, {"a.txt": "a\n", "é b.txt": "b\n"})
    thread = start(lab)
    work(lab, thread, edit("a.txt", "a", "new"), edit("é b.txt", "b", "new"))
    thread.say("a later turn")
    command(thread, f"/undo {typed}")
    assert texts(project) == {"a.txt": "new\n", "é b.txt": "b\n"}
    assert listed(next_prompt(lab, thread), "taken out") == ["é b.txt"]
    command(thread, "/redo")
    assert texts(project) == {"a.txt": "new\n", "é b.txt": "new\n"}


def test_a_file_that_is_mentioned_after_the_command_is_its_argument(lab):
    thread = start(lab)
    work(lab, thread, write("a.txt", "a\n"), write("b c.txt", "b\n"))
    mention = {"type": "resource", "resource": {"uri": (lab.project / "b c.txt").as_uri(), "text": "b\n"}}
    command(thread, [{"type": "text", "text": "/undo "}, mention])
    assert texts(lab.project) == {"a.txt": "a\n"}


def test_a_command_is_found_in_the_wrapping_that_avante_gives_it(lab):
    thread = start(lab)
    work(lab, thread, write("a.txt", "a\n"))
    wrapped = [f"<previous_user_message>{text}</previous_user_message>" for text in ("/undo", "an earlier prompt")]
    ending = "<system_context>Continuing from previous session with 2 recent user messages</system_context>"
    open_file = {"type": "resource_link", "uri": (lab.project / "notes").as_uri(), "name": "notes"}
    command(thread, [open_file, *({"type": "text", "text": text} for text in (*wrapped, ending))])
    assert texts(lab.project) == {}


def test_only_the_edits_does_not_say_that_an_untouched_file_has_just_changed(lab):
    repository(lab.project, {"a": lines(5), "b": "b\n", "c": "c\n"})
    thread = start(lab)
    work(lab, thread, bash("sed -i s/1/x/ a; echo >> c"), edit("a", "line x", "line 1"), edit("b", "b", "B"))
    assert "in the last moments" not in command(thread, "/undo", "edits").updates.text


def test_a_diff_after_a_killed_undo_shows_the_turn_before(lab):
    project = repository(lab.project, {f"old/{number}": f"{number}\n" for number in range(200)})
    thread = start(lab)
    work(lab, thread, write("first.txt", "first\n"))
    work(lab, thread, bash("mv old new"))
    thread.editor.answer = choose("yes")
    thread.start("/undo")
    eventually((project / "old").exists, "the undo to begin", 60)
    processes = lab.processes()
    thread.editor.adapter.kill()
    assert_gone(processes, 60)
    thread = lab.editor("pi", "--no-spare").load(thread.id)
    assert listed(command(thread, "/diff").text, "changed 1 file") == ["first.txt"]
