"""Whether an editor that is started from the desktop finds an engine, and the flags that make it do so."""

import os
from collections.abc import Mapping
from contextlib import suppress

from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.settings import REPLACED
from acptree.runtimes.interface.spec import Finder, Place

BARE_PATH = "/usr/local/bin:/usr/bin:/bin"


def _variables_of(finder: Finder) -> list[str | None]:
    return [*finder.variables, *(REPLACED.get(name or "") for name in finder.variables)]


def desktop(finder: Finder, shell: Machine, variables: Mapping[str, str]) -> Machine:
    """Return the least that an editor has, with the `variables` of its entry.

    On Windows it has all that the user has set.
    """
    if shell.platform == "win32":
        env = {name: value for name, value in shell.env.items() if name not in _variables_of(finder)}
    else:
        env = {"PATH": BARE_PATH, **{name: shell.env[name] for name in ("HOME", "USER") if name in shell.env}}
    return shell._replace(env={**env, **variables})


def editor_environment(finder: Finder, shell: Machine, variables: Mapping[str, str]) -> dict[str, str]:
    """Return the environment for trying an entry.

    It has the shell's keys, which Zed reads too, but not its help in finding the engine.
    """
    kept = {name: value for name, value in shell.env.items() if name not in _variables_of(finder)}
    return {**kept, **desktop(finder, shell, variables).env}


def take_choice(finder: Finder, arguments: tuple[str, ...]) -> tuple[Place, tuple[str, ...]]:
    """Return the place that an entry's arguments choose, and its other arguments."""
    chosen = {}
    others = []
    words = iter(arguments)
    for word in words:
        flag, equals, value = word.partition("=")
        if flag in finder.flags:
            chosen[flag] = value if equals else next(words, "")
        else:
            others += [word, *words] if word == "--" else [word]
    return Place(*(flag and chosen.get(flag) for flag in finder.flags)), tuple(others)


def flags(finder: Finder, choice: Place) -> tuple[str, ...]:
    named = zip(finder.flags, choice, strict=True)
    return tuple(f"{flag}={path}" for flag, path in named if path)


def choose(finder: Finder, shell: Machine, variables: Mapping[str, str], given: Place) -> Place | None:
    """Return the least that an editor with these `variables` must be told to start what `shell` does, if it can.

    What it finds by itself is left out, so that it follows upgrades. What is `given` is kept where it works.
    """
    found = Place()
    editor = desktop(finder, shell, variables)
    with suppress(Failure):
        program, node = (path and _lasting(path) for path in finder.find(shell, Place()).place)
        found = Place(program, node)
    own = given.program or editor.setting(finder.variables.program)
    wanted_node = found.node if shell.setting(finder.variables.node) else None
    for program in (given.program, found.program):
        for node in (given.node or wanted_node, wanted_node, found.node):
            with suppress(Failure):
                started = finder.find(editor, Place(program, node)).place.program
                if own or (started and found.program and os.path.samefile(started, found.program)):
                    return Place(program, node)
    return None


def _lasting(path: str) -> str:
    """Return a path to a program that will last. fnm puts a link on PATH that lasts only as long as one shell."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name) if "fnm_multishells" in folder else path
