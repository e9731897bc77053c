"""What the journal keeps, and for how long."""

import os
import time
from functools import partial

from acptree.project import history, tidy


def stored_bytes(places):
    return b"".join(path.read_bytes() for path in places.state.rglob("*") if path.is_file())


def test_a_secret_that_no_turn_touched_goes_with_the_projects_last_thread(open_thread, project, places, tmp_path):
    secret = b"a secret that is long enough for pages of its own\n"
    (project / "short").write_bytes(secret)
    (project / "long").write_bytes(secret * 1000)
    (tmp_path / "elsewhere").mkdir()
    open_thread(tmp_path / "elsewhere").turn("echo x > a")
    first = open_thread()
    second = open_thread()
    first.turn("echo x > a")
    open_thread.close(first)
    assert secret in stored_bytes(places)
    open_thread.close(second)
    assert secret not in stored_bytes(places)


def test_a_thread_keeps_only_its_last_turns(open_thread, monkeypatch):
    monkeypatch.setattr(tidy, "MOST_TURNS", 2)
    thread = open_thread()
    for number in range(4):
        thread.turn(f"echo {number} > a")
    newest = thread.undoer.turns()[2:]
    thread.journal.tidy()
    assert thread.undoer.turns() == newest
    with thread.journal.store.reading() as database:
        assert database.execute("SELECT count(*) FROM contents").fetchone() == (3,)


def test_one_turn_stays_within_a_threads_room(open_thread, places, monkeypatch):
    monkeypatch.setattr(history, "MOST_BYTES", 1 << 20)
    thread = open_thread()
    thread.turn("for n in 1 2 3 4 5 6; do head -c 500000 /dev/urandom > file$n; done")
    open_thread.close(thread)
    assert len(stored_bytes(places)) < 1 << 20


def test_all_threads_together_keep_the_newest_turns_that_fit(open_thread, monkeypatch):
    monkeypatch.setattr(tidy, "MOST_BYTES_IN_ALL", 25_000)
    threads = [open_thread() for _ in range(3)]
    for number, thread in enumerate(threads):
        thread.turn(f"head -c 10000 /dev/urandom > file{number}")
    threads[0].journal.tidy()
    assert [len(thread.undoer.turns()) for thread in threads] == [0, 1, 1]


def test_old_turns_and_old_stores_go_each_time_that_an_open_thread_tidies(open_thread, places, monkeypatch):
    thread = open_thread()
    for weeks in (5, 10):
        thread.turn(f"echo {weeks} > a")
        (places.checkpoints / "pi-old").mkdir(parents=True)
        os.utime(places.checkpoints / "pi-old")
        with monkeypatch.context() as patch:
            patch.setattr(tidy.time, "time", partial(float, time.time() + weeks * 7 * 24 * 3600))
            thread.journal.tidy()
        assert thread.undoer.turns() == []
        assert list(places.checkpoints.iterdir()) == []
