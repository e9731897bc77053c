"""Profiles: how to set an agent up, in a scratch home, to call the scripted model."""

import os
import tomllib
from pathlib import Path
from string import Template
from typing import Any, Literal

import attrs

from acptree.conformance.model import Call

BUILT_IN = Path(__file__).parent / "profiles"

# All that an agent inherits: anything more could be a key to a real provider. The last four are for Windows.
INHERITED = ("PATH", "TMPDIR", "LANG", "SYSTEMROOT", "COMSPEC", "PATHEXT", "TEMP")

Purpose = Literal["shell", "guarded", "background", "read", "write", "question", "subagent", "plan"]


class BadProfile(ValueError):
    """A profile that cannot be used. The message says why."""


@attrs.frozen
class Tool:
    """One of the tools that the agent offers its model. Its arguments may hold $COMMAND, $FILE and $TEXT."""

    name: str
    arguments: dict[str, Any] = attrs.Factory(dict)

    def call(self, **values: str) -> Call:
        return Call(self.name, _filled(self.arguments, values))


@attrs.frozen
class Limits:
    start_seconds: float = 10.0
    memory_mib: float = 1024.0
    stop_seconds: float = 8.0


@attrs.frozen
class Profile:
    env: dict[str, str] = attrs.Factory(dict)
    files: dict[str, str] = attrs.Factory(dict)
    tools: dict[Purpose, Tool] = attrs.Factory(dict)
    asking_mode: str | None = None  # the mode in which it asks before it runs a command
    local_command: str | None = None  # a harmless slash command that needs no model
    compact_command: str | None = None  # the slash command that compacts the conversation
    limits: Limits = Limits()

    def prepare(self, home: Path, url: str) -> dict[str, str]:
        """Write the agent's settings under `home`, and return the whole environment to start it with."""
        values = {"URL": url, "HOME": home.as_posix()}
        home.mkdir(parents=True, exist_ok=True)
        for name, text in self.files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(_filled(text, values), encoding="utf-8")
        inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
        return {**inherited, "HOME": str(home), "USERPROFILE": str(home), **_filled(self.env, values)}


def built_in_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def load_profile(name: str) -> Profile:
    """Load a built-in profile or a TOML file.

    `load_profile("pi").prepare(home, model.url)` gives the environment for a real pi.
    """
    import cattrs

    path = BUILT_IN / f"{name.lower()}.toml" if name.lower() in built_in_names() else Path(name)
    converter = cattrs.Converter(forbid_extra_keys=True)
    converter.register_structure_hook(str, _text)
    try:
        profile = converter.structure(tomllib.loads(path.read_text(encoding="utf-8-sig")), Profile)
    except FileNotFoundError:
        raise BadProfile(f"{name} is neither a file nor one of the profiles {', '.join(built_in_names())}.") from None
    except cattrs.BaseValidationError as error:
        raise BadProfile(f"{name}: {'; '.join(cattrs.transform_error(error, path='profile'))}.") from None
    except (OSError, ValueError) as error:
        raise BadProfile(f"{name} cannot be read as UTF-8 TOML: {error}.") from None
    for file in profile.files:
        if Path(file).anchor or ".." in Path(file).parts:
            raise BadProfile(f"{name}: the file {file} would lie outside the scratch home.")
    return profile


def _text(value: object, kind: type) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _filled(template: Any, values: dict[str, str]) -> Any:
    match template:
        case str():
            return Template(template).safe_substitute(values)
        case list():
            return [_filled(item, values) for item in template]
        case dict():
            return {key: _filled(item, values) for key, item in template.items()}
    return template
