"""Undo in real claude-agent-acp, codex-acp and opencode, whose tools do not wait for us."""

import json
import time

import pytest

from acptree.conformance.model import Call
from acptree.conformance.profile import load_profile
from tests.support.agents import Agent, answering
from tests.support.buffers import Buffers
from tests.support.lab import CACHE
from tests.support.projects import asked, command, contents, lines, listed, repository

pytestmark = [pytest.mark.full, pytest.mark.offline]

TEXT = "1\n2\n3\n4\n5\n"
MINE = lines(5) + "mine\n"


def thread_of(lab, name, files):
    path = f"{CACHE}/agents/node_modules/.bin:{lab.env['PATH']}"
    lab.env |= {**load_profile(name).prepare(lab.home, lab.model.url), "PATH": path}
    repository(lab.project, files)
    editor = lab.editor(name)
    editor.problems = editor.faults.copy  # What the agent adds to the schema is passed on.
    thread = editor.new()
    mode = {"claude": "acceptEdits", "codex": "agent-full-access"}[name]
    thread.request("session/set_mode", modeId=mode).result()
    return thread


def shell(name, text):
    return [load_profile(name).tools["shell"].call(COMMAND=text)]


def test_a_save_before_a_command_of_codex_outlives_the_undo_of_that_command(lab):
    thread = thread_of(lab, "codex", {"a.txt": TEXT, "src/deep/b.txt": TEXT})

    def after_a_save(_):
        lab.write(lab.project / "a.txt", TEXT.replace("5", "mine"))
        time.sleep(3)
        return shell("codex", "sed -i s/1/one/ a.txt && mv src lib")

    before = contents(lab.project)
    lab.script["work"] = [after_a_save, "done"]
    thread.say("work")
    assert (lab.project / "lib").exists()
    command(thread, "/undo")
    assert contents(lab.project) == {**before, "a.txt": (TEXT.replace("5", "mine").encode(), False)}


def test_what_a_patch_of_codex_deletes_or_moves_is_its_edit(lab):
    thread = thread_of(lab, "codex", {"a.txt": TEXT, "b.txt": "b\n"})
    patch = "*** Delete File: b.txt\n*** Update File: a.txt\n*** Move to: c.txt\n@@\n-2\n+two"
    before = contents(lab.project)
    lab.script["work"] = [shell("codex", f"apply_patch <<'END'\n*** Begin Patch\n{patch}\n*** End Patch\nEND"), "done"]
    thread.say("work")
    command(thread, "/undo")
    assert listed(asked(thread), "The agent's edits") == ["a.txt", "b.txt", "c.txt (to be removed)"]
    assert contents(lab.project) == before


def test_edits_that_claude_reports_inexactly_are_undone_exactly(lab):
    edits = {"emptied": ("only\n", "only\n", ""), "ended": ("p\nq", "q", "Q\n"), "tabs": ("{\n\tx\n}\n", "\tx", "y")}
    thread = thread_of(lab, "claude", {name: text for name, (text, _, _) in edits.items()})
    replies = []
    for name, (_, old, new) in edits.items():
        file = {"file_path": str(lab.project / name)}
        replies += [[Call("Read", file)], [Call("Edit", {**file, "old_string": old, "new_string": new})]]
    before = contents(lab.project)
    lab.script["work"] = [*replies, "done"]
    thread.say("work")
    command(thread, "/undo")
    assert listed(asked(thread), "The agent's edits") == sorted(edits)
    assert contents(lab.project) == before


def test_files_that_claude_overwrites_in_an_ignored_folder_while_the_journal_is_busy_come_back(lab):
    thread = thread_of(lab, "claude", {".gitignore": "local/\n"})
    files = [lab.write(lab.project / f"local/{number}.txt", TEXT) for number in range(6)]
    reads = [Call("Read", {"file_path": str(file)}) for file in files]
    writes = [[Call("Write", {"file_path": str(file), "content": "new\n"})] for file in files]
    thread.editor.answer = allow_once
    lab.script["work"] = [reads, shell("claude", "mkdir gen && cd gen && seq 3000 | xargs touch"), *writes, "done"]
    thread.say("work")
    command(thread, "/undo")
    assert [file.read_text() for file in files] == [TEXT] * 6


def allow_once(question):
    [option] = [each["optionId"] for each in question["params"]["options"] if each["kind"] == "allow_once"]
    return {"outcome": {"outcome": "selected", "optionId": option}}


def test_a_file_that_codex_deletes_in_an_ignored_folder_comes_back(lab):
    thread = thread_of(lab, "codex", {".gitignore": "local/\n"})
    file = lab.write(lab.project / "local/a.txt", TEXT)
    patch = "*** Begin Patch\n*** Delete File: local/a.txt\n*** End Patch"
    lab.script["work"] = [shell("codex", f"apply_patch <<'END'\n{patch}\nEND"), "done"]
    thread.say("work")
    command(thread, "/undo")
    assert file.read_text() == TEXT


def test_a_command_that_codex_calls_a_search_is_undone(lab):
    thread = thread_of(lab, "codex", {"a.txt": TEXT})
    file = lab.write(lab.project / "notes.bak", TEXT)
    lab.script["work"] = [shell("codex", "find . -name '*.bak' -delete"), "done"]
    thread.say("work")
    assert not file.exists()
    command(thread, "/undo")
    assert file.read_text() == TEXT


