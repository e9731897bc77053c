"""Finding Node, and programs installed with it, when an editor was started with a bare PATH. Standard library only."""

import glob
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from acptree.protocol.jsonrpc.errors import Failure, is_shortage
from acptree.runtimes.interface.settings import name_in_use
from acptree.supervision.process.brief import brief

Version = tuple[int, ...]

VERSION_SECONDS = 5
SETTINGS_VARIABLE = "ACPTREE_CONFIG"

# What each Node without headers has said of its version, by its path and the time of its file.
_ANSWERS: dict[tuple[str, int], Version] = {}


class NotInstalled(Failure):
    """A search for an engine found nothing. One that the user named, or that is there and broken, fails otherwise."""


class Machine(NamedTuple):
    """The facts of a computer that discovery may depend on. Tests pass in another system's."""

    env: Mapping[str, str] = os.environ
    platform: str = sys.platform
    # The folders of system-wide installs, which no variable names.
    system_folders: tuple[str, ...] = (
        "/opt/homebrew/bin",
        "/opt/homebrew/opt/node*/bin",
        "/usr/local/bin",
        "/usr/local/opt/node*/bin",
        "/home/linuxbrew/.linuxbrew/bin",
        "/opt/local/bin",
        "/etc/profiles/per-user/{user}/bin",
        "/run/current-system/sw/bin",
        "/nix/var/nix/profiles/default/bin",
        "/usr/local/n/versions/node/*/bin",
        "/usr/bin",
    )
    folder: str = ""  # where a relative path starts, if not in our own working folder

    @property
    def home(self) -> str:
        return self.env.get("USERPROFILE" if self.platform == "win32" else "HOME") or os.path.expanduser("~")

    @property
    def path(self) -> list[str]:
        # A relative entry would let the project that is being opened supply the program.
        folders = (folder.strip('"') for folder in self.env.get("PATH", "").split(os.pathsep))
        return [folder for folder in folders if os.path.isabs(folder)]

    def setting(self, variable: str | None) -> str:
        """Return a variable's value, under either of its names. Blank counts as unset."""
        return self.env.get(name_in_use(variable, self.env), "").strip() if variable else ""

    @property
    def usual_settings_file(self) -> str:
        chosen = self.setting("APPDATA" if self.platform == "win32" else "XDG_CONFIG_HOME")
        usual = os.path.join(self.home, *(("AppData", "Roaming") if self.platform == "win32" else (".config",)))
        return os.path.join(chosen if os.path.isabs(chosen) else usual, "acptree", "config.toml")

    @property
    def settings_file(self) -> str:
        named = self.setting(SETTINGS_VARIABLE)
        return self.expand(named) if named else self.usual_settings_file

    def may_have_settings_file(self) -> bool:
        """Return False if there is certainly none. Any other fault is for its reader to report."""
        try:
            os.lstat(self.settings_file)
        except OSError as error:
            folder = os.path.dirname(self.settings_file)
            is_link_broken = os.path.islink(folder) and not os.path.exists(folder)
            is_missing = isinstance(error, FileNotFoundError | NotADirectoryError)
            return bool(self.setting(SETTINGS_VARIABLE)) or is_link_broken or not is_missing
        return True

    def expand(self, path: str) -> str:
        """Return a path as a person typed it into a setting, made absolute."""
        return os.path.abspath(os.path.join(self.folder, re.sub(r"^~(?=$|[/\\])", lambda _: self.home, path.strip())))


class Node(NamedTuple):
    path: str
    version: Version
    source: str


def parse_version(text: str) -> Version:
    found = re.search(r"\d+(\.\d+)*", text)
    return tuple(map(int, found[0].split("."))) if found else ()


def show_version(version: Version) -> str:
    return ".".join(map(str, version))


