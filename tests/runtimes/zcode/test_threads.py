import itertools
import json
import os
import shutil
import stat
import uuid

import pytest

from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.workspace import Workspace
from acptree.runtimes.zcode.config import ZCodeConfig
from acptree.runtimes.zcode.runtime import ZCodeRuntime
from acptree.runtimes.zcode.store import Binding
from tests.support.editor import Thread, values
from tests.support.fakes.zcode.desktop import providers, script, tree, write
from tests.support.lab import NODE, assert_gone, eventually


def stored(threads, cwd, **changes):
    """A thread as zcode-acp leaves it."""
    thread_id = f"bb-native-{uuid.uuid4()}"
    saved = {"version": 1, "id": thread_id, "cwd": str(cwd), "ready": True, "inputSubmitted": True, **changes}
    write(threads / thread_id / "binding.json", {key: value for key, value in saved.items() if value is not None})
    return thread_id


def test_the_bundles_electron_runs_the_engine_with_a_private_folder_of_its_own(zcode):
    thread = zcode.open("--", "--verbose").new()
    folder = zcode.threads / thread.id
    project = str(zcode.lab.project)
    [start] = [entry for entry in zcode.journal() if "started" in entry]
    assert start["argv"] == [str(zcode.bundle.entry), "app-server", "--stdio", "--cwd", project, "--verbose"]
    assert start["cwd"] == project
    assert start["env"].pop("TMPDIR") is not None
    assert start["env"] == {
        "ELECTRON_RUN_AS_NODE": "1",
        "ZCODE_VIA": "electron",
        "ZCODE_NATIVE_ENTRY": str(zcode.bundle.entry),
        "ZCODE_APP_VERSION": "4.0.0",
        "ZCODE_BUILTIN_PROVIDER_CONFIG_FILE": str(zcode.bundle.catalog),
        "ZCODE_PERSONAL_PROVIDER_CONFIG_FILE": str(zcode.store / "provider_config.json"),
        "ZCODE_SESSION_DB_PATH": str(folder / "db.sqlite"),
        "ZCODE_LOG_DIR": str(folder / "logs"),
    }
    model = {"providerId": "lab", "modelId": "smart", "options": {"reasoningLevel": "high"}}
    assert zcode.binding(thread.id) == {
        "version": 1,
        "id": thread.id,
        "cwd": project,
        "ready": True,
        "inputSubmitted": False,
        "preferences": {"mode": "build", "model": model},
    }
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (zcode.threads, folder, folder / "binding.json")]
    assert modes == [0o700, 0o700, 0o600]


def test_a_name_from_the_user_outlasts_the_engines_title(zcode):
    editor = zcode.editor()
    thread = editor.new()

    def titles():
        return [row["title"] for row in editor.request("session/list").result()["sessions"]]

    assert "needs a name" in thread.say("/name").error.message
    assert "1,000 characters" in thread.request("session/set_title", title="x" * 2**20).refusal().message
    thread.say("/name Before  any prompt")
    thread.say("hello")
    assert titles() == ["Before any prompt"]
    assert zcode.noted("accepted") == ["hello"]
    assert {update["title"] for update in thread.updates().of("session_info_update")} == {"Before any prompt"}

    thread.request("session/set_title", title="Open").result()
    assert (
        "another acptree"
        in Thread(zcode.editor(), thread.id).request("session/set_title", title="No").refusal().message
    )
    thread.say(zcode.calls(Fake={"exit": 1}))
    assert titles() == ["Open"]
    thread.request("session/set_title", title="Down").result()
    assert titles() == ["Down"]
    thread.close()
    thread.request("session/set_title", title="Closed").result()
    assert titles() == ["Closed"]
    assert len(zcode.noted("started")) == 1
    editor.load(thread.id).say("again")
    assert titles() == ["Closed"]
    assert thread.updates().of("session_info_update")[-1]["title"] == "Closed"


def test_a_provider_file_can_be_named_with_a_tilde_and_is_the_one_to_mend(zcode):
    file = zcode.lab.home / "mine.json"
    env = {"ZCODE_PERSONAL_PROVIDER_CONFIG_FILE": "~/mine.json"}
    thread = zcode.open(env=env).new()
    assert f"add a provider to {file}," in thread.say("hello").error.message
    write(file, providers(zcode.lab.model.url))
    thread.say("/restart")
    assert thread.say("hello").text == "ok"


def test_plain_node_runs_it_without_electrons_variable(zcode):
    zcode.open("--node", NODE, env={"ELECTRON_RUN_AS_NODE": "1"}).new()
    zcode.bundle.marker.unlink()
    zcode.open(env={"Electron_Run_As_Node": "1"}).new()
    assert zcode.noted("started") == [str(NODE)] * 2
    assert not [name for env in zcode.noted("env") for name in env if "ELECTRON" in name.upper()]


