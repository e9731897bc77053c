"""`acptree threads`, on ordinary adapters."""

import json
import os
import shlex
import signal
import stat
import subprocess
import sys
from contextlib import suppress

import pytest

from acptree.actors.connection import sockets
from acptree.conformance.model import Call, Pause, Text
from tests.actors.durable.test_other_agents import ASK, PUPPET
from tests.support.lab import ACPTREE, assert_gone, eventually
from tests.support.links import ENV
from tests.support.terminal import Running

ASKING = ("pi", "--no-spare", "--permission=ask")
NOBODY = 65534
AS_USER = """
import contextlib, os, socket, sys
os.setuid(int(sys.argv[2]))
client = socket.socket(socket.AF_UNIX)
client.connect(sys.argv[1])
with contextlib.suppress(ConnectionError):
    client.sendall(b'{"jsonrpc": "2.0", "id": 1, "method": "threads/list"}\\n')
    print(client.recv(1 << 16).decode(), end="")
"""


def runs(command):
    return [Call("bash", {"command": command})], "done"


@pytest.mark.full
def test_a_terminal_sees_answers_prompts_and_closes_a_thread_that_its_editor_keeps(lab, threads):
    lab.teach({"first": runs("touch first"), "second": runs("touch second"), "hello": ["hi there"]})
    editor = lab.editor(*ASKING)
    thread = editor.new()
    turn = thread.start("first")
    editor.question()
    [row] = threads.rows()
    assert row["id"] == thread.id
    assert row["state"] == "waiting"
    assert row["engine"] == "pi"
    assert row["project"] == str(lab.project)
    eventually(lambda: "waiting" in threads(command="ps").stdout, "ps to show that it waits")

    assert "touch first" in threads("allow", thread.id[:8]).stdout
    assert turn.end().stop == "end_turn"
    assert (lab.project / "first").exists()
    assert any(message.get("method") == "$/cancel_request" for message in editor.messages)

    threads("send", thread.id, "second", "--no-wait")
    editor.question(1)  # The editor is still the one that is asked.
    threads("reject", thread.id)
    assert threads("send", thread.id, "hello").stdout == "hi there\n"
    assert not (lab.project / "second").exists()
    thread.wait(lambda updates: updates.said("user_message") == ["second", "hello"])
    thread.wait(lambda updates: updates.text.endswith("hi there"))
    assert thread.updates().notices == []

    engines = lab.engines(editor)
    threads("close", thread.id)
    assert_gone(engines, 0)
    thread.wait(lambda updates: "closed from a terminal" in "".join(updates.notices))
    assert [(row["id"], row["state"]) for row in threads.rows("--all")] == [(thread.id, "stored")]


def test_attach_follows_prompts_answers_and_cancels(lab, threads):
    lab.teach({"old": ["old answer"], "job": runs("touch made"), "stall": [[Text("stalling"), Pause()]]})
    thread = lab.editor(*ASKING).new()
    thread.say("old")
    terminal = threads.start("attach", thread.id)
    terminal.shows("old answer")
    terminal.type("job")
    terminal.shows("Type y, n or a number")
    terminal.type("and also this")
    terminal.shows("That is no answer")
    assert not (lab.project / "made").exists()
    terminal.type("y")
    terminal.shows("done")
    assert (lab.project / "made").exists()

    turn = thread.start("stall")
    terminal.shows("stalling")
    terminal.process.send_signal(signal.SIGINT)
    assert turn.end().stop == "cancelled"

    terminal.type("stall")
    terminal.shows("stalling", 2)
    assert terminal.leave() == 0
    assert threads("cancel", thread.id).stdout == "Cancelled.\n"


def test_an_agent_may_look_but_cannot_steer_its_own_thread(lab, threads):
    editor = lab.editor("pi", "--no-spare")
    thread = editor.new()
    # With no variable of its tree, in a session of its own, and as an orphan.
    own = f"env -i HOME={lab.home} setsid -f {ACPTREE}"
    lab.script["try"] = runs(
        f"{ACPTREE} threads > seen; {own} threads close {thread.id} 2>&1 | cat > closing; "
        f"{own} pi --command {lab.env['PATH'].split(':')[0]}/pi --node $(which node) --durable 2>&1 | cat > entering"
    )
    assert thread.say("try").stop == "end_turn"
    assert "working" in (lab.project / "seen").read_text()
    assert "may not change a thread" in (lab.project / "closing").read_text()
    assert "may not change a thread" in (lab.project / "entering").read_text()