def install_folders(machine: Machine) -> Iterator[str]:
    """Return where installers and version managers put programs, the newest version of each first."""
    env = machine.env
    home = machine.home
    windows = machine.platform == "win32"
    npm_bin = "" if windows else "bin"
    roaming = env.get("APPDATA") or f"{home}/AppData/Roaming"
    local = env.get("LOCALAPPDATA") or f"{home}/AppData/Local"
    data = roaming if windows else env.get("XDG_DATA_HOME") or f"{home}/.local/share"
    local_data = local if windows else data
    state = env.get("XDG_STATE_HOME") or f"{home}/.local/state"
    volta = env.get("VOLTA_HOME") or (f"{local}/Volta" if windows else f"{home}/.volta")
    fnm = [env.get("FNM_DIR"), f"{data}/fnm", f"{home}/.fnm", f"{home}/Library/Application Support/fnm"]
    mise = env.get("MISE_DATA_DIR") or f"{local_data}/mise"
    asdf = [env.get("ASDF_DATA_DIR"), f"{home}/.asdf", f"{data}/asdf"]
    n = [env.get("N_PREFIX"), f"{home}/n", f"{home}/.n"]
    pnpm = [env.get("PNPM_HOME"), f"{local_data}/pnpm", f"{home}/Library/pnpm"]
    user = glob.escape(env.get("USER") or os.path.basename(home))
    places = [
        (env.get("PI_CODING_AGENT_DIR") and machine.expand(env["PI_CODING_AGENT_DIR"]), "bin"),
        (f"{home}/.pi/agent", "bin"),
        (f"{local_data}/pi-node/current", npm_bin),
        (env.get("NPM_CONFIG_PREFIX") or env.get("npm_config_prefix") or _npmrc_prefix(machine), npm_bin),
        (f"{roaming}/npm" if windows else f"{home}/.npm-global/bin", ""),
        (env.get("NVM_DIR") or f"{home}/.nvm", "versions/node/*/bin"),
        (f"{home}/.config/nvm", "versions/node/*/bin"),
        (env.get("NVM_HOME") or f"{roaming}/nvm", "v*"),
        *((root, f"node-versions/*/installation/{npm_bin}") for root in fnm),
        (volta, f"tools/image/node/*/{npm_bin}"),
        (volta, "bin"),
        # mise has a layout for each of its backends: npm, its own npm client, and an unpacked release.
        *((mise, f"installs/{below}") for below in ("*/*/bin", "npm-*/*/node_modules/.bin", "*/*/pi", "*/*")),
        *((root, f"installs/{below}") for root in asdf for below in ("*/*/bin", "nodejs/*/.npm/bin")),
        (env.get("NODENV_ROOT") or f"{home}/.nodenv", "versions/*/bin"),
        *((root, below) for root in n for below in ("bin", "n/versions/node/*/bin")),
        (env.get("BUN_INSTALL") or f"{home}/.bun", "bin"),
        *((root, below) for root in pnpm for below in ("bin", "")),
        (f"{home}/.yarn", "bin"),
        (f"{home}/.opencode", "bin"),
        (f"{home}/.nix-profile", "bin"),
        *((f"{state}/nix", f"{below}/bin") for below in ("profile", "profiles/profile", "profiles/*/home-path")),
        (f"{home}/.local/bin", ""),
        (env.get("PROGRAMFILES"), "nodejs"),
        *(("/", each.replace("{user}", user).lstrip("/")) for each in (() if windows else machine.system_folders)),
        # Last, because a shim runs whichever version the project pins, and that one may not have the program.
        *((root, "shims") for root in (mise, *asdf)),
    ]
    for root, pattern in places:
        if root:
            matches = glob.glob(pattern or ".", root_dir=root)
            yield from (os.path.normpath(f"{root}/{match}").replace("//", "/") for match in _newest_first(matches))


def _newest_first(names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: (parse_version(name), name), reverse=True)


def is_shim(path: str) -> bool:
    """Return whether this is a version manager's stand-in, which chooses the real program by the current folder."""
    shim_folder = os.path.basename(os.path.dirname(path)) == "shims"
    return shim_folder or os.path.basename(os.path.realpath(path)) == "volta-shim"


