"""`ps`, `doctor` and traces."""

import json
import os
import pty
import subprocess
from base64 import b64encode
from contextlib import suppress

import psutil
import pytest

from acptree.cli.commands import ps
from acptree.conformance.model import Call, Fail, Pause, Text
from acptree.protocol.trace import recorder
from acptree.protocol.trace.redact import HIDDEN, Redactor, map_texts
from tests.support.fakes.zcode.desktop import providers, write
from tests.support.fakes.zcode.rig import ZCodeRig
from tests.support.lab import ACPTREE, eventually

pytestmark = pytest.mark.full


def acptree(lab, *arguments, **env):
    command = [ACPTREE, *arguments]
    return subprocess.run(command, env=lab.env | env, cwd=lab.project, input="", capture_output=True, text=True)


def nodes(trees):
    return [each for tree in trees for each in (tree, *nodes(tree["children"]))]


def test_ps_shows_the_live_tree_and_forgets_a_killed_adapter(lab):
    assert acptree(lab, "ps").stdout == "No acptree is running.\n"
    lab.script["serve"] = [[Call("bash", {"command": "nohup sleep 601 >/dev/null 2>&1 &"})], [Text("up"), Pause()]]
    editor = lab.editor("pi", "--no-spare")
    busy = editor.new()
    dead = editor.new()
    busy.start("serve [bold]\x1b[2J it")
    busy.wait(lambda updates: "up" in updates.text)
    running, doomed = lab.engines(editor)
    doomed.kill()

    def settled():
        found = nodes(json.loads(acptree(lab, "ps", "--json").stdout))
        return [node["kind"] for node in found] == [
            "acptree",
            "connection",
            "thread",
            "engine",
            "command",
            "thread",
        ] and found

    root, connection, working, engine, command, down = eventually(settled, "the tree")
    assert root["pid"] == editor.wire.process.pid
    assert connection["editor"] == "tests"
    assert working["name"] == busy.id
    assert working["state"] == "working"
    assert working["title"][:5] == "serve"
    assert engine["pid"] == running.pid
    assert engine["policy"] == "never restarted"
    assert engine["memory"] > 2**24
    assert command["name"] == "sleep 601"
    assert down["name"] == dead.id
    assert down["state"] == "down"
    assert "SIGKILL" in down["failure"]

    drawn = acptree(lab, "ps").stdout
    assert '"serve [bold] it"' in drawn
    assert "└─ sleep 601" in drawn
    assert "\x1b" not in drawn
    assert "last failure: pi was killed by SIGKILL." in drawn

    editor.wire.process.kill()
    editor.wire.process.wait()
    assert acptree(lab, "ps", "--json").stdout == "[]\n"
    assert list(lab.home.glob(".local/state/acptree/running/*")) == []


def test_ps_shows_a_command_that_it_may_not_inspect(lab, monkeypatch, capsys):
    zcode = ZCodeRig(lab)
    zcode.editor().new().start(zcode.runs("sleep 602; true"))
    eventually(lambda: "─ sleep 602" in acptree(lab, "ps").stdout, "the command")

    def denied(process):
        raise psutil.AccessDenied(process.pid)  # as for sudo, unless the tests run as root

    monkeypatch.setattr(psutil.Process, "environ", denied)
    monkeypatch.setenv("XDG_STATE_HOME", str(lab.home / ".local/state"))
    assert ps.run(["--json"]) == 0
    assert "sleep" in [node["name"] for node in nodes(json.loads(capsys.readouterr().out))]


def test_ps_gives_the_reason_for_a_failure_on_a_narrow_terminal(lab):
    zcode = ZCodeRig(lab)
    zcode.editor().new().say(zcode.calls(Fake={"stderr": "Error: ENOSPC", "exit": 1}))
    eventually(lambda: "ENOSPC" in acptree(lab, "ps").stdout, "the failure")
    ours, theirs = pty.openpty()
    subprocess.run([ACPTREE, "ps"], env=lab.env | {"COLUMNS": "80", "NO_COLOR": "1"}, stdout=theirs)
    os.close(theirs)
    drawn = b""
    with open(ours, "rb", 0) as screen, suppress(OSError):
        while piece := screen.read(4096):
            drawn += piece
    assert b"ENOSPC" in drawn
    assert b"\x1b" not in drawn
    assert max(map(len, drawn.decode().splitlines())) <= 80


