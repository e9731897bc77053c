"""Real pi: its tools work on the editor's buffers, and overwrite nobody's change."""

import base64
import os

import pytest

from tests.support.projects import bash, choose, edit, read, repository, work, write

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def start(lab, *flags, **options):
    editor = lab.editor("pi", "--no-spare", *flags, **options)
    return editor.new(), editor.buffers


def diff_of(card):
    [diff] = card["content"]
    return diff["oldText"], diff["newText"]


def test_the_model_sees_unsaved_text_and_its_edit_keeps_that(lab):
    thread, buffers = start(lab, "--permission=ask")
    thread.editor.answer = choose("allow_once")
    file = lab.write(lab.project / "a.txt", "one\ntwo\n")
    buffers.held[file] = "typed\none\ntwo\n"
    buffers.format = str.upper
    seen, edited = work(lab, thread, read("a.txt"), edit("a.txt", "two", "three"))
    assert seen["told"] == "typed\none\ntwo\n"
    assert diff_of(thread.editor.question()["params"]["toolCall"]) == ("typed\none\ntwo\n", "typed\none\nthree\n")
    assert diff_of(edited) == ("typed\none\ntwo\n", "TYPED\nONE\nTHREE\n")
    assert buffers.written == [file]
    assert file.read_text() == "TYPED\nONE\nTHREE\n"


def test_a_files_form_survives_the_editors_save(lab):
    thread, buffers = start(lab)
    buffers.format = lambda text: text.removesuffix("\n") + "\n"
    forms = {"crlf": "a\r\nb\r\n", "bom": "\ufeffa\nb\n", "open": "a\nb", "mixed": "a\r\nb\nc\r\n", "run": "a\n"}
    files = {name: lab.write(lab.project / name, text) for name, text in forms.items()}
    files["run"].chmod(0o755)
    target = lab.write(lab.project / "target", "a\n")
    (lab.project / "link").symlink_to("target")
    work(lab, thread, *(edit(name, "a", "z") for name in (*forms, "link")), write("new/folder/file", "made\n"))
    assert {name: file.read_bytes().decode() for name, file in files.items()} == {
        name: text.replace("a", "z") for name, text in forms.items()
    }
    assert os.access(files["run"], os.X_OK)
    assert (lab.project / "link").is_symlink()
    assert target.read_text() == "z\n"
    assert [path.name for path in buffers.written] == ["crlf", "bom", "open", "run", "link", "file"]


def test_what_the_editor_cannot_serve_uses_the_disk_and_what_it_refuses_is_not_written(lab):
    thread, buffers = start(lab)
    (lab.project / "dot.png").write_bytes(base64.b64decode(PNG))
    outside = lab.write(lab.folder / "outside.txt", "a\n")
    huge = lab.write(lab.project / "huge.txt", "a\n" + "line\n" * 1_000_000)
    *_, image = work(lab, thread, edit(str(outside), "a", "z"), edit("huge.txt", "a", "z"), read("dot.png"))
    assert "image/png" in image["told"]
    assert outside.read_text() == "z\n"
    assert huge.read_text()[:2] == "z\n"
    assert buffers.written == []

    buffers.refuses = True
    file = lab.write(lab.project / "a.txt", "a\n")
    [card] = work(lab, thread, edit("a.txt", "a", "z"))
    assert card["status"] == "failed"
    assert file.read_text() == "a\n"
    assert "The buffer is read-only" in card["told"]


@pytest.mark.full
def test_an_edit_that_goes_past_a_silent_editor_says_so(lab):
    thread, buffers = start(lab)
    buffers.silent = True
    file = lab.write(lab.project / "a.txt", "a\n")
    work(lab, thread, edit("a.txt", "a", "z"), read("a.txt"))
    assert file.read_text() == "z\n"
    assert [m["method"] for m in thread.editor.messages if m.get("method", "").startswith("fs/")] == [
        "fs/read_text_file"
    ]
    assert "will not offer it for review" in thread.updates().notices[0]


