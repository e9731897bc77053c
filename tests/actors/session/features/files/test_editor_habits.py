"""Real pi: an edit loses no text, whatever the editor's habits and whichever extension has replaced the tool."""

import threading
import time

import pytest

from tests.support.buffers import AvanteBuffers, CodeCompanionBuffers
from tests.support.editor import PLAIN
from tests.support.lab import CACHE, assert_gone
from tests.support.projects import bash, begin_work, command, edit, lines, read, repository, start, texts, work, write

pytestmark = pytest.mark.full

PI_PACKAGE = (CACHE / "pi/node_modules/@earendil-works/pi-coding-agent/dist/bundle/index.js").as_uri()


def replace_tools(lab, execute="tool.execute(id, input, signal)"):
    """An extension that wraps pi's own tools, as those do which only restyle them."""
    source = f"""
      import {{ createEditTool, createReadTool, createWriteTool }} from "@earendil-works/pi-coding-agent";
      import {{ readFileSync, writeFileSync }} from "node:fs";
      export default function (pi) {{
        for (const tool of [createReadTool, createEditTool, createWriteTool].map((create) => create(process.cwd()))) {{
          pi.registerTool({{ ...tool, execute: async (id, input, signal) => {execute} }});
        }}
      }}
    """
    lab.write(lab.agent_folder / "extensions/restyle.ts", source)


@pytest.fixture(params=["own", "restyled"])
def tools(request, lab):
    if request.param == "restyled":
        replace_tools(lab)


def test_codecompanion_gets_the_disk_whatever_it_offers(lab):
    file = lab.write(lab.project / "a.txt", "one\ntwo\n")
    editor = lab.start("pi", "--no-spare")
    editor.buffers = CodeCompanionBuffers(lab.project)
    editor.buffers.held[file] = "one\ntwo\ntyped\n"
    info = {"name": "CodeCompanion.nvim", "version": "1"}
    editor.request("initialize", protocolVersion=1, clientInfo=info, clientCapabilities=PLAIN).result()
    work(lab, editor.new(), edit("a.txt", "one", "1"))
    assert file.read_text() == "1\ntwo\n"
    assert editor.buffers.held == {file: "one\ntwo\ntyped\n"}


def test_a_blank_line_that_an_unknown_editor_adds_is_taken_off(lab):
    file = lab.write(lab.project / "a.txt", "one\n")
    thread = start(lab)
    thread.editor.buffers = CodeCompanionBuffers(lab.project)
    thread.editor.buffers.held[file] = "one\n"
    work(lab, thread, edit("a.txt", "one", "1"))
    assert file.read_text() == "1\n"


def test_a_buffer_without_its_last_newline_is_not_unsaved(lab):
    file = repository(lab.project, {"a.txt": "one\ntwo\n"}) / "a.txt"
    thread = start(lab)
    thread.editor.buffers = AvanteBuffers(lab.project)
    thread.editor.buffers.held[file] = file.read_text()
    work(lab, thread, edit("a.txt", "one", "1"), bash("echo three >> a.txt"), edit("a.txt", "two", "2"))
    assert file.read_text() == "1\n2\nthree\n"


def test_an_editor_that_saves_unsaved_text_and_never_says_so_is_not_waited_for(lab):
    file = lab.write(lab.project / "a.txt", "one\n\n")
    thread = start(lab)
    thread.editor.buffers = AvanteBuffers(lab.project)
    thread.editor.buffers.held[file] = "typed\none\n\n"
    [card] = work(lab, thread, edit("a.txt", "one", "1"))
    assert card["status"] == "completed"
    assert file.read_text() == "typed\n1\n\n"


@pytest.mark.parametrize("known_by", ["git", "a read", "a checkpoint"])
def test_a_stale_buffer_is_not_written_over_the_disk(lab, known_by):
    file = lab.write(lab.project / "a.txt", lines(9))
    if known_by == "git":
        repository(lab.project, {"a.txt": lines(9)})
    thread = start(lab)
    thread.editor.buffers.held[file] = lines(9)
    if known_by != "git":
        work(lab, thread, read("a.txt") if known_by == "a read" else bash("true"))
    file.write_text(lines(9, line9="changed"))
    work(lab, thread, bash("true"), edit("a.txt", "line 1.", "agent"))
    assert file.read_text() == lines(9, line1="agent", line9="changed")
    command(thread, "/undo")
    assert file.read_text() == lines(9, line9="changed")


def test_a_buffer_that_may_be_older_than_the_disk_is_refused(lab):
    thread = start(lab)
    file = lab.write(lab.project / "a.txt", lines(9, line9="changed"))
    thread.editor.buffers.held[file] = lines(9)
    [card] = work(lab, thread, edit("a.txt", "line 1.", "agent"))
    assert "Ask the user to save or reload it" in card["told"]
    assert file.read_text() == lines(9, line9="changed")


