"""What an editor shows beside the conversation: the pickers, the slash menu and the context gauge."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress

import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import AUTH_REQUIRED, Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.structure import lenient
from acptree.runtimes.pi_rpc import diagnostics
from acptree.runtimes.pi_rpc.choices import MODEL, THINKING
from acptree.runtimes.pi_rpc.client import PiClient, Refused
from acptree.runtimes.pi_rpc.hook import CHANNEL, COMMAND, Hook
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.runtimes.pi_rpc.records import EngineCommand, Model, State, Stats

_LEVEL_NAMES = {"xhigh": "Extra high"}


class EngineOptions:
    """The options of one process.

    It always asks the engine, and never assumes that a change took: the engine clamps levels, and extensions switch
    models.
    """

    def __init__(self, emit: Callable[[ev.Event], None], client: PiClient, config: PiConfig, hook: Hook) -> None:
        self.sources: dict[str, str] = {}  # of the commands that the engine knows, by name
        self.shown = ev.Options(())
        self._estimate: int | None = None  # of the tokens left by the last compaction
        self._emit = emit
        self._client = client
        self._config = config
        self._hook = hook
        self._refreshing = trio.StrictFIFOLock()

    async def refresh(self) -> None:
        await self.refresh_commands()
        await self.refresh_options()
        await self.refresh_usage()

    async def refresh_options(self, *, first: bool = False) -> None:
        async with self._refreshing:
            models = await self._client.listed(Model, "get_available_models", "models")
            state = await self._client.state()
            if first:
                self._check_models(state, models)
            levels = await self._client.listed(str, "get_available_thinking_levels", "levels")
            self.shown = ev.Options(tuple(options(state, models, self._hook.session.models, levels)))
            self._emit(self.shown)

    def _check_models(self, state: State, models: tuple[Model, ...]) -> None:
        """Raise or warn if the user's models are not all there.

        pi passes over models that it cannot read or reach, and would send the user's prompts to another provider.
        """
        title = self._client.title
        session = self._hook.session
        fault = session.models_fault
        wanted = session.default_model
        chosen = state.message_count or self._config.argument("--model") or session.models
        passed_over = wanted and not chosen and all(model.key != wanted for model in models)
        if fault and (passed_over or not models or not fault.startswith(("Provider ", "Availability "))):
            raise diagnostics.bad_settings(title, fault)
        if not models:
            advice = f"Run `{self._config.package.command}` in a terminal and type /login, or set an API key."
            raise Failure("authRequired", f"{title} has no model to use. {advice}", code=AUTH_REQUIRED)
        if fault:
            self._emit(ev.warning(f"{title} cannot use some of your models.\n{fault}"))
        elif passed_over:
            used = state.model and state.model.key
            self._emit(ev.warning(f"Your default model, {wanted}, is not available.\nThis thread uses {used}."))

    async def list_commands(self) -> tuple[EngineCommand, ...]:
        listed = await self._client.listed(EngineCommand, "get_commands", "commands")
        # Of two with one name, the engine runs the first.
        self.sources = {each.name: each.source for each in reversed(listed)}
        self._hook.loaded = self.sources.get(COMMAND) == "extension"
        return listed

    async def refresh_commands(self) -> None:
        theirs = menu(await self.list_commands(), skills=self._hook.session.skill_commands)
        self._emit(ev.Commands(tuple(theirs)))

    def compacted(self, result: Json) -> None:
        match result:
            case {"stats": {"tokensAfter": tokens}} | {"estimatedTokensAfter": tokens}:  # The first is Atomic's.
                self._estimate = tokens
            case _:
                self._estimate = None

    async def refresh_usage(self) -> None:
        with suppress(Refused):
            gauge = usage(lenient(Stats, await self._client.request("get_session_stats")), self._estimate)
            if gauge:
                self._emit(gauge)

    async def choose(self, option_id: str, value: str) -> None:
        await self._set(option_id, value)
        await self.refresh_options()
        await self.refresh_usage()

    async def values(self) -> dict[str, str]:
        """Return the value that each option has now."""
        return {option.id: option.value for option in options(await self._client.state(), (), (), ())}

    async def put_back(self, choices: Mapping[str, str]) -> None:
        """Give a process what its thread has chosen. The model comes first, since it limits the level."""
        for option_id, value in sorted(choices.items(), key=lambda choice: choice[0] != MODEL):
            current = (await self.values()).get(option_id)
            try:
                if current != value:
                    await self._set(option_id, value)
            except Refused:
                self._emit(ev.warning(f"This thread had chosen {value}, which is not available.\nIt uses {current}."))

    async def _set(self, option_id: str, value: str) -> None:
        if option_id == MODEL:
            provider, _, model = value.partition("/")
            await self._client.request("set_model", provider=provider, modelId=model)
        else:
            await self._client.request("set_thinking_level", level=value)


def options(
    state: State, models: Iterable[Model], enabled: Collection[str], levels: Iterable[str]
) -> Iterable[ev.Option]:
    if state.model and state.model.key:
        current = state.model.key
        names = {each.key: f"{each.provider}/{each.name or each.id}" for each in (*models, state.model) if each.key}
        shown = {*enabled, current} if enabled else names
        choices = tuple(ev.Choice(key, name) for key, name in names.items() if key in shown)
        yield ev.Option(MODEL, "Model", "model", current, choices)
    offered = dict.fromkeys([*levels, state.thinking_level])
    choices = tuple(ev.Choice(each, _LEVEL_NAMES.get(each, each.capitalize())) for each in offered)
    yield ev.Option(THINKING, "Thinking", "thought_level", state.thinking_level, choices)


def menu(listed: Iterable[EngineCommand], *, skills: bool) -> Iterable[ev.Command]:
    for command in listed:
        match command:
            case EngineCommand("llama", source_info={"source": "builtin"}):
                pass  # It works only in pi's terminal.
            case EngineCommand(name, source) if (skills or source != "skill") and not name.startswith(f"{CHANNEL}-"):
                yield ev.Command(name, command.description or source, "arguments")


def usage(stats: Stats, estimate: int | None) -> ev.Usage | None:
    """Return the context gauge.

    Right after a compaction pi has no count of the tokens in use, only the `estimate` from that compaction.
    """
    match stats.context_usage:
        case {"tokens": tokens, "contextWindow": int(size)} if type(size) is int and size >= 0:
            used = estimate if tokens is None else tokens
            if isinstance(used, int | float):
                return ev.Usage(
                    max(0, round(used)),
                    size,
                    stats.cost,
                    {name: n for name, n in stats.tokens.items() if type(n) is int},
                )
    return None
