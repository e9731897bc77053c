"""Real pi: an undo destroys no work that was not the turn's."""

import os
import time

from tests.support.projects import (
    asked,
    bash,
    choose,
    command,
    edit,
    git,
    in_journal,
    lines,
    listed,
    repository,
    running,
    start,
    texts,
    work,
    write,
)


def test_another_adapters_edits_during_a_command_stay(lab):
    project = repository(lab.project, {"a.txt": "a\n", "b.txt": "b\n"})
    first = start(lab)
    second = start(lab)
    with running(lab, first, "echo first > a.txt"):
        work(lab, second, edit("b.txt", "b", "second"), write("feature.py", "new\n"))
    answer = command(first, "/undo").text
    assert texts(project) == {"a.txt": "a\n", "b.txt": "second\n", "feature.py": "new\n"}
    assert "b.txt" not in answer
    command(second, "/undo")
    assert texts(project) == {"a.txt": "a\n", "b.txt": "b\n"}


def test_a_thread_in_a_folder_that_holds_the_project_knows_its_threads_too(lab):
    inner = repository(lab.project / "inner", {"a.txt": "a\n"})
    outer = start(lab)
    with running(lab, outer):
        work(lab, outer.editor.new(cwd=str(inner)), edit("a.txt", "a", "inner"))
    command(outer, "/undo")
    assert texts(inner) == {"a.txt": "inner\n"}


def test_three_threads_and_the_user_in_one_file_each_keep_their_own_lines(lab):
    file = repository(lab.project, {"a.txt": lines(40)}) / "a.txt"
    editor = lab.editor("pi", "--no-spare")
    threads = {number: editor.new() for number in (5, 15, 25)}
    for number, thread in threads.items():
        work(lab, thread, edit("a.txt", f"line {number}.", "agent"))
    file.write_text(file.read_text().replace("line 35.", "user"))
    standing = {f"line{number}": "agent" for number in threads}
    for number in (15, 5, 25):
        command(threads[number], "/undo")
        del standing[f"line{number}"]
        assert file.read_text() == lines(40, line35="user", **standing)


def test_what_changed_while_two_threads_ran_commands_names_both(lab):
    repository(lab.project, {"a.txt": "a\n"})
    first = start(lab)
    second = start(lab)
    with running(lab, first):
        work(lab, second, bash("echo b > b.txt"))
    command(first, "/undo", "no")
    assert listed(asked(first), "`echo b > b.txt` ran in another thread") == ["b.txt (to be removed)"]


def test_in_a_home_of_dotfiles_only_tracked_files_are_kept(lab):
    lab.write(lab.home / ".ssh/id_ed25519", "the secret key\n")
    lab.write(lab.home / ".profile", "old\n")
    git(lab.home, "init", "-q")
    git(lab.home, "add", ".profile")
    at_home = lab.editor("pi", "--no-spare").new(cwd=str(lab.home))
    other = start(lab)
    with running(lab, at_home, "echo new > .profile; echo x > untracked"):
        work(lab, other, write("a.txt", "a\n"))
    sessions = texts(lab.agent_folder / "sessions")
    answer = command(at_home, "/undo").text
    assert listed(answer, "Files") == [".profile"]
    assert (lab.home / ".profile").read_text() == "old\n"
    assert all(texts(lab.agent_folder / "sessions")[name].startswith(text) for name, text in sessions.items())
    assert in_journal(lab, "SELECT * FROM files WHERE name = CAST('id_ed25519' AS BLOB)") == []


def test_our_folder_and_the_engines_are_spared_inside_a_project(lab):
    repository(lab.project, {"a.txt": "a\n"})
    (lab.project / "sessions").mkdir()
    env = {"ACPTREE_STATE_DIR": str(lab.project / "state")}
    editor = lab.editor("pi", "--no-spare", "--", "--session-dir", str(lab.project / "sessions"), env=env)
    first = editor.new()
    second = editor.new()
    with running(lab, first, "echo b > a.txt"):
        work(lab, second, bash("true"))
    assert listed(command(first, "/undo").text, "") == ["a.txt"]


def test_what_the_user_saves_between_two_tools_stays(lab):
    project = repository(lab.project, {"a.txt": "old\n", "b.txt": "old\n"})

    def user():
        (project / "b.txt").write_text("old\nthe user's\n")
        (project / "mine.txt").write_text("old and mine\n")

    thread = start(lab)
    work(lab, thread, bash("true"), user, bash("sed -i s/old/new/ *.txt"))
    command(thread, "/undo")
    assert texts(project) == {"a.txt": "old\n", "b.txt": "old\nthe user's\n", "mine.txt": "old and mine\n"}