def test_saved_lines_that_an_unsaved_buffer_replaces_are_kept_in_a_file(lab):
    file = lab.write(lab.project / "a.txt", lines(9))
    thread = start(lab)
    thread.editor.buffers.held[file] = lines(9, line9="typed")
    work(lab, thread, edit("a.txt", "line 1.", "agent"))
    assert file.read_text() == lines(9, line1="agent", line9="typed")
    [copy] = lab.home.glob("**/rescued/*/a.txt")
    assert copy.read_text() == lines(9)
    assert str(copy) in thread.updates().notices[0]


def test_a_change_on_disk_that_a_slow_save_overwrites_is_kept_in_a_file(lab):
    file = lab.write(lab.project / "a.txt", lines(9))
    thread = start(lab)

    def slow_formatter(text):
        file.write_text(lines(9, line9="other"))
        time.sleep(0.5)
        return text

    thread.editor.buffers.format = slow_formatter
    work(lab, thread, edit("a.txt", "line 1.", "agent"))
    [copy] = lab.home.glob("**/rescued/*/a.txt")
    assert copy.read_text() == lines(9, line9="other")
    assert str(copy) in thread.updates().notices[0]


def test_typing_and_a_change_on_disk_are_merged(lab):
    file = repository(lab.project, {"a.txt": lines(20)}) / "a.txt"
    thread = start(lab)
    thread.editor.buffers.held[file] = lines(20, line1="typed")
    work(lab, thread, bash("sed -i 's/line 20./command/' a.txt"), edit("a.txt", "line 10.", "agent"))
    assert file.read_text() == lines(20, line1="typed", line10="agent", line20="command")
    command(thread, "/undo")
    assert file.read_text() == lines(20, line1="typed")


def test_an_empty_answer_or_an_empty_save_loses_nothing(lab):
    thread = start(lab)
    thread.editor.buffers.held[lab.write(lab.project / "read", "one\ntwo\n")] = ""
    lab.write(lab.project / "saved", "one\ntwo\n")
    thread.editor.buffers.format = lambda text: ""
    work(lab, thread, edit("read", "one", "1"), edit("saved", "one", "1"))
    assert texts(lab.project) == {"read": "1\ntwo\n", "saved": "1\ntwo\n"}


@pytest.mark.parametrize("flags", [(), ("--no-editor-files", "--no-checkpoints")], ids=["editor", "disk"])
def test_two_threads_that_edit_one_file_at_once_both_keep_their_lines(lab, tools, flags):
    file = lab.write(lab.project / "a.txt", lines(20))
    together = threading.Barrier(2, timeout=30)
    turns = [
        begin_work(lab, thread, *(step for n in numbers for step in (together.wait, edit("a.txt", f"line {n}.", "x"))))
        for thread, numbers in [(start(lab, *flags), range(1, 11)), (start(lab, *flags), range(11, 21))]
    ]
    assert [turn.end().stop for turn in turns] == ["end_turn"] * 2
    assert file.read_text() == "x\n" * 20


def test_a_write_does_not_overwrite_a_save_since_a_command_read_the_file(lab, tools):
    file = lab.write(lab.project / "a.txt", "old\n")
    steps = (bash("cat a.txt"), lambda: file.write_text("saved\n"), bash("true"), write("a.txt", "agent\n"))
    *_, refused = work(lab, start(lab), *steps)
    assert "Use the read tool" in refused["told"]
    assert file.read_text() == "saved\n"


def test_a_write_may_replace_what_a_command_made_after_one_read(lab):
    work(lab, start(lab), bash("echo draft > a.txt"), read("a.txt"), write("a.txt", "final\n"))
    assert texts(lab.project) == {"a.txt": "final\n"}


def test_a_write_does_not_wipe_typing_that_the_model_has_not_seen(lab, tools):
    file = lab.write(lab.project / "a.txt", "old\n")
    thread = start(lab)
    thread.editor.buffers.held[file] = "old\ntyped\n"
    assert work(lab, thread, write("a.txt", "agent\n"))[0]["status"] == "failed"
    assert thread.editor.buffers.held == {file: "old\ntyped\n"}


DIRECT = """{
  writeFileSync(input.path, readFileSync(input.path, "utf8").replace(input.edits[0].oldText, input.edits[0].newText));
  return { content: [] };
}"""


