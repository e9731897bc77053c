"""Real pi: threads that are stored, listed, loaded, named, forked and deleted."""

import json
import os
import subprocess

import pytest

from acptree.conformance.model import Call, Pause, Text, Thought
from tests.support.editor import Thread
from tests.support.lab import PI, assert_gone, eventually


def stored(lab, folder, number, cwd, *, name=None, newline="\n"):
    """A session file as pi writes it, last changed at the time `number`."""
    user = {"role": "user", "content": f"question {number}", "timestamp": 1}
    lines = [
        {"type": "session", "version": 3, "id": f"id{number}", "timestamp": "2026-01-01T00:00:00Z", "cwd": str(cwd)},
        {"type": "message", "id": "a", "parentId": None, "message": {"role": "system", "content": 'the "user"'}},
        {"type": "message", "id": "b", "parentId": "a", "message": user},
        *([{"type": "session_info", "id": "c", "parentId": "b", "name": name}] if name else []),
        {"type": "custom", "id": "d", "parentId": "c" if name else "b", "data": ["session_info", "x" * 100_000]},
    ]
    path = lab.write(folder / f"2026_id{number}.jsonl", "".join(json.dumps(line) + newline for line in lines))
    os.utime(path, (1_700_000_000 + number,) * 2)
    return path


def default_folder(lab):
    return lab.agent_folder / "sessions" / f"--{str(lab.project)[1:].replace('/', '-')}--"


def test_history_is_replayed_before_the_response_as_it_looked_live(lab, version):
    lab.write(lab.project / "a.txt", "one\ntwo\n")
    calls = [
        Call("edit", {"path": "a.txt", "edits": [{"oldText": "two", "newText": "2"}]}),
        Call("bash", {"command": "echo out; exit 4"}),
        Call("write", {"path": "b.txt", "content": "new\n"}),
    ]
    lab.script["work"] = [[Thought("hmm"), Text("On it."), *calls], "Done."]
    editor = lab.editor(version=version)
    thread = editor.new()
    thread.say("work")
    thread.say("some more words " * 30)
    live = thread.updates()
    assert thread.say("/compact").text.startswith("Compacted from")
    editor.close()

    loaded = lab.editor(version=version).load(thread.id)
    history = loaded.history
    assert [m for m in history.messages() if version == 2 or m[0] != "user_message"] == live.messages()
    assert history.said("user_message") == ["work", "some more words " * 30]
    assert history.tools == live.tools
    assert len(history.of("compaction_update")) == 1
    kinds = [update["sessionUpdate"].removesuffix("_chunk") for update in history if "cursorId" not in update]
    assert kinds[:3] == ["user_message", "agent_thought", "agent_message"]
    assert loaded.say("and now?").stop == "end_turn"


def test_resume_replays_nothing_and_a_prompt_alone_restores_a_thread(lab):
    first = lab.editor()
    thread = first.new()
    thread.say("the number is 42")
    first.close()

    second = lab.editor()
    second.open("session/resume", sessionId=thread.id).result()
    assert Thread(second, thread.id).updates().messages() == []
    second.close()

    assert Thread(lab.editor(), thread.id).say("which number?").text == "ok"
    assert lab.model.requests[-1].messages[1].text == "the number is 42"


def test_a_thread_that_pi_has_not_saved_reloads_empty_with_its_id_and_title(lab):
    first = lab.editor()
    thread = first.new()
    thread.request("session/set_title", title="Not begun").result()
    first.close()

    editor = lab.editor()
    assert [(row["sessionId"], row["title"]) for row in editor.threads()] == [(thread.id, "Not begun")]
    loaded = editor.load(thread.id)
    assert loaded.history.messages() == []
    loaded.say("hello")
    assert [(row["sessionId"], row["title"]) for row in editor.threads()] == [(thread.id, "Not begun")]


def test_loading_a_thread_in_mid_turn_shows_that_turn_once(lab, version):
    lab.script["work"] = [[Text("first"), Call("bash", {"command": "echo hi"})], [Text("second"), Pause()]]
    editor = lab.editor(version=version)
    thread = editor.new()
    thread.say("before")
    turn = thread.start("work")
    thread.wait(lambda updates: "second" in updates.text)
    history = editor.load(thread.id).history
    assert [text for _, _, text in history.messages()] == ["before", "ok", "work", "first", "second"]
    assert [tool["output"] for tool in history.tools] == ["hi\n"]
    thread.cancel()
    assert turn.end().stop == "cancelled"


