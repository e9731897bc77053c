"""Giving one process of OpenCode our plugins. They run in the order in which its settings are read."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from acptree.runtimes.acp.guard.levers import object_in
from acptree.supervision.process.spawn import Launch

CONFIG = "OPENCODE_CONFIG_CONTENT"  # read last
CONFIG_FILE = "OPENCODE_CONFIG"  # read after the user's global file, and before all others
PERMISSION = "OPENCODE_PERMISSION"

FIRST_CONFIG = Path(__file__).with_name("first.json")
FIRST = Path(__file__).with_name("first.mjs").as_uri()
HOOK = Path(__file__).with_name("plugin.mjs").as_uri()
EDIT_HOOK = Path(__file__).with_name("edits.mjs").as_uri()
RELAY = Path(__file__).with_name("relay.mjs").as_uri()


def loads_plugins(launch: Launch) -> bool:
    return "--pure" not in launch.argv and launch.env.get("OPENCODE_PURE", "").lower() not in ("1", "true")


def with_relay(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that add the relay. Raises a Failure if the user's own cannot be added to."""
    config = object_in(env, CONFIG)
    config["plugin"] = [*config.get("plugin", ()), RELAY]
    return {CONFIG: json.dumps(config)}


def with_edit_hook(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that add the hook of an unguarded process. Raises a Failure as `with_relay` does."""
    config = object_in(env, CONFIG)
    config["plugin"] = [*config.get("plugin", ()), EDIT_HOOK]
    return {CONFIG: json.dumps(config)}


def with_hook(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that put one plugin of ours as early as can be, and the hook after all of the user's."""
    config = object_in(env, CONFIG)
    config["plugin"] = [*config.get("plugin", ()), HOOK]
    file = env.get(CONFIG_FILE) or str(FIRST_CONFIG)
    if file != str(FIRST_CONFIG):
        config["plugin"].insert(0, FIRST)
    return {CONFIG: json.dumps(config), CONFIG_FILE: file}


def before_ours(plugins: Sequence[str]) -> Sequence[str]:
    """Return the plugins that can change a call before we have seen it."""
    return plugins[: plugins.index(FIRST)] if FIRST in plugins else ()
