"""Real pi: nothing that the model has not been shown is lost to its write, or to an undo of it."""

import re
import shutil
import subprocess
import time

import pytest

from acptree.conformance.model import Call
from tests.support.buffers import Buffers
from tests.support.lab import PI, eventually
from tests.support.projects import (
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

pytestmark = pytest.mark.full

MINE = lines(5) + "mine\n"


def test_a_read_in_the_same_message_allows_no_write(lab):
    file = lab.write(lab.project / "a", "one\n")
    thread = start(lab)
    work(lab, thread, read("a"))
    file.write_text("one\nmine\n")
    lab.script["Both at once"] = [[read("a"), write("a", "two\n")], "Done"]
    thread.say("Both at once")
    assert file.read_text() == "one\nmine\n"


def test_a_file_that_the_user_made_during_a_command_is_not_written_over(lab):
    thread = start(lab)
    with running(lab, thread):
        notes = lab.write(lab.project / "NOTES.md", "mine\n")
    work(lab, thread, write("NOTES.md", "theirs\n"))
    assert notes.read_text() == "mine\n"


def test_a_read_in_pis_terminal_allows_no_write(lab):
    file = lab.write(lab.project / "a", "one\n")
    lab.script["Look"] = [[read("a")], "Seen"]
    subprocess.run([PI, "-p", "Look"], env=lab.env, cwd=lab.project, input=b"", check=True, capture_output=True)
    file.write_text("one\nmine\n")
    editor = lab.editor("pi", "--no-spare")
    work(lab, editor.load(editor.threads()[0]["sessionId"]), write("a", "two\n"))
    assert file.read_text() == "one\nmine\n"


def test_typing_that_an_edit_and_a_formatter_take_out_comes_back(lab):
    file = lab.write(lab.project / "a", "one\n\ntwo\n")
    thread = start(lab)
    thread.editor.buffers.format = lambda text: re.sub(r"\n{3,}", "\n\n", text)
    thread.editor.buffers.held[file] = "one\n\nmine\n\ntwo\n"
    work(lab, thread, edit("a", "mine", ""))
    assert file.read_text() == "one\n\ntwo\n"
    command(thread, "/undo")
    assert "mine" in file.read_text()


def test_another_threads_edit_stays_although_it_repeats_one_that_was_rejected(lab):
    file = repository(lab.project, {"a": lines(9)}) / "a"
    first = start(lab)
    work(lab, first, edit("a", "line 5.", "fixed"))
    file.write_text(lines(9))
    work(lab, first.editor.new(), edit("a", "line 5.", "fixed"))
    command(first, "/undo")
    assert file.read_text() == lines(9, line5="fixed")


def test_unsaved_edits_under_a_links_name_hold_an_undo(lab):
    link = repository(lab.project, {"a": lines(20)}) / "link"
    link.symlink_to("a")
    thread = start(lab)
    work(lab, thread, edit("link", "line 2.", "agent"))
    thread.editor.buffers.held[link] = lines(20, line2="agent", line15="typed")
    assert listed(command(thread, "/undo").text, "unsaved edits") == ["a"]


def test_lines_that_an_undo_has_left_in_are_not_written_over(lab):
    file = lab.write(lab.project / "a", lines(20))
    thread = start(lab)
    work(lab, thread, read("a"))
    work(lab, thread, edit("a", "line 2.", "theirs"))
    file.write_text(lines(20, line2="theirs", line18="mine"))
    command(thread, "/undo")
    work(lab, thread, write("a", "all new\n"))
    assert file.read_text() == lines(20, line18="mine")


@pytest.mark.parametrize("who", ["user", "thread"])
def test_a_write_after_a_rename_does_not_wipe_an_unseen_change(lab, who):
    project = repository(lab.project, {"a.js": lines(5)})
    thread = start(lab)
    work(lab, thread, read("a.js"))
    if who == "user":
        (project / "a.js").write_text(MINE)
    else:
        work(lab, start(lab), edit("a.js", "line 5.\n", "line 5.\nmine\n"))
    work(lab, thread, bash("git mv a.js a.ts"), write("a.ts", lines(5, line1="typed")))
    assert "mine" in (project / "a.ts").read_text()


def test_a_write_does_not_wipe_a_new_file_whose_name_is_a_part_of_a_command(lab):
    project = repository(lab.project, {"test_utils.py": lines(5)})
    thread = start(lab)
    with running(lab, thread, "cat test_utils.py"):
        (project / "utils.py").write_text("mine\n")
    work(lab, thread, write("utils.py", "agent\n"))
    assert (project / "utils.py").read_text() == "mine\n"


def test_a_write_does_not_wipe_an_unseen_save_in_a_file_that_an_undo_brought_back(lab):
    file = repository(lab.project, {"a.js": lines(5)}) / "a.js"
    thread = start(lab)
    work(lab, thread, read("a.js"))
    file.write_text(MINE)
    work(lab, thread, bash("mv a.js b.js"))
    command(thread, "/undo")
    work(lab, thread, write("a.js", lines(5, line1="typed")))
    assert "mine" in file.read_text()


def test_a_read_that_pi_cuts_at_50_kb_does_not_count_as_whole(lab):
    text = ("字" * 30 + "\n") * 700  # 64 KB in 22,000 characters
    file = repository(lab.project, {"a.md": text}) / "a.md"
    thread = start(lab)
    work(lab, thread, read("a.md"))
    file.write_text(text + "mine\n")
    shown, _ = work(lab, thread, read("a.md"), write("a.md", "new\n"))
    assert "mine" not in shown["told"]
    assert file.read_text().endswith("mine\n")


@pytest.mark.parametrize("kind", ["latin-1", "large"])
def test_a_read_of_a_part_of_a_file_that_is_not_served_does_not_count_as_whole(lab, kind):
    data = lines(50).encode() + b"caf\xe9\n" if kind == "latin-1" else lines(400_000).encode()
    file = repository(lab.project, {"b": "b\n"}) / "a.txt"
    file.write_bytes(data)
    thread = start(lab)
    work(lab, thread, bash("head -50 a.txt"))
    file.write_bytes(data + b"mine\n")
    work(lab, thread, Call("read", {"path": "a.txt", "limit": 3}), write("a.txt", "new\n"))
    assert file.read_bytes()[-5:] == b"mine\n"


def test_a_write_does_not_wipe_a_file_whose_folder_the_user_has_swapped_in(lab):
    project = repository(lab.project, {"conf/a": "old\n"})
    lab.write(project / "conf.new/a", "mine\n")
    time.sleep(0.1)
    thread = start(lab)
    work(lab, thread, bash("cat conf/a"))
    shutil.rmtree(project / "conf")
    (project / "conf.new").rename(project / "conf")
    work(lab, thread, write("conf/a", "old\nagent\n"))
    assert (project / "conf/a").read_text() == "mine\n"


def test_a_write_does_not_wipe_what_was_typed_while_the_editor_saved_an_edit(lab):
    file = repository(lab.project, {"a": lines(5)}) / "a"
    thread = start(lab)
    buffers = thread.editor.buffers = Buffers(lab.project)
    buffers.format = lambda text: text + "mine\n"  # Typed into the buffer between the edit and its save.
    _, edited = work(lab, thread, read("a"), edit("a", "line 1", "x"))
    assert "mine" not in edited["told"]
    buffers.format = lambda text: text
    work(lab, thread, write("a", lines(5, line1="y")))
    assert "mine" in file.read_text()


def test_unsaved_edits_under_a_files_real_name_count_for_a_write_through_its_link(lab):
    project = repository(lab.project, {"AGENTS.md": lines(5)})
    (project / "CLAUDE.md").symlink_to("AGENTS.md")
    thread = start(lab)
    thread.editor.buffers = Buffers(project)
    thread.editor.buffers.held[project / "AGENTS.md"] = MINE
    shown, written = work(lab, thread, read("CLAUDE.md"), write("CLAUDE.md", "new\n"))
    assert "mine" in shown["told"] or "not written" in written["told"]


def test_an_edit_through_a_link_builds_on_the_unsaved_edits_of_its_target(lab):
    file = repository(lab.project, {"docs/a": lines(5)}) / "docs/a"
    (lab.project / "link").symlink_to("docs")
    thread = start(lab)
    thread.editor.buffers.held[file] = MINE
    work(lab, thread, edit("link/a", "line 1.", "x"))
    assert file.read_text() == lines(5, line1="x") + "mine\n"
    assert thread.editor.buffers.held == {}


def test_different_unsaved_edits_under_a_link_and_its_target_allow_no_edit(lab):
    file = repository(lab.project, {"a": lines(5)}) / "a"
    (lab.project / "link").symlink_to("a")
    thread = start(lab)
    thread.editor.buffers.held = {file: MINE, lab.project / "link": "other\n" + lines(5)}
    work(lab, thread, edit("link", "line 1.", "x"))
    assert file.read_text() == lines(5)


def test_a_command_that_names_a_file_with_unsaved_edits_gives_a_notice(lab):
    file = repository(lab.project, {"a": lines(5)}) / "a"
    thread = start(lab)
    thread.editor.buffers.held[file] = MINE
    work(lab, thread, bash("echo more >> a"))
    assert "has unsaved edits" in thread.updates().notices[0]


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("a", []),
        ("a", [edit("a", "line 1.", "x"), edit("a", "line 2.", "y")]),
        ("new", [write("new", "one\n"), edit("new", "one", "two")]),
        ("new", [bash("touch new")]),
    ],
    ids=["committed", "committed-and-edited", "written", "empty"],
)
def test_a_write_that_can_lose_nothing_needs_no_read(lab, name, steps):
    repository(lab.project, {"a": lines(5)})
    work(lab, start(lab), *steps, write(name, "agent\n"))
    assert (lab.project / name).read_text() == "agent\n"


