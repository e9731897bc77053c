"""Which programs outlive the thread that started them."""

import os
import shutil

import psutil
import pytest

from acptree.supervision.actor import supervising
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.exempt import EXEMPT
from acptree.supervision.process.spawn import Launch
from tests.support.lab import alive


async def test_a_folder_spares_the_postgres_whose_data_is_in_it_and_no_other(tmp_path):
    for folder in ("kept/v18", "kept-not"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "link").symlink_to("kept")
    shutil.copy(shutil.which("sh"), tmp_path / "postgres")
    shutil.copy(shutil.which("sh"), tmp_path / "other")
    cases = {
        ("postgres", "kept/v18", ""): True,
        ("postgres", ".", f'-D "{tmp_path}/kept"'): True,
        ("postgres", "kept-not", f'-D "{tmp_path}/kept-not"'): False,
        ("other", "kept", ""): False,
    }
    workers = {}
    async with supervising("test", "test") as root:
        for program, folder, flags in cases:
            script = f""""{tmp_path}/{program}" -c 'sleep 600 & echo $!; wait' {flags} & read _"""
            keep = EXEMPT | {str(tmp_path / "link")}
            launch = Launch(("sh", "-c", script), str(tmp_path / folder), {"PATH": os.environ["PATH"]}, keep)
            child = ChildProcess(root, "sh", launch)
            workers[program, folder, flags] = psutil.Process(int(await child.stdout.receive_some()))
    living = {case: alive(worker) for case, worker in workers.items()}
    for worker in filter(alive, workers.values()):
        worker.kill()
    assert living == cases


# A program's path, the command that starts it ({} is the whole path), and whether it is spared.
PROGRAMS = [
    ("project/code", "./code", False),
    ("project/target/debug/zed", "{}", False),
    ("elsewhere/screen", "../elsewhere/screen", False),
    ("go-build12/b001/exe/kate", "{}", False),
    ("bin/code", "code ./code", True),
    ("bin/ssh-agent", "{}", True),
    ("bin/chrome", "chrome https://example.com/headless", True),
    ("bin/chromium", "chromium '--type=x --headless=new'", False),
    ("bin/firefox", "firefox -marionette", False),
    ("bin/worker", "worker tmux", False),
    ("project/a-daemon-with-a-long-name", "./a-daemon-with-a-long-name", True),
    ("project/a-daemon-with-a-long-tail", "./a-daemon-with-a-long-tail", False),
    ("project/gvim", "./gvim", True),
]
BINARIES = [
    ("project/bin/cursor", "cursor", False),
    ("Microsoft Edge.app/Contents/MacOS/Microsoft Edge", "{}", True),
    ("Brave Browser.app/Contents/MacOS/Brave Browser", "{}", True),
    ("Visual Studio Code.app/Contents/MacOS/Electron", "{}", True),
    ("Google Chrome.app/Contents/MacOS/Google Chrome", "{} --remote-debugging-pipe", False),
    ("Mine.app/Contents/MacOS/Electron", "{}", False),
]
WORK = "sleep 600 & echo $!; wait"


@pytest.mark.parametrize("form", ["binary", "script", "link"])
async def test_an_installed_program_is_spared_and_a_projects_own_only_if_it_is_named(tmp_path, form):
    cases = PROGRAMS + (BINARIES if form == "binary" else [])
    env = {"PATH": f"{tmp_path}/bin:{tmp_path}/project/bin:{os.environ['PATH']}"}
    keep = EXEMPT | {"gvim", "a-daemon-with-a-long-name"}
    workers = {}
    async with supervising("test", "test") as root:
        for path, command, _ in cases:
            install(tmp_path / path, form)
            # The shell takes its work from its input, which leaves the arguments free.
            program, _, rest = command.partition(" ")
            script = f"echo '{WORK}' | '{program.format(tmp_path / path)}' -s -- {rest} & read _"
            child = ChildProcess(root, "sh", Launch(("sh", "-c", script), str(tmp_path / "project"), env, keep))
            workers[path] = psutil.Process(int(await child.stdout.receive_some()))
    living = {path: alive(worker) for path, worker in workers.items()}
    for worker in filter(alive, workers.values()):
        worker.kill()
    assert living == {path: spared for path, _, spared in cases}


def install(path, form):
    path.parent.mkdir(parents=True, exist_ok=True)
    if form == "link":
        path.symlink_to(shutil.which("sh"))
    elif form == "script":
        path.write_text(f"#!/bin/sh\n{WORK}\n")
        path.chmod(0o755)
    else:
        shutil.copy(shutil.which("sh"), path)


async def test_a_thread_in_the_home_folder_spares_what_is_installed_below_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    workers = []
    async with supervising("test", "test") as root:
        for program in (tmp_path / ".local/zed.app/libexec/zed-editor", tmp_path / "code"):
            install(program, "script")
            child = ChildProcess(
                root, "sh", Launch(("sh", "-c", f"'{program}' & read _"), str(tmp_path), dict(os.environ))
            )
            workers.append(psutil.Process(int(await child.stdout.receive_some())))
    living = list(map(alive, workers))
    for worker in filter(alive, workers):
        worker.kill()
    assert living == [True, False]


@pytest.mark.skipif(not shutil.which("tmux"), reason="no tmux")
async def test_real_tmux_is_spared_with_what_runs_in_it(tmp_path):
    script = "tmux -S socket -f /dev/null new -d -P -F '#{pane_pid}' 'exec sleep 600'; read _"
    async with supervising("test", "test") as root:
        child = ChildProcess(root, "sh", Launch(("sh", "-c", script), str(tmp_path), {"PATH": os.environ["PATH"]}))
        pane = psutil.Process(int(await child.stdout.receive_some()))
    assert alive(pane)
    pane.kill()  # which ends its server too