def test_an_agent_that_has_read_its_servers_token_is_refused_there(lab):
    server = lab.serve("pi", "--no-spare")
    thread = lab.editor("connect", server.url).new()
    hello = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}})
    own = f"env -i HOME={lab.home} setsid -f {ACPTREE} connect {server.url}"
    lab.script["try"] = runs(f"(echo '{hello}'; until [ -s seen ]; do sleep 0.05; done) | {own} 2>&1 | cat > seen")
    assert thread.say("try").stop == "end_turn"
    assert "may not steer itself" in (lab.project / "seen").read_text()


@pytest.mark.skipif(sys.platform != "linux" or os.getuid() != 0, reason="only root can act as another user")
def test_another_user_is_refused_even_if_the_socket_is_open_to_all(lab, threads):
    thread = lab.editor("agent", "--durable", *PUPPET).new()
    folder = threads.state / "sockets"
    folder.chmod(0o755)

    def answer(path, user):
        path.chmod(0o666)
        command = [sys.executable, "-c", AS_USER, path.name, str(user)]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True, timeout=60).stdout

    [terminals] = folder.glob("*.sock")
    [entries] = folder.glob("*.host")
    assert thread.id in answer(terminals, 0)
    assert "This socket is for" in answer(entries, 0)
    assert answer(terminals, NOBODY) == ""
    assert answer(entries, NOBODY) == ""


def test_watch_prints_a_threads_state_as_it_changes(lab, threads):
    editor = lab.editor("acp", *PUPPET)
    watching = threads.start("--watch", "--json")
    watching.shows("[]")
    editor.new().start(json.dumps([ASK]))
    watching.shows('"waiting"')


def test_attach_fills_in_a_form_field_by_field(lab, threads):
    fields = {
        "name": {"type": "string", "title": "Your name"},
        "count": {"type": "integer", "title": "How many"},
        "colour": {"type": "string", "title": "Which colour", "enum": ["red", "blue"]},
        "sides": {"type": "array", "title": "Which sides", "items": {"type": "string", "enum": ["a", "b", "c"]}},
        "sure": {"type": "boolean", "title": "Are you sure"},
        "note": {"type": "string", "title": "Anything else"},
    }
    schema = {"type": "object", "properties": fields, "required": list(fields)[:-1]}
    editor = lab.editor("agent", "--durable", *PUPPET)
    thread = editor.new()
    thread.start(json.dumps([["elicitation/create", {"mode": "form", "message": "Order", "requestedSchema": schema}]]))
    editor.question()
    assert "attach" in threads("allow", thread.id, status=1).stderr
    terminal = threads.start("attach", thread.id)
    terminal.shows("Your name")
    for line in ("Ada", "many", "3", "2", "1 3", "y", ""):
        terminal.type(line)
    content = {"name": "Ada", "count": 3, "colour": "blue", "sides": ["a", "c"], "sure": True}
    assert json.loads(thread.wait(lambda updates: updates.text)) == [{"action": "accept", "content": content}]
    terminal.shows("That is no answer")


@pytest.mark.full
def test_watch_redraws_its_table_on_a_terminal_until_ctrl_c(lab):
    screen, end = os.openpty()
    with subprocess.Popen([ACPTREE, "threads", "--watch"], env={**lab.env, "TERM": "xterm"}, stdout=end) as watching:
        os.close(end)
        os.set_blocking(screen, False)
        seen = bytearray()

        def shows(text):
            with suppress(BlockingIOError):
                seen.extend(os.read(screen, 1 << 16))
            return text in seen

        try:
            eventually(lambda: shows(b"No thread is open."), "the empty list")
            lab.editor("acp", *PUPPET).new()
            eventually(lambda: shows(b"idle"), "the new thread")
        finally:
            watching.send_signal(signal.SIGINT)
    os.close(screen)
    assert watching.returncode == 130
    assert b"\x1b[2K" in seen


