"""The real driver: an editor's user, whose threads run real pi. The scripted model makes each call when told to."""

import contextlib
import io
import os
import queue
import shlex
import time

from acptree.conformance.model import ScriptedModel, Text
from tests.project.model.answers import PROMPT
from tests.support import projects
from tests.support.editor import PATIENCE, PLAIN, Editor, Stdio
from tests.support.lab import Lab, assert_gone, eventually

# For this long after a kill the journal allows that a command may live on, so the next move waits.
AFTERMATH_SECONDS = 1.6
LONGEST_UNDO_SECONDS = 0.25


class _Thread:
    def __init__(self):
        self.id = None
        self.open = None  # the thread as an editor has it, while its adapter lives
        self.turn = None
        self.gate = None  # the pipe at which its long command waits
        self.steps = queue.Queue()  # for the model to answer with
        self.asked = queue.Queue()  # the last message of each request to the model


class PiDriver:
    def __init__(self, folder, setup, program):
        self._exit = contextlib.ExitStack()
        self._model = self._exit.enter_context(ScriptedModel())
        self._lab = Lab(folder, self._model)
        self._model.script = self._reply
        self.project = self._lab.project
        self._setup = setup
        self._program = program
        self._threads = {"a": _Thread(), "b": _Thread()}
        self._gates = 0

    def start(self, disk, editor):
        self._buffers = editor

    def close(self):
        with self._exit, contextlib.redirect_stdout(io.StringIO()):
            try:
                self._lab.finish()
            finally:
                for thread in self._threads.values():
                    thread.steps.put(Text("done"))

    def _reply(self, request):
        if not request.tools:
            return [Text("ok")]
        prompts = [found for each in request.messages if each.role == "user" for found in PROMPT.findall(each.text)]
        thread = self._threads[prompts[-1].removeprefix("task ")[0]]
        steps = thread.steps
        thread.asked.put(request.messages[-1].text)
        return [steps.get()]

    def _editor(self):
        lab = self._lab
        if lab.editors and not self._setup.two_adapters:
            return lab.editors[0]
        editor = Editor(Stdio([self._program, "pi", "--no-spare"], lab.env, lab.project, lab.log), lab.project)
        lab.editors.append(editor)
        editor.buffers = self._buffers
        info = {"name": self._buffers.name, "version": "1"}
        editor.request("initialize", protocolVersion=1, clientInfo=info, clientCapabilities=PLAIN).result()
        return editor

    def _thread(self, name):
        thread = self._threads[name]
        if thread.open is None:
            thread.open = self._editor().load(thread.id) if thread.id else self._editor().new()
            thread.id = thread.open.id
        return thread

    def notices(self):
        return "\n".join(str(message) for editor in self._lab.editors for message in editor.messages)

    def kill(self, name):
        thread = self._threads[name]
        editor = thread.open.editor
        engines = self._lab.engines(editor)
        editor.adapter.kill()
        editor.adapter.wait()
        killed = time.monotonic()
        assert_gone(engines)
        time.sleep(max(0, killed + AFTERMATH_SECONDS - time.monotonic()))
        thread.steps.put(Text("done"))
        thread.steps = queue.Queue()
        thread.asked = queue.Queue()
        thread.open = None

    # Turns

    def begin_turn(self, name, prompt):
        thread = self._thread(name)
        thread.turn = thread.open.start(prompt)
        thread.asked.get(timeout=PATIENCE)

    def end_turn(self, name):
        thread = self._threads[name]
        thread.steps.put(Text("done"))
        assert thread.turn.end().stop == "end_turn", thread.turn.error

    def _call(self, name, call):
        thread = self._threads[name]
        thread.steps.put(call)
        return thread.asked.get(timeout=PATIENCE)

    def run(self, name, line):
        self._call(name, projects.bash(line))

    def begin_command(self, name, line):
        self._gates += 1
        thread = self._threads[name]
        thread.gate = self._lab.folder / f"gate{self._gates}"
        os.mkfifo(thread.gate)
        reached = thread.gate.with_suffix(".reached")
        waiting = f": > {shlex.quote(str(reached))}; read line < {shlex.quote(str(thread.gate))}"
        thread.steps.put(projects.bash(f"{line}; {waiting}"))
        eventually(reached.exists, "the command to begin")

    def end_command(self, name):
        thread = self._threads[name]
        thread.gate.write_text("\n")
        thread.asked.get(timeout=PATIENCE)

    # Tools

    def read(self, name, path):
        return self._call(name, projects.read(path))

    def edit(self, name, path, old, new, kill):
        return self._change(name, projects.edit(path, old, new), kill)

    def write(self, name, path, text, kill):
        return self._change(name, projects.write(path, text), kill)

    def _change(self, name, call, kill):
        """Only a write that goes through the editor can be caught in the act."""
        thread = self._threads[name]

        def reach(moment):
            if moment == kill:
                thread.asked.put(None)
            return moment == kill

        self._buffers.on_write = reach
        result = self._call(name, call)
        self._buffers.on_write = None
        if result is None:
            self.kill(name)
            return None
        return result.startswith("Successfully")

    # Slash commands

    def slash(self, name, text, answer):
        """The answer, or None if the thread was killed."""
        thread = self._thread(name).open
        editor = thread.editor
        asked = len(editor.questions)
        turn = thread.start(text)
        editor.wait(lambda: turn.call.answered or len(editor.questions) > asked, "a question or an answer")
        if len(editor.questions) > asked:
            question = editor.questions[-1]
            options = [option["optionId"] for option in question["params"]["options"]]
            option, progress = answer(projects.asked(thread), options)
            editor.reply(question, {"outcome": {"outcome": "selected", "optionId": option}})
            if progress is not None:
                time.sleep(progress**2 * LONGEST_UNDO_SECONDS)
                self.kill(name)
                return None
        turn.end()
        return f"Nothing was done: {turn.error.message}" if turn.error else turn.text
