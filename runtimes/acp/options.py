"""An agent's config options, modes and models, as one list of pickers."""

from contextlib import suppress
from typing import Any, NamedTuple

from attrs import evolve

from acptree.protocol import events as ev
from acptree.protocol.acp import parse
from acptree.protocol.jsonrpc.framing import MALFORMED, Json


class _Older(NamedTuple):
    """How a kind of picker was spelled before there were config options."""

    field: str
    current: str
    available: str
    listed_as: str
    set_as: str


_OLDER = {
    "mode": _Older("modes", "currentModeId", "availableModes", "id", "modeId"),
    "model": _Older("models", "currentModelId", "availableModels", "modelId", "modelId"),
}


def _is_of_mode(option: ev.Option) -> bool:
    return "mode" in (option.category, option.id)


class Pickers:
    def __init__(self) -> None:
        self._config: list[ev.Option] = []
        self._older: list[ev.Option] = []
        self.hides_mode = False  # since the agent's mode is not the user's to choose

    def event(self) -> ev.Options:
        return ev.Options(tuple(each for each in self._all() if not (self.hides_mode and _is_of_mode(each))))

    def _all(self) -> list[ev.Option]:
        covered = {word for option in self._config for word in (option.category, option.id)}
        return [*self._config, *(option for option in self._older if option.id not in covered)]

    @property
    def mode(self) -> str | None:
        return next((option.value for option in self._all() if _is_of_mode(option)), None)

    def is_mode(self, option_id: str) -> bool:
        return any(option.id == option_id for option in filter(_is_of_mode, self._all()))

    def has_older_model(self, value: str) -> bool:
        return any(choice.value == value for option in self._older if option.id == "model" for choice in option.choices)

    def request_for_mode(self, mode: str) -> tuple[str, dict[str, Any]]:
        """Return the method and the params that choose a mode. Not every agent lists its modes."""
        listed = next(filter(_is_of_mode, self._config), None)
        if listed and not any(map(_is_of_mode, self._older)):
            return self.request(listed.id, mode)
        return "session/set_mode", {"modeId": mode}

    def opened(self, result: Json) -> None:
        self._older = []
        self.listed(result)
        for category, spelled in _OLDER.items():
            with suppress(*MALFORMED):
                state = result[spelled.field]
                choices = tuple(parse.choice(each, spelled.listed_as) for each in state[spelled.available])
                current = state[spelled.current]
                # Gemini leaves a model that its flag names out of the list, and an option's value must be a choice.
                if all(choice.value != current for choice in choices):
                    choices += (ev.Choice(current, current),)
                self._older.append(ev.Option(category, category.title(), category, current, choices))

    def listed(self, holder: Json) -> None:
        if "configOptions" in holder:
            self._config = list(parse.options(holder["configOptions"]))

    def chosen(self, category: str, value: str) -> None:
        for options in (self._config, self._older):
            for number, option in enumerate(options):
                if option.category == category and any(choice.value == value for choice in option.choices):
                    options[number] = evolve(option, value=value)

    def request(self, option_id: str, value: str) -> tuple[str, dict[str, Any]]:
        """Return the method and the params that choose this value."""
        if option_id in _OLDER and all(option.id != option_id for option in self._config):
            return f"session/set_{option_id}", {_OLDER[option_id].set_as: value}
        return "session/set_config_option", {"configId": option_id, "value": value}
