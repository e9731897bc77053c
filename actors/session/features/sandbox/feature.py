"""The feature that keeps a thread's sandbox, and holds its file tools to the same policy."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import trio

from acptree.actors.session.features.feature import Feature
from acptree.actors.session.features.permissions.thread_rules import ThreadRules
from acptree.actors.session.features.sandbox import back_ends, places, words
from acptree.actors.session.features.sandbox.grants import Answer, Grants, local_ports
from acptree.actors.session.features.sandbox.requests import OUTSIDE, Requests
from acptree.actors.session.features.sandbox.search import Search
from acptree.actors.session.inputs import Halted
from acptree.actors.session.questions import Permit
from acptree.actors.session.thread import Thread
from acptree.project.rules.globs import real_places
from acptree.project.rules.rule import Rule
from acptree.protocol import events as ev
from acptree.protocol.calls import Call, call_shown_as
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.text import fenced
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface import sensitive
from acptree.runtimes.interface.commands import OwnCommand
from acptree.runtimes.interface.turn import Turn
from acptree.supervision.blocking import off_loop, tidy_up
from acptree.supervision.paths import is_within
from acptree.supervision.sandbox.back_end import BackEnd, Unavailable
from acptree.supervision.sandbox.policy import Policy, Why, deepest
from acptree.supervision.sandbox.proxy import Proxy, place_in

COMMAND = ev.Command("sandbox", "Show what the sandbox allows, and what it has refused")
# A file tool runs in the engine's process, whose own entries here have its variables and its memory.
NOT_FOR_TOOLS = ("/proc", "/dev")
# A command in the background is reported as begun a moment before it has entered the sandbox.
ENTRY_SECONDS = 5


class ThreadSandbox(Feature):
    """Implements `Sandbox`. The gate calls `refusal` before the user's consent to a call, and `before` after that."""

    _back_end: BackEnd
    _policy: Policy

    def __init__(self, thread: Thread, rules: ThreadRules, permit: Permit) -> None:
        super().__init__(thread)
        self._machine = Machine(thread.config.env)
        self._grants = Grants(thread, rules, permit)
        self._requests = Requests(thread, rules, self._grants, self._refresh, self._twin)
        self._folder: back_ends.Folder | None = None
        self._settings = Search(sensitive.leads_elsewhere)
        self._refreshing = trio.StrictFIFOLock()
        self._ended = 0  # how many commands have been said to have run, in this life of the engine
        self._trusted_tools: set[str] = set()  # of which the user has been told
        self._altered: set[str] = set()  # likewise, the files of the repository that commands see without their keys

    @property
    def commands(self) -> Sequence[OwnCommand]:
        return [OwnCommand(COMMAND, self._describe)]

    # Its life

    async def before_start(self) -> None:
        try:
            await self._start()
        except Unavailable as error:
            raise Failure(
                "noSandbox", f"The sandbox does not work here, and nothing runs without it. {error}"
            ) from None

    async def _start(self) -> None:
        env = self.thread.config.env
        actor = self.thread.engine_actor
        if self._folder is None:
            await back_ends.require_working(actor, env)
            self._folder = await off_loop(back_ends.Folder)
            self._back_end = await off_loop(back_ends.back_end_in, self._folder, env, self._warn)
            await off_loop(self._write_ask)
            if self._back_end.caveat:
                self._warn(self._back_end.caveat)
        self._ended = 0
        self._policy = await self._read_policy(*await self._grants.rules())
        project = self._policy.workspace[0]
        if self._policy.hides(project):
            advice = f"Open another folder, or pass `--allow read:{project}` and no rule that denies it."
            raise Failure("noSandbox", f"The sandbox hides {project}, which {Why.HIDDEN.value}. {advice}")
        for path in self._policy.stand_ins.keys() - self._altered:
            if self._policy.hides(path) and deepest(self._policy.checkouts, path):
                self._altered.add(path)
                self._warn(words.ALTERED.format(path))
        await self._back_end.start(actor, self._policy, Proxy(self._grants, env, self._requests.serve).serve)

    def _write_ask(self) -> None:
        self.script(self._ask.name, f'exec {self._back_end.copy_tool(Path(__file__).with_name("ask.py"))} "$@"')

    def _surroundings(self, *, for_writes: bool) -> places.Surroundings:
        engine = self.thread.engine
        folders = (engine.workspace.cwd, *engine.workspace.extra_directories)
        ours = (str(self.temporary), str(self._back_end.tools))
        return places.Surroundings(
            self._machine, folders, engine.own_paths, *ours, self._settings if for_writes else None
        )

    async def _read_policy(self, allow: Sequence[Rule], deny: Sequence[Rule], *, for_writes: bool = True) -> Policy:
        around = self._surroundings(for_writes=for_writes)
        return await off_loop(
            lambda: places.with_rules(places.default_policy(around), allow, deny, self._machine), abandon=True
        )

    async def _refresh(self) -> None:
        async with self._refreshing:
            allow, deny = await self._grants.rules()
            self._policy = await self._read_policy(allow, deny)
            await self._back_end.apply(self._policy)
            await self._back_end.let_out(local_ports(allow, deny))

    def _twin(self, path: str) -> str | None:
        return _commands_own(os.path.normpath(path), self._policy, self._back_end.layers())

    def turn_ended(self) -> None:
        self._grants.turn_ended()

    async def close(self) -> None:
        if self._folder:
            await tidy_up(self._folder.remove)

    def _warn(self, text: str) -> None:
        self.thread.subscribers.emit(ev.warning(text))

    # For the engine

    @property
    def program(self) -> Path:
        return self._back_end.program

    @property
    def temporary(self) -> Path:
        return self._back_end.temporary

    @property
    def forgetting_secrets(self) -> str:
        return self._back_end.forgetting_secrets

    @property
    def cleaning_profile(self) -> str:
        return self._back_end.cleaning_profile

    @property
    def _ask(self) -> Path:
        return self._back_end.tools / "ask"

    @property
    def instructions(self) -> str:
        return words.instructions(self._ask, self.temporary)

    def script(self, name: str, lines: str) -> Path:
        self._back_end.write_script(self._back_end.tools / name, lines)
        return self._back_end.tools / name

    async def after(self, *, has_run: bool) -> str | None:
        self._ended += has_run
        ended = self._ended
        with trio.move_on_after(ENTRY_SECONDS) as waiting:
            while await self._take_report() < ended:
                await trio.sleep(0.05)
        if waiting.cancelled_caught:
            self._ended -= 1
            self.thread.send(Halted(Failure("unguarded", words.UNCONFINED)))
        untold = self._grants.untold
        self._grants.untold = {}
        return words.note(untold, self._ask) if untold else None

    async def _take_report(self) -> int:
        """Take note of the writes that have been refused, and return how many commands have entered the sandbox."""
        report = await self._back_end.report()
        for path, why in report.refused.items():
            self._grants.note_refusal(path, why.value)
        return report.entered

    async def lets_out(self, card: ev.ToolCall) -> bool:
        call = call_shown_as(card, self.thread.engine.workspace.cwd)
        what = call.command or "\n".join([card.title or "A tool call", *call.writes])
        return await self._grants.ask(OUTSIDE.format(fenced(what), call.folder or "the project"), [Answer.ONCE])

    # For the gate

    async def refusal(self, call: Call) -> str | None:
        """Return the reason for which the policy refuses a call, if it does. Nobody is asked."""
        if call.unconfinable or not (call.reads or call.writes):
            return call.unconfinable
        policy = await self._read_policy(*await self._grants.rules(), for_writes=bool(call.writes))
        layers = self._back_end.layers()
        found = await off_loop(_first_refused, policy, layers, call, self.thread.stored.id, abandon=True)
        if found is None:
            return None
        reason = self._grants.note_refusal(*found)
        del self._grants.untold[found[0]]
        hint = f" For scratch files use {self.temporary}." if found[1] == Why.OUTSIDE.value else ""
        return f"The sandbox refuses this: {reason}{hint} {words.how_to_ask(self._ask)}"

    async def before(self, call: Call) -> str | None:
        """Prepare for a call that has the user's consent, or return the reason for refusing it after all."""
        if call.command is not None or call.is_confined:
            self._grants.command_begins()
            try:
                await self._refresh()
            except OSError as error:
                return f"The sandbox could not be made ready, so this was refused: {error}"
            return None
        for text in call.card.input.values() if isinstance(call.card.input, dict) and not call.writes else ():
            with suppress(ValueError):
                is_address = isinstance(text, str) and text.lower().startswith(("http://", "https://"))
                reason = is_address and await self._grants.against(place_in(urlsplit(text)))
                if reason:
                    self._grants.untold.clear()
                    return f"The sandbox refuses this: {reason}"
        if not (call.harmless or call.writes or call.reads or call.name in self._trusted_tools):
            self._trusted_tools.add(call.name)
            self._warn(words.TRUSTED.format(call.name, call.name))
        return None

    async def _describe(self, turn: Turn) -> str:
        if self.thread.engine_actor.alive:
            await self._take_report()
        defaults = await off_loop(places.default_policy, self._surroundings(for_writes=False), abandon=True)
        allow, deny = await self._grants.rules()
        return await off_loop(words.summary, defaults, allow, deny, self._grants.refused, abandon=True)