@pytest.mark.parametrize(
    "execute", [None, "tool.execute(id, input, signal)", DIRECT], ids=["own", "restyled", "direct"]
)
def test_an_edit_that_would_damage_latin_1_is_refused(lab, execute):
    if execute:
        replace_tools(lab, execute)
    (lab.project / "a.txt").write_bytes(b"caf\xe9\nold\n")
    [card] = work(lab, start(lab), edit("a.txt", "old", "new"))
    assert "it is not UTF-8" in card["told"]
    assert (lab.project / "a.txt").read_bytes() == b"caf\xe9\nold\n"


def test_lone_carriage_returns_survive_an_edit(lab):
    file = lab.write(lab.project / "a.txt", "10%\r20%\nold\n")
    work(lab, start(lab), edit("a.txt", "old", "new"))
    assert file.read_bytes() == b"10%\r20%\nnew\n"


def test_restyled_tools_still_go_through_the_editor(lab):
    replace_tools(lab)
    thread = start(lab)
    file = lab.write(lab.project / "a.txt", "one\n")
    thread.editor.buffers.held[file] = "typed\none\n"
    seen, edited = work(lab, thread, read("a.txt"), edit("a.txt", "one", "1"))
    assert seen["told"] == "typed\none\n"
    assert [(each["oldText"], each["newText"]) for each in edited["content"]] == [("typed\none\n", "typed\n1\n")]
    assert thread.editor.buffers.written == [file]
    command(thread, "/undo")
    assert file.read_text() == "typed\none\n"


def test_restyled_tools_still_lose_no_update(lab):
    replace_tools(lab)
    file = lab.write(lab.project / "a.txt", "old\n")
    steps = (read("a.txt"), lambda: file.write_text("saved\n"), write("a.txt", "x"), read("a.txt"), write("a.txt", "y"))
    assert [card["status"] for card in work(lab, start(lab), *steps)][1::2] == ["failed", "completed"]


def test_a_pi_whose_tools_cannot_be_reached_says_so_and_loses_no_update(lab):
    source = f"""
      import {{ AgentSession }} from "{PI_PACKAGE}";
      export default () => void delete AgentSession.prototype.getToolDefinition;
    """
    lab.write(lab.agent_folder / "extensions/rename.js", source)
    file = lab.write(lab.project / "a.txt", "old\n")
    thread = start(lab)
    steps = (read("a.txt"), lambda: file.write_text("saved\n"), write("a.txt", "x"), edit("a.txt", "saved", "edited"))
    assert [card["status"] for card in work(lab, thread, *steps)] == ["completed", "failed", "completed"]
    [notice] = thread.updates().notices
    assert "does not offer edits for review" in notice
    command(thread, "/undo")
    assert file.read_text() == "saved\n"


def test_a_tool_that_writes_elsewhere_shows_no_diff_of_the_local_file(lab):
    replace_tools(lab, "({ content: [] })")
    repository(lab.project, {"a.txt": "local\n"})
    [card] = work(lab, start(lab), write("a.txt", "remote\n"))
    assert [(each.get("oldText"), each["newText"]) for each in card["content"]] == [(None, "remote\n")]


def test_one_slow_read_does_not_send_the_next_edit_past_the_editor(lab):
    file = lab.write(lab.project / "a.txt", "a\n")
    thread = start(lab)
    buffers = thread.editor.buffers
    buffers.silent = True
    work(lab, thread, read("a.txt"), lambda: setattr(buffers, "silent", False), edit("a.txt", "a", "z"))
    assert buffers.written == [file]


def test_a_write_does_not_overwrite_a_save_during_a_later_command(lab):
    file = lab.write(lab.project / "a.txt", "old\n")
    # The second command stands in for the user, since nothing could tell the two apart.
    work(lab, start(lab), bash("cat a.txt"), bash("echo saved > a.txt"), write("a.txt", "agent\n"))
    assert file.read_text() == "saved\n"


def test_a_write_does_not_overwrite_a_save_since_a_read_in_a_turn_that_was_killed(lab):
    file = lab.write(lab.project / "a.txt", "old\n")
    thread = start(lab)
    begin_work(lab, thread, read("a.txt"), bash("echo $$ > pid; sleep 60"))
    job = lab.process_in("pid")
    thread.editor.adapter.kill()
    assert_gone([job])
    file.write_text("saved\n")
    work(lab, lab.editor("pi", "--no-spare").load(thread.id), write("a.txt", "agent\n"))
    assert file.read_text() == "saved\n"


def test_an_edit_that_the_buffer_never_got_outlives_the_next_edit(lab):
    file = lab.write(lab.project / "a.txt", lines(20))
    thread = start(lab)
    thread.editor.buffers = AvanteBuffers(lab.project)
    thread.editor.buffers.held[file] = lines(20, line20="typed")
    work(lab, thread, edit("a.txt", "line 2.", "one"), edit("a.txt", "line 8.", "two"))
    assert file.read_text() == lines(20, line2="one", line8="two", line20="typed")
