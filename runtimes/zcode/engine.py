"""One ZCode thread: starting its process, and seeing each prompt through."""

import math
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import INTERNAL_ERROR, Failure, invalid_params
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.runtimes.interface import Engine, Host, Start, Turn, Workspace, exit_failure
from acptree.runtimes.zcode import requests, translate
from acptree.runtimes.zcode.account.account import Account
from acptree.runtimes.zcode.client import BUSY, NO_MODEL, Refused
from acptree.runtimes.zcode.config import ZCodeConfig
from acptree.runtimes.zcode.install.locate import providers_file
from acptree.runtimes.zcode.loose import dig, items, text
from acptree.runtimes.zcode.process import ZCodeProcess
from acptree.runtimes.zcode.store import DATABASE, Binding
from acptree.runtimes.zcode.turn_tracker import Work, turn_failure
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.spawn import Launch

BUSY_PAUSE_SECONDS = 0.1
BUSY_LIMIT_SECONDS = 30


class ZCode(Engine):
    def __init__(self, host: Host, config: ZCodeConfig, binding: Binding, workspace: Workspace) -> None:
        self.thread_id = binding.id
        self.workspace = workspace
        self.loaded: ZCodeProcess | None = None
        self._host = host
        self._config = config
        self._binding = binding
        self._crashed = False
        self._changed = trio.lowlevel.ParkingLot()

    async def run(self, start: Start, *, task_status: trio.TaskStatus[None]) -> None:
        config, binding, cwd = self._config, self._binding, self.workspace.cwd
        self._crashed = False
        install, runtime, env = await off_loop(config.locate, abandon=True)
        env |= {"ZCODE_SESSION_DB_PATH": str(binding.folder / DATABASE), "ZCODE_LOG_DIR": str(binding.folder / "logs")}
        argv = (runtime.executable, install.entry, "app-server", "--stdio", "--cwd", cwd, *config.arguments)
        child = self._host.spawn(Launch(argv, cwd, env, config.keep))
        loaded = ZCodeProcess(self._host, child, binding, Account(install), config.permissions, memory=config.memory)
        try:
            async with trio.open_nursery() as nursery:
                await nursery.start(loaded.link.peer.run)
                with suppress(Disconnected):
                    await loaded.open(
                        self.workspace, config.permissions.restored(text(binding.saved, "preferences", "mode"))
                    )
                    if loaded.account.diagnostics and (loaded.account.unreached or not loaded.account.verified):
                        self._host.emit(ev.Notice("\n".join(loaded.account.diagnostics), ev.Severity.WARNING))
                    self.loaded = loaded
                    self._changed.unpark_all()
                    task_status.started()
                await loaded.link.peer.ended.wait()
                self._crashed = True
                raise await exit_failure("zcode", "ZCode", child, started=self.loaded is loaded)
        finally:
            self.loaded = None
            self._changed.unpark_all()

    async def history(self) -> AsyncGenerator[Iterable[ev.Event]]:
        # Loading an open thread with other MCP servers replaces its process, perhaps under our request.
        lost, snapshot = None, None
        while snapshot is None:
            while (loaded := self.loaded) is None or loaded is lost:
                if lost and self._crashed:
                    raise Disconnected
                await self._changed.park()
            lost = loaded
            with suppress(Disconnected):
                snapshot = await loaded.read(history=True) or {}
        translator = translate.Translator(self.workspace.cwd)
        for message in items(snapshot, "messages"):
            yield translator.stored(message)
        yield translator.ending()

    async def prompt(self, turn: Turn) -> ev.StopReason:
        loaded = self.running()
        name, argument = requests.slash_command(turn)
        if name == "name":
            if not argument:
                raise invalid_params("/name needs a name, as in: /name Fix the login page")
            await self.set_title(" ".join(argument.split()))
            return self._reply(turn, "The thread has its new name.")
        if name == "plan":
            await self.set_option("mode", "plan")
            if turn.command and not argument:
                return self._reply(turn, "Plan mode is on: ZCode reads, and changes nothing.")
        sending = requests.input_for(turn)
        if sending.stored and loaded.settings.model is None:
            raise self._no_model(loaded, "")
        work = loaded.turns.work = Work(turn)
        try:
            answer = await loaded.retried(partial(self._send_when_free, loaded, work, sending))
            work.acknowledged = True
            if sending.method == "session/goal" and not dig(answer, "startedTurn"):
                return self._reply(turn, text(answer, "response") or "Done.")
            # Now a stop can no longer overtake the prompt.
            self._host.began()
            if sending.method == "session/compact":
                return await self._compaction(loaded, work)
            return await self._outcome(loaded, work)
        finally:
            loaded.turns.work = None

    async def steer(self, turn: Turn) -> None:
        loaded = self.running()
        if requests.slash_command(turn)[0]:
            return
        sending, work = requests.input_for(turn), loaded.turns.work
        # The engine takes only text this way, and only once the turn has begun.
        if not (work and work.running) or sending.params.get("attachments"):
            return
        command = requests.command("sendText", text=sending.params["content"], requestedDelivery="guide")
        turn.deliver()
        work.steers[command["commandId"]] = turn
        try:
            status = text(await loaded.call("v4/command", **command), "status")
        except Refused as refusal:
            status = "failed" if refusal.remote == INTERNAL_ERROR else "rejected"
        if status != "accepted":
            if status in ("rejected", "stale", "noop"):
                turn.refuse()
            loaded.turns.settle_steer(work, turn)

    async def abort(self) -> None:
        self.running().stop()

    async def ping(self) -> None:
        # A refusal is a sign of life too.
        with suppress(Refused):
            await self.running().link.call("session/list", {"sessionIds": [self._binding.id]}, math.inf)

    async def set_option(self, option_id: str, value: str) -> None:
        loaded = self.running()
        await loaded.retried(partial(loaded.settings.choose, option_id, value))

    async def set_title(self, title: str) -> None:
        self._binding.rename(title)
        self._host.emit(ev.Title(title))

    def store_title(self, title: str) -> bool:
        self._binding.rename(title)
        return True

    def release(self) -> None:
        self._binding.release()

    def running(self) -> ZCodeProcess:
        if self.loaded is None:
            raise Disconnected
        return self.loaded

    async def _send_when_free(self, loaded: ZCodeProcess, work: Work, sending: requests.Input) -> Any:
        patience = trio.current_time() + BUSY_LIMIT_SECONDS
        pause = BUSY_PAUSE_SECONDS
        while True:
            try:
                return await self._send(loaded, work, sending)
            except Refused as refusal:
                if refusal.remote == NO_MODEL:
                    raise self._no_model(loaded, refusal.message) from None
                if refusal.remote != BUSY:
                    raise
                if trio.current_time() > patience:
                    advice = f"It has said so for {BUSY_LIMIT_SECONDS} s. Type /restart, and send the prompt again."
                    raise refusal.but(advice) from None
            await trio.sleep(pause)
            pause = min(2 * pause, 1)

    async def _send(self, loaded: ZCodeProcess, work: Work, sending: requests.Input) -> Any:
        """The attempt is on disk before the engine can know of it, and is taken back only if it surely never did."""
        first = sending.stored and not self._binding.attempted
        # What was announced before this attempt concerns something else.
        work.release = work.outcome = None
        try:
            if first:
                self._binding.save(inputSubmitted=True)
            work.turn.deliver()
            # No time limit but the turn's own: a prompt that we gave up on could still run, with nobody waiting.
            params = {"sessionId": self._binding.id, "inputId": work.input_id, **sending.params}
            return await loaded.link.call(sending.method, params, math.inf)
        except Refused as refusal:
            if refusal.remote != INTERNAL_ERROR:
                work.turn.refuse()
            raise
        finally:
            if first and not work.turn.delivered:
                self._binding.save(inputSubmitted=False)

    async def _outcome(self, loaded: ZCodeProcess, work: Work) -> ev.StopReason:
        await loaded.turns.finished(work)
        outcome = work.verdict
        if outcome is None:
            # A failure before the turn began has no event, and at best a trace in the snapshot.
            outcome = turn_failure(dig(await loaded.read(), "projection", "lastError"))
            outcome = outcome.but(f"ZCode's log is in {self._binding.folder / 'logs'}.")
            await loaded.turns.finished(work)
        if isinstance(outcome, Failure):
            raise outcome
        return outcome

    async def _compaction(self, loaded: ZCodeProcess, work: Work) -> ev.StopReason:
        work.turn.accept(None)
        self._host.emit(ev.Compaction(work.input_id, "in_progress"))
        try:
            reason = await self._outcome(loaded, work)
        except Failure as failure:
            self._host.emit(ev.Compaction(work.input_id, "failed", failure.message))
            raise
        done = not (reason is ev.StopReason.CANCELLED or work.skipped)
        self._host.emit(ev.Compaction(work.input_id, "completed" if done else "cancelled"))
        for event in translate.standing(await loaded.read()):
            self._host.emit(event)
        await loaded.turns.finished(work)
        return reason

    def _reply(self, turn: Turn, words: str) -> ev.StopReason:
        turn.accept(None)
        self._host.emit(ev.reply(words))
        return ev.StopReason.END_TURN

    def _no_model(self, loaded: ZCodeProcess, cause: str) -> Failure:
        current = loaded.settings.current
        problem = f"The model {current.words} is unavailable." if current else "ZCode has no model."
        providers = providers_file(self._config.machine)
        advice = f"sign in to ZCode Desktop or add a provider to {providers}, and type /restart."
        advice = f"Choose another, or {advice}" if loaded.settings.models else f"To get one, {advice}"
        return Failure("noModel", " ".join(filter(None, (problem, cause, *loaded.account.diagnostics, advice))))
