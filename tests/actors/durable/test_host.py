"""`--durable`."""

import os
import shutil
import signal
import socket
import subprocess

import pytest

from acptree.actors.connection import sockets
from acptree.actors.durable.code_copy import copy_packages
from acptree.conformance.model import Call, Pause, Text
from tests.support.editor import Editor, Stdio
from tests.support.lab import ACPTREE, assert_gone, eventually

DURABLE = ("pi", "--durable", "--no-spare")
JOB = "echo $$ > job; while [ ! -e go ]; do sleep 0.05; done"


def kill(editor):
    """As Zed does."""
    os.killpg(editor.adapter.pid, signal.SIGKILL)


def test_a_turn_outlives_its_editor_and_the_next_one_sees_it_end(rig, lab, threads):
    first = rig.editor("--durable")
    thread = first.new()
    prompt = rig.runs(JOB)
    thread.start(prompt)
    job = lab.process_in("job")
    kill(first)
    loaded = rig.editor("--durable").load(thread.id)
    assert loaded.history.said("user_message") == [prompt]
    assert f"acptree threads cancel {thread.id}" in loaded.history.notices[-1]
    assert job.is_running()
    (lab.project / "go").touch()
    loaded.wait(lambda updates: updates.tools[-1]["status"] == "completed")
    assert loaded.say(rig.answers("more")).text.endswith("more")
    assert rig.times_seen(prompt) == 1
    engines = threads.hosts()[0].children(recursive=True)
    loaded.close()
    assert_gone(engines)


def test_a_question_waits_for_the_next_editor_and_the_host_leaves_once_it_holds_nothing(lab, threads):
    lab.script["job"] = [Call("bash", {"command": "sleep 600 & echo $! > server"})], "done"
    flags = ("pi", "--no-spare", "--permission=ask", "--grace=0.3")
    first = lab.editor(*flags, env={"ACPTREE_DURABLE": "1"})
    thread = first.new()
    _never_prompted = first.new()
    thread.start("job")
    first.question()
    first.close()
    [host] = threads.hosts()
    eventually(lambda: threads.states() == {thread.id: "waiting"}, "only the thread that waits")
    second = lab.editor(*flags, "--durable", version=2)
    second.load(thread.id)
    second.question()
    second.close()
    threads("allow", thread.id)
    assert_gone([lab.process_in("server"), host], 20)
    assert [path.name for path in (threads.state / "sockets").iterdir()] in ([], ["start.lock"])


def test_a_thread_has_the_flags_and_environment_of_its_own_entry(lab, threads):
    lab.script["show"] = [Call("bash", {"command": 'echo "[$ONE|$TWO]"'})], "done"
    (lab.folder / "my-pi").symlink_to(lab.env["PATH"].split(":")[0] + "/pi")
    one = lab.editor(*DURABLE, env={"ONE": "first-secret"})
    two = lab.editor(
        *DURABLE, "--permission=ask", "--command=./my-pi", env={"TWO": "2", "KEY": "other-secret"}, cwd=lab.folder
    )
    two.answer = lambda asked: {
        "outcome": {"outcome": "selected", "optionId": asked["params"]["options"][0]["optionId"]}
    }
    assert two.new().say("show").updates.tools[0]["output"].strip() == "[|2]"
    assert one.new().say("show").updates.tools[0]["output"].strip() == "[first-secret|]"
    assert len(one.questions) == 0
    assert len(two.questions) == 1
    [host] = threads.hosts()
    assert "ONE" not in host.environ()
    stored = b"".join(path.read_bytes() for path in threads.state.rglob("*") if path.is_file())
    assert b"first-secret" not in stored
    assert b"other-secret" not in stored

    [path] = (threads.state / "sockets").glob("*.host")
    for line in (b"\xff", b"{}", b'{"engine":"pi","argv":["--what"],"folder":"/","env":{},"local":true}'):
        with sockets.connect(str(path), 20) as client:
            client.sendall(line + b"\n")
            assert client.recv(1000).strip()
    assert len(threads.rows()) == 2


