"""/diff, /undo, /redo and /fork, as an editor's user types them."""

import stat
import time

import pytest

from acptree.project.spans import AFTERMATH_SECONDS
from tests.support.editor import ZED, Refusal, Thread
from tests.support.fakes.atomic.rig import AtomicRig
from tests.support.lab import assert_gone
from tests.support.projects import bash, command, contents, edit, git, in_journal, repository, start, work, write


def stores(lab):
    return list(lab.home.glob("**/journal"))


def prompts_seen(lab, thread):
    """The earlier prompts that the model is given with a further one."""
    lab.script[probe := f"probe {len(lab.model.requests)}."] = ["fine"]
    thread.say(probe)
    return [message.text for message in lab.model.requests[-1].messages if message.role == "user"][:-1]


def test_every_engines_turn_is_shown_undone_and_redone_after_reopening(rig):
    project = repository(rig.lab.project, {"kept": "kept\n", "changed": "old\n", "gone": "gone\n"})
    (project / "kept").write_text("staged\n")
    git(project, "add", "kept")
    (project / "changed").write_text("unstaged\n")
    before = contents(project)
    inside = contents(project / ".git")
    editor = rig.editor()
    thread = editor.new()
    thread.say(rig.runs("echo more >> changed; rm gone; mkdir -p a/b; echo new > a/b/new"))
    after = contents(project)
    thread.close()
    thread = editor.load(thread.id)

    cards = command(thread, "/diff").updates.tools
    assert {(card["title"], each.get("oldText"), each["newText"]) for card in cards for each in card["content"]} == {
        ("changed", "unstaged\n", "unstaged\nmore\n"),
        ("gone (deleted)", "gone\n", ""),
        ("a/b/new", None, "new\n"),
    }
    assert command(thread, "/undo", "no").text == "Nothing was undone."
    assert contents(project) == after
    assert "a/b/new" in str(editor.question()["params"]["toolCall"]["content"])
    command(thread, "/undo")
    assert contents(project) == before
    assert not (project / "a").exists()
    command(thread, "/redo")
    assert contents(project) == after
    assert contents(project / ".git") == inside
    assert "nothing to redo" in command(thread, "/redo").text

    [store] = stores(rig.lab)
    assert stat.S_IMODE(store.stat().st_mode) == 0o700
    thread.request("session/delete").result()
    assert in_journal(rig.lab, "SELECT * FROM turns") + in_journal(rig.lab, "SELECT * FROM contents") == []


def test_the_model_never_sees_an_undone_turn_and_pi_keeps_it(lab, version):
    thread = start(lab, version=version)
    lab.script["first"] = ["one"]
    lab.script["second"] = [[write("a.txt", "a\n")], "two"]
    thread.say("first")
    assert stores(lab) == []
    thread.say("second")
    command(thread, "/undo")
    assert contents(lab.project) == {}
    command(thread, "/redo")
    assert prompts_seen(lab, thread) == ["first", "second"]
    command(thread, "/undo 2")
    thread.close()
    thread = thread.editor.load(thread.id)
    assert thread.history.said("user_message") == ["first"]
    assert contents(lab.project) == {}
    assert prompts_seen(lab, thread) == ["first"]
    assert '"second"' in next(lab.agent_folder.glob("sessions/*/*.jsonl")).read_text()
    assert "takes a number of turns" in thread.say("/undo all").error.message


def test_other_engines_are_told_once_what_was_undone(lab):
    rig = AtomicRig(lab)
    repository(lab.project, {"a": "a\n"})
    thread = rig.editor().new()
    thread.say(rig.runs("echo b > a"))
    command(thread, "/undo")
    for _ in range(2):
        thread.say(rig.answers("fine"))
    said = [message.text for message in lab.model.requests[-1].messages if message.role == "user"]
    assert ["The user has undone the last turn" in text for text in said] == [False, True, False]


