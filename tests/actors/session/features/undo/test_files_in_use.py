"""Real pi: an undo loses nothing that a program of the user's writes to a log or a database."""

import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.projects import bash, command, listed, repository, start, texts, work

pytestmark = pytest.mark.full
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells whether a file is open for writing.")

CREATE = "PRAGMA journal_mode = WAL; CREATE TABLE rows (author); INSERT INTO rows VALUES ('first')"


def sql(script, *, dies=False):
    """A command that runs a script on app.db. One that dies leaves its transactions in the write-ahead log."""
    ending = "os._exit(0)" if dies else "database.close()"
    code = f"import os, sqlite3; database = sqlite3.connect('app.db'); database.executescript({script!r}); {ending}"
    return shlex.join([sys.executable, "-c", code])


def insert(author, *, dies=False):
    return sql(f"INSERT INTO rows VALUES ('{author}')", dies=dies)


def run(lab, line):
    return subprocess.run(line, shell=True, cwd=lab.project, check=True, capture_output=True, text=True).stdout


def authors(lab):
    code = "import sqlite3; print(*(row[0] for row in sqlite3.connect('app.db').execute('SELECT * FROM rows')))"
    return run(lab, shlex.join([sys.executable, "-c", code])).split()


@pytest.fixture
def log(lab):
    return repository(lab.project, {"a.txt": "a\n", "out.log": "one\n"}) / "out.log"


@on_linux
def test_a_log_that_is_open_stays_and_gets_its_later_lines(lab, log):
    thread = start(lab)
    with log.open("a") as writer:
        work(lab, thread, bash("echo b > a.txt; echo two >> out.log"))
        answer = command(thread, "/undo").text
        writer.write("three\n")
    assert texts(lab.project) == {"a.txt": "a\n", "out.log": "one\ntwo\nthree\n"}
    assert listed(answer, "open for writing") == ["out.log"]


@on_linux
def test_a_file_can_be_undone_once_its_writer_has_closed_it(lab, log):
    thread = start(lab)
    with log.open("a"):
        work(lab, thread, bash("echo two >> out.log"))
        command(thread, "/undo")
    command(thread, "/undo out.log")
    assert log.read_text() == "one\n"


def test_a_file_that_is_open_only_for_reading_is_undone(lab, log):
    thread = start(lab)
    with log.open():
        work(lab, thread, bash("echo two >> out.log"))
        command(thread, "/undo")
    assert log.read_text() == "one\n"


@on_linux
def test_what_a_server_commits_after_an_undo_is_in_its_database(lab):
    thread = start(lab)
    with closing(sqlite3.connect(lab.project / "app.db", isolation_level=None)) as server:
        server.executescript(CREATE)
        work(lab, thread, bash(insert("agent")))
        command(thread, "/undo")
        server.execute("INSERT INTO rows VALUES ('server')")
        assert authors(lab) == ["first", "agent", "server"]


def test_a_database_whose_log_has_later_transactions_stays(lab):
    run(lab, sql(CREATE))
    thread = start(lab)
    work(lab, thread, bash(sql("ALTER TABLE rows RENAME TO old; CREATE TABLE rows (author)")))
    run(lab, insert("user", dies=True))
    answer = command(thread, "/undo").text
    assert authors(lab) == ["user"]
    assert listed(answer, "database") == ["app.db"]


def test_an_old_log_does_not_return_beside_a_database_that_has_moved_on(lab):
    run(lab, sql(CREATE, dies=True))
    thread = start(lab)
    work(lab, thread, bash(insert("agent")))
    run(lab, insert("user"))
    command(thread, "/undo")
    assert authors(lab) == ["first", "agent", "user"]


def test_a_database_and_its_log_go_back_together(lab):
    run(lab, sql(CREATE, dies=True))
    thread = start(lab)
    work(lab, thread, bash(insert("agent")))
    command(thread, "/undo")
    assert authors(lab) == ["first"]