def test_a_file_that_nobody_has_touched_since_the_first_prompt_needs_no_read(lab):
    file = lab.write(lab.project / "conf/.env", "old\n")
    work(lab, start(lab), write("conf/.env", "new\n"))
    assert file.read_text() == "new\n"


def test_a_change_that_the_user_has_committed_meanwhile_is_not_written_over(lab):
    file = repository(lab.project, {"a": lines(5)}) / "a"
    thread = start(lab)
    work(lab, thread, bash("cat a"))
    file.write_text(MINE)
    git(lab.project, "commit", "-qam", "Mine")
    work(lab, thread, write("a", "agent\n"))
    assert file.read_text() == MINE


def test_uncommitted_work_from_before_the_thread_is_not_written_over_after_an_edit(lab):
    file = repository(lab.project, {"a": lines(5)}) / "a"
    file.write_text(MINE)
    work(lab, start(lab), edit("a", "line 1.", "x"), write("a", "agent\n"))
    assert "mine" in file.read_text()


@pytest.mark.parametrize(("offset", "status"), [(2001, "completed"), (2002, "failed")])
def test_reads_in_parts_allow_a_write_if_they_leave_out_no_line(lab, offset, status):
    lab.write(lab.project / "a", lines(2500))
    rest = Call("read", {"path": "a", "offset": offset})
    *_, written = work(lab, start(lab), read("a"), rest, write("a", "agent\n"))
    assert written["status"] == status


