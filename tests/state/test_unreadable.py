"""A stored file that the system will not let us read is never taken for a missing, empty or damaged one."""

import builtins
import errno
import io
import os
from types import SimpleNamespace

import pytest

from acptree.project.rules.book import RuleBook
from acptree.project.rules.rule import rule
from acptree.project.rules.stored import StoredRules
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.pi import reopening, session_files
from acptree.runtimes.pi.store import Store
from acptree.state.claims import WRITING
from acptree.state.notes import Note, Notes
from acptree.state.subagents import SubagentFiles
from acptree.state.thread_state import Kind, ThreadState

STATE = ThreadState("pi", "t")
LASTING = [errno.EIO, errno.EACCES]
SHORTAGES = [errno.EMFILE, errno.ENOMEM]


@pytest.fixture(autouse=True)
def state_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("ACPTREE_STATE_DIR", str(tmp_path / "state"))


@pytest.fixture(params=LASTING + SHORTAGES, ids=errno.errorcode.get)
def code(request):
    return request.param


@pytest.fixture
def refuse(monkeypatch, code):
    """Makes each open of the files whose paths have a certain ending fail, and each `stat` too if asked."""

    def begin(ending, *, stat=False):
        def failing(original):
            def call(path, *arguments, **options):
                if str(path).endswith(str(ending)):
                    raise OSError(code, os.strerror(code), str(path))
                return original(path, *arguments, **options)

            return call

        for module in (builtins, io, os):
            monkeypatch.setattr(module, "open", failing(module.open))
        if stat:
            monkeypatch.setattr(os, "stat", failing(os.stat))

    return begin


@pytest.fixture
def store(monkeypatch, tmp_path):
    """A store of pi with the threads `t` and `other`."""
    for name in ("t", "other"):
        (tmp_path / f"1_{name}.jsonl").write_text(f'{{"type": "session", "id": "{name}", "cwd": "/p"}}\n')
    monkeypatch.setattr(session_files, "folders", lambda *_: [str(tmp_path)])
    return Store(SimpleNamespace())


def names(code):
    return pytest.raises((OSError, Failure), match=os.strerror(code))


def listed(store):
    return [row.id for each in store.threads(None) if (row := each.describe())]


def test_a_noted_thread_is_not_called_damaged(store, tmp_path, refuse, code):
    store.remember(Note("t", "/p", str(tmp_path / "1_t.jsonl")))
    refuse("_t.jsonl")
    with names(code):
        store.find("t", None)


def test_a_thread_is_not_called_unknown(store, refuse, code):
    refuse("_t.jsonl")
    with names(code):
        store.find("t", None)


def test_a_thread_is_not_called_deleted(store, tmp_path, refuse, code):
    refuse("_t.jsonl", stat=True)
    with names(code):
        reopening.reopen(Note("t", "/p", str(tmp_path / "1_t.jsonl"), leaf="a"))


@pytest.mark.parametrize("code", [errno.EACCES])
def test_a_file_that_only_the_engine_has_ever_seen_counts_as_unsaved(refuse):
    refuse("_t.jsonl", stat=True)
    assert not Note("t", "/p", "/container/1_t.jsonl").saved


@pytest.mark.parametrize("code", LASTING)
def test_a_list_passes_over_one_file_that_stays_unreadable(store, refuse):
    refuse("_t.jsonl")
    assert listed(store) == ["other"]


@pytest.mark.parametrize("code", LASTING)
def test_a_search_passes_over_another_threads_file(store, tmp_path, refuse):
    (tmp_path / "1_t.jsonl").rename(tmp_path / "renamed.jsonl")
    refuse("_other.jsonl")
    assert store.find("t", None).id == "t"


@pytest.mark.parametrize("code", SHORTAGES)
def test_a_list_is_not_short_for_a_shortage(store, refuse, code):
    refuse("_t.jsonl")
    with names(code):
        listed(store)


def test_a_note_is_not_taken_for_missing(refuse, code):
    Notes("pi").write(Note("t", "/p"))
    refuse("t.json")
    with names(code):
        Notes("pi").find("t")


def test_a_record_is_not_taken_for_empty(refuse, code):
    STATE.write(Kind.MODE, {"mode": "plan"})
    refuse("t.json")
    with names(code):
        STATE.read(Kind.MODE)


def test_a_subagents_log_is_not_taken_for_empty(refuse, code):
    SubagentFiles(STATE).add("call", [{}])
    refuse("call.jsonl")
    with names(code):
        list(SubagentFiles(STATE).read("call"))


@pytest.mark.skipif(os.name == "nt", reason="a hold is not opened through Python there")
def test_a_thread_is_not_claimed_unless_its_last_writer_is_known_to_be_gone(refuse, code):
    refuse(WRITING)
    with names(code):
        Notes("pi").claim("t")


def test_deny_rules_are_not_taken_for_none(tmp_path, refuse, code):
    book = RuleBook((), (), str(tmp_path))
    book.command("add deny run:rm")
    refuse(".deny.json", stat=True)
    with names(code):
        assert book.denied


def test_allow_rules_are_not_written_over(tmp_path, refuse, code):
    book = RuleBook((), (), str(tmp_path))
    book.allow([rule("run:ls")])
    refuse(StoredRules(str(tmp_path), "allow").file)
    with names(code):
        book.allow([rule("run:make")])