def test_a_failed_start_is_explained_not_retried_and_leaves_nothing(zcode):
    editor = zcode.open(faults={"exitAtStart": 3})
    refusal = editor.open("session/new").refusal()
    assert refusal.data["errorType"] == "zcodeSpawn"
    assert refusal.data["exitCode"] == 3
    assert "catalog is missing" in refusal.message
    assert str(zcode.bundle.electron) in refusal.message
    script(zcode.bundle.electron, "exit 4")
    assert editor.open("session/new").refusal().data["exitCode"] == 4
    write(zcode.bundle.marker, b"{")
    assert str(zcode.bundle.marker) in editor.open("session/new").refusal().message
    zcode.bundle.entry.unlink()
    assert "ZCODE_NATIVE_ENTRY names" in editor.open("session/new").refusal().message
    editor.close()
    assert len(zcode.noted("started")) == 1
    assert list(zcode.threads.iterdir()) == []


def test_an_engine_of_another_version_is_named(zcode):
    message = zcode.open(faults={"picksItsOwnId": True}).open("session/new").refusal().message
    assert message.startswith("ZCode 4.0.0 refused session/create: sessionId is only allowed")


def test_an_unused_thread_of_zcode_acp_is_made_again_with_its_preferences(zcode):
    preferences = {
        "mode": "edit",
        "model": {"providerId": "lab", "modelId": "smart", "options": {"reasoningLevel": "low"}},
    }
    thread_id = stored(zcode.threads, zcode.lab.project, inputSubmitted=False, preferences=preferences, theirs=[1])
    thread = zcode.open().load(thread_id)
    assert values(thread.options)["mode"] == "edit"
    assert values(thread.options)["effort"] == "low"
    assert thread.say("hello").stop == "end_turn"
    expected = {"inputSubmitted": True, "preferences": preferences, "theirs": [1]}
    assert zcode.binding(thread_id).items() >= expected.items()
    assert stat.S_IMODE((zcode.threads / thread_id).stat().st_mode) == 0o700


def test_missing_history_after_attempted_input_is_an_error(zcode):
    editor = zcode.open()
    for attempted in (True, None):
        thread_id = stored(zcode.threads, zcode.lab.project, inputSubmitted=attempted)
        assert editor.start_load(thread_id).refusal().data["errorType"] == "historyMissing"
    assert zcode.sent("session/create") == zcode.sent("session/send") == []


def test_a_prompt_that_was_surely_not_taken_leaves_the_thread_usable(zcode):
    write(zcode.store / "provider_config.json", providers(zcode.lab.model.url, models=()))
    thread = zcode.open(faults={"lacks": "session/send"}).new()
    error = thread.say("hello").error
    assert error.data["errorType"] == "noModel"
    assert error.data["delivered"] is False
    write(zcode.store / "provider_config.json", providers(zcode.lab.model.url))
    thread.say("/restart")
    assert thread.say("hello").error.data == {"errorType": "zcodeRefused", "remoteCode": -32601, "delivered": False}
    assert zcode.binding(thread.id)["inputSubmitted"] is False


def test_a_thread_whose_model_has_gone_is_not_moved_to_another(zcode):
    editor = zcode.open()
    thread = editor.new()
    thread.say("hello")
    thread.close()
    write(zcode.store / "provider_config.json", providers(zcode.lab.model.url, models=("other",)))
    thread = editor.load(thread.id)
    assert "lab/smart is unavailable" in thread.say("again").error.message
    thread.say("/model other")
    assert thread.say("again").stop == "end_turn"


def test_a_thread_returns_to_its_model_when_that_is_back(zcode):
    thread = zcode.open().new()
    thread.say("hello")
    for models in (("other",), ("other", "smart")):
        write(zcode.store / "provider_config.json", providers(zcode.lab.model.url, models=models))
        thread.say("/restart")
    thread.say("again")
    assert [request.model for request in zcode.lab.model.requests] == ["smart", "smart"]


def test_list_resume_one_writer_and_delete(zcode):
    project = zcode.lab.project
    link = zcode.lab.folder / "link"
    link.symlink_to(project)
    first = zcode.open()
    second = zcode.open()
    assert "fork" not in first.agent["agentCapabilities"]["sessionCapabilities"]
    thread = first.new(cwd=str(link))
    _unused = first.new()
    thread.say("Plant a tree")
    assert zcode.binding(thread.id)["cwd"] == str(project)
    [row] = second.threads(cwd=str(link))
    assert row["sessionId"] == thread.id
    assert row["title"] == "Plant a tree"
    assert row["cwd"] == str(link)
    assert second.threads(cwd=str(zcode.lab.home)) == []

    owner = f"process {first.wire.process.pid}"
    assert owner in second.start_load(thread.id).refusal().message
    assert owner in second.request("session/delete", sessionId=thread.id).refusal().message
    first.wire.process.kill()
    first.wire.process.wait()

    assert "belongs to" in second.start_load(thread.id, cwd=str(zcode.lab.home)).refusal().message
    assert "Desktop" in second.start_load(f"sess_{uuid.uuid4()}").refusal().message
    second.open("session/resume", sessionId=thread.id).result()
    assert Thread(second, thread.id).say(zcode.answers("Watered.")).text == "Watered."
    assert zcode.lab.model.requests[-1].messages[0].text == "Plant a tree"

    second.request("session/delete", sessionId=thread.id).result()
    second.request("session/delete", sessionId="../../.zcode").result()
    assert not (zcode.threads / thread.id).exists()
    assert zcode.store.exists()


