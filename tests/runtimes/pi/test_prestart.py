"""Real pi: its code is loaded ahead of time, and nothing of the user's runs outside a thread that they opened."""

import json
import signal
import time

import pytest

from tests.support.editor import values
from tests.support.lab import assert_gone, eventually
from tests.support.projects import bash

pytestmark = pytest.mark.full


def waiting(lab, editor, beside=()):
    """The process that waits for the next thread, once it has loaded pi's code."""

    def loaded():
        others = [process for process in lab.engines(editor) if process not in beside]
        before = others and others[0].cpu_times().user
        time.sleep(0.2)
        return before and before == others[0].cpu_times().user and others[0]

    return eventually(loaded, "a process started ahead of time")


def test_one_process_that_is_already_loaded_serves_a_new_thread_a_load_and_a_restart_in_any_project(lab):
    editor = lab.editor("pi", "--", "--model", "lab/org/plain", cwd=lab.home)
    early = waiting(lab, editor)
    lab.write(lab.project / "AGENTS.md", "Always rhyme.")
    thread = editor.new()
    assert lab.engines(editor) == [early]
    assert early.cwd() == str(lab.project)
    assert values(thread.opened)["model"] == "lab/org/plain"
    thread.say("hello")
    assert "Always rhyme." in lab.model.requests[-1].messages[0].text

    second = waiting(lab, editor, [early])
    thread.say("/restart")
    assert_gone([early])
    assert second.cwd() == str(lab.project)

    third = waiting(lab, editor, [second])
    thread.close()
    assert editor.load(thread.id).say("again").text == "ok"
    assert third.cwd() == str(lab.project)
    assert len(lab.model.requests[-1].messages) == 4


def test_the_users_extensions_run_only_in_threads_that_the_user_opened_and_as_they_are_then(lab):
    log = lab.folder / "ran.log"
    linked = lab.folder / "elsewhere/mine.js"

    def write(word):
        note = f"(what) => appendFileSync({json.dumps(str(log))}, `{word} ${{what}}\\n`)"
        hooks = 'note("loaded"); pi.on("session_shutdown", () => note("shutdown"));'
        lab.write(
            linked,
            f'import {{ appendFileSync }} from "node:fs";\nconst note = {note};\nexport default (pi) => {{ {hooks} }}',
        )

    def home():
        return {path: path.stat().st_mtime_ns for path in [lab.home / ".pi", *(lab.home / ".pi").rglob("*")]}

    write("old")
    lab.settings(extensions=[str(linked)])
    before = home()
    editor = lab.editor()
    early = waiting(lab, editor)
    assert not log.exists()
    assert home() == before

    editor.new().say("hello")
    waiting(lab, editor, [early])
    write("new")
    editor.new()
    assert log.read_text().splitlines() == ["old loaded", "new loaded"]
    editor.close()
    assert sorted(log.read_text().splitlines()[2:]) == ["new shutdown", "old shutdown"]


def test_code_that_node_is_told_to_preload_does_not_run_ahead_of_time(lab):
    preload = lab.write(lab.folder / "preload.cjs", 'require("fs").appendFileSync(`${__filename}.ran`, "x");')
    editor = lab.editor(env={"NODE_OPTIONS": f"--require {preload}"})
    assert lab.keepers(editor) == []
    assert editor.new().say("hello").text == "ok"
    assert preload.with_suffix(".cjs.ran").read_text() == "x"


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "frozen"])
def test_a_process_that_has_died_or_frozen_while_it_waited_is_replaced_in_silence(lab, fault):
    editor = lab.editor(env={"PI_ACP_RPC_TIMEOUT_SECS": "600"})
    thread = editor.new()
    thread.say("hello")
    broken = waiting(lab, editor, lab.engines(editor)[:1])
    broken.send_signal(fault)
    assert thread.say("/restart").stop == "end_turn"
    assert thread.say("again").text == "ok"
    assert thread.updates().notices == []
    assert_gone([broken])


def test_an_editor_that_is_killed_while_threads_start_leaves_none_of_pis_locks(lab):
    editor = lab.editor()
    calls = [editor.open("session/new") for _ in range(4)]
    editor.wait(lambda: any(call.answered for call in calls), "the first thread")
    editor.adapter.kill()
    assert_gone(lab.processes())
    assert list(lab.agent_folder.rglob("*.lock")) == []


def test_a_lock_that_pi_is_killed_with_is_removed_and_one_that_it_gave_up_is_left_to_its_new_owner(lab):
    ours, theirs = (lab.agent_folder / f"{name}.json.lock" for name in ("ours", "theirs"))
    lab.extension(
        f"""const fs = process.getBuiltinModule("fs");
        pi.registerCommand("lock", {{ handler: () => {{
          for (const path of {json.dumps([str(ours), str(theirs)])}) fs.mkdirSync(path);
          fs.rmdirSync({json.dumps(str(theirs))});
        }} }});"""
    )
    editor = lab.editor("pi", "--no-spare")
    editor.new().say("/lock")
    theirs.mkdir()
    [keeper] = lab.keepers(editor)
    [pi] = lab.engines(editor)
    pi.kill()
    assert_gone([keeper])
    assert not ours.exists()
    assert theirs.exists()


FLAGS_OF_A_WORKER = """pi.registerCommand("flags", { handler: async (_, ctx) => {
  const { Worker } = process.getBuiltinModule("worker_threads");
  const worker = new Worker("require('worker_threads').parentPort.postMessage(process.execArgv)", { eval: true });
  ctx.ui.notify(`[${await new Promise((done) => worker.on("message", done))}]`);
} });"""


def tuning(lab, env):
    """What a command and a worker are given of the settings by which pi is kept small."""
    lab.extension(FLAGS_OF_A_WORKER)
    lab.script["work"] = [bash("env | grep -e ^MALLOC_ -e ^NODE_OPTIONS | sort > seen")], "done"
    thread = lab.editor(env=env).new()
    thread.say("work")
    return (lab.project / "seen").read_text(), thread.say("/flags").text


def test_what_keeps_pi_small_is_not_handed_on_to_its_programs(lab):
    assert tuning(lab, {}) == ("", "[]")


def test_the_users_own_tuning_is_handed_on(lab):
    own = {"MALLOC_ARENA_MAX": "4", "NODE_OPTIONS": "--no-warnings"}
    assert tuning(lab, own) == ("MALLOC_ARENA_MAX=4\nNODE_OPTIONS=--no-warnings\n", "[]")