def test_doctor_does_not_call_an_engine_ready_whose_model_has_gone(lab):
    zcode = ZCodeRig(lab)
    assert acptree(lab, "doctor", "zcode", **zcode.env).returncode == 0
    write(zcode.store / "provider_config.json", providers(lab.model.url, ("retired", "smart")))
    done = acptree(lab, "doctor", "zcode", **zcode.env)
    assert done.returncode == 1
    assert "lab/retired, is unavailable" in done.stdout
    assert list(zcode.threads.iterdir()) == []


def test_doctor_says_what_it_found_and_sends_no_prompt(lab):
    done = acptree(lab, "doctor", "--json")
    report = json.loads(done.stdout)
    [pi] = report["engines"]  # and none of those that are not installed
    assert done.returncode == 0
    assert pi["usable"] is True
    assert pi["facts"]["why"] == "it is first on PATH"
    assert pi["facts"]["model"] == "lab/smart, of 2"
    assert pi["facts"]["version"] == "1.11.0"
    assert pi["facts"]["runtime"][:7] == "Node 24"
    assert report["editor"][0]["fix"] == "acptree setup zed"
    assert lab.model.requests == []
    assert list(lab.home.rglob("threads/*")) == []
    assert list(lab.home.rglob("*.jsonl")) == []


def test_doctor_speaks_of_a_missing_engine_only_if_it_is_named_or_there_is_no_other(lab):
    def engines(*names, **env):
        done = acptree(lab, "doctor", "--json", *names, PATH="/usr/bin:/bin", **env)
        assert done.returncode == 1
        return [(finding["engine"], finding["fix"]) for finding in json.loads(done.stdout)["engines"]]

    assert engines("atomic") == [("atomic", "npm install --global @bastani/atomic")]
    assert engines(ZCODE_NATIVE_ENTRY="gone.cjs") == [("zcode", None)]
    assert engines() == [(None, "npm install --global @earendil-works/pi-coding-agent")]


def test_doctor_gives_the_fix_for_each_problem_and_prints_no_secret(lab):
    (lab.agent_folder / "models.json").unlink()
    leaky = lab.write(lab.folder / "leaky", '#!/bin/sh\necho "bad key $MY_API_KEY" >&2; exit 1\n')
    leaky.chmod(0o755)
    entries = {
        "gone": {"command": "acptree", "args": ["pi"]},
        "leaky": {"command": f"{ACPTREE}-pi", "env": {"PI_ACP_PI_COMMAND": str(leaky), "MY_API_KEY": "hunter2222"}},
    }
    lab.write(lab.home / ".config/zed/settings.json", json.dumps({"agent_servers": entries}))
    done = acptree(lab, "doctor", "pi")
    assert done.returncode == 1
    assert "hunter2222" not in done.stdout + done.stderr
    for words in ("fix        acptree pi --terminal-login", "fix        acptree setup zed", f"bad key {HIDDEN}"):
        assert words in done.stdout