def turn_with_a_save_during_its_command(lab):
    repository(lab.project, {"edited": "old\n", "saved": "old\n", "built": "old\n"})
    thread = start(lab)
    # The command stands in for the user, since nothing could tell the two apart.
    work(lab, thread, edit("edited", "old", "new"), bash("echo mine > saved; echo new > built"))
    return thread


def test_the_question_lists_edits_apart_and_can_take_back_only_those(lab):
    thread = turn_with_a_save_during_its_command(lab)
    answer = command(thread, "/undo", "edits").text
    assert listed(asked(thread), "The agent's edits") == ["edited"]
    assert listed(asked(thread), "while `echo mine > saved; echo new > built` ran") == ["built", "saved"]
    assert texts(lab.project) == {"edited": "old\n", "saved": "mine\n", "built": "new\n"}
    assert listed(answer, "as you chose") == ["built", "saved"]


def test_a_form_unticks_single_files(lab):
    thread = turn_with_a_save_during_its_command(lab)

    def answer(question):
        if question["method"] != "elicitation/create":
            return choose("choose")(question)
        ticked = question["params"]["requestedSchema"]["properties"]["files"]["default"]
        return {"action": "accept", "content": {"files": [name for name in ticked if name != "saved"]}}

    thread.editor.answer = answer
    text = thread.say("/undo").text
    assert texts(lab.project) == {"edited": "old\n", "saved": "mine\n", "built": "old\n"}
    assert listed(text, "you chose to keep them") == ["saved"]


def test_an_ignored_file_that_was_moved_is_moved_back(lab):
    project = repository(lab.project, {".gitignore": ".env\n"})
    lab.write(project / ".env", "KEY=1\n")
    thread = start(lab)
    work(lab, thread, bash("mv .env env.local"))
    command(thread, "/undo")
    assert texts(project) == {".gitignore": ".env\n", ".env": "KEY=1\n"}


def test_a_file_that_was_moved_in_is_moved_back_out(lab):
    repository(lab.project, {})
    report = lab.write(lab.home / "report.csv", "1,2\n")
    thread = start(lab)
    work(lab, thread, bash("mv ~/report.csv ."))
    command(thread, "/undo")
    assert report.read_text() == "1,2\n"
    assert texts(lab.project) == {}


def test_a_file_that_came_from_nobody_knows_where_stays(lab):
    repository(lab.project, {})
    os.utime(lab.write(lab.home / "report.csv", "1,2\n"), (0, time.time() - 60))
    thread = start(lab)
    work(lab, thread, bash("""eval 'mv "$HOME"/report.csv .'"""))
    assert listed(command(thread, "/undo").text, "may be the only copy") == ["report.csv"]
    assert texts(lab.project) == {"report.csv": "1,2\n"}


def test_a_file_that_a_hard_link_replaced_comes_back_and_its_other_name_stays(lab):
    project = repository(lab.project, {"b.txt": "b\n", "c.txt": "c\n"})
    thread = start(lab)
    work(lab, thread, bash("ln -f c.txt b.txt"))
    command(thread, "/undo")
    assert texts(project) == {"b.txt": "b\n", "c.txt": "c\n"}


def test_edits_of_two_turns_around_the_users_are_undone_and_redone(lab):
    file = repository(lab.project, {"a.txt": lines(50)}) / "a.txt"
    thread = start(lab)
    work(lab, thread, edit("a.txt", "line 20.", "first"))
    file.write_text(file.read_text().replace("line 1.", "user"))
    work(lab, thread, edit("a.txt", "line 40.", "second"))
    assert listed(command(thread, "/undo 2").text, "") == ["a.txt"]
    assert file.read_text() == lines(50, line1="user")
    command(thread, "/redo")
    assert file.read_text() == lines(50, line1="user", line20="first", line40="second")


def test_a_redo_that_collides_can_be_tried_again(lab):
    file = repository(lab.project, {"a.txt": "old\n"}) / "a.txt"
    thread = start(lab)
    work(lab, thread, edit("a.txt", "old", "new"))
    command(thread, "/undo")
    file.write_text("mine\n")
    assert listed(command(thread, "/redo").text, "Not redone") == ["a.txt"]
    file.write_text("old\n")
    command(thread, "/redo")
    assert file.read_text() == "new\n"


def test_a_save_while_the_question_is_open_stays(lab):
    file = repository(lab.project, {"a.txt": lines(20)}) / "a.txt"
    thread = start(lab)
    work(lab, thread, edit("a.txt", "line 2.", "agent"))
    turn = thread.start("/undo")
    question = thread.editor.question()
    file.write_text(lines(20, line2="agent", line15="user"))
    thread.editor.reply(question, choose("yes")(question))
    turn.end()
    assert file.read_text() == lines(20, line15="user")
