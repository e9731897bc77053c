"""What version 0.1.0 stored opens whole. `record.py` had it write these files."""

import json
import subprocess
from pathlib import Path

import pytest

from acptree.conformance.profile import load_profile
from tests.state.released.record import RIGS, placeholders
from tests.support.editor import values
from tests.support.lab import ACPTREE
from tests.support.links import http

RECORDED = Path(__file__).with_name("0.1.0.json")


@pytest.fixture
def facts(lab):
    """Puts the files in place, and gives what they are known to hold."""
    text = RECORDED.read_text(encoding="utf-8")
    for placeholder, path in placeholders(lab.folder).items():
        text = text.replace(placeholder, path)
    recorded = json.loads(text)
    for name, content in recorded["files"].items():
        lab.write(lab.folder / name, content)
    lab.env["ACPTREE_STATE_DIR"] = str(lab.folder / "state")
    return recorded["facts"]


def acptree(lab, *arguments):
    return subprocess.check_output([ACPTREE, *arguments], env=lab.env, cwd=lab.folder, text=True)


@pytest.mark.parametrize("engine", RIGS)
def test_a_thread_has_its_name_its_history_and_its_idempotency_keys(lab, facts, engine):
    rig = RIGS[engine](lab)
    old = facts[engine]
    editor = rig.editor(version=2)
    # Without a project, so that Atomic's thread can only be known from our note.
    assert {row["sessionId"]: row.get("title") for row in editor.threads()}[old["id"]] == "Old name"
    thread = editor.load(old["id"])
    assert f"An old answer of {engine}" in str(thread.history)
    assert thread.start(old["prompt"], idempotencyKey="old/key").call.result() == {"messageId": old["messageId"]}
    assert rig.times_seen(old["prompt"]) == 0
    if engine == "zcode":
        assert values(thread.opened)["mode"] == "edit"


def test_a_named_thread_that_pi_never_saved_is_listed_and_opens(lab, facts):
    editor = lab.editor("pi", "--no-spare")
    assert {row["sessionId"]: row["title"] for row in editor.threads()}[facts["unsaved"]] == "Never prompted"
    assert editor.load(facts["unsaved"]).say("hello").text == "ok"


def test_a_trace_is_shown_to_its_end(lab, facts):
    [trace] = (lab.folder / "traces").iterdir()
    shown = acptree(lab, "trace", "--full", trace)
    assert "An old answer of pi" in shown
    assert "Never prompted" in shown


def test_a_conformance_report_is_read_with_every_check(lab, facts):
    acptree(lab, "conform", "--compare", "report.json", "--html", "page.html")
    checks = {check["id"] for check in json.loads((lab.folder / "report.json").read_bytes())["checks"]}
    assert {name for name in checks if name in (lab.folder / "page.html").read_text()} == checks != set()


def test_a_conformance_profile_still_sets_real_pi_up(lab, facts):
    env = load_profile(str(lab.folder / "profile.toml")).prepare(lab.folder / "other home", lab.model.url)
    assert lab.editor("pi", "--no-spare", env=env | {"PATH": lab.env["PATH"]}).new().say("hello").text == "ok"


def test_the_token_still_admits_its_holder(lab, facts):
    token = (lab.folder / "state/token").read_text().strip()
    assert http(lab.serve("pi", "--no-spare").url, Authorization=f"Bearer {token}") == 101