def test_parts_of_two_texts_are_no_whole_read(lab):
    file = lab.write(lab.project / "a", lines(2500))
    rest = Call("read", {"path": "a", "offset": 2001})
    work(lab, start(lab), read("a"), lambda: file.write_text(lines(2500, line1="mine")), rest, write("a", "agent\n"))
    assert file.read_text().startswith("mine")


def test_a_formatter_that_changes_only_spacing_costs_no_read(lab):
    thread = start(lab)
    thread.editor.buffers.format = lambda text: text.replace("=", " = ")
    work(lab, thread, write("a", "x=1\n"), write("a", "x=2\n"))
    assert (lab.project / "a").read_text() == "x = 2\n"


def test_what_a_fuzzy_edit_respells_in_its_line_comes_back_with_an_undo(lab):
    text = "say \u201chi\u201d\uff0c  \nend\n"
    file = repository(lab.project, {"a.md": text}) / "a.md"
    thread = start(lab)
    work(lab, thread, edit("a.md", 'say "hi"', "say ho"))
    assert file.read_text() == "say ho,\nend\n"
    command(thread, "/undo")
    assert file.read_text() == text


def test_a_read_whose_result_died_with_pi_allows_no_write(lab):
    file = repository(lab.project, {"a": "one\n"}) / "a"
    thread = start(lab)
    work(lab, thread, read("a"))
    file.write_text("one\nmine\n")
    started = lab.folder / "started"
    lab.script["Go"] = [[read("a"), bash(f"touch {started}; sleep 30")], "done"]
    turn = thread.start("Go")
    eventually(started.exists, "the command to start")
    time.sleep(0.5)
    [engine] = lab.engines(thread.editor)
    engine.kill()
    turn.end()
    thread.say("/restart")
    work(lab, thread, write("a", "two\n"))
    assert file.read_text() == "one\nmine\n"


@pytest.mark.parametrize("above", [".", "lib"])
def test_a_swapped_in_folder_that_has_gained_a_file_is_not_written_over(lab, above):
    folder = repository(lab.project, {f"{above}/src/a.py": "old\n"}) / above
    lab.write(folder / "draft/a.py", "mine\n")
    time.sleep(0.2)
    thread = start(lab)
    work(lab, thread, bash(f"cat {above}/src/a.py"))
    (folder / "src").rename(folder / "old")
    (folder / "draft").rename(folder / "src")
    work(lab, thread, write(f"{above}/src/b.py", "b\n"), write(f"{above}/src/a.py", "agent\n"))
    assert (folder / "src/a.py").read_text() == "mine\n"


@pytest.mark.parametrize("name", [".env", "app/.env"])
def test_an_untouched_file_needs_no_read_when_its_folders_have_gained_files(lab, name):
    project = repository(lab.project, {".gitignore": ".env\n", "app/a.py": "a\n"})
    lab.write(project / name, "KEY=1\n")
    time.sleep(0.2)
    work(lab, start(lab), bash("touch new app/new ../new"), write(name, "KEY=2\n"))
    assert (project / name).read_text() == "KEY=2\n"


