"""Real pi: finding it, starting it ahead of time, and saying why it does not start."""

import os
import subprocess

import pytest

from acptree.conformance.model import Call
from acptree.protocol.identity import VERSION
from tests.support.editor import PLAIN
from tests.support.lab import ACPTREE, NODE, PI, assert_gone

pytestmark = pytest.mark.full


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def acptree(lab, *arguments, **env):
    command = [ACPTREE, "pi", *arguments]
    return subprocess.run(command, env={**lab.env, **env}, cwd=lab.project, input="", capture_output=True, text=True)


def test_with_a_bare_path_pi_and_a_new_enough_node_are_found(lab):
    nvm = lab.home / ".nvm/versions/node/v24.1.0/bin"
    nvm.mkdir(parents=True)
    (nvm / "pi").symlink_to(PI)
    (nvm / "node").symlink_to(NODE)
    old = program(lab.folder / "old/node", "#!/bin/sh\necho v18.0.0\n")
    assert lab.editor(env={"PATH": str(old.parent)}).new().say("hello").text == "ok"


def test_a_wrong_choice_fails_by_name_though_a_good_pi_is_on_path(lab):
    old = program(lab.folder / "old/node", "#!/bin/sh\necho v18.0.0\n")
    cases = [
        (lab.editor(env={"PI_ACP_PI_COMMAND": "/no/such/pi"}), ["/no/such/pi", "PI_ACP_PI_COMMAND"]),
        (lab.editor("pi", "--node", str(old)), ["22.19", "18.0.0", str(old)]),
        (lab.editor("pi", "--", "--no-such-flag"), ["cli.js", "exited with code 1", "--no-such-flag"]),
    ]
    for editor, words in cases:
        refusal = editor.open("session/new").refusal()
        assert refusal.code == (-32603)
        assert [word for word in words if word not in refusal.message] == []
        assert editor.threads() == []


def test_a_flag_beats_its_variable_and_a_pi_that_appears_later_is_used(lab):
    later = lab.folder / "my tools/pi"
    editor = lab.editor("pi", "--command", str(later), env={"PI_ACP_PI_COMMAND": "/no/such/pi"})
    assert str(later) in editor.open("session/new").refusal().message
    program(later, f'#!/bin/sh\necho "Welcome"\nexec "{PI}" "$@"\n')
    assert editor.new().say("hello").text == "ok"


def test_a_pi_that_exits_over_a_stale_lock_is_started_again(lab):
    met = lab.folder / "met"
    once = f'[ -e "{met}" ] || {{ : > "{met}"; echo "Error: Lock file is already being held" >&2; exit 1; }}'
    wrapper = program(lab.folder / "pi", f'#!/bin/sh\n{once}\nexec "{PI}" "$@"\n')
    assert lab.editor("pi", "--command", str(wrapper)).new().say("hello").text == "ok"
    assert met.exists()


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("exec sleep 600", "limit of 1 s"),
        ("exec >&-; exec sleep 600", "before it was ready"),
        ("echo usage: other-pi; exit 2", "usage: other-pi"),
    ],
    ids=["hangs", "closes its output", "is something else"],
)
def test_a_start_fails_in_bounded_time_and_leaves_nothing(lab, script, words):
    fake = program(lab.folder / "pi", f"#!/bin/sh\n{script}\n")
    editor = lab.editor("pi", "--no-spare", "--command", str(fake), env={"PI_ACP_RPC_TIMEOUT_SECS": "1"})
    assert words in editor.open("session/new").refusal().message
    assert_gone(lab.keepers(editor))


def test_a_pi_too_old_to_report_the_end_of_a_turn_is_refused(lab):
    fake = lab.write(
        lab.folder / "old-pi.mjs",
        """import { createInterface } from "node:readline";
        const known = { get_state: { sessionId: "s", sessionFile: "/none" }, get_available_models: { models: [{}] } };
        for await (const line of createInterface(process.stdin)) {
            const { id, type } = JSON.parse(line), data = known[type];
            const error = `Unknown command: ${type}`;
            console.log(JSON.stringify({ id, type: "response", success: !!data, data, error }));
        }""",
    )
    message = lab.editor("pi", "--command", str(fake)).open("session/new").refusal().message
    assert "too old" in message
    assert "npm install" in message


