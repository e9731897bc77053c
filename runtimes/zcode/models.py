"""The engine's models, as the editor's model and effort pickers. No I/O."""

import base64
import json
import re
from collections.abc import Iterator

from attrs import frozen

from acptree.protocol.events import Choice, Option
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.zcode.config import GONE_MODELS
from acptree.runtimes.zcode.records import Labelled, ListedModel, Selection

_FAMILIES = {"zai": "Z.ai", "bigmodel": "BigModel"}
# In the order of the picker. Other providers follow.
_PLANS = {
    "individual-coding-plan": "Coding Plan",
    "start-plan": "Start Plan",
    "team-coding-plan": "Team Coding Plan",
    "offpeak-idle-plan": "Off-peak Plan",
    "highspeed-card": "Highspeed Card",
}


def model_id(selection: Selection) -> str:
    """Return the model's id for editors, which have stored it from zcode-acp."""
    pair = {"providerId": selection.provider, "modelId": selection.model}
    compact = json.dumps(pair, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")
    return base64.urlsafe_b64encode(compact).decode().rstrip("=")


def to_json(selection: Selection) -> Json:
    options = {"options": {"reasoningLevel": selection.level}} if selection.level else {}
    return {"providerId": selection.provider, "modelId": selection.model, **options}


@frozen
class Model:
    ref: Selection
    choice: Choice
    rank: int
    levels: tuple[Choice, ...]
    default_level: str
    window: int

    def at(self, level: str | None) -> Selection:
        """Return this model at `level`, or at its default if it has no such level. The engine insists on one."""
        offered = [each.value for each in self.levels]
        usable = next((each for each in (level, self.default_level, *offered) if each in offered), None)
        return Selection(self.ref.provider, self.ref.model, usable)


def read_models(available: tuple[ListedModel, ...]) -> dict[str, Model]:
    """Return the models that can be chosen, by id."""
    models = [_model(row) for row in available if not row.disabled_reason]
    return {model.choice.value: model for model in sorted(models, key=lambda model: model.rank)}


def _model(row: ListedModel) -> Model:
    ref = row.ref
    found = re.fullmatch(rf"account:({'|'.join(_FAMILIES)})-({'|'.join(_PLANS)})", ref.provider)
    group = f"{_PLANS[found[2]]} · {_FAMILIES[found[1]]}" if found else row.provider_label or ref.provider
    choice = Choice(model_id(ref), f"{group} / {row.label or ref.model}", row.description or None, group, ref.words)
    rank = list(_PLANS).index(found[2]) if found else len(_PLANS)
    return Model(ref, choice, rank, read_levels(row.levels), row.default_level, int(row.context_window or 0))


def read_levels(rows: tuple[Labelled, ...]) -> tuple[Choice, ...]:
    return tuple(Choice(row.value, row.label or row.value) for row in rows if row.value)


def pickers(models: dict[str, Model], current: Selection | None, levels: tuple[Choice, ...]) -> Iterator[Option]:
    if current is None:
        return
    choices = [model.choice for model in models.values()]
    # Moving a conversation to another provider is the user's decision, so a model that has gone stays selected.
    if model_id(current) not in models:
        choices.append(Choice(model_id(current), current.words, group=GONE_MODELS, alias=current.words))
    yield Option("model", "Model", "model", model_id(current), tuple(choices))
    if current.level and any(level.value == current.level for level in levels):
        yield Option("effort", "Effort", "thought_level", current.level, levels)
