"""The storm in a host: each editor is a durable entry, and terminals steer the same threads.

The long mode: python -m tests.simulation.hosted FIRST_SEED COUNT
"""

import json
from functools import partial

import trio
import trio.testing

from acptree.actors.connection.terminal_socket import serve_guest
from acptree.actors.durable.host import Entry, Host
from acptree.actors.session.config import SessionConfig, durable
from acptree.cli.client.terminal import Terminal, View
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.questions import Approval
from acptree.protocol.transport.lines import Lines
from acptree.supervision.blocking import USE_THREADS
from tests.simulation.editors import Editor
from tests.simulation.processes import BEHAVIOURS, Pi, ZCode
from tests.simulation.storm import Storm, main, runtime_for

GRACE = 5  # shorter than many turns
DAY = 86400
VERBS = ["send"] * 3 + ["queue", "follow", "follow", "answer", "answer", "cancel", "close", "leave", "inside"]


class Heard(View):
    def __init__(self):
        self.updates = []

    def update(self, update):
        self.updates.append(update)


class Hosted(Storm):
    def serve(self, config):
        USE_THREADS.set(False)
        self.host = Host(self.root, partial(ZCode if self.engine == "zcode" else Pi, self))
        self.terminals = []
        self.unanswered = []
        self.typed = []

    def open_threads(self):
        return self.host.threads()

    def connect(self, version):
        entry = Entry(runtime_for(self.engine, self.folder), durable(SessionConfig(grace=GRACE)), self.engine)
        editor = Editor(self, version)
        self.editors.append(editor)
        self.tasks.start_soon(self.host.attend, entry, editor, "simulated")
        return editor

    def move(self):
        if self.dice.random() < 0.6:
            return super().move()
        thread = self.dice.choice([each for each in self.threads if each != self.calm] or ["unknown"])
        verb = self.dice.choice(VERBS)
        self.log.append(f"{trio.current_time():.3f} terminal: {verb} {thread}")
        if verb == "leave":
            return self.terminals and self.dice.choice(self.terminals).cancel()
        scope = trio.CancelScope()
        self.terminals.append(scope)
        # An agent tries the thread that nothing may be done to.
        return self.tasks.start_soon(self.terminal, scope, verb, self.calm if verb == "inside" else thread)

    async def terminal(self, scope, verb, thread):
        ours, theirs = trio.testing.memory_stream_pair()
        serve = partial(serve_guest, may_steer=verb != "inside")
        self.tasks.start_soon(serve, self.root, Lines(theirs, theirs), self.host.threads, verb)
        heard = Heard()
        terminal = Terminal(Lines(ours, ours), heard)
        terminal.thread_id = thread
        with scope:
            async with ours, trio.open_nursery() as nursery:
                await nursery.start(terminal.peer.run)
                asked = (verb, thread)
                self.unanswered.append(asked)
                try:
                    await terminal.initialize(Approval.ASK)
                    await self.steer(terminal, verb, heard.updates)
                except RpcError as error:
                    self.checking(self.check_refusal, error)
                finally:
                    self.unanswered.remove(asked)
                if verb == "follow":
                    await trio.sleep_forever()
                nursery.cancel_scope.cancel()

    def typed_for(self, thread):
        return [text for text in self.typed if self.owners[text.partition(":")[0]] == thread]

    def check_refusal(self, error):
        assert "acptree hit a bug" not in error.message, error

    async def steer(self, terminal, verb, heard):
        match verb:
            case "send" | "queue":
                self.owners[name := self.new_name("p")] = terminal.thread_id
                text = f"{name}:{self.dice.choice(BEHAVIOURS)}"
                self.typed.append(text)
                if verb == "queue":
                    await terminal.queue(text)
                    return
                await terminal.open("/", terminal.thread_id)
                stop = (await terminal.prompt(text))["stopReason"]
                if stop == "end_turn" and not (name in self.completed and f"<{name}/2>" in json.dumps(heard)):
                    self.faults.append(f"{text} ended in its terminal before its last update")
            case "answer":
                for question in await terminal.questions():
                    await terminal.answer(question["id"], None)
            case "inside":
                terminal.peer.notify("session/cancel", {"sessionId": terminal.thread_id})
                await self.steer(terminal, self.dice.choice(["cancel", "close"]), heard)
                self.faults.append("an agent has steered a thread")
            case "follow":
                await terminal.open("/", terminal.thread_id, with_history=True)
            case "cancel":
                await terminal.stop()
            case "close":
                await terminal.call("session/close")

    async def lull(self):
        await super().lull()
        await trio.sleep(3 * DAY)  # for the questions of threads that have no editor

    def check_answers(self):
        super().check_answers()
        assert self.unanswered == [], f"a terminal was never answered: {self.unanswered}"
        assert all(self.received[text] <= 1 for text in self.typed), "a terminal's prompt reached an engine twice"

    async def recover(self):
        for terminal in self.terminals:
            terminal.cancel()
        await super().recover()
        await self.leave_work_behind()

    async def leave_work_behind(self):
        """An editor goes right after it has sent two prompts. Both are finished, though nobody answers a question."""
        editor = self.connect(self.version)
        opened = editor.request("session/new", None, cwd=str(self.folder))
        await trio.sleep(10)
        prompts = [self.prompt(editor, opened.thread, self.dice.choice(["answer", "tool", "ask"])) for _ in range(2)]
        await trio.sleep(self.dice.choice([0.0001, 0.5, 2]))
        editor.drop()
        await trio.sleep(3 * DAY)
        self.faults += [f"{each.text} was lost with its editor" for each in prompts if each.name not in self.completed]
        self.tasks.start_soon(self.host.until_empty)  # It counts as left if it does not return.


if __name__ == "__main__":
    main(Hosted)