async def test_pages_of_threads_are_newest_first_and_skip_a_damaged_one(tmp_path):
    ids = [stored(tmp_path, tmp_path) for _ in range(121)]
    for age, thread_id in enumerate(ids):
        os.utime(tmp_path / thread_id / "binding.json", (0, 1e9 - age))
    write(tmp_path / ids.pop(7) / "binding.json", b"{")
    runtime = ZCodeRuntime(ZCodeConfig(Machine({"ZCODE_ACP_STATE_DIR": str(tmp_path)})))
    rows, cursor = await runtime.threads(None, None)
    shutil.rmtree(tmp_path / ids[0])
    while cursor:
        page, cursor = await runtime.threads(None, cursor)
        rows += page
    assert [row.id for row in rows] == ids


@pytest.mark.parametrize(
    "damage",
    [b"", b'{"version":1,', b"[]", b"\xff", {"version": 2}, {"id": "other"}, {"cwd": 7}, {"ready": False}, None],
    ids=str,
)
def test_a_damaged_binding_is_named_and_nothing_changes(tmp_path, damage):
    thread_id = stored(tmp_path, tmp_path)
    file = tmp_path / thread_id / "binding.json"
    if damage is None:
        file.unlink()
    else:
        write(file, json.loads(file.read_text()) | damage if isinstance(damage, dict) else damage)
    before = tree(tmp_path)
    with pytest.raises(Failure) as raised:
        Binding.open(tmp_path, thread_id, Workspace(str(tmp_path)))
    assert raised.value.message.startswith(str(file))
    assert tree(tmp_path) == before


def test_a_threads_folder_may_not_be_a_link(tmp_path):
    thread_id = stored(tmp_path / "elsewhere", tmp_path)
    (tmp_path / thread_id).symlink_to(tmp_path / "elsewhere" / thread_id)
    with pytest.raises(Failure, match="is a link"):
        Binding.open(tmp_path, thread_id, None)


def begin(zcode, prompt, **options):
    """Open a thread and send a prompt, for as far as the adapter lives or the engine answers."""
    editor = zcode.open(**options)
    stalls = len(zcode.noted("stalled"))

    def reach(call):
        eventually(lambda: call.answered or editor.ended or len(zcode.noted("stalled")) > stalls, "the next step")
        return call.answered

    call = editor.open("session/new")
    if reach(call):
        return editor, reach(Thread(editor, call.result()["sessionId"]).start(prompt).call)
    return editor, False


def assert_recovers(zcode, prompts):
    """Each thread that was left either opens or says why not, and no prompt has reached the engine twice."""
    assert_gone(zcode.lab.processes())
    zcode.launch_through(zcode.lab.model.url)
    editor = zcode.open()
    seen = [zcode.times_seen(prompt) for prompt in prompts]
    outcomes = []
    for file in zcode.threads.glob("*/binding.json"):
        saved = json.loads(file.read_bytes())
        has_history = file.with_name("db.sqlite").exists()
        assert saved["inputSubmitted"] or not has_history
        error = editor.start_load(saved["id"]).response().get("error", {"data": {"errorType": "opens"}})
        lost = saved["inputSubmitted"] and not has_history
        assert error["data"]["errorType"] == (
            "badFile" if not saved["ready"] else "historyMissing" if lost else "opens"
        )
        outcomes.append(error["data"]["errorType"])
    assert [zcode.times_seen(prompt) for prompt in prompts] == seen
    assert max(seen) == 1
    return set(outcomes)


@pytest.mark.full
def test_killed_before_each_change_to_its_files(zcode):
    prompts = []
    for step in itertools.count(1):
        zcode.launch_through(zcode.lab.model.url, kill_at=step)
        prompts.append(zcode.answers("fine"))
        editor, finished = begin(zcode, prompts[-1])
        editor.close()
        if finished:
            break
    assert step > 6
    assert assert_recovers(zcode, prompts) >= {"badFile", "opens"}


@pytest.mark.full
def test_killed_at_each_request_to_the_engine(zcode):
    opening = ["session/create", "session/setMode", "session/setModel", "session/subscribe"]
    steps = [
        *(("stallAfter", method) for method in opening),
        ("stallBefore", "session/send"),
        ("stallAfter", "session/send"),
    ]
    prompts = []
    for when, method in steps:
        prompts.append(zcode.stalls())
        editor, _ = begin(zcode, prompts[-1], faults={when: method})
        if (when, method) == steps[-1]:
            eventually(lambda: zcode.lab.times_asked(prompts[-1]), "the turn to begin")
        editor.wire.process.kill()
    assert assert_recovers(zcode, prompts) == {"badFile", "historyMissing", "opens"}