def test_what_the_user_does_before_during_and_after_a_turn_stays(lab):
    project = repository(lab.project, dict.fromkeys(("later", "typed", "meanwhile", "plain"), "one\n"))
    thread = start(lab)
    thread.editor.buffers.held[project / "typed"] = "one\ntyped\n"

    def meanwhile(request):
        thread.wait(lambda updates: [card["status"] for card in updates.tools] == ["completed"] * 3)
        time.sleep(0.1)  # A file's times come from a coarse clock.
        (project / "meanwhile").write_text("the user's\n")
        return "done"

    lab.script["task"] = [*([edit(name, "one", "1")] for name in ("later", "typed", "plain")), meanwhile]
    thread.say("task")
    command(thread, "/diff")
    (project / "later").write_text("1\nthe user's\n")
    text = command(thread, "/undo").text
    assert {name: data.decode() for name, (data, _) in contents(project).items()} == {
        "later": "1\nthe user's\n",
        "typed": "one\ntyped\n",
        "meanwhile": "the user's\n",
        "plain": "one\n",
    }
    assert "changed the same lines, or those next to them:\n\n```\nlater\n" in text


def killed_after(lab, script):
    """A thread whose adapter was killed during a command that had run `script`."""
    thread = start(lab)
    lab.script["task"] = [[bash(f"{script}; echo $$ > pid; sleep 60")]]
    thread.start("task")
    job = lab.process_in("pid")
    thread.editor.adapter.kill()
    assert_gone([job])
    return thread


def test_a_turn_in_which_the_adapter_was_killed_can_be_undone(lab):
    before = contents(repository(lab.project, {"a": "a\n"}))
    thread = killed_after(lab, "echo b > a")
    command(lab.editor("pi", "--no-spare").load(thread.id), "/undo")
    assert contents(lab.project) == before


def test_what_a_killed_command_deleted_comes_back_although_its_folder_has_changed_since(lab):
    repository(lab.project, {"a": "a\n"})
    notes = lab.write(lab.project / "notes", "mine\n")
    thread = killed_after(lab, "rm notes")
    time.sleep(AFTERMATH_SECONDS + 0.1)
    later = lab.write(lab.project / "later", "mine too\n")
    command(lab.editor("pi", "--no-spare").load(thread.id), "/undo")
    assert (notes.read_text(), later.read_text()) == ("mine\n", "mine too\n")


def test_a_damaged_index_costs_a_notice_and_the_users_own_undo_wins(lab):
    lab.extension('pi.registerCommand("undo", { handler: async (_argument, ctx) => ctx.ui.notify("mine") });')
    repository(lab.project, {"a": "a\n", ".gitignore": "build/\n"})
    (lab.project / "build").mkdir()
    (lab.project / ".git/index").write_text("damaged" * 20)
    thread = start(lab)
    assert [card["status"] for card in work(lab, thread, bash("echo b > a"), bash("true"))] == ["completed"] * 2
    [notice] = thread.updates().notices
    assert "index file corrupt" in notice
    assert command(thread, "/undo").text == "mine"


def test_checkpoints_can_be_turned_off(lab):
    thread = start(lab, "--no-checkpoints")
    work(lab, thread, write("a", "a\n"))
    assert {"diff", "undo", "redo"} & set(thread.commands) == set()
    assert [in_journal(lab, f"SELECT * FROM {table}") for table in ("turns", "contents", "copies")] == [[], [], []]


def test_a_thread_is_forked_by_command_and_at_a_message(lab):
    editor = lab.editor("pi", "--no-spare", capabilities={**ZED, "session": {"cursors": {}}})
    thread = editor.new()
    for prompt in ("first", "second"):
        lab.script[prompt] = ["fine"]
        thread.say(prompt)
    thread.choose("mode", "plan")
    command(thread, "/fork Another way")
    [copy] = (row["sessionId"] for row in editor.threads() if row["title"] == "Another way")
    copy = editor.load(copy)
    assert prompts_seen(lab, copy) == ["first", "second"]
    assert copy.opened["modes"]["currentModeId"] == "plan"

    cursors = [update["cursorId"] for update in thread.updates().of("cursor_update")]
    assert [update["cursorId"] for update in copy.history.of("cursor_update")] == cursors
    for cursor, earlier in zip(cursors, ([], ["first"]), strict=True):
        opened = editor.open("session/fork", sessionId=thread.id, cursorId=cursor).result()
        assert prompts_seen(lab, Thread(editor, opened["sessionId"])) == earlier
    with pytest.raises(Refusal, match="has no cursor"):
        editor.open("session/fork", sessionId=thread.id, cursorId="other").result()
    assert prompts_seen(lab, thread) == ["first", "second"]
