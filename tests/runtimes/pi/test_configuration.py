"""Real pi: a thread runs with what the user configured, or says why not."""

import json

import pytest

from tests.support.editor import Refusal, values
from tests.support.lab import PI
from tests.support.rigs import PiRig


def edit_models(lab, change):
    path = lab.agent_folder / "models.json"
    providers = json.loads(path.read_text())["providers"]
    change(providers)
    path.write_text(json.dumps({"providers": providers}))


@pytest.mark.full
@pytest.mark.parametrize("where", ["global", "project"])
def test_settings_that_pi_cannot_read_keep_the_thread_from_opening_until_they_are_mended(lab, where):
    path = lab.agent_folder / "settings.json" if where == "global" else lab.project / ".pi/settings.json"
    good = path.read_text() if where == "global" else "{}"
    lab.write(path, '{"theme": "dark",}')
    editor = lab.editor("pi", "--no-spare", "--", "--approve")
    refusal = editor.open("session/new").refusal()
    assert refusal.code == (-32603)
    assert refusal.data["errorType"] == "badSettings"
    assert str(path) in refusal.message
    assert "position 17" in refusal.message
    path.write_text(good)
    assert editor.new().say("hello").text == "ok"


def test_a_thread_waits_for_settings_that_another_pi_has_locked(lab):
    lab.settings(defaultModel="org/plain")
    lock = lab.agent_folder / "settings.json.lock"
    lock.mkdir()
    unlock = f"process.getBuiltinModule('fs').rmSync({json.dumps(str(lock))}, {{ recursive: true, force: true }})"
    lab.extension(f"pi.on('session_start', () => {unlock});")
    assert values(lab.editor("pi", "--no-spare").new().opened)["model"] == "lab/org/plain"


@pytest.mark.parametrize("second_provider", [False, True])
def test_a_models_file_that_pi_rejects_is_named_and_no_prompt_goes_to_another_provider(lab, second_provider):
    edit_models(lab, lambda providers: providers["lab"]["models"].append({"id": ""}))
    env = {"OPENAI_API_KEY": "dummy", "OPENAI_BASE_URL": lab.model.url} if second_provider else {}
    refusal = lab.editor("pi", "--no-spare", env=env).open("session/new").refusal()
    assert refusal.code == (-32603)
    assert refusal.data["errorType"] == "badSettings"
    assert str(lab.agent_folder / "models.json") in refusal.message


def test_a_model_that_has_gone_is_named_whether_it_is_the_default_or_a_threads_own(lab):
    editor = lab.editor("pi", "--no-spare")
    stored = editor.new()
    stored.say("hello")
    stored.close()
    edit_models(lab, lambda providers: providers["lab"]["models"].pop(0))
    for thread in (editor.new(), editor.load(stored.id)):
        [notice] = thread.wait(lambda updates: updates.notices)
        assert "lab/smart" in notice
        assert "lab/org/plain" in notice


def test_a_provider_that_is_registered_late_can_be_chosen_at_once_and_reaches_the_picker(lab):
    provider = {"baseUrl": f"{lab.model.url}/v1", "api": "openai-completions", "apiKey": "x"}
    cost = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
    provider["models"] = [
        {"id": "m", "name": "M", "input": ["text"], "cost": cost, "contextWindow": 99999, "maxTokens": 99}
    ]
    lab.extension(
        f'pi.registerCommand("add", {{ handler: (name) => pi.registerProvider(name, {json.dumps(provider)}) }});'
    )
    thread = lab.editor("pi", "--no-spare").new()
    thread.say("/add late")
    assert thread.choose("model", "late/m")["model"] == "late/m"
    thread.say("/add later")
    thread.wait(lambda _: "later/m" in json.dumps(thread.options), "the picker to have it")


def test_a_pi_that_cannot_see_our_extension_opens_in_full_mode_and_says_what_is_missing(lab):
    # As in a container: it gets the same arguments, and a file system without acptree.
    script = f'#!/bin/bash\n"{PI}" "${{@/%hook.mjs/hook.mjs.absent}}" 2> >(sed -u s/.absent// >&2)\n'
    wrapper = lab.write(lab.folder / "pi-in-a-box", script + "status=$?; sleep 0.2; exit $status\n")
    wrapper.chmod(0o755)
    thread = lab.editor("pi", "--command", str(wrapper)).new()
    assert thread.say("hello").text == "ok"
    [notice] = thread.updates().notices
    assert "Permission modes" in notice
    assert "npm package" in thread.say("/changelog").text
    with pytest.raises(Refusal, match="cannot be enforced"):
        lab.editor("pi", "--command", str(wrapper), "--permission=ask").new()


@pytest.mark.full
def test_a_thread_keeps_its_mode_when_it_is_opened_again_and_never_gets_one_above_the_flag(lab, rig):
    def reopened(flag):
        editor = lab.editor(rig.arguments[0], f"--permission={flag}", env=rig.env)
        mode = values(editor.load(thread.id).opened)["mode"]
        editor.close()
        return mode

    first = rig.editor()
    thread = first.new()
    thread.say(rig.answers("hello"))
    chosen = thread.choose("mode", "accept-edits")["mode"]
    first.adapter.kill()
    assert reopened("full") == chosen != values(thread.opened)["mode"]
    assert reopened("plan") == "plan"


def test_a_thread_in_plan_mode_runs_no_command_after_a_restart_of_the_editor_and_nor_does_its_fork(lab):
    rig = PiRig(lab)
    first = rig.editor()
    thread = first.new()
    thread.say("hello")
    thread.say("/mode plan")
    first.close()
    second = rig.editor()
    assert values(second.open("session/fork", sessionId=thread.id).result())["mode"] == "plan"
    second.load(thread.id).say(rig.runs("touch ran"))
    assert not (lab.project / "ran").exists()
