"""Programs that come to hold the user's own work, and so outlive the thread that started them.

Part of the keeper, and bound by its rule on imports.
"""

import os

from acptree.supervision.process.system import Process, System

TERMINALS = {"tmux", "screen", "zellij"}
KEY_AGENTS = {"ssh-agent", "gpg-agent"}
EDITORS = {"zed", "zed-editor", "code", "code-insiders", "codium", "cursor", "sublime_text", "gvim", "kate", "gedit"}
BROWSERS = {"firefox", "firefox-bin", "firefox-esr", "chrome", "chromium", "brave", "msedge", "safari"}
# The names of their bundles on macOS.
EDITORS |= {"visual studio code", "visual studio code - insiders", "vscodium", "sublime text", "macvim", "zed preview"}
BROWSERS |= {"google chrome", "microsoft edge", "brave browser", "firefox developer edition"}

# An entry with this prefix does not cover a program of the project's own that happens to have the name.
INSTALLED = "installed:"
EXEMPT = frozenset(INSTALLED + name for name in TERMINALS | KEY_AGENTS | EDITORS | BROWSERS)

# A browser with one of these is driven by a program, not by the user.
AUTOMATION = ("headless", "remote-debugging", "enable-automation", "marionette", "juggler")
# The system cuts a longer name short.
LONGEST_NAME = 15


def is_exempt(process: Process, system: System, keep: frozenset[str], project: str) -> bool:
    """Return whether `keep` covers a process.

    `keep` holds names in lower case, and the absolute folders of kept databases.
    """
    program = system.program(process.pid)
    arguments = system.arguments(process.pid)
    # tmux renames itself "tmux: server".
    name = process.name.partition(":")[0].lower()
    # A script's own path follows its interpreter's.
    paths = [word for word in arguments[:3] if os.path.basename(word).lower().startswith(name)][:1]
    names = {name}
    if len(name) >= LONGEST_NAME:
        full_names = (os.path.basename(path).lower() for path in (program, *paths))
        names |= {each for each in full_names if each.startswith(name)}
    bundle, found, _ = program.rpartition(".app/Contents/MacOS/")
    if found:
        names.add(os.path.basename(bundle).lower())

    if names & BROWSERS and is_automated(arguments):
        return False
    if names & keep:
        return True
    if any(INSTALLED + each in keep for each in names):
        return not any(_is_projects_own(path, project) for path in (program, *paths))
    return name == "postgres" and _has_kept_data(arguments, system.folder(process.pid), keep)


def is_automated(arguments: list[str]) -> bool:
    # Chromium rewrites its arguments into one string.
    return any(word.lstrip("-").startswith(AUTOMATION) for word in " ".join(arguments).split() if word.startswith("-"))


def starts_programs(process: Process) -> bool:
    """Return whether a spared program may start others for the user, which then inherit its environment."""
    return process.name not in KEY_AGENTS and process.name != "postgres"


def _is_within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def _is_projects_own(path: str, project: str) -> bool:
    if not os.path.isabs(path):
        return "/" in path  # An installed program is started by its name or by its whole path.
    folder = os.path.realpath(os.path.dirname(path))
    project = os.path.realpath(project)
    if "/go-build" in folder:
        return True  # where `go run` puts what it has built
    # A thread may be opened in a folder that has the installed programs below it.
    wide = (os.path.realpath(os.path.expanduser("~")), "/usr/local", "/opt", "/Applications", "/tmp")
    if any(_is_within(place, project) for place in wide):
        return folder == project
    return _is_within(folder, project)


def _has_kept_data(arguments: list[str], cwd: str, keep: frozenset[str]) -> bool:
    given = [word[2:] or "".join(arguments[at + 1 : at + 2]) for at, word in enumerate(arguments) if word[:2] == "-D"]
    places = [os.path.realpath(place) for place in (cwd, *given) if os.path.isabs(place)]
    return any(_is_within(place, os.path.realpath(kept)) for kept in keep if os.path.isabs(kept) for place in places)