def test_a_line_that_a_hook_of_claudes_removes_comes_back(lab):
    hook = {"matcher": "Edit", "hooks": [{"type": "command", "command": "sed -i /^import/d a.py"}]}
    thread = thread_of(lab, "claude", {".claude/settings.json": json.dumps({"hooks": {"PostToolUse": [hook]}})})
    file = lab.write(lab.project / "a.py", "import mine\n" + lines(30))
    named = {"file_path": str(file)}
    change = Call("Edit", {**named, "old_string": "line 20.", "new_string": "twenty"})
    lab.script["work"] = [[Call("Read", named)], [change], "done"]
    thread.say("work")
    assert file.read_text() == lines(30, line20="twenty")
    command(thread, "/undo")
    assert file.read_text() == "import mine\n" + lines(30)


def apply_patch(text):
    return shell("codex", f"apply_patch <<'END'\n*** Begin Patch\n{text}\n*** End Patch\nEND")


def opencode_thread(lab, files):
    lab.env |= load_profile("opencode").prepare(lab.home, lab.model.url)
    repository(lab.project, files)
    program = CACHE / "agents/node_modules/opencode-linux-x64/bin/opencode"
    editor = lab.editor("acp", "--", str(program), "acp", "--hostname", "127.0.0.1")
    editor.problems = editor.faults.copy
    editor.answer = allow_once
    return editor.new()


@pytest.mark.parametrize("how", ["codex-add", "codex-delete", "opencode-write"])
def test_an_undo_does_not_put_back_an_old_copy_of_an_ignored_file(lab, how):
    files = {".gitignore": "local/\n"}
    file = lab.project / "local/notes.txt"
    if how == "opencode-write":
        thread = opencode_thread(lab, files)
        first, second = ([Call("write", {"filePath": str(file), "content": text})] for text in ("one\n", "two\n"))
    else:
        thread = thread_of(lab, "codex", files)
        first = apply_patch("*** Add File: local/notes.txt\n+one")
        second = apply_patch(
            "*** Add File: local/notes.txt\n+two" if how == "codex-add" else "*** Delete File: local/notes.txt"
        )
    file.parent.mkdir()
    lab.script["work"] = [first, "done"]
    thread.say("work")
    time.sleep(1)
    file.write_text("one\nmine\n")
    time.sleep(2)
    lab.script["again"] = [second, "done"]
    thread.say("again")
    answer = command(thread, "/undo").updates.text
    assert listed(answer, "Not undone") or file.read_text() == "one\nmine\n", answer


def test_a_file_that_codex_moves_another_over_is_not_said_to_be_put_back(lab):
    thread = thread_of(lab, "codex", {"a": lines(5), ".gitignore": "local/\n"})
    file = lab.write(lab.project / "local/y", "mine\n")
    time.sleep(2.5)
    lab.script["work"] = [apply_patch("*** Update File: a\n*** Move to: local/y\n@@\n-line 2.\n+two"), "done"]
    thread.say("work")
    answer = command(thread, "/undo").updates.text
    assert "local/y" not in listed(answer, "Files put back") or file.read_text() == "mine\n", answer


def test_a_save_while_claude_waits_for_an_approval_is_not_its_next_calls(lab):
    thread = thread_of(lab, "claude", {"a": lines(5), "b": lines(5)})
    thread.request("session/set_mode", modeId="default").result()
    questions = []

    def approve(question):
        questions.append(question)
        if len(questions) == 1:
            time.sleep(1)
            (lab.project / "b").write_text(MINE)
            time.sleep(3)
        return allow_once(question)

    thread.editor.answer = approve
    lab.script["work"] = [[*shell("claude", "touch q"), *shell("claude", "sed -i s/1/x/ a")], "done"]
    thread.say("work")
    assert len(questions) == 2
    command(thread, "/undo")
    assert (lab.project / "b").read_text() == MINE, asked(thread)


def test_a_command_of_claudes_that_changes_a_file_with_unsaved_edits_gives_a_notice(lab):
    thread = thread_of(lab, "claude", {"a": lines(5)})
    thread.editor.buffers = Buffers(lab.project)
    thread.editor.buffers.held[lab.project / "a"] = MINE
    thread.editor.answer = allow_once
    lab.script["work"] = [shell("claude", "sed -i s/1/x/ a"), "done"]
    turn = thread.say("work")
    assert "line x." in (lab.project / "a").read_text()
    assert "has unsaved edits" in repr(list(turn.updates))


def test_the_work_of_opencodes_subagent_is_undone(lab):
    agent = Agent(lab, "opencode")
    project = repository(lab.project, {".gitignore": ".env\n"})
    lab.write(project / ".env", "KEY=1\n")
    thread = agent.editor().new()
    thread.editor.answer = answering("allow_once")
    lab.script["subtask one"] = [[agent.shell("rm .env; sleep 1")], "sub done"]
    time.sleep(1)
    agent.work(thread, agent.subagent("subtask one"))
    assert not (project / ".env").exists()
    command(thread, "/undo")
    assert (project / ".env").read_text() == "KEY=1\n"


def test_the_work_of_a_background_subagent_of_codex_is_undone(lab):
    agent = Agent(lab, "codex")
    project = repository(lab.project, {"a": TEXT})
    thread = agent.editor().new()
    thread.editor.answer = answering("allow_once")
    # The command's own pauses keep its work apart from the start of the subagent and from the end of the turn.
    lab.script["Help me"] = [[agent.shell("sleep 1; echo more >> a; sleep 1")], "helped"]
    agent.work(thread, Call("multi_agent_v1/spawn_agent", {"message": "Help me"}))
    assert (project / "a").read_text() == TEXT + "more\n"
    command(thread, "/undo")
    assert (project / "a").read_text() == TEXT
