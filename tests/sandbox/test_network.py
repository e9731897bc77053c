"""A confined command's way to the network, and the user's way to its servers."""

import socket
from argparse import ArgumentTypeError

import psutil
import pytest

from acptree.project.rules.hosts import HostPattern
from acptree.project.rules.rule import rule
from tests.support.lab import eventually
from tests.support.projects import asked, bash, begin_work, choose, start
from tests.support.sandboxes import PYTHON, free_port, page_at, run, sandboxed, serve, server


def fetch(place, *options):
    return " ".join(["curl -sS", *options, f"http://{place}/"])


def test_a_connection_waits_for_the_answer_and_then_goes_on(lab):
    thread = sandboxed(lab)
    with server() as web:
        turn = begin_work(lab, thread, bash(fetch(web.place)))
        question = thread.editor.question()
        assert asked(thread).startswith(f"Let the sandbox connect to {web.place}?")
        assert web.requests == []
        thread.editor.reply(question, choose("allow_once")(question))
        assert turn.end().updates.tools[0]["output"] == "served"


@pytest.mark.parametrize(
    ("answer", "questions", "requests"),
    [("allow_once", 3, 4), ("allow_always", 2, 4), ("allow_in_project", 1, 4), ("reject", 2, 0)],
)
@pytest.mark.full
def test_an_answer_lasts_as_long_as_it_says(lab, answer, questions, requests):
    first = sandboxed(lab)
    first.editor.answer = choose(answer)
    with server() as web:
        run(lab, first, f"{fetch(web.place)} & {fetch(web.place, '--proxytunnel')}; wait", fetch(web.place))
        run(lab, first.editor.new(), fetch(web.place))
    assert len(first.editor.questions) == questions
    assert len(web.requests) == requests


@pytest.mark.parametrize("flags", [["--sandbox"], pytest.param([], marks=pytest.mark.full)], ids=["with", "without"])
def test_nothing_gets_past_the_proxy(lab, flags):
    with server() as other, server("127.0.0.1") as local:
        run(lab, start(lab, *flags), fetch(other.place, "--noproxy '*'"), fetch(local.place))
    assert len(other.requests + local.requests) == (0 if flags else 2)


def test_rules_allow_and_deny_hosts_with_no_question(lab):
    with server() as allowed, server("127.0.0.3") as denied, server("127.0.0.1") as local:
        rules = [f"--allow=host:{allowed.place}", f"--allow=host:localhost:{local.server_port}"]
        thread = sandboxed(lab, *rules, "--allow=host:127.0.0.3", "--deny=host:*.3")
        told = run(lab, thread, fetch(allowed.place), fetch(f"localhost:{local.server_port}"), fetch(denied.place))
    assert told[:2] == ["served", "served"]
    assert "is denied by a rule" in told[2]
    assert thread.editor.questions == []


@pytest.mark.full
def test_an_allowed_name_does_not_lead_to_a_private_address(lab):
    with server("127.0.0.1") as local:
        thread = sandboxed(lab, "--allow=host:local*")
        [told] = run(lab, thread, fetch(f"localhost:{local.server_port}", "--noproxy ''"))
    assert f"needs `--allow host:localhost:{local.server_port}`" in told
    assert local.requests == []


@pytest.mark.full
def test_the_users_own_proxy_is_used_and_its_password_stays_outside(lab):
    with server(text="proxied") as upstream:
        env = {"http_proxy": f"http://me:hush@{upstream.place}", "no_proxy": "127.0.0.1"}
        [told] = run(lab, sandboxed(lab, "--allow=host:*.example", env=env), f"{fetch('docs.example')}; env")
    assert told.startswith("proxied")
    assert "hush" not in told
    assert upstream.requests[0].path == "http://docs.example/"
    assert upstream.requests[0].headers["Proxy-Authorization"] == "Basic bWU6aHVzaA=="


def test_a_dev_server_is_reached_by_the_next_command_and_by_the_user_until_it_is_stopped(lab):
    lab.write(lab.project / "page", "the page")
    port = free_port()
    thread = sandboxed(lab)
    assert run(lab, thread, serve(port), f"curl -s localhost:{port}/page")[1] == "the page"
    assert eventually(lambda: page_at(port), "the port") == b"the page"
    [row] = thread.say("/jobs").updates.text.split("\n")[2:]
    assert row.endswith(f"| {port} |")
    thread.say(f"/jobs stop {row.split()[1]}")

    def is_free():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port))

    eventually(is_free, "the port to close")


@pytest.mark.full
def test_a_connection_outlasts_its_servers_listener_and_breaks_if_the_server_breaks_it(lab):
    port = free_port()
    script = f"""import socket, struct
with socket.create_server(("127.0.0.1", {port})) as listener:
    user, _ = listener.accept()
user.send(user.recv(1))
user.recv(1)
user.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
user.close()
"""
    lab.write(lab.project / "once.py", script)
    run(lab, sandboxed(lab), f"{PYTHON} once.py &> /dev/null &")

    def is_open():
        return any(each.laddr.port == port and each.status == "LISTEN" for each in psutil.net_connections())

    eventually(is_open, "the port to open")
    with socket.create_connection(("127.0.0.1", port)) as user:
        eventually(lambda: not is_open(), "the port to close")
        user.send(b"1")
        assert user.recv(1) == b"1"
        user.send(b"2")
        with pytest.raises(ConnectionResetError):
            user.recv(1)


@pytest.mark.full
def test_the_user_is_told_if_a_dev_servers_port_is_taken_outside(lab):
    thread = sandboxed(lab)
    with server("127.0.0.1") as local:
        run(lab, thread, serve(local.server_port))
        thread.wait(lambda updates: any("your browser does not" in each for each in updates.notices))


@pytest.mark.full
@pytest.mark.offline
def test_the_user_is_told_if_that_port_is_taken_for_ipv6_alone(lab):
    thread = sandboxed(lab)
    with socket.create_server(("::1", 0), family=socket.AF_INET6) as local:
        run(lab, thread, serve(local.getsockname()[1]))
        thread.wait(lambda updates: any("your browser does not" in each for each in updates.notices))


@pytest.mark.parametrize(
    ("pattern", "host", "port", "is_covered"),
    [
        ("Example.COM.", "example.com", 8443, True),
        ("example.com", "www.example.com", 443, False),
        ("*.example.com", "a.b.example.com", 443, True),
        ("*.example.com", "badexample.com", 443, False),
        ("example.com:443", "example.com", 80, False),
        ("bücher.example", "xn--bcher-kva.example", 443, True),
        ("127.0.0.1:80", "localhost", 80, True),
        ("[::1]:80", "::ffff:127.0.0.1", 80, True),
    ],
)
def test_what_a_host_rule_covers(pattern, host, port, is_covered):
    assert HostPattern.read(rule(f"host:{pattern}").pattern).covers(host, port) == is_covered


@pytest.mark.parametrize("pattern", ["https://example.com", "example.com/path", "localhost", "a:99999", "a b", "a..b"])
def test_a_host_rule_that_could_never_match_is_refused(pattern):
    with pytest.raises(ArgumentTypeError, match="as in host:"):
        rule(f"host:{pattern}")
