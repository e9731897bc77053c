"""The editor's MCP servers as tools of real pi."""

import json
import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest

from acptree.conformance.model import Call
from tests.support.fakes.atomic.rig import AtomicRig
from tests.support.lab import ACPTREE, CACHE, FAKES, alive, assert_gone, eventually

SERVERS = FAKES / "mcp"
KEY = "!echo pa$word ${HOME}-5ecret"


def stdio(name, script="lean.py", *quirks):
    arguments = [str(SERVERS / script), *quirks]
    return {"name": name, "command": sys.executable, "args": arguments, "env": [{"name": "KEY", "value": KEY}]}


def remote(name, kind, url):
    return {"name": name, "type": kind, "url": url, "headers": [{"name": "X-Key", "value": KEY}]}


@pytest.fixture
def listen(lab):
    """Starts the sample server for a transport, and returns its process and the editor's entry for it."""
    processes = []

    def start(kind, port=0):
        file = lab.folder / f"port-{len(processes)}"
        command = [sys.executable, SERVERS / "server.py", kind, file]
        processes.append(subprocess.Popen(command, env={**lab.env, "PORT": str(port)}))
        port = eventually(lambda: file.exists() and file.read_text().strip(), "the server's port")
        return processes[-1], remote("sample", kind, f"http://127.0.0.1:{port}/{'sse' if kind == 'sse' else 'mcp'}")

    yield start
    for process in processes:
        process.kill()
        process.wait()


def begin(lab, thread, *replies):
    prompt = uuid.uuid4().hex
    lab.script[prompt] = [*replies, "done"]
    return thread.start(prompt)


def call(lab, thread, name, **arguments):
    """What the model is told by one call."""
    assert begin(lab, thread, [Call(f"mcp__{name}", arguments)]).end().stop == "end_turn"
    return lab.model.requests[-1].results[-1].text


def offered(lab):
    return {name.removeprefix("mcp__") for name in lab.model.requests[-1].tools if name.startswith("mcp__")}


def until_offered(lab, thread, *names):
    """On a busy machine a server can take longer to start than the first prompt waits."""
    eventually(lambda: thread.say("hello") and offered(lab) >= set(names), " and ".join(names), 60)


@pytest.mark.parametrize("kind", ["stdio", "http", "sse"])
def test_everything_works_over_each_transport(lab, listen, kind):
    editor = lab.editor("pi", "--mcp", "--no-spare")
    assert editor.agent["agentCapabilities"]["mcpCapabilities"] == {"http": True, "sse": True}
    process, entry = (None, stdio("sample", "server.py")) if kind == "stdio" else listen(kind)
    thread = editor.new(mcpServers=[entry])
    until_offered(lab, thread, "sample__whoami")
    pid, key = call(lab, thread, "sample__whoami").split(" ", 1)
    assert bytes.fromhex(key).decode() == KEY
    assert KEY not in json.dumps(lab.engines(editor)[-1].environ() if process else {})
    assert "Prefer the sample tools." in lab.model.requests[-1].messages[0].text

    tools = begin(lab, thread, [Call("mcp__sample__meet"), Call("mcp__sample__meet")]).end().updates.tools
    assert [(each["title"], each["status"]) for each in tools] == [("sample: meet", "completed")] * 2

    [shown] = begin(lab, thread, [Call("mcp__sample__picture")]).end().updates.tools
    assert [part["content"]["type"] for part in shown["content"]] == ["text", "image"]
    assert any(message.images for message in lab.model.requests[-1].messages)

    assert "note://today" in call(lab, thread, "sample__list_resources")
    assert call(lab, thread, "sample__read_resource", uri="note://today") == "Buy milk."

    editor.answer = lambda _: {"action": "accept", "content": {"size": "large", "count": 2}}
    assert call(lab, thread, "sample__order") == "2 large"
    assert editor.questions[0]["params"]["message"] == "The MCP server sample asks: What will it be?"

    for present, absent in [("fresh", "picture"), ("picture", "fresh")]:
        call(lab, thread, "sample__swap")
        # Over HTTP the news travels on a stream of its own, and may come after the result.
        eventually(lambda: kind != "http" or (thread.say("hello") and f"sample__{present}" in offered(lab)), present)  # noqa: B023
        assert f"sample__{present}" in offered(lab)
        assert f"sample__{absent}" not in offered(lab)

    turn = begin(lab, thread, [Call("mcp__sample__hang", {"path": str(lab.project / "hung")})])
    thread.wait(lambda updates: "Waiting (1 of 4)" in json.dumps(updates.tools[-1]), "progress")
    thread.cancel()
    assert turn.end().stop == "cancelled"
    eventually((lab.project / "hung.cancelled").exists, "the server to hear of the cancel")

    # Killed in the middle of a call that has had its effect.
    turn = begin(lab, thread, [Call("mcp__sample__hang", {"path": str(lab.project / "effect")})])
    lab.process_in("effect").kill()
    assert turn.end().updates.tools[0]["status"] == "failed"
    assert "was not sent again" in lab.model.requests[-1].results[-1].text
    assert "The MCP server sample" in turn.updates.notices[0]
    if process:
        listen(kind, port=entry["url"].split(":")[2].partition("/")[0])
    assert call(lab, thread, "sample__whoami").split()[0] not in (pid, "The")
    assert (lab.project / "effect").read_text() == f"{pid}\n"