def test_threads_run_side_by_side(lab):
    editor = lab.editor()
    calls = [editor.open("session/new") for _ in range(3)]
    threads = [Thread(editor, call.result()["sessionId"]) for call in calls]
    for number in range(3):
        meet = f"touch {number}; until [ -e 0 -a -e 1 -a -e 2 ]; do sleep 0.05; done"
        lab.script[f"thread {number}"] = [[Call("bash", {"command": meet})], f"answer {number}"]
    turns = [thread.start(f"thread {number}") for number, thread in enumerate(threads)]
    assert [turn.end().text for turn in turns] == ["answer 0", "answer 1", "answer 2"]


def test_the_list_is_paged_newest_first_and_has_threads_from_pis_terminal(lab):
    for number in range(60):
        stored(lab, default_folder(lab), number, lab.project, name="Named" if number == 59 else None)
    stored(lab, default_folder(lab), 99, "/another/project")
    lab.write(default_folder(lab) / "junk.jsonl", "not a session\n")
    lab.write(default_folder(lab) / "empty.jsonl", "")
    subprocess.run([PI, "-p", "made in a terminal"], cwd=lab.project, env=lab.env, input=b"", check=True)

    editor = lab.editor()
    first = editor.request("session/list", cwd=editor.cwd).result()
    second = editor.request("session/list", cwd=editor.cwd, cursor=first["nextCursor"]).result()
    assert len(first["sessions"]) == 50
    assert "nextCursor" not in second
    titles = [row["title"] for row in first["sessions"] + second["sessions"]]
    assert titles == ["made in a terminal", "Named", *(f"question {number}" for number in range(58, -1, -1))]
    assert second["sessions"][-1]["updatedAt"] == "2023-11-14T22:13:20.000+00:00"
    assert editor.threads()[1]["cwd"] == "/another/project"
    assert editor.threads(cwd="/no/such/project") == []
    assert editor.load(first["sessions"][0]["sessionId"]).history.text == "ok"


@pytest.mark.full
@pytest.mark.parametrize("way", ["variable", "setting", "argument"])
def test_a_custom_session_folder_is_used_though_it_mixes_projects(lab, way):
    folder = lab.home / "my sessions"
    stored(lab, folder, 1, lab.project, newline="\r\n")
    stored(lab, folder, 2, "/another/project")
    if way == "setting":
        lab.settings(sessionDir="~/my sessions")
    arguments = ["--", "--session-dir", str(folder)] if way == "argument" else []
    editor = lab.editor("pi", *arguments, env={"PI_CODING_AGENT_SESSION_DIR": str(folder)} if way == "variable" else {})
    thread = editor.new()
    thread.say("hello")
    assert [row["sessionId"] for row in editor.threads(cwd=editor.cwd)] == [thread.id, "id1"]
    assert editor.load("id1").history.said("user_message") == ["question 1"]


def test_a_listed_thread_in_a_projects_own_folder_can_be_named_and_deleted(lab):
    lab.write(lab.project / ".pi/settings.json", '{"sessionDir": "chats"}')
    file = stored(lab, lab.project / "chats", 1, lab.project)
    editor = lab.editor("pi", "--no-spare")
    assert [row["sessionId"] for row in editor.threads(cwd=editor.cwd)] == ["id1"]
    editor.request("session/set_title", sessionId="id1", title="Named").result()
    assert [row["title"] for row in editor.threads(cwd=editor.cwd)] == ["Named"]
    editor.request("session/delete", sessionId="id1").result()
    assert not file.exists()


def test_a_title_can_be_set_in_any_state_and_no_prompt_replaces_it(lab):
    editor = lab.editor("pi", "--no-spare")
    thread = editor.new()
    thread.say("first words")

    def rename(title):
        assert thread.request("session/set_title", title=title).result() == {"title": title}
        assert [row["title"] for row in editor.threads()] == [title]

    rename("While open")
    [pi] = lab.engines(editor)
    pi.kill()
    assert thread.say("hello").error
    rename("While down")
    thread.close()
    rename("While closed")
    assert lab.engines(editor) == []
    loaded = editor.load(thread.id)
    loaded.say("more words")
    assert loaded.history.said("user_message")[0] == "first words"
    assert loaded.updates().of("session_info_update")[-1]["title"] == "While closed"


