"""Whether an editor that is started from the desktop finds an engine, and the flags that make it do so."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.atomic.launch import ATOMIC
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.discovery.npm import find_program
from acptree.runtimes.pi_rpc.launch import PI
from acptree.runtimes.zcode.install.locate import ELECTRON, find_install

BARE_PATH = "/usr/local/bin:/usr/bin:/bin"

_PACKAGES = {"pi": PI, "atomic": ATOMIC}
_PROGRAM_FLAGS = {"pi": "--command", "atomic": "--command", "zcode": "--native-entry"}
# Those that say where an engine is, and that a shell's start-up files set.
_CHOICES = (PI.variable, ATOMIC.variable, "ZCODE_NATIVE_ENTRY", "ZCODE_NODE")


class Place(NamedTuple):
    """An engine's program and its Node. As a choice, None leaves that one to the search."""

    program: str | None = None
    node: str | None = None


def desktop(shell: Machine, variables: Mapping[str, str]) -> Machine:
    """The least that an editor has, with the `variables` of its entry. On Windows it has all that the user has set."""
    if shell.platform == "win32":
        env = {name: value for name, value in shell.env.items() if name not in _CHOICES}
    else:
        env = {"PATH": BARE_PATH, **{name: shell.env[name] for name in ("HOME", "USER") if name in shell.env}}
    return shell._replace(env={**env, **variables})


def editor_environment(shell: Machine, variables: Mapping[str, str]) -> dict[str, str]:
    """For trying an entry: the shell's keys, which Zed reads too, without its help in finding the engine."""
    kept = {name: value for name, value in shell.env.items() if name not in _CHOICES}
    return {**kept, **desktop(shell, variables).env}


def locate(engine: str, machine: Machine, choice: Place) -> Place:
    """Raises the Failure that opening a thread would."""
    if package := _PACKAGES.get(engine):
        command = choice.program or machine.env.get(package.variable, "").strip() or None
        program = find_program(package, machine, command, choice.node)
        return Place(program.path, program.node and program.node.path)
    install = find_install(machine, choice.program)
    runtime = install.checked(install.runtime(choice.node))
    bundled = runtime.kind == ELECTRON and runtime.source == "bundle"
    return Place(install.entry, None if bundled else runtime.executable)


def take_choice(engine: str, arguments: tuple[str, ...]) -> tuple[Place, tuple[str, ...]]:
    """The place that an entry's arguments choose, and its other arguments."""
    chosen, others, words = {}, [], iter(arguments)
    for word in words:
        flag, equals, value = word.partition("=")
        if flag in (_PROGRAM_FLAGS[engine], "--node"):
            chosen[flag] = value if equals else next(words, "")
        else:
            others += [word, *words] if word == "--" else [word]
    return Place(chosen.get(_PROGRAM_FLAGS[engine]), chosen.get("--node")), tuple(others)


def flags(engine: str, choice: Place) -> tuple[str, ...]:
    named = zip((_PROGRAM_FLAGS[engine], "--node"), choice, strict=True)
    return tuple(f"{flag}={path}" for flag, path in named if path)


def choose(engine: str, shell: Machine, editor: Machine, given: Place) -> Place | None:
    """The least that `editor` must be told to start what `shell` does, or None if that cannot be done.

    What it finds by itself is left out, so that it follows upgrades. What is `given` is kept where it works.
    """
    found = Place()
    with suppress(Failure):
        program, node = (path and _lasting(path) for path in locate(engine, shell, Place()))
        found = Place(program, node)
    own = given.program or any(editor.env.get(name) for name in _CHOICES if name != "ZCODE_NODE")
    wanted_node = found.node if engine == "zcode" and shell.env.get("ZCODE_NODE", "").strip() else None
    for program in (given.program, found.program):
        for node in (given.node or wanted_node, wanted_node, found.node):
            with suppress(Failure):
                started = locate(engine, editor, Place(program, node)).program
                if own or (started and found.program and os.path.samefile(started, found.program)):
                    return Place(program, node)
    return None


def _lasting(path: str) -> str:
    """fnm puts a link on PATH that lasts only as long as one shell."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name) if "fnm_multishells" in folder else path