def test_a_bad_server_costs_only_itself_and_no_secret_gets_out(lab, version):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/mcp?key=url-5ecret"
        typed = {"type": "stdio"} if version == 2 else {}
        servers = [
            stdio("good one") | typed,
            stdio("new", "lean.py", "modern") | typed,
            stdio("dies", "lean.py", "dies") | typed,
            stdio("missing") | typed | {"command": "no-such-program"},
            remote("refuses", "http", url),
            remote("absent", "sse" if version == 1 else "http", f"{lab.model.url}/nothing"),
            remote("ftp", "http", "ftp://127.0.0.1/5ecret"),
            remote("header", "http", url) | {"headers": [{"name": "X", "value": "a\nb-5ecret"}]},
        ]
        env = {"PI_ACP_ENABLE_MCP": "True", "ACPTREE_LOG": "debug", "ACPTREE_TRACE": str(lab.home / "trace")}
        editor = lab.editor("pi", "--no-spare", env=env, version=version)
        thread = editor.new(mcpServers=servers)
        until_offered(lab, thread, "good_one__whoami", "new__whoami")
        assert call(lab, thread, "good_one__whoami").isdecimal()
    assert call(lab, thread, "new__whoami").isdecimal()
    assert call(lab, thread, "good_one__half") == "cut \ufffd"
    assert call(lab, thread, "good_one__err") == "The MCP server good one failed: Not with [secret]"
    assert begin(lab, thread, [Call("mcp__good_one__sulk")]).end().updates.tools[0]["status"] == "failed"
    notices = {notice.split()[3]: notice for notice in thread.updates().notices if "still starting" not in notice}
    reasons = {
        "dies": "exited with code 3.\nIts last output:\nstarting with [secret]",
        "missing": "'no-such-program', and there is no such program",
        "refuses": "could not be reached",
        "absent": "HTTP status",
        "ftp": "neither http:// nor https://",
        "header": "header 1",
    }
    assert {name: reasons[name] in notice for name, notice in notices.items()} == dict.fromkeys(reasons, True), notices
    files = [path for path in lab.folder.rglob("*") if path.is_file()]
    assert [path for path in files if b"5ecret" in path.read_bytes() or path.name == "mcp.json"] == []
    assert "5ecret" not in json.dumps([editor.messages, [request.body for request in lab.model.requests]])
    holders = [each for each in lab.processes() if KEY in each.environ().values()]
    assert [each.cmdline()[1] for each in holders] == [str(SERVERS / "lean.py")] * 2


@pytest.mark.full
def test_servers_outlive_the_engine_follow_a_load_and_end_with_the_thread(lab):
    lab.extension('pi.registerCommand("again", { handler: (_, ctx) => ctx.reload() });')
    editor = lab.editor("pi", "--mcp", "--no-spare")
    thread = editor.new(mcpServers=[stdio("kept"), stdio("dropped")])
    kept, dropped = (psutil.Process(int(call(lab, thread, f"{name}__whoami"))) for name in ("kept", "dropped"))
    for command in ("/restart", "/again"):
        thread.say(command)
        assert call(lab, thread, "kept__whoami") == str(kept.pid)

    def shown():
        return subprocess.run([ACPTREE, "ps"], env=lab.env, capture_output=True, text=True).stdout

    eventually(lambda: "MCP server" in (text := shown()) and str(kept.pid) in text, "ps to show the server")
    thread = editor.load(thread.id, mcpServers=[stdio("kept"), stdio("added")])
    added = psutil.Process(int(call(lab, thread, "added__whoami")))
    assert {name.partition("__")[0] for name in offered(lab)} == {"kept", "added"}
    assert_gone([dropped])
    assert alive(kept)
    thread.close()
    assert_gone([kept, added], seconds=0)


def test_a_schema_with_nulls_reaches_the_model_without_them(lab):
    thread = lab.editor("pi", "--mcp", "--no-spare").new(mcpServers=[stdio("lean", "lean.py", "nulls")])
    until_offered(lab, thread, "lean__whoami")
    sent = {each["function"]["name"]: each["function"] for each in lab.model.requests[-1].body["tools"]}
    assert sent["mcp__lean__whoami"]["parameters"] == {"type": "object", "properties": {}}


