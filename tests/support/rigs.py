"""What the suite that every engine shares needs to know of each. A new engine adds its rig to RIGS."""

import uuid

from acptree.conformance.model import Call, Pause, Text


class PiRig:
    """Real pi. Each of the three makers returns a prompt that has the engine do that thing."""

    arguments = ("pi", "--no-spare")
    restarts = False  # whether the next message starts an engine that has died

    def __init__(self, lab):
        self.lab = lab
        self.env = {}

    def editor(self, *arguments, env=None, **options):
        return self.lab.editor(*self.arguments, *arguments, env={**self.env, **(env or {})}, **options)

    def _prompt(self, *replies):
        prompt = f"task {uuid.uuid4().hex}"
        self.lab.script[prompt] = replies
        return prompt

    def answers(self, text):
        return self._prompt(text)

    def stalls(self):
        """Say "working", and then nothing until it is stopped."""
        return self._prompt([Text("working"), Pause()])

    def runs(self, command):
        """Run a shell command in the project, unasked, and then end the turn."""
        return self._prompt([Call("bash", {"command": command})], "done")

    def times_seen(self, prompt):
        return self.lab.times_asked(prompt)


# By name: the module and the class.
RIGS = {
    "pi": "tests.support.rigs:PiRig",
    "atomic": "tests.support.fakes.atomic.rig:AtomicRig",
    "zcode": "tests.support.fakes.zcode.rig:ZCodeRig",
}