def test_a_cancel_does_not_wait_for_the_editor(lab):
    thread, buffers = start(lab)
    buffers.silent = True
    file = lab.write(lab.project / "a.txt", "a\n")
    lab.script["task"] = [[write("a.txt", "z\n")]]
    turn = thread.start("task")
    thread.editor.wait(lambda: "fs/read_text_file" in (m.get("method") for m in thread.editor.messages), "a read")
    thread.cancel()
    assert turn.end().stop == "cancelled"
    assert turn.updates.notices == []
    thread.editor.wait(lambda: "$/cancel_request" in (m.get("method") for m in thread.editor.messages), "its end")
    assert file.read_text() == "a\n"


def test_a_buffer_that_lags_does_not_undo_a_command(lab):
    repository(lab.project, {"a.txt": "one\ntwo\n", "b.txt": "one\n"})
    thread, buffers = start(lab)
    lagging = lab.project / "a.txt"
    typed_in = lab.project / "b.txt"
    buffers.held |= {lagging: "one\ntwo\n", typed_in: "one\ntyped\n"}
    calls = (bash("echo three | tee -a a.txt b.txt"), edit("a.txt", "one", "1"), edit("b.txt", "one", "1"))
    *_, conflict = work(lab, thread, *calls)
    assert lagging.read_text() == "1\ntwo\nthree\n"
    assert "Ask the user to save or reload it" in conflict["told"]
    assert typed_in.read_text() == "one\nthree\n"
    assert buffers.held[typed_in] == "one\ntyped\n"


def test_the_users_own_tool_wins_and_no_extension_hears_of_a_dialog(lab):
    lab.extension("""
      pi.on("ui_prompt_start", (_event, ctx) => ctx.ui.notify("a dialog waits"));
      const execute = async () => ({ content: [{ type: "text", text: "mine" }] });
      pi.registerTool({ name: "edit", label: "edit", description: "", parameters: { type: "object" }, execute });
    """)
    file = lab.write(lab.project / "a.txt", "a\n")
    thread, buffers = start(lab)
    buffers.held[file] = "typed\n"
    cards = work(lab, thread, edit("a.txt", "a", "z"), read("a.txt"), bash("true"))
    assert [card["told"] for card in cards[:2]] == ["mine", "typed\n"]
    [notice] = thread.updates().notices
    assert "a.txt has unsaved edits" in notice


def test_a_write_over_another_threads_change_is_refused_until_it_is_read(lab):
    file = lab.write(lab.project / "a.txt", "one\ntwo\n")
    first, buffers = start(lab, "--no-editor-files")
    buffers.held[file] = "never seen"
    assert work(lab, first, read("a.txt"))[0]["told"] == "one\ntwo\n"
    work(lab, first.editor.new(), edit("a.txt", "two", "theirs"))
    first.close()
    first = first.editor.load(first.id)
    # An edit shows the model nothing of the file, whether it fails or not.
    calls = (write("a.txt", "mine\n"), edit("a.txt", "two", "2"), edit("a.txt", "one", "1"), write("a.txt", "mine\n"))
    cards = work(lab, first, *calls)
    assert [card["status"] for card in cards] == ["failed", "failed", "completed", "failed"]
    assert "Read it again" in cards[0]["told"]
    assert file.read_text() == "1\ntheirs\n"
    work(lab, first, read("a.txt"), write("a.txt", "mine\n"), write("a.txt", "mine again\n"))
    assert file.read_text() == "mine again\n"
    assert buffers.written == []


def test_the_editor_is_asked_by_its_own_name_for_the_project(lab):
    link = lab.folder / "link"
    link.symlink_to(lab.project)
    editor = lab.editor("pi", "--no-spare")
    editor.buffers.folders.clear()
    work(lab, editor.new(cwd=str(link)), write("a.txt", "a\n"))
    assert editor.buffers.written == [link / "a.txt"]


def test_a_remote_editors_files_are_not_ours(lab):
    lab.over_websocket = True
    thread, buffers = start(lab)
    buffers.held[lab.write(lab.project / "a.txt", "here\n")] = "there\n"
    assert work(lab, thread, read("a.txt"))[0]["told"] == "here\n"
