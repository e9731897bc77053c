"""The server's door, its clients' independence, and how it stops."""

import json
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from wsproto import events

from acptree.actors.remote.listener import MAX_HANDSHAKES
from acptree.conformance.model import Call
from tests.support.lab import ACPTREE, CACHE, NODE, assert_gone, eventually
from tests.support.links import ENV, TOKEN, address, http, plain_editor

BEARER = {"Authorization": f"Bearer {TOKEN}"}
HERE = Path(__file__).parent


def acptree(lab, *arguments):
    return subprocess.run([ACPTREE, *arguments], env=lab.env, input="", capture_output=True, text=True)


def certificate(lab):
    files = lab.folder / "cert.pem", lab.folder / "key.pem"
    command = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=test"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout", files[1]]
    subprocess.run([NODE.with_name("openssl"), *command], check=True, capture_output=True)
    return tuple(map(str, files))


def test_each_unwelcome_client_gets_its_answer_and_the_others_do_not_notice(lab):
    server = lab.serve("pi", "--allow-origin", "https://Editor.example/", env=ENV)
    good = plain_editor(lab, server)
    thread = good.new()
    assert http(server.url) == http(server.url, Authorization="Bearer wrong") == 401
    assert http(server.url, **BEARER, Origin="https://evil.example") == http(server.url, **BEARER, Origin="null") == 403
    assert http(server.url, **BEARER, Origin="https://editor.example") == 101
    assert http(server.url, "/other", **BEARER) == 404
    assert http(server.url, "/health") == 200
    assert http(server.url, **BEARER, Upgrade="h2c") == 426
    assert http(server.url, **BEARER, **{"Sec-WebSocket-Version": "1"}) in (400, 426)

    with ExitStack() as stack:
        stalled = [
            stack.enter_context(socket.create_connection(address(server.url), 5)) for _ in range(MAX_HANDSHAKES + 1)
        ]
        assert stalled[0].recv(1) == b""
        stalled[-1].sendall(b"\x00garbage\r\n\r\n")
        assert stalled[-1].recv(100).startswith(b"HTTP/1.1 400")
        late = plain_editor(lab, server)

    late.wire.send(events.BytesMessage(b'{"jsonrpc":"2.0","id":"binary","method":"session/list"}'))
    assert late.new().say("big " + "x" * 5_000_000).stop == "end_turn"
    assert max(len(request.prompt) for request in lab.model.requests) > 5_000_000
    assert "binary" not in late.answers

    lab.script["flood"] = [[Call("bash", {"command": "seq 3000000; touch flooded"})], "done"]
    deaf = late.new()
    late.reading.clear()
    turn = deaf.start("flood")
    eventually((lab.project / "flooded").exists, "the flood")
    lab.script["env"] = [[Call("bash", {"command": "env"})], "done"]
    environment = thread.say("env").updates.tools[0]["output"]
    assert "HOME=" in environment
    assert TOKEN not in environment
    late.reading.set()
    assert turn.end().updates.tools[0]["output"].endswith("\n3000000\n")


def test_without_a_token_one_is_generated_into_a_private_file_that_connect_finds(lab):
    server = lab.serve("pi", "--no-spare")
    file = lab.home / ".local/state/acptree/token"
    assert file.stat().st_mode & 0o777 == 0o600
    assert http(server.url) == 401
    assert file.read_text().strip() not in lab.log.read_text()
    assert lab.editor("connect", server.url).threads() == []

    typed = lab.write(lab.folder / "my token", f"\ufeff{file.read_text().strip()}\r\n")
    assert lab.editor("connect", server.url, "--token-file", str(typed), env=ENV).threads() == []
    refused = lab.start("connect", server.url, env=ENV)
    assert "Check the token" in refused.request("initialize", protocolVersion=1).refusal().message
    assert refused.wire.process.wait(10) == 1


