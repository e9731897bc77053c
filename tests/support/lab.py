"""One test's world: a scratch home and project, a scripted model, real pi, and a watch on every process."""

import json
import os
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from acptree.conformance.model import ByPrompt
from acptree.conformance.profile import load_profile
from tests.support.editor import Editor, Stdio

CACHE = Path(__file__).resolve().parents[2] / ".cache"
NODE = CACHE / ("node/node.exe" if sys.platform == "win32" else "node/bin/node")
PI = CACHE / "pi/node_modules/.bin/pi"
FAKES = Path(__file__).with_name("fakes")
ACPTREE = Path(sys.executable).parent / "acptree"


def eventually(condition, what, seconds=20):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.02)
    return found


def alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def assert_gone(processes, seconds=5):
    """The first promise: gone within five seconds."""
    deadline = time.monotonic() + seconds
    while (left := [process for process in processes if alive(process)]) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not left


class Lab:
    def __init__(self, folder, model):
        self.folder = folder
        self.model = model
        self.script = model.script = ByPrompt()
        self.home = folder / "home"
        self.project = folder / "pröject one"
        self.project.mkdir()
        self.agent_folder = self.home / ".pi/agent"
        self.log = folder / "stderr.log"
        self.mark = uuid.uuid4().hex
        (CACHE / "tmp").mkdir(exist_ok=True)
        self.env = {
            **load_profile("pi").prepare(self.home, model.url),
            "PATH": os.pathsep.join(map(str, (PI.parent, NODE.parent, "/usr/bin", "/bin"))),
            "TMPDIR": str(folder),
            "NODE_COMPILE_CACHE": str(CACHE / "tmp/node"),
            "LAB": self.mark,
        }
        self.editors = []
        self.servers = []
        self.known = []
        self.over_websocket = False
        self.expect_traceback = False

    def start(self, *arguments, env=None, version=1, cwd=None):
        """An editor that has started `acptree *arguments`, and has sent nothing yet."""
        arguments = arguments or ("pi",)
        server = self.serve(*arguments, env=env) if self.over_websocket and arguments[0] != "connect" else None
        command = [ACPTREE, *(("connect", server.url) if server else arguments)]
        wire = Stdio(command, {**self.env, **(env or {})}, cwd or self.project, self.log)
        editor = Editor(wire, self.project, version)
        editor.adapter = (server or wire).process
        self.editors.append(editor)
        return editor

    def serve(self, engine, *arguments, env=None):
        """`acptree serve` on a free port of loopback. Its `url` is known."""
        command = [ACPTREE, "serve", engine, "--listen=127.0.0.1:0", "--drain=0", *arguments]
        server = Stdio(command, {**self.env, **(env or {})}, self.project, self.log)
        self.servers.append(server)
        server.url = server.read().decode().strip()
        assert server.url.endswith("/acp"), self.log.read_text()
        return server

    def editor(self, *arguments, capabilities=None, **options):
        return self.start(*arguments, **options).initialize(capabilities)

    def teach(self, replies):
        """Give the model its replies to several prompts."""
        for prompt, each in replies.items():
            self.script[prompt] = each

    def write(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    def extension(self, body, name="test"):
        """Give the user a pi extension, whose factory has this body."""
        self.write(self.agent_folder / f"extensions/{name}.js", f"export default function (pi) {{\n{body}\n}}\n")

    def settings(self, **changes):
        path = self.agent_folder / "settings.json"
        path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))

    def configure(self, text):
        """Write the user's settings file for acptree."""
        return self.write(self.home / ".config/acptree/config.toml", text)

    def times_asked(self, prompt):
        """How many turns the model has begun for this prompt."""
        return sum(each.messages[-1].role == "user" and prompt in each.prompt for each in self.model.requests)

    def process_in(self, pid_file):
        """The process whose id a command of this test has written to a file in the project."""
        path = self.project / pid_file
        text = eventually(lambda: path.exists() and path.read_text().endswith("\n") and path.read_text(), pid_file)
        self.known.append(psutil.Process(int(text)))
        return self.known[-1]

    def keepers(self, editor):
        """The keepers below an editor's adapter, oldest first."""
        children = psutil.Process(editor.adapter.pid).children()
        return sorted(filter(alive, children), key=lambda process: (process.create_time(), process.pid))

    def engines(self, editor):
        found = []
        for keeper in self.keepers(editor):
            with suppress(psutil.Error):
                found += sorted(keeper.children(), key=lambda process: (process.create_time(), process.pid))[:1]
        return found

    def processes(self):
        """Every live process that this test has caused."""
        marked = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.environ().get("LAB") == self.mark:
                    marked.append(process)
        return [process for process in {*marked, *self.known} if alive(process)]

    def finish(self):
        try:
            for editor in self.editors:
                editor.close()
            for server in self.servers:
                server.process.terminate()
                server.close()
            assert_gone(self.processes())
        finally:
            for process in self.processes():
                with suppress(psutil.Error):
                    process.kill()
        log = self.log.read_text(errors="replace") if self.log.exists() else ""
        print(log[-5000:])
        assert self.expect_traceback or "Traceback" not in log
        assert [problem for editor in self.editors for problem in editor.problems()][:5] == []
