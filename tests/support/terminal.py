"""The user at a terminal, in one test's world."""

import json
import subprocess
import threading
from contextlib import suppress

import psutil

from tests.support.lab import ACPTREE, alive, assert_gone, eventually


def hosts_of(home):
    """The hosts whose socket is in this scratch home. They do not carry a test's variables."""
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, ValueError):
            process = psutil.Process(pid)
            *_, module, path = process.cmdline()
            if module == "acptree.cli.host" and path.startswith(f"{home}/") and alive(process):
                found.append(process)
    # A keeper looks like its host between its fork and its exec.
    forks = set()
    for process in found:
        with suppress(psutil.Error):
            forks |= set(process.children())
    return [process for process in found if process not in forks]


class Running:
    """A command that the test types into. `output` has what it has printed on either stream."""

    def __init__(self, command, env):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, bufsize=0)
        self.output = ""
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout:
            while data := self.process.stdout.read(1 << 16):
                self.output += data.decode(errors="replace")

    def type(self, line):
        self.process.stdin.write(line.encode() + b"\n")

    def shows(self, text, times=1):
        eventually(lambda: self.output.count(text) >= times or self.process.poll() is not None, text)
        eventually(lambda: self.output.count(text) >= times, f"{text!r} in {self.output!r}", 2)

    def leave(self):
        self.process.stdin.close()
        return self.process.wait(20)


class Threads:
    def __init__(self, lab):
        self.lab = lab
        self.started = []
        self.state = lab.home / ".local/state/acptree"

    def __call__(self, *arguments, status=0, command="threads", **options):
        done = subprocess.run(
            [ACPTREE, command, *arguments], env=self.lab.env, capture_output=True, text=True, timeout=60, **options
        )
        assert done.returncode == status, done
        return done

    def start(self, *arguments):
        self.started.append(Running([ACPTREE, "threads", *arguments], self.lab.env))
        return self.started[-1]

    def rows(self, *arguments):
        return json.loads(self("--json", *arguments).stdout)

    def states(self):
        return {row["id"]: row["state"] for row in self.rows()}

    def hosts(self):
        return hosts_of(self.lab.home)

    def finish(self):
        for each in self.started:
            each.process.kill()
            each.process.stdin.close()
            each.process.wait()
        hosts = self.hosts()
        for host in hosts:
            with suppress(psutil.Error):
                host.terminate()
        assert_gone(hosts, 10)
        log = self.state / "host.log"
        assert "Traceback" not in (log.read_text() if log.exists() else "")
