"""Real agents in their default settings, on the scripted model. A test of one must be marked `offline`."""

import json
import os
import shutil
import subprocess

from acptree.conformance.model import Call
from acptree.conformance.profile import load_profile
from tests.support.lab import ACPTREE, CACHE
from tests.support.projects import begin_work

PROGRAMS = (CACHE / "agents/node_modules/opencode-linux-x64/bin", CACHE / "agents/node_modules/.bin")
# Atomic is in no registry. It is tested if it is on the PATH.
ATOMIC = shutil.which("atomic")
ACP_AGENTS = ("claude", "codex", "opencode")
AGENTS = ("pi", *(("atomic",) if ATOMIC else ()), *ACP_AGENTS)


class Agent:
    """One agent, by the name of its engine, with a way to make each kind of call."""

    def __init__(self, lab, name):
        self.lab = lab
        self.name = name
        self._patience = ["--start-timeout=120"] if name == "atomic" else []
        self.profile = load_profile(name)
        folders = [*PROGRAMS, *([os.path.dirname(ATOMIC)] if ATOMIC else []), lab.env["PATH"]]
        lab.env |= {**self.profile.prepare(lab.home, lab.model.url), "PATH": os.pathsep.join(map(str, folders))}
        lab.env["SHELL"] = "/bin/bash"
        if name == "atomic":
            del lab.env["PI_CODING_AGENT_DIR"]  # Atomic would take it for its own folder.
        if name == "opencode":
            # The profile is for conformance, and has it ask about commands and load no plugins.
            config = json.loads(lab.env["OPENCODE_CONFIG_CONTENT"])
            del config["permission"], lab.env["OPENCODE_PURE"]
            lab.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)

    def shell(self, command):
        return self.profile.tools["shell"].call(COMMAND=command)

    def read(self, name):
        if self.name == "codex":
            return self.shell(f"cat {name}")
        return self.profile.tools["read"].call(FILE=str(self.lab.project / name))

    def write(self, name):
        if self.name == "codex":
            return self.shell(f"apply_patch <<'END'\n*** Begin Patch\n*** Add File: {name}\n+new\n*** End Patch\nEND")
        return self.profile.tools["write"].call(FILE=str(self.lab.project / name), TEXT="new\n")

    def subagent(self, prompt):
        if self.name == "opencode":
            return Call("task", {"description": "Help", "prompt": prompt, "subagent_type": "general"})
        return self.profile.tools["subagent"].call(TEXT=prompt)

    def editor(self, *flags, **options):
        editor = self.lab.editor(self.name, *self._patience, *flags, **options)
        editor.problems = editor.faults.copy  # What the agent adds to the schema is passed on.
        return editor

    def work(self, thread, *calls):
        """Take a turn that makes these calls one after another."""
        return begin_work(self.lab, thread, *calls).end()

    def run(self, flags, *calls):
        """Make these calls in an `acptree run` that has no terminal."""
        self.lab.script["The task"] = [*([call] for call in calls), "done"]
        command = [ACPTREE, "run", " ".join([self.name, *self._patience]), "The task", *flags]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 100}
        done = subprocess.run(command, env=self.lab.env, cwd=self.lab.project, **options)
        print(done.stderr)
        assert "Traceback" not in done.stderr
        return done

    @property
    def told(self):
        """All that the model has been sent as the results of its calls."""
        return "\n".join(result.text for request in self.lab.model.requests for result in request.results)


def answering(kind):
    """An editor's user who chooses the first option of this kind."""

    def answer(question):
        chosen = next(each["optionId"] for each in question["params"]["options"] if each["kind"] == kind)
        return {"outcome": {"outcome": "selected", "optionId": chosen}}

    return answer
