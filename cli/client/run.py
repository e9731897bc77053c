"""One run: finding the thread that it is for, and a connection through which a terminal can reach that."""

import math
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import trio

from acptree.actors.connection.actor import POLICY, Connection
from acptree.actors.root import STOP_SIGNALS, adapter, until_signal
from acptree.actors.session.config import SessionConfig
from acptree.actors.session.features.limits import TIME, slow_start
from acptree.actors.session.features.permissions.gate import strictest
from acptree.actors.session.features.summary import outcome_of_error
from acptree.actors.session.registry import Registry
from acptree.cli.client import links, run_turn
from acptree.cli.client import run_options as statuses
from acptree.cli.client.run_options import Result, RunOptions
from acptree.cli.client.run_view import Notices, RunView
from acptree.cli.client.terminal import Terminal
from acptree.cli.client.turn_printer import TextConsole
from acptree.cli.commands.stdio import prepare
from acptree.protocol.acp import terminals
from acptree.protocol.jsonrpc.errors import NOT_FOUND, Failure, RpcError, as_failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Approval
from acptree.protocol.transport.lines import Transport
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.runtime import Runtime
from acptree.state.summaries import Outcome
from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.process.spawn import Spawned

if TYPE_CHECKING:
    from acptree.cli.client.names import ThreadName

AS_IT_IS = "Use `acptree threads send`, which takes it as it is"


