"""ZCode for tests: a bundle in a path with spaces and accents, whose engine is the fake and whose model is scripted."""

import json
import subprocess
import sys
from pathlib import Path

from acptree.conformance.model import Call
from tests.support.editor import Editor, Stdio
from tests.support.fakes.zcode.desktop import SECRET, Bundle, credentials, providers, seal, sha256, write
from tests.support.lab import ACPTREE, NODE
from tests.support.rigs import PiRig

LAUNCHER = Path(__file__).with_name("launcher.py")


class ZCodeRig(PiRig):
    arguments = ("zcode", "--permission=full")

    def __init__(self, lab):
        super().__init__(lab)
        self.bundle = Bundle(lab.folder / "Programme für Zoë/ZCode", node=NODE)
        self.store = lab.home / ".zcode/v2"
        self.threads = lab.home / ".zcode-bridge/native-acp"
        self.journal_file = lab.folder / "journal.jsonl"
        self.env = {"ZCODE_NATIVE_ENTRY": str(self.bundle.entry), "FAKE_ZCODE_JOURNAL": str(self.journal_file)}
        self.command = [ACPTREE]
        write(self.store / "provider_config.json", providers(lab.model.url))

    def runs(self, command):
        return self.calls(Bash={"command": command})

    def times_seen(self, prompt):
        return sum(prompt in each for each in self.noted("accepted"))

    def calls(self, **tools):
        """A prompt for which the model calls these tools, one after another, and then says "done"."""
        return self._prompt(*([Call(name, arguments)] for name, arguments in tools.items()), "done")

    def replies(self, *replies):
        return self._prompt(*replies)

    def sign_in(self, service, **login):
        """Plant a sign-in. From here on acptree runs through the launcher, and can reach only `service`."""
        self.launch_through(service.url)
        self.env["ZCODE_CREDENTIAL_SECRET"] = SECRET
        hidden = credentials(**login, hide=lambda value: seal(value, sha256(SECRET), "v2:env"))
        write(self.store / "credentials.json", hidden)
        write(self.store / "telemetry-state.json", {"deviceMid": "device-1"})

    def launch_through(self, url, kill_at=0):
        self.command = [sys.executable, "-P", LAUNCHER, url, str(kill_at)]

    def _environment(self, env, faults):
        return {**self.lab.env, **self.env, "FAKE_ZCODE_FAULTS": json.dumps(faults or {}), **(env or {})}

    def open(self, *arguments, env=None, faults=None, version=1, capabilities=None):
        """An editor on `acptree zcode` with just these arguments."""
        lab = self.lab
        wire = Stdio([*self.command, "zcode", *arguments], self._environment(env, faults), lab.project, lab.log)
        lab.editors.append(Editor(wire, lab.project, version))
        return lab.editors[-1].initialize(capabilities)

    def run(self, prompt, *flags):
        """The finished `acptree run zcode` of a prompt, which has had no terminal."""
        command = [*self.command, "run", "zcode", prompt, *flags]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 100}
        return subprocess.run(command, env=self._environment(None, None), cwd=self.lab.project, **options)

    def report(self, *arguments, env=None, faults=None):
        """The exit code and the one line of JSON of a command. Its standard error joins the lab's log."""
        with open(self.lab.log, "ab") as log:
            done = subprocess.run(
                [*self.command, "zcode", *arguments],
                env=self._environment(env, faults),
                cwd=self.lab.project,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        [line] = done.stdout.splitlines()
        return done.returncode, json.loads(line)

    def journal(self):
        text = self.journal_file.read_bytes() if self.journal_file.exists() else b""
        return [json.loads(line) for line in text.split(b"\n")[:-1]]

    def noted(self, key):
        return [entry[key] for entry in self.journal() if key in entry]

    def sent(self, method):
        """The params of each such request that the engine got."""
        return [entry["params"] for entry in self.journal() if entry.get("method") == method]

    def answered(self, method):
        """What the engine's own requests of this kind were answered with."""
        return [entry.get("result") or entry["error"] for entry in self.journal() if entry.get("reply") == method]

    def binding(self, thread_id):
        return json.loads((self.threads / thread_id / "binding.json").read_bytes())