def test_nothing_travels_unencrypted_beyond_loopback_unless_the_user_says_so(lab):
    for arguments, words in (
        (["serve", "pi", "--listen", "0.0.0.0:0"], "--behind-proxy"),
        (["connect", "ws://example.invalid/acp"], "--allow-plain"),
        (["serve", "pi", "--cert", "/none"], "--cert"),
        (["serve", "pie"], "Did you mean pi?"),
    ):
        done = acptree(lab, *arguments)
        assert done.returncode == 2
        assert done.stdout == ""
        assert words in done.stderr


def test_tls(lab):
    cert, key = certificate(lab)
    server = lab.serve("pi", "--cert", cert, "--key", key, "--no-spare", env=ENV)
    assert lab.editor("connect", server.url, "--ca", cert, env=ENV).new().say("hello").text == "ok"
    untrusting = lab.start("connect", server.url, env=ENV)
    assert "certificate" in untrusting.request("initialize", protocolVersion=1).refusal().message


def test_sigterm_lets_running_turns_finish_and_takes_no_new_work(lab):
    server = lab.serve("pi", "--drain=60", "--no-spare", env=ENV)
    lab.script["work"] = [[Call("bash", {"command": "until [ -e go ]; do sleep 0.05; done"})], "done"]
    plain = plain_editor(lab, server)
    joined = lab.editor("connect", server.url, env=ENV)
    thread = joined.new()
    turn = thread.start("work")
    thread.wait(lambda updates: updates.tools)
    engines = lab.engines(plain)

    server.process.terminate()
    eventually(lambda: http(server.url, "/health") == 503, "draining")
    assert http(server.url, **BEARER) == 503
    assert thread.say("more").error.data["delivered"] is False
    (lab.project / "go").touch()
    assert turn.end().text == "done"
    assert server.process.wait(10) == 0
    assert joined.wire.process.wait(10) == 1
    assert eventually(lambda: plain.wire.close_code, "the socket to close") == 1001
    assert_gone(engines, seconds=0)


@pytest.mark.full
@pytest.mark.parametrize("transport", ["stdio", "websocket"])
def test_the_official_typescript_client_completes_a_turn(lab, transport, version):
    lab.script["work"] = [[Call("write", {"path": "a", "content": "b"}), Call("bash", {"command": "echo hi"})], "Dône"]
    target = [str(ACPTREE), "pi"] if transport == "stdio" else lab.serve("pi", env=ENV).url
    command = [NODE, HERE / "sdk_client.mjs", CACHE, str(version), json.dumps(target), "work"]
    done = subprocess.run(command, env=lab.env | ENV, cwd=lab.project, capture_output=True, text=True)
    assert done.stdout == "end_turn Dône\n"
    assert done.stderr == ""


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("nginx"), reason="no nginx")
def test_the_documented_nginx_block_works(lab):
    server = lab.serve("pi", "--no-spare", env=ENV)
    cert, key = certificate(lab)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    block = re.search(r"```nginx\n(.*?)```", (CACHE.parent / "docs/guide/remote.md").read_text(), re.DOTALL)[1]
    ours = {"listen 443": f"listen 127.0.0.1:{port}", "127.0.0.1:7423": f"127.0.0.1:{address(server.url)[1]}"}
    for documented, real in (ours | {"/etc/ssl/acptree/cert.pem": cert, "/etc/ssl/acptree/key.pem": key}).items():
        block = block.replace(documented, real)
    config = f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {block} }}"
    command = ["nginx", "-p", lab.folder, "-e", "stderr", "-c", lab.write(lab.folder / "nginx.conf", config)]

    def start_nginx():
        process = stack.enter_context(subprocess.Popen(command))
        stack.callback(process.kill)
        eventually(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0, "nginx")
        return process

    with ExitStack() as stack:
        nginx = start_nginx()
        editor = lab.editor("connect", f"wss://127.0.0.1:{port}/acp", "--ca", cert, env=ENV)
        thread = editor.new()
        assert thread.say("hello").text == "ok"
        nginx.kill()
        nginx.wait()
        turn = thread.start("through a new proxy")
        start_nginx()
        assert turn.end().text == "ok"
        editor.close()
