"""The engine's models, as the editor's model and effort pickers. No I/O."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any

from attrs import frozen

from acptree.protocol.events import Choice, Option
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.zcode.config import GONE_MODELS
from acptree.runtimes.zcode.loose import items, number, text

_FAMILIES = {"zai": "Z.ai", "bigmodel": "BigModel"}
# In the order of the picker. Other providers follow.
_PLANS = {
    "individual-coding-plan": "Coding Plan",
    "start-plan": "Start Plan",
    "team-coding-plan": "Team Coding Plan",
    "offpeak-idle-plan": "Off-peak Plan",
    "highspeed-card": "Highspeed Card",
}


@frozen
class Selection:
    provider: str
    model: str
    level: str | None = None

    @staticmethod
    def parse(value: Any) -> "Selection | None":
        provider, model = text(value, "providerId"), text(value, "modelId")
        level = text(value, "options", "reasoningLevel") or None
        return Selection(provider, model, level) if provider and model else None

    @property
    def id(self) -> str:
        """The model's id for editors, which have stored it from zcode-acp."""
        pair = {"providerId": self.provider, "modelId": self.model}
        compact = json.dumps(pair, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")
        return base64.urlsafe_b64encode(compact).decode().rstrip("=")

    @property
    def words(self) -> str:
        return f"{self.provider}/{self.model}"

    def to_json(self) -> Json:
        options = {"options": {"reasoningLevel": self.level}} if self.level else {}
        return {"providerId": self.provider, "modelId": self.model, **options}


@frozen
class Model:
    ref: Selection
    choice: Choice
    rank: int
    levels: tuple[Choice, ...]
    default_level: str
    window: int

    def at(self, level: str | None) -> Selection:
        """This model at `level`, or at its default if it has no such level. The engine insists on one."""
        offered = [each.value for each in self.levels]
        usable = next((each for each in (level, self.default_level, *offered) if each in offered), None)
        return Selection(self.ref.provider, self.ref.model, usable)


def read_models(available: list[Json]) -> dict[str, Model]:
    """The models that can be chosen, by id."""
    enabled = (row for row in available if not row.get("disabledReason"))
    models = [_model(ref, row) for row in enabled if (ref := Selection.parse(row.get("ref")))]
    return {model.ref.id: model for model in sorted(models, key=lambda model: model.rank)}


def _model(ref: Selection, row: Json) -> Model:
    found = re.fullmatch(rf"account:({'|'.join(_FAMILIES)})-({'|'.join(_PLANS)})", ref.provider)
    group = f"{_PLANS[found[2]]} · {_FAMILIES[found[1]]}" if found else text(row, "providerLabel") or ref.provider
    return Model(
        ref,
        Choice(
            ref.id, f"{group} / {text(row, 'label') or ref.model}", text(row, "description") or None, group, ref.words
        ),
        list(_PLANS).index(found[2]) if found else len(_PLANS),
        read_levels(items(row, "reasoning", "levels")),
        text(row, "reasoning", "defaultLevel"),
        int(number(row, "contextWindow") or 0),
    )


def read_levels(rows: list[Json]) -> tuple[Choice, ...]:
    return tuple(Choice(value, text(row, "label") or value) for row in rows if (value := text(row, "value")))


def pickers(models: dict[str, Model], current: Selection | None, levels: tuple[Choice, ...]) -> Iterator[Option]:
    if current is None:
        return
    choices = [model.choice for model in models.values()]
    # Moving a conversation to another provider is the user's decision, so a model that has gone stays selected.
    if current.id not in models:
        choices.append(Choice(current.id, current.words, group=GONE_MODELS, alias=current.words))
    yield Option("model", "Model", "model", current.id, tuple(choices))
    if current.level and any(level.value == current.level for level in levels):
        yield Option("effort", "Effort", "thought_level", current.level, levels)