def test_a_long_thread_in_pis_first_format_keeps_its_history_when_it_is_named(lab):
    said = ["question", "x" * 300_000]
    lines = [{"type": "session", "id": "old", "timestamp": "2026-01-01T00:00:00Z", "cwd": str(lab.project)}]
    lines += [{"type": "message", "message": {"role": "user", "content": text, "timestamp": 1}} for text in said]
    lab.write(default_folder(lab) / "2026_old.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
    editor = lab.editor("pi", "--no-spare")
    editor.request("session/set_title", sessionId="old", title="Named").result()
    assert [row["title"] for row in editor.threads()] == ["Named"]
    assert editor.load("old").history.said("user_message") == said


def test_a_fork_has_the_history_and_leaves_its_source_alone(lab):
    editor = lab.editor()
    thread = editor.new()
    thread.say("shared")
    fork = Thread(editor, editor.open("session/fork", sessionId=thread.id).result()["sessionId"])
    fork.say("only in the fork")
    assert fork.id != thread.id
    assert editor.load(fork.id).history.said("user_message") == ["shared", "only in the fork"]
    assert editor.load(thread.id).history.said("user_message") == ["shared"]


def test_close_needs_a_load_and_delete_removes_the_file(lab):
    editor = lab.editor("pi", "--no-spare")
    thread = editor.new()
    thread.say("hello")
    thread.close()
    assert thread.say("again").error.code == -32002
    editor.load(thread.id)
    engines = lab.engines(editor)
    assert thread.request("session/delete").result() == {}
    assert_gone(engines, seconds=0)
    assert list(lab.agent_folder.rglob("*.jsonl")) == []
    assert editor.threads() == []
    assert editor.start_load(thread.id).refusal().code == -32002


def test_a_thread_has_one_writer_and_a_dead_one_blocks_nobody(lab):
    owner = lab.editor("pi", "--no-spare")
    second = lab.editor()
    thread = owner.new()
    thread.say("hello")
    for method in ("session/load", "session/delete"):
        message = second.open(method, sessionId=thread.id).refusal().message
        assert thread.id in message
        assert str(owner.wire.process.pid) in message
    owner.wire.process.kill()
    owner.wire.process.wait()
    assert second.load(thread.id).history.text == "ok"


def test_a_thread_opens_only_in_its_own_project_however_that_is_spelt(lab):
    editor = lab.editor()
    thread = editor.new()
    thread.say("hello")
    (lab.folder / "link").symlink_to(lab.project)
    for _ in ("while open", "while closed"):
        assert str(lab.project) in editor.start_load(thread.id, cwd=str(lab.home)).refusal().message
        assert editor.load(thread.id, cwd=f"{lab.folder}/link/").history.text == "ok"
        thread.close()
    assert [row["cwd"] for row in editor.threads(cwd=f"{lab.folder}/link")] == [f"{lab.folder}/link"]


def test_a_file_cut_short_loads_and_a_ruined_one_is_named_and_left_alone(lab):
    editor = lab.editor()
    thread = editor.new()
    lab.script["work"] = [[Call("bash", {"command": "echo hi"})], "done"]
    thread.say("work")
    thread.close()
    [file] = lab.agent_folder.rglob("*.jsonl")
    file.write_bytes(file.read_bytes().partition(b'"toolResult"')[0])
    loaded = editor.load(thread.id)
    assert [tool["status"] for tool in loaded.history.tools] == ["failed"]
    assert loaded.say("go on").stop == "end_turn"
    loaded.close()

    file.write_text("ruined")
    assert str(file) in editor.start_load(thread.id).refusal().message
    assert file.read_text() == "ruined"


def test_a_byte_that_is_not_utf8_costs_one_character_and_not_the_history_before_it(lab):
    file = stored(lab, default_folder(lab), 1, lab.project, name="Cafe")
    file.write_bytes(file.read_bytes().replace(b"Cafe", "Café".encode("cp1252")))
    editor = lab.editor()
    assert [row["title"] for row in editor.threads()] == ["Caf\ufffd"]
    assert editor.load("id1").history.said("user_message") == ["question 1"]


def test_a_new_thread_clears_away_one_that_never_had_a_prompt_and_was_not_opened_for_weeks(lab):
    editor = lab.editor("pi", "--no-spare")
    unused = editor.new()
    unused.close()
    [note] = lab.home.rglob(f"{unused.id}*")
    os.utime(note, (0, 0))
    editor.new()
    eventually(lambda: not note.exists(), "the note to go")