def test_an_extension_that_stops_pi_from_starting_is_blamed(lab):
    editor = lab.editor("pi", "--no-spare")
    lab.extension("throw new Error('bad extension');")
    assert "bad extension" in editor.open("session/new").refusal().message
    lab.extension("pi.on('session_start', (_, ctx) => ctx.ui.confirm('Too early?', ''));")
    assert "opened a dialog" in editor.open("session/new").refusal().message


def test_no_spare_starts_nothing_ahead_of_time(lab):
    editor = lab.editor("pi", "--no-spare")
    assert lab.keepers(editor) == []
    thread = editor.new()
    lab.script["slow"] = [[Call("bash", {"command": "sleep 0.6"})], "done"]
    thread.say("hello")
    thread.say("slow")  # by whose end a spare would have been started
    assert len(lab.keepers(editor)) == 1


def test_the_slash_menu_of_a_new_thread_comes_after_the_response(lab):
    editor = lab.editor()
    thread = editor.new()
    assert "restart" in thread.commands
    assert ["result" in message for message in editor.messages[:3]] == [True, True, False]


def test_sign_in_is_offered_in_the_form_that_each_editor_understands(lab):
    def methods(capabilities):
        return lab.editor("pi", "--no-spare", capabilities=capabilities).agent["authMethods"]

    assert methods(PLAIN) == []
    [modern] = methods({"auth": {"terminal": True}})
    assert modern["type"] == "terminal"
    assert modern["args"] == ["--terminal-login"]
    assert "_meta" not in modern
    [older] = methods({"_meta": {"terminal-auth": True}})
    assert "type" not in older

    fake = program(lab.folder / "pi", '#!/bin/sh\necho "pi with $# arguments"; exit 7\n')
    login = older["_meta"]["terminal-auth"]
    env = {**lab.env, "PI_ACP_PI_COMMAND": str(fake)}
    done = subprocess.run([login["command"], *login["args"]], env=env, capture_output=True, text=True)
    assert done.returncode == 7
    assert done.stdout == "pi with 0 arguments\n"
    assert acptree(lab, "--command", str(fake), "--", "--model", "x", "--terminal-login").returncode == 7


def test_a_newer_pi_is_announced_only_when_asked_for(lab):
    npm = program(lab.folder / "bin/npm", f'#!/bin/sh\necho "$@" >> {lab.folder}/asked\necho 99.0.0\n')
    path = {"PATH": f"{npm.parent}{os.pathsep}{lab.env['PATH']}"}
    lab.editor(env=path).new().say("hello")
    assert not (lab.folder / "asked").exists()
    thread = lab.editor(env={**path, "PI_ACP_VERSION_CHECK": " YES "}).new()
    assert "99.0.0" in thread.wait(lambda updates: updates.notices)[0]


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        (["--", "--mode=json"], {}, "--mode"),
        (["--", "--model", "x", "--session", "y"], {}, "--session"),
        (["--", "-c"], {}, "-c"),
        (["--no-spar"], {}, "Did you mean --no-spare?"),
        (["--idle-timeout", "soon"], {}, "--idle-timeout"),
        ([], {"PI_ACP_RPC_TIMEOUT_SECS": "-1"}, "PI_ACP_RPC_TIMEOUT_SECS"),
        ([], {"PI_ACP_SETTLE_TIMEOUT_SECS": "nan"}, "PI_ACP_SETTLE_TIMEOUT_SECS"),
        ([], {"PI_ACP_ENABLE_EMBEDDED_CONTEXT": "maybe"}, "PI_ACP_ENABLE_EMBEDDED_CONTEXT"),
        ([], {"ACPTREE_LOG": "loud"}, "ACPTREE_LOG"),
    ],
)
def test_a_bad_setting_stops_start_up_and_is_named(lab, arguments, env, words):
    done = acptree(lab, *arguments, **env)
    assert done.returncode == 2
    assert done.stdout == ""
    assert words in done.stderr


def test_version(lab):
    assert acptree(lab, "--version").stdout == f"v{VERSION}\n"


@pytest.mark.parametrize(
    "env", [{"ACPTREE_LOG": "Debug"}, {"RUST_LOG": "warn,pi_acp=debug"}, {"RUST_LOG": "other=debug"}]
)
def test_the_debug_log_goes_to_stderr(lab, env):
    done = acptree(lab, "--no-spare", **env)
    assert done.returncode == 0
    assert done.stdout == ""
    assert ("DEBUG" in done.stderr) == (env != {"RUST_LOG": "other=debug"})
