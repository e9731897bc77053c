"""Real pi: an edit loses nothing when typing, a command, a cancel or a slow program overlaps with it."""

import shutil
import threading
import time
from pathlib import Path

import pytest

from acptree.conformance.model import Call
from tests.actors.session.features.files.test_editor_habits import replace_tools
from tests.support.projects import (
    asked,
    bash,
    begin_work,
    choose,
    command,
    edit,
    git,
    lines,
    listed,
    next_prompt,
    read,
    repository,
    start,
    texts,
    work,
    write,
)

pytestmark = pytest.mark.full


@pytest.fixture
def file(lab):
    return repository(lab.project, {"a.txt": lines(20)}) / "a.txt"


@pytest.fixture
def thread(lab, file):
    return start(lab)


def save_slowly(thread, before=0.0, after=0.0):
    """Have the editor wait before it saves, and again before it answers. Returns the events of those two moments."""
    editor = thread.editor
    serve = editor.buffers.serve
    is_asked = threading.Event()
    has_saved = threading.Event()

    def save(request, params):
        time.sleep(before)
        response = serve("fs/write_text_file", params)
        has_saved.set()
        time.sleep(after)
        if editor.adapter.poll() is None:
            editor.send(id=request, **response)

    def slow(method, params):
        if method != "fs/write_text_file":
            return serve(method, params)
        threading.Thread(target=save, args=(editor.messages[-1]["id"], params)).start()
        is_asked.set()
        return None

    editor.buffers.serve = slow
    return is_asked, has_saved


def test_unsaved_text_that_an_edit_takes_out_comes_back(lab, file, thread):
    thread.editor.buffers.held[file] = lines(20) + "typed\n"
    work(lab, thread, edit("a.txt", "typed\n", ""))
    command(thread, "/undo")
    assert file.read_text() == lines(20) + "typed\n"


@pytest.mark.parametrize("typed", [{}, {"line3": "x = 2"}])
def test_an_unsaved_change_of_the_agents_line_stands(lab, file, thread, typed):
    work(lab, thread, edit("a.txt", "line 3.", "x = 1"))
    thread.editor.buffers.held[file] = lines(20, **typed)
    work(lab, thread, edit("a.txt", "line 10.", "agent"))
    assert file.read_text() == lines(20, **typed, line10="agent")


def test_an_edit_that_is_saved_after_a_cancel_is_undone(lab, file, thread):
    is_asked, _ = save_slowly(thread, before=0.5)
    turn = begin_work(lab, thread, edit("a.txt", "line 1.", "agent"))
    assert is_asked.wait(20)
    thread.cancel()
    turn.end()
    assert listed(command(thread, "/undo").text, "put back") == ["a.txt"]


def test_typing_outlives_the_undo_of_a_formatted_edit_that_was_killed(lab, file, thread):
    thread.editor.buffers.held[file] = lines(20) + "typed\n"
    thread.editor.buffers.format = lambda text: text.replace("x=1", "x = 1")
    _, has_saved = save_slowly(thread, after=1)
    begin_work(lab, thread, edit("a.txt", "line 1.", "x=1"))
    assert has_saved.wait(20)
    thread.editor.adapter.kill()
    command(lab.editor("pi", "--no-spare").load(thread.id), "/undo")
    assert file.read_text() == lines(20) + "typed\n"


def test_a_command_beside_an_edit_keeps_its_work(lab, file, thread):
    save_slowly(thread, before=0.4)
    lab.script["both"] = [[edit("a.txt", "line 1.", "agent"), bash("sleep 0.2; echo more >> a.txt")], "done"]
    thread.say("both")
    assert file.read_text() == lines(20, line1="agent") + "more\n"


def test_a_command_waits_for_another_threads_save_of_a_file_that_it_names(lab, file, thread):
    other = start(lab)
    work(lab, other, bash("true"))
    is_asked, _ = save_slowly(thread, before=1.5)
    turn = begin_work(lab, thread, edit("a.txt", "line 1.", "agent"))
    assert is_asked.wait(20)
    work(lab, other, bash("echo more >> a.txt"))
    turn.end()
    assert file.read_text() == lines(20, line1="agent") + "more\n"


