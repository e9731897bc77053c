"""The command line and the variables of `acptree atomic`."""

import os
import subprocess

import pytest

from acptree.cli.atomic import plan
from tests.harness.lab import ACPTREE

REFUSED = """-- --mode -p --print --session --session-id --session-dir --session-store --session-prefix --import
--storage --storage-file --no-session -c --continue -r --resume --fork --export --list-models -h --help -v --version"""


@pytest.fixture
def refusal(monkeypatch, capsys):
    def refusal(*argv, **env):
        monkeypatch.setattr(os, "environ", env)
        with pytest.raises(SystemExit) as stop:
            plan(list(argv))
        assert stop.value.code == 2
        return capsys.readouterr().err

    return refusal


def test_an_argument_that_the_adapter_manages_is_refused_by_name(refusal):
    for flag in REFUSED.split():
        assert f"{flag} cannot be passed to Atomic" in refusal("--", "--approve", flag)
    assert "--storage cannot" in refusal("--", "--storage=jsonl")
    assert "--mode cannot" in refusal(ATOMIC_ACP_ATOMIC_ARGS='["--mode", "json"]')
    assert "Did you mean --headless?" in refusal("--headles")


def test_a_bad_variable_is_refused_by_name(refusal):
    for name in ("WAIT_FOR_WORKFLOWS", "HEADLESS", "ENABLE_EMBEDDED_CONTEXT"):
        assert f"ATOMIC_ACP_{name}: 'maybe'" in refusal(**{f"ATOMIC_ACP_{name}": "maybe"})
    for value in ("--api-key secret", '"secret"', '["secret", 1]', '["secret\\u0000"]', "[" * 100_000):
        message = refusal(ATOMIC_ACP_ATOMIC_ARGS=value)
        assert ("ATOMIC_ACP_ATOMIC_ARGS" in message, "secret" in message) == (True, False)


def test_each_variable_has_its_effect_and_a_flag_beats_it(fake):
    env = {
        "PATH": "/usr/bin:/bin",
        "ATOMIC_ACP_ATOMIC_COMMAND": f" {fake.program} ",
        "ATOMIC_ACP_ATOMIC_ARGS": '["--model", "a b"]',
        "ATOMIC_ACP_ENABLE_EMBEDDED_CONTEXT": "On",
        "ATOMIC_ACP_DIR": "~/my nötes",
        "ATOMIC_ACP_HEADLESS": "1",
    }
    editor = fake.editor("--no-headless", "--", "--approve", env=env)
    assert editor.agent["agentCapabilities"]["promptCapabilities"]["embeddedContext"] is True
    assert fake.starts == []
    thread = editor.new()
    assert [argv[-3:] for argv in fake.starts] == [["--model", "a b", "--approve"]]
    assert (fake.lab.home / f"my nötes/threads/{thread.id}.json").exists()
    assert fake.sent("set_extension_ui_capabilities")


def test_a_missing_atomic_is_named_with_the_variable_that_chose_it(lab):
    refusal = lab.editor("atomic", env={"ATOMIC_ACP_ATOMIC_COMMAND": "no-atomic"}).open("session/new").refusal()
    assert ("no-atomic" in refusal.message, "ATOMIC_ACP_ATOMIC_COMMAND" in refusal.message) == (True, True)


def test_terminal_login_runs_atomic_itself(fake):
    fake.folder.mkdir()
    env = {**fake.lab.env, "ATOMIC_ACP_ATOMIC_COMMAND": str(fake.program), "FAKE_HOME": str(fake.folder)}
    done = subprocess.run([ACPTREE, "atomic", "--", "--approve", "--terminal-login"], env=env, stdin=subprocess.DEVNULL)
    assert (done.returncode, fake.starts) == (7, [[]])