@pytest.mark.full
def test_a_server_that_keeps_failing_is_given_up_on_until_a_restart(lab):
    thread = lab.editor("pi", "--mcp", "--no-spare").new(mcpServers=[stdio("lean")])
    assert "exited with code 4" in call(lab, thread, "lean__die")
    (lab.project / "broken").touch()
    answers = [call(lab, thread, "lean__whoami") for _ in range(6)]
    assert ["/restart" in answer for answer in answers] == [False] * 4 + [True] * 2
    os.unlink(lab.project / "broken")
    thread.say("/restart")
    assert call(lab, thread, "lean__whoami").isdecimal()


@pytest.mark.full
def test_a_slow_server_holds_up_one_prompt_and_joins_later(lab):
    thread = lab.editor("pi", "--mcp", "--no-spare").new(mcpServers=[stdio("slow", "lean.py", "slow"), stdio("quick")])
    assert call(lab, thread, "quick__whoami").isdecimal()
    thread.say("hello")
    assert [notice.partition(".")[0] for notice in thread.updates().notices] == [
        "The MCP server slow is still starting"
    ]
    (lab.project / "go").touch()
    until_offered(lab, thread, "slow__whoami")


def test_without_the_flag_nothing_is_started_and_that_is_said_once(lab):
    editor = lab.editor("pi", "--no-spare")
    thread = editor.new(mcpServers=[stdio("lean")])
    for prompt in ("hello", "/restart", "hello"):
        thread.say(prompt)
    [notice] = [each for each in thread.updates().notices if "MCP" in each]
    assert "lean" in notice
    assert "--mcp" in notice
    assert offered(lab) == set()
    assert len(lab.keepers(editor)) == 1


@pytest.mark.full
def test_it_makes_no_difference_that_pi_mcp_adapter_is_installed(lab):
    settings = lab.agent_folder / "settings.json"
    package = str(CACHE / "extensions/node_modules/pi-mcp-adapter")
    settings.write_text(json.dumps({**json.loads(settings.read_text()), "packages": [package]}))
    thread = lab.editor("pi", "--mcp", "--no-spare").new(mcpServers=[stdio("lean")])
    assert call(lab, thread, "lean__whoami").isdecimal()
    assert "mcp" in lab.model.requests[-1].tools  # its own tool


def test_atomic_s_own_servers_are_also_found_through_pi_s_variable(lab):
    lab.write(Path(lab.env["PI_CODING_AGENT_DIR"], "mcp.json"), '{"mcpServers": {"lean": {"command": "x"}}}')
    thread = AtomicRig(lab).editor().new(mcpServers=[stdio("lean")])
    thread.wait(lambda updates: any("also names lean" in notice for notice in updates.notices))


def test_atomic_has_them_by_default_behind_the_gate_and_the_user_s_own_server_wins(lab):
    config = lab.write(lab.home / ".atomic/agent/mcp.json", '\ufeff{"mcpServers": {"my-own": {"command": "x"}}}\r\n')
    before = config.read_bytes()
    del lab.env["PI_CODING_AGENT_DIR"]
    editor = AtomicRig(lab).editor("--permission=ask")
    editor.answer = lambda _: {"outcome": {"outcome": "selected", "optionId": "reject"}}
    thread = editor.new(mcpServers=[stdio("my_own"), stdio("lean")])
    assert "did not allow" in call(lab, thread, "lean__die")
    assert {name.partition("__")[0] for name in offered(lab)} == {"lean"}
    [notice] = thread.updates().notices
    assert "also names my_own" in notice
    assert config.read_bytes() == before


def test_a_key_in_a_servers_arguments_gets_nowhere_however_it_is_written(lab):
    arguments = [
        *("echoes", "--token", "after-5ecret", "--api-key=joined-5ecret", "-e", "DB_PASSWORD=docker-5ecret"),
        *("--header", "Authorization: Bearer header-5ecret", "postgres://me:url%40-5ecret@127.0.0.1/db"),
        *("http://127.0.0.1/a1b2c3d4e5ecret/mcp?apiKey=query-5ecret", '{"apiKey": "json-5ecret"}', "bare0123455ecret"),
        *("--database", "customers", str(lab.project)),
    ]
    editor = lab.editor("pi", "--mcp", "--no-spare", env={"ACPTREE_LOG": "debug", "ACPTREE_TRACE": str(lab.home / "t")})
    thread = editor.new(mcpServers=[stdio("up", "lean.py", *arguments), stdio("down", "lean.py", *arguments, "dies")])
    until_offered(lab, thread, "up__echo")
    assert f"--database customers {lab.project}" in call(lab, thread, "up__echo")
    assert "--token [secret]" in call(lab, thread, "up__err")
    thread.wait(lambda updates: "--api-key=[secret]" in "".join(updates.notices))
    eventually(lambda: any("--api-key" in file.read_text() for file in lab.home.rglob("running/*.json")), "the status")
    assert [path for path in lab.folder.rglob("*") if path.is_file() and b"5ecret" in path.read_bytes()] == []
    assert "5ecret" not in json.dumps([editor.messages, [request.body for request in lab.model.requests]])
