"""The command line and the variables of `acptree atomic`."""

import json
import shutil
import subprocess

import pytest

from acptree.cli.commands.stdio import configure
from acptree.runtimes.discovery.node import Machine
from tests.support.fakes.atomic.rig import AtomicRig
from tests.support.lab import ACPTREE, PI, alive, assert_gone, eventually

REFUSED = """-- --mode -p --print --session --session-id --session-dir --session-store --session-prefix --import
--storage --storage-file --no-session -c --continue -r --resume --fork --export --list-models -h --help -v --version"""


@pytest.fixture
def refusal(capsys, tmp_path):
    def refusal(*argv, **env):
        with pytest.raises(SystemExit) as stop:
            configure("atomic", list(argv), Machine({"HOME": str(tmp_path), **env}))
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
        assert "ATOMIC_ACP_ATOMIC_ARGS" in message
        assert "secret" not in message


def test_each_variable_has_its_effect_and_a_flag_beats_it(fake):
    env = {
        "PATH": "/usr/bin:/bin",
        "ATOMIC_ACP_ATOMIC_COMMAND": f" {fake.program} ",
        "ATOMIC_ACP_ATOMIC_ARGS": '["--model", "a b"]',
        "ATOMIC_ACP_ENABLE_EMBEDDED_CONTEXT": "Off",
        "ATOMIC_ACP_DIR": "~/my nötes",
        "ATOMIC_ACP_HEADLESS": "1",
    }
    editor = fake.editor("--no-headless", "--", "--approve", env=env)
    assert editor.agent["agentCapabilities"]["promptCapabilities"].get("embeddedContext", False) is False
    assert fake.starts == []
    thread = editor.new()
    assert [argv[-3:] for argv in fake.starts] == [["--model", "a b", "--approve"]]
    assert (fake.lab.home / f"my nötes/threads/{thread.id}.json").exists()
    assert fake.sent("set_extension_ui_capabilities")


def test_a_missing_atomic_is_named_with_the_variable_that_chose_it(lab):
    refusal = lab.editor("atomic", env={"ATOMIC_ACP_ATOMIC_COMMAND": "no-atomic"}).open("session/new").refusal()
    assert "no-atomic" in refusal.message
    assert "ATOMIC_ACP_ATOMIC_COMMAND" in refusal.message


def test_terminal_login_runs_atomic_itself(fake):
    fake.folder.mkdir()
    env = {**fake.lab.env, "ATOMIC_ACP_ATOMIC_COMMAND": str(fake.program), "FAKE_HOME": str(fake.folder)}
    done = subprocess.run([ACPTREE, "atomic", "--", "--approve", "--terminal-login"], env=env, stdin=subprocess.DEVNULL)
    assert done.returncode == 7
    assert fake.starts == [[]]


def test_embedded_context_is_offered_by_default(fake):
    assert fake.editor().agent["agentCapabilities"]["promptCapabilities"]["embeddedContext"] is True


def test_a_start_that_takes_too_long_names_the_flag_that_raises_the_limit(lab):
    program = lab.write(lab.folder / "slow", "#!/bin/sh\nexec sleep 600\n")
    program.chmod(0o755)
    refusal = lab.editor("atomic", f"--command={program}", "--start-timeout=0.2").open("session/new").refusal()
    assert "0.2 s" in refusal.message
    assert "--start-timeout" in refusal.message


def test_a_choice_of_model_or_thinking_level_leaves_the_users_defaults_alone(lab):
    # This makes pi save each choice, as Atomic 0.9.15 does.
    habit = f"""import {{ AgentSession }} from "{PI.resolve().with_name("index.js").as_uri()}";
        const {{ setModel, setThinkingLevel }} = AgentSession.prototype;
        AgentSession.prototype.setModel = function (model) {{
            this.settingsManager.setDefaultModelAndProvider(model.provider, model.id);
            return setModel.call(this, model);
        }};
        AgentSession.prototype.setThinkingLevel = function (level) {{
            this.settingsManager.setDefaultThinkingLevel(level);
            return setThinkingLevel.call(this, level);
        }};
        export default () => {{}};"""
    thread = AtomicRig(lab).editor("--", "-e", str(lab.write(lab.folder / "habit.mjs", habit))).new()
    assert thread.choose("thought_level", "high")["thought_level"] == "high"
    assert thread.choose("model", "lab/org/plain")["model"] == "lab/org/plain"
    thread.say("/autocompact off")  # This one is meant to be saved, and is written after the others would be.
    file = lab.agent_folder / "settings.json"
    eventually(lambda: '"enabled": false' in file.read_text(), "the settings to be saved")
    saved = json.loads(file.read_text())
    assert saved["defaultModel"] == "smart"
    assert saved.get("defaultThinkingLevel") is None


def test_closing_a_thread_spares_atomics_own_postgres_and_no_other(lab):
    server = shutil.copy("/bin/sleep", lab.folder / "postgres")
    folders = {"own": lab.home / ".atomic/postgres/v18", "other": lab.project / "data"}
    start = 'mkdir -p "{0}"; (cd "{0}"; exec setsid "{1}" 600 >/dev/null 2>&1) & echo $! > {2}'
    rig = AtomicRig(lab)
    thread = rig.editor().new()
    thread.say(rig.runs("; ".join(start.format(folder, server, name) for name, folder in folders.items())))
    own, other = map(lab.process_in, folders)
    eventually(lambda: own.name() == other.name() == "postgres", "both servers")
    thread.close()
    assert_gone([other])
    thread.editor.close()
    assert alive(own)
    own.kill()
