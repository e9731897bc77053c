"""Profiles: how to set an agent up, in a scratch home, to call the scripted model."""

import os
import tomllib
from pathlib import Path
from string import Template

import attrs

BUILT_IN = Path(__file__).parent / "profiles"

# All that an agent inherits: anything more could be a key to a real provider. The last four are for Windows.
INHERITED = ("PATH", "TMPDIR", "LANG", "SYSTEMROOT", "COMSPEC", "PATHEXT", "TEMP")


@attrs.frozen
class Shell:
    """The tool with which the agent's model runs a command."""

    tool: str
    argument: str


@attrs.frozen
class Profile:
    shell: Shell | None = None
    env: dict[str, str] = attrs.Factory(dict)
    files: dict[str, str] = attrs.Factory(dict)

    def prepare(self, home: Path, url: str) -> dict[str, str]:
        """Writes the agent's settings under `home`, and returns the whole environment to start it with."""

        def filled(text: str) -> str:
            return Template(text).safe_substitute(URL=url, HOME=home.as_posix())

        home.mkdir(parents=True, exist_ok=True)
        for name, text in self.files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(filled(text), encoding="utf-8")
        inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
        own = {name: filled(value) for name, value in self.env.items()}
        return {**inherited, "HOME": str(home), "USERPROFILE": str(home), **own}


def load_profile(name: str) -> Profile:
    """A built-in profile: `load_profile("pi").prepare(home, model.url)` is the environment for real pi."""
    fields = tomllib.loads((BUILT_IN / f"{name}.toml").read_text(encoding="utf-8"))
    return Profile(Shell(**fields.pop("shell")), **fields)