def test_a_killed_host_leaves_true_errors_no_process_and_a_thread_that_loads(lab, threads, version):
    lab.teach({"job": [[Call("bash", {"command": JOB})]], "after": ["fine"]})
    editor = lab.editor(*DURABLE, version=version)
    thread = editor.new()
    turn = thread.start("job")
    lab.process_in("job")
    [host] = threads.hosts()
    below = host.children(recursive=True)
    host.kill()
    assert turn.end().error.data["errorType"] == "hostExited"
    assert editor.adapter.wait(10) == 1
    assert_gone(below)
    loaded = lab.editor(*DURABLE).load(thread.id)
    assert loaded.history.said("user_message") == ["job"]
    assert loaded.say("after").text == "fine"


def test_an_editor_that_came_late_hears_that_the_turn_failed(lab, threads):
    lab.script["stall"] = [[Text("stalling"), Pause()]]
    first = lab.editor(*DURABLE)
    thread = first.new()
    thread.start("stall")
    thread.wait(lambda updates: updates.text)
    kill(first)
    loaded = lab.editor(*DURABLE).load(thread.id)
    threads.hosts()[0].children()[0].children()[0].kill()
    loaded.wait(lambda updates: "SIGKILL" in updates.notices[-1])


@pytest.mark.parametrize("count", [4, pytest.param(20, marks=pytest.mark.full)])
def test_launches_at_once_make_one_host(lab, threads, count):
    for editor in [lab.start(*DURABLE) for _ in range(count)]:
        editor.initialize()
    assert len(threads.hosts()) == 1


def editor_of(lab, command):
    lab.editors.append(Editor(Stdio(command, lab.env, lab.project, lab.log), lab.project))
    return lab.editors[-1].initialize()


class Install:
    """An acptree of this test's own, which it can upgrade in place."""

    def __init__(self, lab):
        self.folder = lab.folder / "install"
        copy_packages(str(self.folder))
        lab.env["PYTHONPATH"] = str(self.folder)

    def upgrade(self):
        identity = self.folder / "acptree/protocol/identity.py"
        identity.write_text(identity.read_text() + 'VERSION = "99.0"\n')

    def replace_by_another_build(self):
        """Of the same version, and with the same times on its files, as all archives have."""
        identity = self.folder / "acptree/protocol/identity.py"
        os.replace(shutil.copy2(identity, self.folder), identity)


@pytest.mark.full
def test_after_an_upgrade_the_editor_gets_its_running_thread_back_and_new_ones_start_in_a_new_host(lab, threads):
    lab.teach({"job": ([Call("bash", {"command": JOB})], "done"), "stall": [[Text("stalling"), Pause()]]})
    install = Install(lab)
    flags = (*DURABLE, "--permission=ask")
    old = lab.editor(*flags)
    thread = old.new()
    thread.start("job")
    old.question()
    [old_host] = threads.hosts()
    kill(old)
    install.replace_by_another_build()

    passing = lab.editor(*flags, version=2)
    passing.load(thread.id)
    passing.question()
    kill(passing)  # which is no answer
    new = lab.editor(*flags)
    loaded = new.load(thread.id)
    assert loaded.history.said("user_message") == ["job"]
    asked = new.question()
    new.reply(asked, {"outcome": {"outcome": "selected", "optionId": asked["params"]["options"][0]["optionId"]}})
    assert old_host in lab.process_in("job").parents()
    (lab.project / "go").touch()
    loaded.wait(lambda updates: updates.text == "done")
    turn = loaded.start("stall")
    loaded.wait(lambda updates: "stalling" in updates.text)
    queued = loaded.start("queued")
    for prompt in (turn, queued):  # The first is past being withdrawn.
        new.notify("$/cancel_request", requestId=prompt.call.id)
    assert queued.end().stop == "cancelled"
    assert not turn.call.answered
    loaded.cancel()
    assert turn.end().stop == "cancelled"

    loaded.start("stall")
    loaded.wait(lambda updates: updates.text.count("stalling") == 2)
    kill(new)
    last = lab.editor(*flags)
    fresh = last.new()
    loaded = last.load(thread.id)
    assert threads.states() == {thread.id: "working", fresh.id: "idle"}
    loaded.close()
    assert_gone([old_host], 20)
    assert last.load(thread.id).history.said("user_message") == ["job", "stall", "stall"]


