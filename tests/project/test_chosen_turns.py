"""Which turns /diff and /undo take, and what they name of them."""

import time

import attrs
import pytest

from acptree.actors.session.features.undo.chosen_turns import last_changes_at, last_turns
from acptree.actors.session.features.undo.words import Words
from acptree.project.journal import Call
from acptree.project.records import Cause, Span, Turn, new_id
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.files import StoredPrompt
from tests.support.projects import git, listed


@pytest.mark.parametrize("span_ends_first", [True, False])
def test_a_prompt_that_comes_before_a_turn_is_stored_is_no_part_of_it(open_thread, span_ends_first):
    thread = open_thread()
    call = thread.begin()
    first = StoredPrompt("1", call.span.turn.began, "first")
    time.sleep(0.005)
    turn = attrs.evolve(call.span.turn, ended=time.time())
    second = StoredPrompt("2", time.time(), "second")
    time.sleep(0.005)
    if span_ends_first:
        thread.journal.end(call)
    thread.journal.note_turn(turn)
    thread.journal.end(call)
    assert last_turns(thread.undoer, [first, second], 1).titles == ["second"]


@pytest.mark.parametrize("script", ["eval 'rm build/mine'", "git branch -D side"])
def test_a_turn_counts_if_it_changed_only_what_is_not_kept(open_thread, project, script):
    (project / "build").mkdir()
    (project / "build/mine").touch()
    git(project, "branch", "side")
    thread = open_thread()
    thread.turn("echo wanted > a")
    thread.turn(script)
    assert last_turns(thread.undoer, [], 1).work.changes == []


def test_a_turn_counts_if_files_changed_only_while_no_tool_ran(open_thread, project):
    thread = open_thread()
    turn = Turn(new_id(), "a prompt", time.time())
    call = Call(Span(new_id(), thread.journal.thread, Cause.MEANWHILE, turn), whole_tree=True)
    thread.journal.begin(call)
    (project / "a").unlink()
    thread.journal.end(call)
    assert last_turns(thread.undoer, [], 1).count == 1


def test_a_turn_in_which_nothing_changed_does_not_count(open_thread):
    thread = open_thread()
    thread.turn("git status")
    assert last_turns(thread.undoer, [], 1).count == 0


@pytest.mark.parametrize(
    ("scripts", "path", "named"),
    [
        (["echo new > app/code; eval 'echo new > app/build/db'"], "app", ["app/build/db"]),
        (["echo new > app/code", "eval 'echo new > app/build/db'"], "app", ["app/build/db"]),
        (["eval 'echo new > app/build/db'"], "app/build/db", ["app/build/db"]),
        (["echo new > a; eval 'echo new > app/build/db'"], "a", []),
    ],
    ids=["in the same turn", "in a later turn", "by itself", "elsewhere"],
)
def test_changes_at_a_path_that_are_not_kept_are_named(open_thread, project, scripts, path, named):
    (project / "app/build").mkdir(parents=True)
    (project / "app/build/db").write_text("mine\n")
    thread = open_thread()
    for script in scripts:
        thread.turn(script)
    chosen = last_changes_at(thread.undoer, Machine(thread.env), str(project / path))
    assert listed("\n\n".join(Words(str(project)).remarks(chosen, ())), "ignored folders") == named