class Run:
    _root: Actor
    _sessions: Registry
    _began: float  # on Trio's clock. `--max-time` counts from then, for all that the run does.

    def __init__(self, options: RunOptions, console: TextConsole) -> None:
        self.result = Result()
        self.deadline = math.inf  # by `time.monotonic`, after which the reader of our output is not waited for
        self._options = options
        self._console = console
        self._name: ThreadName | None = None
        self._time_left = trio.CancelScope()  # its deadline is that of `--max-time`

    async def carry_out(self, runtime: Runtime, config: SessionConfig, early: Spawned | None) -> int:
        """Take the turn, and return the exit status once all that was started is gone."""
        self._began = trio.current_time()

        async def work() -> None:
            async with (
                adapter(runtime, config, early=early) as (self._root, self._sessions),
                trio.open_nursery() as preparing,
            ):
                preparing.start_soon(prepare)
                try:
                    with self._console.until_reader_leaves():
                        await self._find_thread()
                except (RpcError, OSError) as error:
                    self.result.error = error if isinstance(error, RpcError) else as_failure(error)

        async def timed_work() -> None:
            async with trio.open_nursery() as clock:
                clock.start_soon(self._hurry_at_the_limit)
                await work()
                clock.cancel_scope.cancel()

        number = await until_signal(timed_work, STOP_SIGNALS)
        if number:
            self.deadline = -math.inf
            return 128 + number
        return self._status()

    async def _hurry_at_the_limit(self) -> None:
        """End the wait for exit hooks once `--max-time` is over, as a signal would."""
        with self._time_left:
            await trio.sleep_forever()
        self._root.interrupted.set()

    def _status(self) -> int:
        result = self.result
        error = result.error
        kind = error.data.get("errorType") if error and isinstance(error.data, dict) else None
        if outcome_of_error(kind) is Outcome.LIMIT or result.limited:
            return statuses.LIMIT
        if outcome_of_error(kind) is Outcome.REFUSED:
            return statuses.REFUSED
        if kind in ("misuse", "ambiguous"):
            return statuses.MISUSE
        if error:
            return statuses.NO_THREAD if error.code == NOT_FOUND and not result.thread_id else statuses.FAILED
        # Some agents end the turn as cancelled when they are refused.
        if result.refused and result.stop_reason in ("end_turn", "cancelled"):
            return statuses.REFUSED
        return statuses.NORMAL if result.stop_reason in ("end_turn", "detached") else statuses.FAILED

    @property
    def _approval(self) -> Approval:
        """The run's `--approve`. A detached run refuses nothing, since its questions can wait for a person."""
        if self._options.detach and self._options.approve != "all":
            return Approval.ASK
        return Approval(self._options.approve or "ask")

    # Which thread

    async def _find_thread(self) -> None:
        stored = self._options.session
        if self._options.name:
            from acptree.cli.client.names import ThreadName

            self._name = ThreadName(self._options)
            with trio.move_on_after(self._options.seconds or math.inf) as waiting:
                stored = await self._name.take(self._console.warn)
            if waiting.cancelled_caught:
                raise Failure(TIME, f"The other run of {self._options.name} took longer than --max-time.")
        if stored:
            live = await _live_threads()
            if not (self._name or stored in live):
                stored = await self._whole_id(stored, live)
            if stored in live:
                await self._as_guest(live[stored])
                return
        begin = self._in_the_host if self._options.detach else self._in_this_process
        try:
            await begin(stored)
        except RpcError as error:
            if not (self._name and stored and error.code == NOT_FOUND and not self.result.thread_id):
                raise
            self._console.warn(f"the thread named {self._options.name} is gone, so a new one takes that name.")
            await begin(None)

    async def _whole_id(self, prefix: str, open_ids: Iterable[str]) -> str:
        """Return the id that begins with `prefix`, among the open threads and the project's stored ones."""
        from acptree.actors.durable.listing import by_prefix

        ids = set(open_ids)
        cursor = None
        while True:
            page, cursor = await self._sessions.runtime.threads(self._options.cwd, cursor)
            ids.update(each.id for each in page)
            if cursor is None or prefix in ids:
                row = by_prefix(({"id": each} for each in ids), prefix)
                return str(row["id"]) if row else prefix

    # Where it is

    def _serve(self, transport: Transport) -> None:
        connection = Connection(transport, self._sessions, local=True)
        self._root.start(ChildSpec("terminal", "of this run", connection.run, POLICY))

    async def _in_this_process(self, stored: str | None) -> None:
        options = self._options
        view = RunView(self._console, self.result, self._approval, is_guest=False)
        async with links.in_this_process(self._serve, view, self._approval) as terminal:
            view.terminal = terminal
            with self._limited_start():
                opened = await terminal.open(options.cwd, stored)
            self.result.thread_id = terminal.thread_id
            self._warn_if_stricter(opened)
            try:
                if self._name:
                    await self._name.give(terminal.thread_id)
                with self._limited_start():
                    await run_turn.configure(terminal, options, is_new=stored is None)
                terminal.terms = terminals.Terms(used=self._seconds_used)
                terminal.wait_for_view_until(self._start_clock(self._sessions.config.limits.seconds))
                await run_turn.take_turn(terminal, options.prompt, self._console, self.result)
                await self._wait_for_later_turns(terminal)
            finally:
                if not options.save:
                    await run_turn.discard(terminal, options.engine, self._console)
                    self.result.thread_id = None

    async def _wait_for_later_turns(self, terminal: Terminal) -> None:
        """Wait for what an extension has begun since the run's turn, or another terminal has queued."""
        with trio.move_on_at(self._time_left.deadline) as limit:
            try:
                await terminal.call(terminals.WAIT)
            except RpcError as error:
                self.result.error = self.result.error or error
        if limit.cancelled_caught and any(session.thread.busy for session in self._sessions.open_ones()):
            message = "The run's own turn had ended, and a later one was stopped at the run's limit (--max-time)."
            self.result.error = self.result.error or Failure(TIME, message)

    async def _in_the_host(self, stored: str | None) -> None:
        options = self._options
        async with links.in_the_host(
            options.engine, options.arguments, Notices(self._console), self._approval
        ) as terminal:
            with self._limited_start():
                self._warn_if_stricter(await terminal.open(options.cwd, stored))
                await run_turn.configure(terminal, options, is_new=stored is None)
            terminal.terms = terminals.Terms(used=self._seconds_used)
            await terminal.queue_or_stop(options.prompt)
        self.result.thread_id = terminal.thread_id
        self.result.stop_reason = "detached"
        if self._name:
            await self._name.give(terminal.thread_id, (await _live_threads()).get(terminal.thread_id))

    async def _as_guest(self, row: Json) -> None:
        options = self._options
        self._require_own_settings(row)
        if self._name:
            self._name.release()
        self.result.thread_id = row["id"]
        if options.detach:
            async with links.as_guest(row, Notices(self._console), self._approval) as terminal:
                await self._join(terminal, row)
                await terminal.queue_or_stop(options.prompt)
            if not row["durable"]:
                self._console.warn(links.NOT_DURABLE)
            self.result.stop_reason = "detached"
            return
        view = RunView(self._console, self.result, self._approval, is_guest=True)
        async with links.as_guest(row, view, self._approval) as terminal:
            view.terminal = terminal
            await self._join(terminal, row)
            with trio.CancelScope(deadline=self._start_clock(options.seconds)) as limit:
                await run_turn.take_turn(terminal, options.prompt, self._console, self.result)
        if limit.cancelled_caught:
            self.result.error = Failure(
                TIME, f"The turn was stopped at its limit of {options.seconds:g} s (--max-time)."
            )

    async def _join(self, terminal: Terminal, row: Json) -> None:
        """Resume an open thread. One that a run with our flags has opened may have another mode or model by now."""
        opened = await terminal.open(self._options.cwd, row["id"])
        self._warn_if_stricter(opened)
        mode = self._sessions.config.in_folder(row["project"]).permission
        current = _mode_of(opened)
        if mode and current and not self._options.settings and strictest(mode, current) is not current:
            message = f"Thread {row['id']} is in the mode {current.value}, so your setting `permission` would not hold."
            raise Failure("misuse", f"{message} {AS_IT_IS}, or run `acptree threads close {row['id']}`.")
        terminal.terms = terminals.Terms(self._options.model, mode and mode.value)

    def _warn_if_stricter(self, opened: Json) -> None:
        """Warn if the thread has kept a mode that is stricter than the run's."""
        ours = self._sessions.config.permission
        current = _mode_of(opened)
        is_given = "--permission" in self._options.settings
        if is_given and ours and current and strictest(ours, current) is not ours:
            self._console.warn(f"the thread stays in its mode {current.value}, which is stricter than {ours.value}.")

    def _require_own_settings(self, row: Json) -> None:
        """Refuse flags that would not hold in a thread which somebody else has opened."""
        runtime = self._sessions.runtime
        # An agent that has a name here is the same one, by whichever path it was found.
        is_named_alike = self._options.engine != "acp" and row["engine"] == runtime.label
        if row.get("runtime") not in (None, runtime.id_space) and not is_named_alike:
            raise Failure("misuse", f"Thread {row['id']} is a thread of {row['engine']}, which is another agent.")
        if self._options.is_cwd_given and os.path.realpath(self._options.cwd) != os.path.realpath(row["project"]):
            raise Failure("misuse", f"Thread {row['id']} is open in {row['project']}, so --cwd would not hold.")
        lost = [] if self._name and self._name.has_our_settings(row) else list(self._options.settings)
        advice = "Leave that out"
        if not lost:
            ours = self._sessions.config.in_folder(row["project"]).guards()
            if not self._options.detach:
                del ours["max-time"]  # A guest that stays keeps its own time.
            theirs = row.get("guards", {})
            lost = [f"your setting `{key}`" for key in ours if not _is_kept(key, ours[key], theirs.get(key))]
            advice = AS_IT_IS
        if lost:
            named = " and ".join(dict.fromkeys(lost))
            message = f"Thread {row['id']} is open elsewhere with settings of its own, so {named} would not hold."
            raise Failure("misuse", f"{message} {advice}, or run `acptree threads close {row['id']}`.")

    @contextmanager
    def _limited_start(self) -> Iterator[None]:
        """End a step that comes before the prompt once `--max-time` is over."""
        seconds = self._sessions.config.limits.seconds
        with trio.move_on_at(self._began + (seconds or math.inf)) as limit:
            yield
        if limit.cancelled_caught:
            self._root.interrupted.set()  # Its exit hooks are not waited for either.
            raise slow_start(self._sessions.runtime.features.title, seconds)

    def _start_clock(self, seconds: float | None) -> float:
        """Note when `--max-time` is over, and return that moment on Trio's clock."""
        self.deadline = time.monotonic() + (seconds or math.inf) - self._seconds_used
        self._time_left.deadline = self._began + (seconds or math.inf)
        return self._time_left.deadline

    @property
    def _seconds_used(self) -> float:
        return trio.current_time() - self._began


def _is_kept(key: str, ours: Any, theirs: Any) -> bool:
    """Return whether an open thread has one of our guards, or a stricter one."""
    if not ours or ours == theirs:
        return True
    match key:
        case "permission":
            kept = Mode(theirs or "full")
            return strictest(Mode(ours), kept) is kept
        case "deny":
            return set(ours) <= set(theirs or ())
    return bool(key.startswith("max-") and theirs and theirs <= ours)


def _mode_of(opened: Json) -> Mode | None:
    """Return the mode in which a thread has opened, unless it is one of another agent's own."""
    current = opened.get("modes", {}).get("currentModeId")
    return next((mode for mode in Mode if mode.value == current), None)


async def _live_threads() -> dict[str, Json]:
    """Return the summary of each open thread, by its id."""
    from acptree.actors.durable.listing import live_threads  # A new thread's start does not wait for it.

    return {row["id"]: row for row in await live_threads()}
