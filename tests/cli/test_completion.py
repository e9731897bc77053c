"""`acptree completion`, in real shells on a terminal."""

import os
import pty
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest

from tests.support.lab import ACPTREE, eventually

pytestmark = pytest.mark.full

# How each shell is started without the user's files, and the line that the manual gives for it.
SHELLS = {
    "bash": (["--norc", "-i"], 'eval "$(acptree completion bash)"'),
    "zsh": (["-f", "-i"], 'autoload -U compinit; compinit -u; eval "$(acptree completion zsh)"'),
    "fish": (["--no-config", "-i"], "acptree completion fish | source"),
}


@contextmanager
def completing(lab, name):
    """Yield a function that types a line, presses Tab and Enter, and returns the words that acptree is given."""
    program = shutil.which(name) or pytest.skip(f"no {name}")
    seen = lab.folder / "seen"
    # Completion and its script go to the real acptree, and a finished line is only noted.
    real = f'[ -n "$_ARGCOMPLETE" ] || [ "$1" = completion ] && exec "{ACPTREE}" "$@"'
    lab.write(lab.folder / "bin/acptree", f'#!/bin/sh\n{real}\necho "$*" >> "{seen}"\n').chmod(0o755)
    env = lab.env | {"PATH": f"{lab.folder / 'bin'}:{lab.env['PATH']}", "TERM": "vt100", "LANG": "C.UTF-8"}
    ours, theirs = pty.openpty()
    flags, line = SHELLS[name]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    shell = subprocess.Popen(["setsid", "--ctty", program, *flags], env=env, cwd=lab.project, **streams)
    os.close(theirs)

    def drain():
        with suppress(OSError):
            while data := os.read(ours, 4096):
                if b"\x1b[0c" in data or b"\x1b[c" in data:  # fish asks what the terminal is, and waits.
                    os.write(ours, b"\x1b[?1;0c")

    def entered(keys):
        seen.unlink(missing_ok=True)
        os.write(ours, keys.encode() + b"\r")
        return eventually(lambda: seen.exists() and seen.read_text(), f"{keys!r} to run", 60).strip()

    reader = threading.Thread(target=drain, daemon=True)
    reader.start()
    try:
        entered(f"{line}; acptree ready")
        yield lambda typed: entered(f"acptree {typed}\t")
    finally:
        shell.kill()
        shell.wait()
        reader.join()
        os.close(ours)


@pytest.mark.parametrize("shell", SHELLS)
def test_a_shell_completes_commands_flags_values_and_threads(lab, shell):
    command = [ACPTREE, "run", "pi", "Fix: the login", "--name=nightly"]
    subprocess.run(command, env=lab.env, cwd=lab.project, input=b"", check=True)
    [thread] = (path.stem for path in lab.home.glob(".local/state/acptree/pi/summaries/*"))
    (lab.project / "source").mkdir()
    expected = {
        "thr": "threads",
        "threads att": "threads attach",
        "threads show nig": "threads show nightly",
        f"threads wait nightly {thread[:3]}": f"threads wait nightly {thread[:13]}",
        "run cod": "run codex",
        "run pi hi --permission acc": "run pi hi --permission accept-edits",
        "run atomic hi --headl": "run atomic hi --headless",
        "run pi hi --name n": "run pi hi --name nightly",
        "pi --sleep": "pi --sleep-after",
        "claude --sleep": "claude --sleep",
        "serve pi --when-busy s": "serve pi --when-busy steer",
        "config --cwd sou": "config --cwd source",
        "setup neo": "setup neovim",
    }
    with completing(lab, shell) as complete:
        assert {typed: complete(typed).rstrip("/") for typed in expected} == expected
