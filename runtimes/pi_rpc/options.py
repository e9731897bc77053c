"""What an editor shows beside the conversation: the pickers, the slash menu and the context gauge."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import AUTH_REQUIRED, Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.pi_rpc import diagnostics
from acptree.runtimes.pi_rpc.client import Refused, rows, texts
from acptree.runtimes.pi_rpc.hook import CHANNEL

if TYPE_CHECKING:
    from acptree.runtimes.pi_rpc.engine import PiRpcEngine

MODEL = "model"
THINKING = "thought_level"

_LEVEL_NAMES = {"xhigh": "Extra high"}


class EngineOptions:
    """Always asks the engine, and never assumes that a change took: it clamps levels, and extensions switch models."""

    def __init__(self, engine: "PiRpcEngine") -> None:
        self.sources: dict[str, str] = {}  # of the commands that the engine knows, by name
        self.extension_commands: set[str] = set()
        self.estimate: int | None = None  # of the tokens left by the last compaction
        self._engine = engine
        self._refreshing = trio.StrictFIFOLock()

    async def refresh(self) -> None:
        await self.refresh_commands()
        await self.refresh_options()
        await self.refresh_usage()

    async def refresh_options(self) -> None:
        engine = self._engine
        async with self._refreshing:
            models = rows(await engine.link.request("get_available_models"), "models")
            state = await engine.link.request("get_state")
            if not engine.ready:
                self._check_models(state, models)
            if not models and not engine.ready:
                advice = f"Run `{engine.settings.package.command}` in a terminal and type /login, or set an API key."
                raise Failure("authRequired", f"{engine.title} has no model to use. {advice}", code=AUTH_REQUIRED)
            levels = texts(await engine.link.request("get_available_thinking_levels"), "levels")
            enabled = texts(engine.relay.session, "models")
            engine.host.emit(ev.Options(tuple(options(state, models, enabled, levels))))

    def _check_models(self, state: Json, models: list[Json]) -> None:
        """pi passes over models that it cannot read or reach, and would send the user's prompts to another provider."""
        engine = self._engine
        fault, wanted = engine.relay.session.get("modelsFault"), engine.relay.session.get("defaultModel")
        chosen = state.get("messageCount") or engine.settings.argument("--model") or engine.relay.session.get("models")
        passed_over = wanted and not chosen and wanted not in map(model_id, models)
        if fault and (passed_over or not models or not str(fault).startswith(("Provider ", "Availability "))):
            raise diagnostics.bad_settings(engine.title, str(fault))
        if fault:
            engine.warn(f"{engine.title} cannot use some of your models.\n{fault}")
        elif passed_over and models:
            engine.warn(
                f"Your default model, {wanted}, is not available.\nThis thread uses {model_id(state.get('model'))}."
            )

    async def list_commands(self) -> list[Json]:
        listed = rows(await self._engine.link.request("get_commands"), "commands")
        # Of two with one name, the engine runs the first.
        self.sources = {str(each.get("name")): str(each.get("source")) for each in reversed(listed)}
        self.extension_commands = {name for name, source in self.sources.items() if source == "extension"}
        return listed

    async def refresh_commands(self) -> None:
        engine, listed = self._engine, await self.list_commands()
        ours = {command.name for command in engine.commands}
        theirs = menu(listed, skills=engine.relay.session.get("skillCommands") is not False)
        engine.host.emit(ev.Commands((*(command for command in theirs if command.name not in ours), *engine.commands)))

    async def refresh_usage(self) -> None:
        with suppress(Refused):
            if gauge := usage(await self._engine.link.request("get_session_stats"), self.estimate):
                self._engine.host.emit(gauge)

    async def choose(self, option_id: str, value: str) -> None:
        if option_id == MODEL:
            provider, _, model = value.partition("/")
            await self._engine.link.request("set_model", provider=provider, modelId=model)
        else:
            await self._engine.link.request("set_thinking_level", level=value)
        await self.refresh_options()
        await self.refresh_usage()


def model_id(model: Any) -> str | None:
    match model:
        case {"provider": str(provider), "id": str(name)} if provider != "unknown":
            return f"{provider}/{name}"
    return None


def options(state: Json, models: list[Json], enabled: Iterable[str], levels: list[str]) -> Iterable[ev.Option]:
    """`enabled` is what the user's `enabledModels` setting comes to; none means all."""
    current, wanted = model_id(state.get("model")), set(enabled)
    known = {key: model for model in (*models, state.get("model") or {}) if (key := model_id(model))}
    names = {key: f"{model['provider']}/{model.get('name') or model['id']}" for key, model in known.items()}
    choices = tuple(
        ev.Choice(key, name) for key, name in names.items() if not wanted or key in wanted or key == current
    )
    if current:
        yield ev.Option(MODEL, "Model", "model", current, choices)
    level = str(state.get("thinkingLevel", "off"))
    offered = dict.fromkeys([*levels, level])
    choices = tuple(ev.Choice(each, _LEVEL_NAMES.get(each, each.capitalize())) for each in offered)
    yield ev.Option(THINKING, "Thinking", "thought_level", level, choices)


def menu(listed: list[Json], *, skills: bool) -> Iterable[ev.Command]:
    for command in listed:
        match command:
            case {"name": "llama", "sourceInfo": {"source": "builtin"}}:
                pass  # It works only in pi's terminal.
            case {"name": str(name)} if name.startswith(f"{CHANNEL}-"):
                pass
            case {"name": str(name), "source": source} if skills or source != "skill":
                yield ev.Command(name, str(command.get("description") or source), "arguments")


def usage(stats: Json, estimate: int | None) -> ev.Usage | None:
    """Right after a compaction pi has no count of the tokens in use, only the `estimate` from that compaction."""
    match stats:
        case {"contextUsage": {"tokens": tokens, "contextWindow": int(size)}} if type(size) is int and size >= 0:
            used, cost = estimate if tokens is None else tokens, stats.get("cost")
            if isinstance(used, int | float):
                return ev.Usage(max(0, round(used)), size, cost if type(cost) in (int, float) else None)
    return None