def test_a_trace_has_both_sides_and_no_secrets(lab):
    lab.script["leak"] = [[Call("bash", {"command": "echo $MY_TOKEN"})], "done"]
    # In a turn of its own, since after a tool an answer about the cost can come between the two.
    lab.script["count"] = [[Text("one "), Pause(0.05), Text("two")]]
    lab.script["denied"] = [[Fail(401, "no such key: sk-abcdefghijklmnopqrstuvwxyz")]]
    editor = lab.editor(env={"ACPTREE_TRACE": str(lab.folder / "traces"), "MY_TOKEN": "from-the-environment"})
    servers = [
        {"name": "a", "command": "a", "args": ["--key=in-arguments"], "env": [{"name": "X", "value": "in-env"}]},
        {
            "name": "b",
            "type": "http",
            "url": "http://b/?k=in-address",
            "headers": [{"name": "Y", "value": "in-header"}],
        },
    ]
    thread = editor.new(mcpServers=servers, _meta={"proxyConfig": {"auth": "in-gateway"}})
    thread.say("leak in-header")
    thread.say("count")
    thread.say("denied")
    editor.write(b'{"token": "in-bad-line"')
    editor.close()

    [file] = (lab.folder / "traces").iterdir()
    text = file.read_text()
    assert file.stat().st_mode & 0o777 == 0o600
    secrets = ("from-the-", "in-arguments", "in-env", "in-address", "in-header", "in-gateway", "in-bad", "sk-abc")
    assert [secret for secret in secrets if secret in text] == []
    timeline = acptree(lab, "trace", file).stdout
    for words in ("← editor   session/prompt", "→ pi       prompt", 'text_delta x2  "one two"', "ERROR session/prompt"):
        assert words in timeline
    assert "not a trace" in acptree(lab, "trace", lab.agent_folder / "models.json").stderr


def test_a_timeline_names_zcodes_events_and_joins_its_text(lab):
    zcode = ZCodeRig(lab)
    editor = zcode.open("--trace", lab.folder / "traces", faults={"mergesNothing": True})
    thread = editor.new()
    thread.say(zcode.replies([Text("one "), Text("two")]))
    thread.say(zcode.replies([Fail(500, "overloaded")]))
    editor.close()
    [trace] = (lab.folder / "traces").iterdir()
    header, *lines = trace.read_text().splitlines(keepends=True)
    # Any other message can fall between two pieces of the text.
    trace.write_text("".join([header, *(line for line in lines if '"session/event"' in line)]))
    timeline = acptree(lab, "trace", trace).stdout
    for words in ("← ZCode    turn.started", 'text_delta x2  "one two"', "ERROR turn.failed"):
        assert words in timeline


async def test_a_trace_keeps_its_newest_messages_within_its_cap(tmp_path, monkeypatch):
    class Sink:
        async def send(self, frames):
            pass

    monkeypatch.setattr(recorder, "FILE_BYTES", 20_000)
    record = recorder.Trace(tmp_path, "test")
    await record.watch(Sink(), "editor").send([json.dumps([number, "x" * 50_000]).encode() for number in range(100)])
    assert [file.stat().st_size <= 20_000 for file in tmp_path.iterdir()] == [True, True]
    assert json.loads(record.path.read_bytes().splitlines()[-1])["message"][0] == 99


def redacted(redactor, message):
    return map_texts(redactor.text, redactor.without_fields(message))


def test_an_engines_credentials_are_hidden_and_counts_are_not():
    message = {"requestAuth": {"apiKey": "k"}, "params": {"operation": "encrypt", "value": "v"}, "totalTokens": 7}
    assert redacted(Redactor({}), message) == {
        "requestAuth": {"apiKey": HIDDEN},
        "params": {"operation": "encrypt", "value": HIDDEN},
        "totalTokens": 7,
    }


def test_secrets_are_found_in_encoded_command_output_and_in_a_command_line():
    redactor = Redactor({"MY_TOKEN": "from-the-environment"})
    output = {"sessionUpdate": "terminal_output_chunk", "data": b64encode(b"is from-the-environment\n").decode()}
    assert redacted(redactor, {"update": output})["update"]["data"] == f"is {HIDDEN}\n"
    assert redacted(redactor, {"args": ["--api-key", "k1", "--x"]}) == {"args": ["--api-key", HIDDEN, "--x"]}
    assert redactor.text("pi --api-key k2 --x") == f"pi --api-key {HIDDEN} --x"


def test_doctor_names_a_broken_settings_file_and_does_not_say_to_sign_in(lab):
    (lab.agent_folder / "settings.json").write_text('{"defaultProvider": "lab",}')
    done = acptree(lab, "doctor", "pi")
    assert done.returncode == 1
    assert "settings.json" in done.stdout.split("Zed")[0]
    assert "--terminal-login" not in done.stdout
