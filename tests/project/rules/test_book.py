"""A project's stored rules, and `/rules`."""

import hashlib
import json
import os

import pytest

from acptree.project.rules.book import RuleBook
from acptree.protocol.calls import Call
from acptree.protocol.events import ToolCall
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.state.files import state_folder


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("ACPTREE_STATE_DIR", str(tmp_path / "state"))
    (tmp_path / "project/sub/build").mkdir(parents=True)
    return os.path.realpath(tmp_path / "project")


@pytest.fixture
def book(project):
    return RuleBook((), (), project)


def command(line):
    return Call("bash", ToolCall("id"), command=line)


def store_as_0_2_0_did(project, texts):
    file = state_folder() / "rules" / f"{hashlib.sha256(os.fsencode(project)).hexdigest()[:32]}.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"version": 1, "project": project, "allow": texts}))


@pytest.mark.parametrize(
    ("line", "covered"),
    [
        ("git commit -m x", True),
        ("git commit -m y", False),
        (".venv/bin/pytest -q tests/test_a.py -x", True),
        (".venv/bin/pytest", False),
        ("rm -rf build", True),
        ("rm -fr build", False),
        ("cd sub && rm -rf build", False),
        ("grep '$' a", True),
        ("grep", False),
    ],
)
def test_a_rule_that_0_2_0_stored_means_what_it_did(project, book, line, covered):
    texts = ["run:git commit -m x", "run:.venv/bin/pytest -q tests/test_a.py", "run:rm -rf build", "run:grep '$'"]
    store_as_0_2_0_did(project, texts)
    assert book.allowed.covers(command(line)) == covered


def test_a_deny_rule_outlasts_a_write_by_0_2_0(project, book):
    book.command("add deny run:rm")
    store_as_0_2_0_did(project, ["run:ls"])
    assert book.denied.rule_against(command("rm a"))


@pytest.mark.parametrize("typed", ["run:git status", '"run:git status"', "`run:git status`"])
def test_an_added_allow_rule_counts_at_once(book, typed):
    assert not book.allowed.covers(command("git status"))
    book.command(f"add allow {typed}")
    assert book.allowed.covers(command("git status"))


def test_removing_a_number_leaves_the_same_rule_of_the_other_kind(book):
    book.command("add allow run:rm")
    book.command("add deny run:rm")
    book.command("remove 1")
    assert "Always denied in this project:\n\n```\n1. run:rm" in book.command("")


@pytest.mark.parametrize(
    ("argument", "advice"),
    [
        ("add", "/rules add allow RULE"),
        ("add run:ls", "/rules add allow RULE"),
        ("add deny", "/rules add deny RULE"),
        ("add deny rm", "is not run:WORDS"),
        ("add deny run:rm *", "with no * at the end"),
        ("add allow run:echo 'a", "has no whole words"),
        ("add deny run:a\nrun:b", "one rule at a time"),
        ("list", "to list the rules"),
    ],
)
def test_a_mistake_is_explained_and_adds_nothing(book, argument, advice):
    with pytest.raises(RpcError) as raised:
        book.command(argument)
    assert advice in raised.value.message
    assert "There are no rules" in book.command("")


def test_no_call_is_judged_without_deny_rules_that_cannot_be_read(book):
    book.command("add deny run:rm")
    (file,) = state_folder().glob("rules/*.deny.json")
    file.write_text("{")
    with pytest.raises(RpcError, match="deny rules cannot be read"):
        book.denied.rule_against(command("ls"))