@pytest.mark.full
def test_the_death_of_an_old_host_fails_its_turn_and_the_thread_goes_on_in_the_new_one(lab, threads, version):
    lab.teach({"first": ["one"], "stall": [[Text("stalling"), Pause()]], "after": ["fine"]})
    install = Install(lab)
    thread = lab.editor(*DURABLE).new()
    thread.say("first")
    [old_host] = threads.hosts()
    install.upgrade()
    editor = lab.editor(*DURABLE, version=version)
    loaded = editor.load(thread.id)
    turn = loaded.start("stall")
    loaded.wait(lambda updates: "stalling" in updates.text)
    old_host.kill()
    assert turn.end().error.data["errorType"] == "hostExited"
    assert editor.load(thread.id).say("after").text == "fine"


def test_a_host_needs_nothing_of_the_install_that_started_it(lab, threads):
    lab.script["write"] = [Call("write", {"path": "made", "content": "text"})], "done"
    install = Install(lab)
    editor = lab.editor(*DURABLE)
    for path in (*install.folder.rglob("*.py"), *install.folder.rglob("*.mjs")):
        path.write_text("another version")
    thread = editor.new()
    assert thread.say("write").text == "done"
    editor.answer = lambda asked: {
        "outcome": {"outcome": "selected", "optionId": asked["params"]["options"][0]["optionId"]}
    }
    assert "made" in thread.say("/undo").text
    assert not (lab.project / "made").exists()


@pytest.fixture
def ssh(lab):
    """The command that reaches `acptree pi --durable` through an sshd of this test's own, on loopback."""
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip("no sshd")
    keys = [lab.folder / name for name in ("host_key", "user_key")]
    for key in keys:
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = [f"ListenAddress 127.0.0.1:{port}", f"HostKey {keys[0]}", f"AuthorizedKeysFile {keys[1]}.pub"]
    settings += ["StrictModes no", "PidFile none", "PasswordAuthentication no", "PermitUserRC no"]
    settings += ["SetEnv " + " ".join(f'"{name}={value}"' for name, value in lab.env.items())]
    config = lab.write(lab.folder / "sshd_config", "\n".join(settings) + "\n")
    with subprocess.Popen([sshd, "-D", "-e", "-f", config], stderr=subprocess.PIPE, text=True) as server:
        try:
            line = server.stderr.readline()
            assert "listening" in line, line
            options = [
                "BatchMode=yes",
                "StrictHostKeyChecking=no",
                "UserKnownHostsFile=/dev/null",
                "IdentitiesOnly=yes",
            ]
            client = ["ssh", "-F/dev/null", "-T", f"-p{port}", f"-i{keys[1]}", *(f"-o{each}" for each in options)]
            yield [*client, "127.0.0.1", ACPTREE, *DURABLE]
        finally:
            server.terminate()


@pytest.mark.full
def test_a_thread_survives_a_dropped_ssh_connection_and_keeps_to_the_files_of_its_own_machine(lab, threads, ssh):
    write = Call("write", {"path": "made", "content": "text"})
    lab.script["job"] = [Call("bash", {"command": JOB})], [write], "done"
    first = editor_of(lab, ssh)
    thread = first.new()
    thread.start("job")
    job = lab.process_in("job")
    kill(first)
    eventually(lambda: threads.rows()[0]["editors"] == 0, "the host to notice")
    second = editor_of(lab, ssh)
    loaded = second.load(thread.id)
    assert job.is_running()
    (lab.project / "go").touch()
    loaded.wait(lambda updates: updates.text == "done")
    assert (lab.project / "made").read_text() == "text"
    assert second.questions == []