def test_a_scripts_change_during_another_threads_save_is_copied(lab, file, thread):
    script = lab.write(lab.folder / "script", "echo more >> a.txt\n")
    other = start(lab)
    work(lab, other, bash("true"))
    is_asked, _ = save_slowly(thread, before=3)
    turn = begin_work(lab, thread, edit("a.txt", "line 1.", "agent"))
    assert is_asked.wait(20)
    work(lab, other, bash(f"sh '{script}'"))
    turn.end()
    copy = thread.updates().notices[-1].partition("kept in ")[2]
    assert Path(copy).read_text() == lines(20) + "more\n"


def test_typing_during_a_slow_git_is_not_overwritten(lab, file):
    slow = lab.write(lab.folder / "bin/git", '#!/bin/sh\nsleep 0.2\nexec /usr/bin/git "$@"\n')
    slow.chmod(0o755)
    thread = start(lab, env={"PATH": f"{slow.parent}:{lab.env['PATH']}"})
    buffers = thread.editor.buffers
    typed = iter(["typed\n", "typed\n"])
    buffers.read = lambda path: {"content": lines(20) + next(typed, "typed more\n")}
    work(lab, thread, edit("a.txt", "line 1.", "agent"))
    assert buffers.written == []


def test_a_write_does_not_overwrite_a_save_since_the_first_prompt(lab, file, thread):
    work(lab, thread, lambda: file.write_text("mine\n"), write("a.txt", "agent\n"))
    assert file.read_text() == "mine\n"


def test_a_read_of_a_part_does_not_count_as_seeing_a_save_elsewhere(lab, file, thread):
    part = Call("read", {"path": "a.txt", "offset": 1, "limit": 5})
    work(lab, thread, read("a.txt"), lambda: file.write_text(lines(20, line19="mine")), part, write("a.txt", "agent\n"))
    assert file.read_text() == lines(20, line19="mine")


def test_a_formatter_that_takes_an_edit_back_stands(lab, file, thread):
    thread.editor.buffers.format = str.lower
    work(lab, thread, edit("a.txt", "line 1.", "LINE 1."))
    assert file.read_text() == lines(20)


def test_a_tool_that_has_not_read_the_unsaved_text_does_not_replace_it(lab, file):
    rewrite = 'writeFile(path, readFileSync(path, "utf8") + "agent")'
    path = "const path = `${process.cwd()}/${input.path}`"
    replace_tools(lab, f'{{ {path}; await (await import("node:fs/promises")).{rewrite}; return {{ content: [] }}; }}')
    thread = start(lab)
    thread.editor.buffers.held[file] = lines(20) + "typed\n"
    [card] = work(lab, thread, edit("a.txt", "line 1.", "agent"))
    assert "unsaved edits" in card["told"]


def test_a_save_while_an_extensions_edit_waits_is_not_called_the_agents(lab, file):
    replace_tools(lab, '{ writeFileSync("a.txt", "mine\\n"); return tool.execute(id, input, signal); }')
    thread = start(lab)
    work(lab, thread, edit("a.txt", "line 1.", "agent"))
    command(thread, "/undo", "no")
    assert listed(asked(thread), "a save of yours") == ["a.txt"]


def test_a_write_over_unsaved_edits_in_a_file_that_is_not_utf8_is_told(lab, file, thread):
    file.write_bytes("café\n".encode("latin-1"))
    thread.editor.buffers.held[file] = "café\ntyped\n"
    work(lab, thread, read("a.txt"), write("a.txt", "new\n"))
    assert "unsaved edits" in thread.updates().notices[0]


def test_an_undo_says_if_the_editor_does_not_tell_of_unsaved_edits(lab, file, thread):
    work(lab, thread, edit("a.txt", "line 1.", "agent"))
    thread.editor.buffers.silent = True
    command(thread, "/undo", "no")
    assert "could be checked for unsaved edits" in asked(thread)


