"""The files of a workspace that can make some program run code later, without anybody choosing to run it.

Git, direnv, editors, version managers and agents all keep such files under names that begin with a dot, and there are
too many to list. So every hidden name counts, bar a few known to be inert. So does whatever a link of that kind points
to, since writing there changes the same file.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from acptree.protocol.json_files import read_object
from acptree.runtimes.discovery.node import Machine

# A regular expression for such a name, in lower case.
NAME = r"""(?sx:
      \. (?! (\w+ignore|gitkeep|keep|editorconfig|mailmap|env\.(example|sample|template)) \Z ) .*
    | (mise|rtx|lefthook|bunfig|opencode|devbox|devenv|rust-toolchain|prek)([.-].*)?\.(toml|ya?ml|jsonc?|nix)
    | (flake|shell|default)\.nix | .*\.code-workspace | .*\.sublime-project | build\.rs
    | (eslint|prettier|stylelint|lint-staged|commitlint|husky|tailwind)\.config\..*
    | node_modules | site-packages | githooks | git-hooks
)"""
# People link single files and folders into these, at any depth.
_SEARCHED = {".pi", ".atomic", ".agents", ".claude", ".husky", ".githooks", ".vscode", ".zed", ".cargo", ".github"}
_SEARCHED_IN_CONFIG = ("fish", "zsh", "git", "direnv", "mise", "nvim", "zed")
_NOT_SEARCHED = {"node_modules", "sessions", ".git"}
_MOST_ENTRIES = 2_000
_HOOKS_SETTING = re.compile(r'^\s*(?:\[core\]\s*)?hookspath\s*=\s*"?([^"\n#;]+)', re.IGNORECASE | re.MULTILINE)
_INCLUDES = re.compile(r"^\s*\[include[^\n]*\]([^\[]*)", re.IGNORECASE | re.MULTILINE)
_PATH_SETTING = re.compile(r'^\s*path\s*=\s*"?([^"\n#;]+)', re.IGNORECASE | re.MULTILINE)


def runs_code_later(path: str, roots: Iterable[str], agent_folder: str, machine: Machine) -> bool:
    """Return whether a file can make a program run code later.

    `path` is absolute, and in one of `roots`, the folders of the workspace.
    """
    real = Path(os.path.realpath(path))
    real_roots = [Path(os.path.realpath(root)) for root in roots]
    if any(_named(part) for root in real_roots if real.is_relative_to(root) for part in real.relative_to(root).parts):
        return True
    passed = {Path(os.path.realpath(folder)) for folder in Path(path).parents} | set(real.parents)
    folders = {*real_roots, *(folder for folder in passed if any(map(folder.is_relative_to, real_roots)))}
    used = places_in_use(map(str, folders), [agent_folder], machine)
    # Compared in one case, since the file system may not tell them apart.
    target = _folded(real)
    tops = [_folded(root) for root in real_roots]
    places = {_folded(os.path.realpath(place)) for place in used}
    # A link to some folder far above, such as `.cache` to `/tmp`, says nothing about the workspace.
    places = {place for place in places if not all(place in top.parents for top in tops)}
    return any(map(target.is_relative_to, {*places, _folded(os.path.realpath(agent_folder))}))


def places_in_use(folders: Iterable[str], agent_folders: Iterable[str], machine: Machine) -> list[str]:
    """Return the paths, many of them links, from which the settings in these folders have code run.

    acptree's own settings file is among them, since it can also widen what an agent may do.
    """
    home = machine.home
    used = [machine.settings_file, machine.usual_settings_file]
    used += [place for folder in agent_folders for place in (*_links_below(folder), *_extensions(folder))]
    used += [entry.path for entry in _entries(os.path.join(home, ".config")) if entry.is_symlink()]
    used += [place for name in _SEARCHED_IN_CONFIG for place in _links_below(os.path.join(home, ".config", name))]
    used += [entry.path for entry in _entries(home) if entry.is_symlink() and _named(entry.name)]
    used += [place for folder in folders for place in _used_from(folder, machine)]
    return [place for place in used if "\0" not in place]


def leads_elsewhere(entry: os.DirEntry[str]) -> bool:
    """Return whether an entry can have code run from a place whose name does not say so."""
    name = entry.name.lower()
    return name == ".git" or name in _SEARCHED or (entry.is_symlink() and _named(name))


def places_behind(path: str, machine: Machine) -> list[str]:
    """Return the places, many of them links, that such an entry stands for. A git folder itself is not among them."""
    folder, name = os.path.split(path)
    name = name.lower()
    used: list[str] = []
    if name == ".git":
        used += _used_by_git(folder, machine)
    elif os.path.islink(path):
        used.append(path)
    if name in _SEARCHED:
        used += _links_below(path)
    if name in (".pi", ".atomic"):
        used += _extensions(path)
    return [place for place in used if "\0" not in place]


def git_folders(folder: str) -> tuple[str, str]:
    """Return the git folder of the repository whose top is `folder`, and the one that its worktrees share."""
    # In a worktree or a submodule, `.git` is a file that names the folder.
    pointer = _text(os.path.join(folder, ".git")).removeprefix("gitdir:").strip()
    git = os.path.join(folder, pointer or ".git")
    return git, os.path.join(git, _text(os.path.join(git, "commondir")).strip())


def git_settings(machine: Machine) -> list[str]:
    """Return the files of git's settings that hold in all of the user's repositories."""
    config = machine.setting("XDG_CONFIG_HOME") or os.path.join(machine.home, ".config")
    usual = (os.path.join(machine.home, ".gitconfig"), os.path.join(config, "git/config"))
    return [*usual, *filter(os.path.isfile, [machine.setting("GIT_CONFIG_GLOBAL")])]


def included_by(settings: list[str], machine: Machine) -> list[str]:
    """Return the files that these settings of git's include, at any depth and under any condition."""
    files = list(settings)
    for file in islice(files, _MOST_ENTRIES):
        paths = (each for section in _INCLUDES.findall(_text(file)) for each in _PATH_SETTING.findall(section))
        included = (os.path.normpath(_beside(os.path.dirname(file), each, machine)) for each in paths)
        files += [each for each in included if each not in files and "\0" not in each]
    return files[len(settings) :]


