"""Finding an engine that npm installs, and the command line that starts it. Standard library only."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from acptree.protocol.json_files import read_object
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.discovery import node
from acptree.runtimes.discovery.node import Machine, Node, NotInstalled, Version
from acptree.runtimes.interface.settings import name_in_use

# The script behind a launcher that npm or pnpm wrote. Going through cmd.exe would have it parse our arguments.
_LAUNCHED_SCRIPT = re.compile(r"""["](?:%dp0%|%~dp0|\$basedir(?:_abs)?)(?:"/'|[\\/]?)([^"]+\.[cm]?js)["']""")
# How the launcher of pi's own installer ends. It runs the release that a file names.
_MANAGED_ENDING = 'export PI_MANAGED_INSTALL_ROOT\nexec "$pi_release_bin" "$@"'


class Package(NamedTuple):
    command: str
    title: str
    npm_name: str
    minimum_node: Version  # unless its package.json says otherwise
    variable: str  # of its setting `command`
    oldest: Version = ()  # that works, if that is known


class Program(NamedTuple):
    argv: tuple[str, ...]
    path: str  # the executable that was found
    source: str  # why that one
    node: Node | None = None
    root: str | None = None  # the package's folder
    version: str | None = None
    variables: Mapping[str, str] = {}  # what its launcher would have set, or needs

    def environment(self, machine: Machine) -> dict[str, str]:
        """Return our environment, with the folders of this program and its Node on PATH, where it looks for npm."""
        env = {**machine.env, **self.variables}
        folders = env.get("PATH", os.defpath).split(os.pathsep)
        homes = [os.path.dirname(path) for path in (self.node and self.node.path, self.path) if path]
        # A launcher that we cannot see through picks its Node from PATH.
        first = homes[:1] if self.node and self.argv[0] != self.node.path else []
        # mise puts the real programs where its shims stand on PATH, and at the end an old Node would win.
        first += homes[-1:] if node.is_shim(self.path) and homes[-1] not in folders else []
        return {**env, "PATH": os.pathsep.join(dict.fromkeys([*first, *folders, *homes]))}


def find_program(package: Package, machine: Machine, command: str | None, chosen_node: str | None) -> Program:
    """Find an engine, or raise a Failure that says what to install or correct.

    An explicit choice is never replaced by another.
    """
    path, source = _locate(package, machine, command)
    release, variables = _managed_release(path) or (path, {})
    script = _script_behind(release)
    if script is None:
        return _opaque(package, machine, Program((path,), path, source), chosen_node)
    root, manifest = _manifest(script)
    _require_version(package, manifest)
    engines = manifest.get("engines")
    version = manifest.get("version")
    minimum = node.parse_version(str(engines.get("node"))) if isinstance(engines, dict) else ()
    beside = (os.path.dirname(path),)
    runtime = node.find_node(package.title, minimum or package.minimum_node, machine, chosen=chosen_node, beside=beside)
    known = version if isinstance(version, str) else None
    return Program((runtime.path, script), path, source, runtime, root, known, variables)


def _require_version(package: Package, manifest: Mapping[str, object]) -> None:
    """Raise a Failure for a release that is known not to work. A fork under another name has numbers of its own."""
    version = node.parse_version(str(manifest.get("version")))
    if manifest.get("name") == package.npm_name and version and version < package.oldest:
        install = f"npm install --global {package.npm_name}"
        found = f"{package.title} {node.show_version(version)} is too old"
        message = f"{found}: acptree needs {node.show_version(package.oldest)} or newer. Update it with `{install}`."
        raise Failure("tooOld", message, fix=install)


def _opaque(package: Package, machine: Machine, program: Program, chosen_node: str | None) -> Program:
    """Prepare a binary, a shim or somebody's wrapper to be run as it is, with what it may look for on PATH."""
    text = _beginning(program.path)
    beside = (os.path.dirname(program.path),)
    if node.is_shim(program.path) and "exec asdf " in text and not node.chosen_program("asdf", machine):
        folders = (*node.install_folders(machine), *(f"{machine.home}/{each}/bin" for each in (".asdf", "go", ".")))
        homes = [folder for folder in folders if node.program_in(folder, "asdf", machine)]
        program = program._replace(variables={"PATH": os.pathsep.join([*machine.path, *homes[:1]])})
    if chosen_node:
        return program._replace(node=node.find_node(package.title, package.minimum_node, machine, chosen=chosen_node))
    if text.startswith("#!") and "/bin/node" not in text and not node.is_shim(program.path):
        # It may need no Node at all, as when it starts a container.
        with suppress(Failure):
            runtime = node.find_node(package.title, package.minimum_node, machine, beside=beside)
            if runtime.path != node.chosen_program("node", machine):
                return program._replace(node=runtime)
    return program


def _locate(package: Package, machine: Machine, command: str | None) -> tuple[str, str]:
    kind = f"{package.command}Spawn" if package.command in ("pi", "atomic") else "agentSpawn"
    if command is not None:
        if command.strip().endswith((".js", ".mjs", ".cjs")) and os.path.isfile(machine.expand(command)):
            return machine.expand(command), "chosen"
        path = node.chosen_program(command, machine)
        if path:
            return path, "chosen"
        variable = name_in_use(package.variable, machine.env)
        advice = f"Correct --command, {variable} or `command` in the settings file. Each names one executable."
        raise Failure(kind, f"The chosen {package.title}, {command}, was not found or cannot be run. {advice}")
    for source, folders in (("PATH", machine.path), ("installed", node.install_folders(machine))):
        for folder in folders:
            path = node.program_in(folder, package.command, machine)
            if path:
                return path, source
    install = f"npm install --global {package.npm_name}"
    advice = f"Install it with `{install}`, or give its path in {package.variable}."
    raise NotInstalled(kind, f"{package.title} was not found on PATH or in the usual places. {advice}", fix=install)


def _beginning(path: str) -> str:
    with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
        return file.read(8192)
    return ""


def _managed_release(path: str) -> tuple[str, dict[str, str]] | None:
    """Return what the launcher of pi's installer would run, and with which variables.

    One that sets more is the user's own.
    """
    text = _beginning(path).rstrip()
    if not text.endswith(_MANAGED_ENDING) or {*re.findall(r"export (\w+)", text)} - {"PATH", "PI_MANAGED_INSTALL_ROOT"}:
        return None
    root = os.path.join(os.path.dirname(os.path.dirname(os.path.realpath(path))), "install")
    version = _beginning(os.path.join(root, "current-version")).strip()
    release = os.path.join(root, "releases", version, "node_modules", ".bin", "pi")
    return (release, {"PI_MANAGED_INSTALL_ROOT": root}) if os.path.isfile(release) else None


def _script_behind(path: str) -> str | None:
    real = os.path.realpath(path)
    text = _beginning(real)
    if real.endswith((".js", ".mjs", ".cjs")) or re.match(r"#!.*\bnode\b", text):
        return real
    launched = _LAUNCHED_SCRIPT.search(text)
    if launched:
        script = os.path.normpath(os.path.join(os.path.dirname(real), launched[1].replace("\\", "/")))
        return script if os.path.isfile(script) else None
    return None


def _manifest(script: str) -> tuple[str | None, dict[str, object]]:
    folder = script
    while os.path.dirname(folder) != folder:
        folder = os.path.dirname(folder)
        manifest = read_object(os.path.join(folder, "package.json"))
        if "name" in manifest:
            return folder, manifest
    return None, {}