def _npmrc_prefix(machine: Machine) -> str | None:
    with suppress(OSError), open(f"{machine.home}/.npmrc", encoding="utf-8-sig", errors="replace") as file:
        found = re.search(r"(?m)^\s*prefix\s*=\s*(.+)$", file.read())
        if found:
            return machine.expand(found[1].strip().strip("\"'").replace("${HOME}", machine.home))
    return None


def program_in(folder: str, name: str, machine: Machine) -> str | None:
    """Return the executable `name` in `folder`. On Windows, npm's extensionless shell script does not count."""
    names = [name]
    if machine.platform == "win32":
        endings = machine.env.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";")
        names = (
            names
            if os.path.splitext(name)[1].lower() in filter(None, endings)
            else [name + end for end in endings if end]
        )
    for each in names:
        path = os.path.join(folder, each)
        if os.path.isfile(path) and (machine.platform == "win32" or os.access(path, os.X_OK)):
            return path
    return None


def chosen_program(choice: str, machine: Machine) -> str | None:
    """Return the executable that a user named, by a path or by a word to look up on PATH."""
    choice = choice.strip()
    if re.search(r"[/\\]", choice):
        return program_in(*os.path.split(machine.expand(choice)), machine)
    return next(filter(None, (program_in(folder, choice, machine) for folder in machine.path)), None)


def node_version(path: str, machine: Machine) -> Version:
    """Return a Node's version, from the headers that it installs beside itself.

    Where there are none, the program is asked, once. That can block for seconds, so no search may run on an event loop.
    """
    real = os.path.realpath(path)
    header = os.path.join(os.path.dirname(os.path.dirname(real)), "include", "node", "node_version.h")
    if os.path.basename(real) == "node":
        with suppress(OSError), open(header, "rb") as file:
            parts = re.findall(rb"#define NODE_(?:MAJOR|MINOR|PATCH)_VERSION (\d+)", file.read(4096))
            if parts:
                return tuple(map(int, parts))
    try:
        key = (path, os.stat(path).st_mtime_ns)
        if key not in _ANSWERS:
            with brief([path, "--version"], os.curdir, machine.env) as process:
                answer, _ = process.communicate(timeout=VERSION_SECONDS)
            if re.match(rb"v\d", answer):
                _ANSWERS[key] = parse_version(answer.decode(errors="replace"))
        return _ANSWERS.get(key, ())
    except (OSError, subprocess.TimeoutExpired) as error:
        if is_shortage(error):
            raise
    return ()


def find_node(
    needed_by: str, minimum: Version, machine: Machine, *, chosen: str | None = None, beside: tuple[str, ...] = ()
) -> Node:
    """Find a Node of at least `minimum`: the `chosen` one alone, else the first on PATH, `beside`, or installed."""
    need = f"{needed_by} needs Node {show_version(minimum)} or newer"
    if chosen is not None:
        path = chosen_program(chosen, machine)
        version = node_version(path, machine) if path else ()
        if path and version >= minimum:
            return Node(path, version, "--node")
        fault = f"is {show_version(version)}" if version else "is not a working Node" if path else "was not found"
        raise Failure("nodeMissing", f"{need}, and the chosen one, {chosen}, {fault}. Correct --node, or leave it out.")

    too_old = ""
    tried: set[str] = set()
    for source, path in _nodes(needed_by, machine, beside):
        if os.path.realpath(path) not in tried:
            tried.add(os.path.realpath(path))
            version = node_version(path, machine)
            if version >= minimum:
                return Node(path, version, source)
            too_old = too_old or (f"{path} is {show_version(version)}" if version else "")
    raise Failure("nodeMissing", f"{need}, and {too_old or 'none was found'}. Install a newer Node or pass --node.")


def _nodes(needed_by: str, machine: Machine, beside: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yield each Node with where it was found.

    Shims come last: one that is new enough here can be too old in the project that a thread opens.
    """
    shims = []
    sources = {"PATH": machine.path, f"beside {needed_by}": beside, "installed": install_folders(machine)}
    for source, folders in sources.items():
        for path in filter(None, (program_in(folder, "node", machine) for folder in folders)):
            if is_shim(path):
                shims.append((source, path))
            else:
                yield source, path
    yield from shims