def _beside(folder: str, setting: str, machine: Machine) -> str:
    """Return the place that a path in git's settings names."""
    path = setting.strip()
    if path.startswith("~/"):
        return os.path.join(machine.home, path[2:])
    return os.path.join(folder, os.path.expanduser(path))


def _folded(path: str | Path) -> Path:
    return Path(str(path).lower())


def _named(name: str) -> bool:
    return bool(re.fullmatch(NAME, name.lower()))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return list(found)
    except OSError:
        return []


def _text(path: str) -> str:
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            return Path(path).read_text(errors="replace")
    return ""


def _used_from(folder: str, machine: Machine) -> Iterator[str]:
    """Return the places that the settings in one folder stand for."""
    for entry in _entries(folder):
        if _named(entry.name):
            yield entry.path
        if entry.name.lower() == ".git":
            yield git_folders(folder)[0]
        if leads_elsewhere(entry):
            yield from places_behind(entry.path, machine)


def _used_by_git(folder: str, machine: Machine) -> Iterator[str]:
    """Return the places from which git takes settings and hooks for the repository whose top is `folder`."""
    git, shared = git_folders(folder)
    own = [os.path.join(shared, "config"), os.path.join(git, "config.worktree")]
    hooks = os.path.join(shared, "hooks")
    if ".git" not in Path(os.path.realpath(shared)).parts:
        yield from (*own, hooks, os.path.join(git, "commondir"))
    yield from filter(os.path.islink, (*own, hooks))
    yield from _links_below(hooks)
    settings = [*git_settings(machine), *own]
    included = included_by(settings, machine)
    yield from included
    for setting in _HOOKS_SETTING.findall("\n".join(map(_text, [*settings, *included]))):
        if "\0" in setting:
            continue
        named = _beside(folder, setting, machine)
        yield named
        yield from _links_below(named)
        if setting.startswith(".."):  # It would name another folder if the repository were moved.
            yield os.path.join(folder, ".git", "config")


def _links_below(top: str) -> Iterator[str]:
    def walk() -> Iterator[os.DirEntry[str]]:
        folders = [top]
        for folder in folders:
            for entry in _entries(folder):
                yield entry
                if entry.name not in _NOT_SEARCHED and os.path.isdir(entry.path):
                    folders.append(entry.path)

    return (entry.path for entry in islice(walk(), _MOST_ENTRIES) if entry.is_symlink())


def _extensions(folder: str) -> Iterator[str]:
    """Return the code that the engine's settings in `folder` tell it to load."""
    settings = read_object(os.path.join(folder, "settings.json"))
    for listed in map(settings.get, ("extensions", "packages")):
        if not isinstance(listed, list):
            continue
        for each in listed:
            match each:
                case {"source": str(source)} | str(source):
                    yield os.path.join(folder, os.path.expanduser(source.lstrip("+").partition("*")[0]))
