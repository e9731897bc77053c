"""`acptree conform` as a user runs it."""

import json
import os
import signal
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import psutil
import pytest

from acptree.cli.commands import conform
from tests.conformance.targets import COMMAND, PROFILE
from tests.support.lab import ACPTREE, alive, eventually

HOSTILE = '<script>alert(1)</script>[red]\x1b[2J]]>&"'


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*options, agent=True):
        try:
            status = conform.run([*map(str, options), *(["--profile", str(PROFILE), "--", *COMMAND] if agent else [])])
        except SystemExit as exit:
            status = exit.code
        return status, "".join(capsys.readouterr())

    return run


def test_a_failed_must_shows_its_rule_and_wire_and_exits_1(run, tmp_path):
    status, output = run("--only=list.empty@v1,close.idle", "--env=DEFECT=list.empty", "--json=r.json", "--junit=r.xml")
    assert status == 1
    for part in ("FAIL list.empty", "When nothing matches", '"method":"session/list"', "-32002", "not conformant"):
        assert part in output
    checks = json.loads((tmp_path / "r.json").read_text())["checks"]
    assert [(check["id"], check["version"], check["level"], check["outcome"]) for check in checks] == [
        ("list.empty", 1, "must", "fail"),
        ("close.idle", 1, "must", "pass"),
        ("close.idle", 2, "must", "pass"),
    ]
    junit = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert junit.get("tests") == "3"
    assert junit.get("failures") == "1"


@pytest.mark.parametrize("id", ["list.bad-cursor", "sessions.relative-cwd"])
def test_only_a_must_decides_the_verdict(run, id):
    status, output = run("--only", f"{id}@v1", "--env", f"DEFECT={id}")
    assert status == 0
    assert f"FAIL {id}" in output
    assert "reference 1: conformant" in output


def test_a_baseline_excuses_known_failures_and_names_mended_ones(run, tmp_path):
    (tmp_path / "known").write_bytes(b"\xef\xbb\xbf# Ours\r\n\r\n List.Empty@v1  # soon\r\nlist.bad-cursor\r\n")
    options = ("--env=DEFECT=list.empty", "--baseline=known", "--only=list.bad-cursor@v1")
    status, output = run(*options, "--only=list.empty@v1")
    assert status == 0
    assert "passing now: list.bad-cursor@v1" in output
    assert "not conformant" in output
    assert run(*options, "--only=list.empty", "--json=earlier.json")[0] == 1
    assert run("--env=DEFECT=list.empty", "--baseline=earlier.json", "--only=list.empty")[0] == 0


def test_an_agents_text_stays_text_in_every_report(run, tmp_path):
    status, output = run("--only=auth.status", f"--env=AGENT_NAME={HOSTILE}", "--json=a.json", "--junit=a.xml")
    shown = HOSTILE.replace("\x1b", r"\x1b")
    assert status == 0
    assert shown in output
    assert "\x1b" not in output
    assert ElementTree.parse(tmp_path / "a.xml").getroot().get("name") == f"{shown} 1"
    assert run("--compare", "a.json", "a.json", "--html=both.html", agent=False) == (0, "")
    tags = set()
    texts = []
    page = HTMLParser()
    page.handle_starttag = lambda tag, attributes: tags.add(tag)
    page.handle_data = texts.append
    page.feed((tmp_path / "both.html").read_text())
    assert "script" not in tags
    assert texts.count(f"{shown} 1") >= 2


def test_list_runs_nothing(run):
    status, output = run("--list", "--only=delete.un*", agent=False)
    assert status == 0
    assert [line.split()[0] for line in output.splitlines()] == ["delete.unlists", "delete.unknown"]


def test_the_whole_list_ends_with_the_coverage(run):
    output = run("--list", agent=False)[1]
    assert "Nothing makes an agent start work by itself." in output
    assert output.splitlines()[-5].split()[0] == "Checked"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("", "Name the agent"),
        ("--only cancel.steaming -- true", "Did you mean cancel.streaming?"),
        ("--url http://127.0.0.1", "ws://"),
        ("--profile pie -- true", "claude, codex, gemini, opencode, pi"),
        ("--profile typo.toml -- true", "extra fields found (tool)"),
        ("--profile escape.toml -- true", "outside the scratch home"),
        ("--profile pi --live -- true", "Choose one"),
        ("--json no/such/folder.json -- true", "cannot be written"),
        ("--baseline typo.toml -- true", "No check is named"),
        ("--compare typo.toml --html a.html", "not a report"),
        ("--env NO_SUCH_VARIABLE -- true", "NO_SUCH_VARIABLE is not set"),
        ("-- false", "exited with code 1"),
    ],
)
def test_misuse_exits_2_and_names_the_cause(run, tmp_path, options, complaint):
    (tmp_path / "typo.toml").write_text("[tool]\n")
    (tmp_path / "escape.toml").write_text('[files]\n"../x" = ""\n')
    status, output = run(*options.split(), agent=False)
    assert (status, complaint in output) == (2, True), output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_no_process_folder_or_traceback(tmp_path, number):
    scratch = tmp_path / "scratch"
    pid_file = tmp_path / "pid"
    scratch.mkdir()
    command = [ACPTREE, "conform", "--profile=pi", "--", "sh", "-c", 'echo $$ > "$0"; exec sleep 600', pid_file]
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(scratch)}, stderr=subprocess.PIPE) as suite:
        agent = psutil.Process(int(eventually(lambda: pid_file.exists() and pid_file.read_text(), "the agent")))
        suite.send_signal(number)
        assert suite.stderr.read() == b""
        assert suite.wait() == 128 + number
    assert not alive(agent)
    assert list(scratch.iterdir()) == []