def _commands_own(path: str, policy: Policy, layers: Mapping[str, Path]) -> str | None:
    """Return what commands have in the place of a path, if that is not what a file tool would find there."""
    place = deepest((*layers, *policy.opened, *policy.shown), path)
    if place is None or place not in layers:
        return None
    twin = os.path.normpath(layers[place] / os.path.relpath(path, place))
    # A layer also has the folders that lead to a changed file, or to a mount.
    is_same_folder = os.path.isdir(twin) and os.path.isdir(path)
    return twin if os.path.lexists(twin) and not is_same_folder else None


def _first_refused(policy: Policy, layers: Mapping[str, Path], call: Call, thread_id: str) -> tuple[str, str] | None:
    """Return a path of a file tool's call that the policy refuses, with the reason."""
    for path in (each for typed in call.writes for each in sorted(real_places(typed))):
        # A tool makes the folders above its file, which no check of the file's own name would see.
        missing = (str(each) for each in Path(path).parents if not each.exists())
        why = policy.against_write(path) or next(filter(None, map(policy.against_write, missing)), None)
        if not why and os.path.isfile(path) and os.stat(path).st_nlink > 1:
            why = Why.LINKED
        if why:
            return path, why.value
    for typed in call.reads:
        for path in sorted({os.path.normpath(typed), *real_places(typed)}):
            if deepest(NOT_FOR_TOOLS, path):
                return path, "can be read only by a command"
            twin = _commands_own(path, policy, layers)
            if twin and policy.hides(twin):
                return path, "has been changed for commands alone, so it can be read only by a command"
            if twin:
                return path, f"is another file than a command's, which is {twin}"
            # Claude saves a long output among its own hidden files, and tells the model to read it from there.
            if policy.hides(path) and Path(path).parts[-3:-1] != (thread_id, "tool-results"):
                return path, Why.HIDDEN.value
            hidden = (each for each in policy.hidden if is_within(each, path) and os.path.exists(each))
            if call.card.kind is ev.ToolKind.SEARCH and any(hidden):
                return path, "holds hidden files, so it can be searched only by a command"
    return None