def test_a_write_after_a_cut_read_is_still_refused_once_the_thread_is_reopened(lab):
    file = repository(lab.project, {"a": lines(2500)}) / "a"
    file.write_text(lines(2500) + "mine\n")
    time.sleep(0.3)
    thread = start(lab)
    assert "not written" in work(lab, thread, read("a"), write("a", lines(2000)))[-1]["told"]
    thread.close()
    thread = thread.editor.load(thread.id)
    told = work(lab, thread, write("a", lines(2000)))[-1]["told"]
    assert file.read_text().endswith("mine\n"), told


def test_a_write_through_a_link_whose_middle_link_was_switched_is_refused(lab):
    project = repository(lab.project, {"a": lines(9)})
    lab.write(project / "dev/config", "dev\n")
    other = lab.write(project / "prod/config", "mine\n")
    (project / "current").symlink_to("dev")
    (project / "config").symlink_to("current/config")
    time.sleep(0.3)

    def switch():
        (project / "current").unlink()
        (project / "current").symlink_to("prod")

    told = work(lab, start(lab), bash("cat config"), switch, write("config", "dev\nmore\n"))[-1]["told"]
    assert other.read_text() == "mine\n", told


@pytest.mark.parametrize("killed", ["acptree", "pi"])
def test_a_write_after_a_cut_read_is_still_refused_after_a_kill(lab, killed):
    file = lab.write(lab.project / "a", lines(2500))
    thread = start(lab)
    started = lab.folder / "started"
    rest = Call("read", {"path": "a", "offset": 2001})
    lab.script["Go"] = [[read("a")], [rest, bash(f"touch {started}; sleep 30")], "done"]
    turn = thread.start("Go")
    eventually(started.exists, "the command to start")
    if killed == "acptree":
        thread.editor.wire.process.kill()
        thread.editor.wire.process.wait()
        thread = lab.editor("pi", "--no-spare").load(thread.id)
    else:
        [engine] = lab.engines(thread.editor)
        engine.kill()
        turn.end()
        thread.say("/restart")
    work(lab, thread, write("a", lines(2000)))
    assert file.read_text() == lines(2500)


@pytest.fixture(params=["large", "long-line"])
def unreadable(request, lab):
    """A thread, and the text of a file `a` that the user has saved since it began and that no read can show whole."""
    repository(lab.project, {"a": lines(5)})
    thread = start(lab)
    work(lab, thread, read("a"))
    text = lines(800_000) if request.param == "large" else "first\n" + "x" * 60_000 + "\n"
    (lab.project / "a").write_text(text)
    return thread, text


def test_the_model_is_told_to_move_a_file_that_it_cannot_read_whole(lab, unreadable):
    thread, _ = unreadable
    [refused] = work(lab, thread, write("a", "new\n"))
    assert "move it to an unused name" in refused["told"]


def test_a_file_that_cannot_be_read_whole_can_be_written_once_it_is_moved(lab, unreadable):
    thread, _ = unreadable
    work(lab, thread, read("a"), write("a", "new\n"), bash("mv a a.old"), write("a", "new\n"))
    assert (lab.project / "a").read_text() == "new\n"


def test_an_undo_moves_back_a_file_that_was_moved_for_a_write(lab, unreadable):
    thread, text = unreadable
    work(lab, thread, bash("mv a a.old"), write("a", "new\n"))
    command(thread, "/undo")
    is_back = texts(lab.project) == {"a": text}  # pytest would take minutes to show a difference.
    assert is_back


@pytest.mark.full
@pytest.mark.parametrize(("result", "is_written"), [("'FIRST [cut]'", False), ("`1: ${text}`.toUpperCase()", True)])
def test_a_read_counts_as_whole_unless_an_extension_shortens_it(lab, result, is_written):
    lab.extension(f"""pi.on("tool_result", ({{ toolName, content: [{{ text }}] }}) =>
        toolName === "read" ? {{ content: [{{ type: "text", text: {result} }}] }} : undefined)""")
    thread = lab.editor("pi").new()
    old = "FIRST\r\nthe second line\r\nthe last line\r\n"
    (lab.project / "notes").write_bytes(old.encode())
    work(lab, thread, read("notes"), write("notes", "new\n"))
    assert ((lab.project / "notes").read_bytes() != old.encode()) is is_written


@pytest.mark.full
def test_a_text_that_pi_takes_for_an_image_does_not_count_as_read(lab):
    thread = lab.editor("pi").new()
    old = "GIF89a\n" + "a line that the model never sees\n" * 40
    (lab.project / "notes").write_text(old)
    work(lab, thread, read("notes"), write("notes", "new\n"))
    assert (lab.project / "notes").read_text() == old