IMAGES = "for n in 1 2 3; do head -c 9 /dev/zero > $n.png; done"


def reads_of_editor(thread):
    return sum(message.get("method") == "fs/read_text_file" for message in thread.editor.messages)


def test_an_undo_of_binary_files_waits_only_once_for_a_silent_editor(lab, thread):
    work(lab, thread, bash(IMAGES))
    thread.editor.buffers.silent = True
    command(thread, "/undo", "no")
    assert reads_of_editor(thread) == 1
    assert "could be checked for unsaved edits" in asked(thread)


def test_a_command_that_names_binary_files_waits_only_once_for_a_silent_editor(lab, thread):
    work(lab, thread, bash(IMAGES))
    thread.editor.buffers.silent = True
    work(lab, thread, bash("rm *.png"))
    assert reads_of_editor(thread) == 1


def test_a_journal_that_is_deleted_in_a_turn_leaves_a_gap(lab, file, thread):
    def delete():
        shutil.rmtree(next(lab.home.glob("**/journal/journal.sqlite")).parent)

    work(lab, thread, edit("a.txt", "line 1.", "agent"), delete, write("b.txt", "b\n"))
    assert "no full record" in command(thread, "/undo").text


def test_an_undo_that_is_cancelled_too_late_says_what_it_did(lab, thread):
    work(lab, thread, bash("seq 600 | xargs touch"))
    thread.editor.answer = choose("yes")
    turn = thread.start("/undo")
    while (lab.project / "99").exists():
        time.sleep(0.001)
    thread.cancel()
    turn.end()
    next_prompt(lab, thread)
    assert "Undid the last turn" in " ".join([turn.text, *thread.updates().notices])
    assert list(texts(lab.project)) == ["a.txt"]


def test_an_undo_names_what_its_commands_did_to_git(lab, file, thread):
    git(lab.project, "branch", "feature")
    work(lab, thread, edit("a.txt", "line 1.", "agent"), bash("git add -A; git branch -D feature"))
    answer = command(thread, "/undo").text
    assert listed(answer, "git's index") == ["a.txt"]
    assert "the branch `feature` was deleted" in answer


def test_the_model_is_told_again_what_it_was_told_with_a_prompt_that_is_undone(lab, file, thread):
    work(lab, thread, edit("a.txt", "line 1.", "agent"))
    command(thread, "/undo a.txt")
    told = next_prompt(lab, thread)
    command(thread, "/undo")
    assert "[" not in listed(asked(thread), "The prompt was")[0]
    assert next_prompt(lab, thread) == told


def told_of_one_message(lab, thread, *calls):
    lab.script["all at once"] = [list(calls), "done"]
    thread.say("all at once")
    return [message.text for message in lab.model.requests[-1].messages if message.role == "tool"]


@pytest.mark.parametrize("flags", [(), ("--no-editor-files",)])
def test_a_command_sees_every_earlier_edit_of_its_message(lab, file, flags):
    edits = [edit("a.txt", "line 1.", "one"), edit("a.txt", "line 9.", "two"), write("new.txt", "three\n")]
    told = told_of_one_message(lab, start(lab, *flags), *edits, bash("cat a.txt new.txt"))
    assert told[-1] == lines(20, line1="one", line9="two") + "three\n"


def test_a_read_sees_a_file_that_its_message_has_made(lab, thread):
    told = told_of_one_message(lab, thread, write("new.txt", "one\n"), edit("new.txt", "one", "two"), read("new.txt"))
    assert told[-1] == "two\n"


def test_an_edit_that_fails_holds_up_no_command(lab, thread):
    told = told_of_one_message(lab, thread, *[edit("missing", "a", "b")] * 3, bash("echo ran"))
    assert told[-1] == "ran\n"


def test_an_edit_finds_a_file_that_an_earlier_command_of_its_message_makes(lab, thread):
    told_of_one_message(lab, thread, bash("cp a.txt b.txt"), edit("b.txt", "line 1.", "one"))
    assert texts(lab.project)["b.txt"] == lines(20, line1="one")