def test_bad_input_costs_only_its_connection_and_the_socket_goes_with_its_adapter(lab, threads):
    editor = lab.editor("pi", "--no-spare")
    folder = threads.state / "sockets"
    assert not folder.exists()
    thread = editor.new()
    [path] = eventually(lambda: list(folder.glob("*.sock")), "the socket")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    text = [{"type": "text", "text": "x"}]
    wrong = [{"sessionId": thread.id}, {"sessionId": thread.id, "prompt": 3}, {"sessionId": "none", "prompt": text}]
    lines = [json.dumps({"jsonrpc": "2.0", "id": 1, "method": "session/prompt", "params": each}) for each in wrong]
    with sockets.connect(str(path), 20) as client, client.makefile("rb") as answers:
        client.sendall(b'{"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": 1}}\n')
        assert "result" in json.loads(answers.readline())
        for line in (b"\xff{", b"[]", *map(str.encode, lines)):
            client.sendall(line + b"\n")
            assert "error" in json.loads(answers.readline())
        client.sendall(b'{"unfinished')
    assert threads.states() == {thread.id: "idle"}
    editor.close()
    assert list(folder.iterdir()) == []


@pytest.mark.full
def test_mistakes_are_named(lab, threads):
    assert "Did you mean attach?" in threads("atach", "x", status=2).stderr
    assert "send takes ID and PROMPT" in threads("send", "x", status=2).stderr
    assert "--json does not go with close" in threads("close", "x", "--json", status=2).stderr
    assert "No thread has the name x" in threads("cancel", "x", status=1).stderr
    assert "--notify: nothing-such was not found" in threads("--notify", "nothing-such", command="pi", status=2).stderr
    assert "--grace needs --durable" in threads("--grace=1", *PUPPET, command="agent", status=2).stderr
    editor = lab.editor("pi", "--no-spare")
    first = editor.new()
    _ = editor.new()
    assert "2 threads have an id" in threads("close", first.id[:2], status=1).stderr
    assert "not waiting" in threads("allow", first.id, status=1).stderr
    lab.engines(editor)[0].kill()
    eventually(lambda: threads.states()[first.id] == "down", "it to be down")
    assert "/restart" in threads("send", first.id, "anything", "--no-wait", status=1).stderr
    assert threads("close", "--all").stdout.count("Closed") == 2
    assert threads().stdout.startswith("No thread is open.")


def test_notify_hears_of_waiting_finishing_and_failing(lab):
    lab.teach({"job": runs("true"), "stall": [[Text("stalling"), Pause()]]})
    news = lab.folder / "news $HOME"
    program = "import sys; open(sys.argv[1], 'a').write(sys.stdin.read())"
    editor = lab.editor(*ASKING, "--notify", shlex.join([sys.executable, "-c", program, str(news)]))

    def heard(count):
        eventually(lambda: news.exists() and news.read_text().count("\n") == count, "a notification")
        return json.loads(news.read_text().splitlines()[-1])

    thread = editor.new()
    turn = thread.start("job")
    assert heard(1).items() >= {"event": "waiting", "id": thread.id, "question": "true"}.items()
    editor.reply(editor.question(), {"outcome": {"outcome": "cancelled"}})
    turn.end()
    assert heard(2).items() >= {"event": "finished", "stopReason": "end_turn"}.items()
    turn = thread.start("stall")
    thread.wait(lambda updates: "stalling" in updates.text)
    lab.engines(editor)[0].kill()
    turn.end()
    editor.close()  # The last one is heard although the adapter ends at once.
    assert "SIGKILL" in heard(3)["error"]


@pytest.mark.full
def test_ps_shows_a_run_once_with_its_project_and_a_link_that_has_dropped(lab, threads):
    lab.script["stall"] = [[Text("stalling"), Pause()]]
    command = [ACPTREE, "run", "pi --no-spare", "stall", f"--cwd={lab.project}"]
    run = Running(command, lab.env)
    threads.started.append(run)
    run.process.stdin.close()
    run.shows("stalling")
    shown = eventually(lambda: "working" in (text := threads(command="ps").stdout) and text, "the thread")
    assert (shown.count("\nadapter "), shown.count(f"in {lab.project}")) == (1, 1), shown

    lab.env |= ENV
    editor = lab.editor("connect", lab.serve("pi", "--no-spare").url)
    editor.adapter.kill()
    eventually(lambda: "dropped" in threads(command="ps").stdout, "the link to show as dropped")
