"""A thread's policy, from the defaults, its workspace and its rules. It looks at the disk, so it blocks."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from attrs import Factory, frozen

from acptree.actors.session.features.sandbox import defaults, shell_profiles
from acptree.actors.session.features.sandbox.search import Search
from acptree.project.repository import top_of
from acptree.project.rules.globs import GlobRules, anchored
from acptree.project.rules.rule import Rule
from acptree.runtimes.discovery.engine_folders import engine_folders
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface import sensitive
from acptree.state.files import scan
from acptree.supervision.sandbox.mounts import is_covered
from acptree.supervision.sandbox.policy import NOTHING, Policy, Zone, deepest, without_passwords
from acptree.supervision.state_folder import state_path

MOST_LINKS = 40


@frozen
class Surroundings:
    machine: Machine
    workspace: tuple[str, ...]  # the project first
    engine_paths: tuple[str, ...]  # besides the usual folders of engines
    temporary: str
    tools: str
    # A policy by which only reads are judged needs none.
    settings: Search | None = Factory(lambda: Search(sensitive.leads_elsewhere))


def default_policy(around: Surroundings) -> Policy:
    machine = around.machine
    workspace = _real(around.workspace)
    engines = _real((*engine_folders(machine), *around.engine_paths))
    # A repository of the home folder's own settings is not the project's.
    tops = {top for top in map(top_of, workspace) if top} - ({os.path.realpath(machine.home)} - {*workspace})
    repositories = map(sensitive.git_folders, sorted(tops))
    git_folders = _real(each for pair in repositories for each in pair if os.path.isfile(os.path.join(each, "HEAD")))
    named_keys = (each for name in defaults.KEY_VARIABLES for each in machine.env.get(name, "").split(os.pathsep))
    keys = (*_in_home(defaults.KEYS, machine), *filter(os.path.isabs, named_keys))
    # A delegate's variables can be keys. In the project, git would take a hidden file for a deleted one.
    settings = os.path.realpath(machine.settings_file)
    if os.path.isfile(settings) and not deepest(workspace, settings):
        keys += (settings,)
    # A folder of keys may only link to them. A link to a file of the system's, such as its certificates, hides nothing.
    linked = (each for each in _linked_from(keys) if deepest(_real([machine.home]), each))
    keys += tuple(each for each in linked if not deepest((*workspace, *tops), each))
    stand_ins = dict(_without_keys(_real(_settings_with_keys(machine))))
    caches = dict(_caches(machine, workspace))
    harmless = (os.path.join(folder, name) for folder in engines for name in defaults.OF_AN_ENGINE)
    policy = Policy(
        workspace=workspace,
        git_folders=git_folders,
        checkouts=_real(sorted(tops)),
        protected_name=sensitive.NAME,
        generated_name=defaults.GENERATED,
        protected_globs=tuple(f"{top}/**/{name}" for top in workspace for name in defaults.WELL_KNOWN),
        temporary=(around.temporary,),
        caches=caches,
        sources=_real(f"{at}/{defaults.SOURCES[name]}" for at, name in caches.items() if name in defaults.SOURCES),
        hidden=_real((*keys, *stand_ins, *engines, state_path())),
        shown=(around.tools, *(each for each in harmless if not os.path.islink(each))),
        landmarks=tuple(_worktree_pointers(git_folders)),
        stand_ins=stand_ins,
        secret_variable=defaults.SECRET_VARIABLE,
    )
    return policy._replace(in_use=tuple(dict.fromkeys(_in_use(policy, engines, around))))


def with_rules(policy: Policy, allow: Sequence[Rule], deny: Sequence[Rule], machine: Machine) -> Policy:
    """Return a policy as these rules widen and narrow it. A deny rule wins."""
    secret = f"(?:{_variables(deny)})=|(?!(?:{_variables(allow)})=)(?:{policy.secret_variable})"
    profiles = dict(shell_profiles.stand_ins(machine, secret))
    hidden = dict.fromkeys((*policy.hidden, *profiles, *shell_profiles.snapshots_with_secrets(machine, secret)))
    policy = policy._replace(secret_variable=secret, hidden=tuple(hidden), stand_ins={**profiles, **policy.stand_ins})
    return _narrowed(_widened(policy, allow), deny, machine.home)


def _variables(rules: Sequence[Rule]) -> str:
    return "|".join(re.escape(each.pattern[1:]) for each in rules if str(each).startswith("read:$"))


def _widened(policy: Policy, rules: Sequence[Rule]) -> Policy:
    project = policy.workspace[0]
    granted, granted_within = _places(rules, "edit", project, deny=False)
    readable, readable_within = _places(rules, "read", project, deny=False)
    globs = GlobRules([each for each in rules if not _is_whole(each, project)], project, deny=False)
    in_view = (*policy.workspace, *policy.git_folders, *policy.shown, *policy.caches, *granted, *granted_within)

    def is_unseen(path: str) -> bool:
        return policy.hides(path) or (is_covered(path) and not deepest((*in_view, *policy.temporary), path))

    readable += filter(globs.reads.matches, _search_for(globs.reads.pattern).within(filter(is_unseen, readable_within)))
    # A folder that holds keys, such as the home folder, does not open those.
    opened = list(filter(is_unseen, (*readable, *granted)))
    return policy._replace(
        granted=tuple(granted),
        allowed_edits=globs.edits.source,
        allowed_within=tuple(each for each in granted_within if not deepest(policy.workspace, each)),
        hidden=tuple(each for each in policy.hidden if each not in opened),
        shown=(*policy.shown, *opened),
    )


def _narrowed(policy: Policy, rules: Sequence[Rule], home: str) -> Policy:
    project = policy.workspace[0]
    globs = GlobRules(rules, project, deny=True)
    if globs.edits.source == globs.reads.source == NOTHING:
        return policy
    fixed, fixed_within = _places(rules, "edit", project, deny=True)
    closed, closed_within = _places(rules, "read", project, deny=True)
    # A bare name is denied everywhere, which is too much to search before each command.
    searched = {folder for each in closed_within for folder in (policy.workspace if each == os.sep else [each])}
    closed += _search_for(globs.reads.pattern).within(sorted(searched))
    closed += filter(globs.reads.matches, (entry.path for entry in scan(os.path.realpath(home))))
    return policy._replace(
        denied_edits=f"{globs.edits.source}|{globs.reads.source}",
        protected_globs=(*policy.protected_globs, *_absolute_globs(rules, project)),
        pinned=(*fixed, *fixed_within, *closed_within),
        hidden=tuple(dict.fromkeys((*policy.hidden, *_real(closed), *filter(globs.reads.matches, policy.workspace)))),
        shown=tuple(each for each in policy.shown if not globs.reads.matches(each)),
        stand_ins={path: text for path, text in policy.stand_ins.items() if not globs.reads.matches(path)},
    )


def _absolute_globs(rules: Sequence[Rule], project: str) -> Iterator[str]:
    for rule in rules:
        if rule.kind in ("edit", "read"):
            starts, rest = anchored(rule.pattern, project, deny=True)
            yield from (os.path.join(start, rest).rstrip("/") for start in sorted(starts))


def _is_whole(rule: Rule, project: str) -> bool:
    """Return whether a rule is for one file, or for all of one folder."""
    return anchored(rule.pattern, project, deny=False)[1] in ("", "**")


def _places(rules: Sequence[Rule], kind: str, project: str, *, deny: bool) -> tuple[list[str], list[str]]:
    """Return the places that rules of one kind cover whole, and the folders within which their wildcards match."""
    whole: list[str] = []
    partly: list[str] = []
    for rule in rules:
        if rule.kind == kind:
            starts, _ = anchored(rule.pattern, project, deny=deny)
            real = (each for each in sorted(starts) if os.path.realpath(each) == each)
            (whole if _is_whole(rule, project) else partly).extend(real)
    return whole, partly


@lru_cache(maxsize=8)
def _search_for(paths: re.Pattern[str]) -> Search:
    return Search(lambda entry: bool(paths.fullmatch(entry.path)))


def _real(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_each_real(paths)))


def _each_real(paths: Iterable[str]) -> Iterator[str]:
    """Yield these as real paths. Most of them share their folders, so each of those is looked up only once."""
    known: dict[str, str] = {}

    def real(path: str) -> str:
        if path not in known:
            folder, _, name = path.rpartition("/")
            if folder and name not in ("", ".", ".."):
                place = f"{real(folder).rstrip('/')}/{name}"
                is_link = os.access(place, os.F_OK, follow_symlinks=False) and os.path.islink(place)
                known[path] = os.path.realpath(place) if is_link else place
            else:
                known[path] = os.path.realpath(path)
        return known[path]

    return map(real, paths)


def _in_home(names: Iterable[str], machine: Machine) -> Iterator[str]:
    moved = {f"{usual}/": machine.setting(variable) for usual, variable in defaults.MOVABLE.items()}
    moved = {usual: chosen for usual, chosen in moved.items() if chosen}
    home = os.path.join(machine.home, "")
    for name in names:
        yield home + name
        for usual, chosen in moved.items():
            if name.startswith(usual):
                yield os.path.join(machine.expand(chosen), name.removeprefix(usual))


def _linked_from(folders: Iterable[str]) -> Iterator[str]:
    """Yield the files that the links at the top of these folders lead to."""
    for folder in (each for each in folders if os.access(each, os.R_OK)):
        with suppress(OSError):
            yield from (os.path.realpath(each) for each in scan(folder) if each.is_symlink() and each.is_file())


def _settings_with_keys(machine: Machine) -> Iterator[str]:
    yield from _in_home(defaults.SETTINGS_WITH_KEYS, machine)
    yield from filter(os.path.isfile, map(machine.setting, defaults.SETTINGS_VARIABLES))
    of_git = sensitive.git_settings(machine)
    yield from (*of_git, *sensitive.included_by(of_git, machine))


def _without_keys(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each of these files that holds a key, with the rest of its text."""
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
            text = os.fsdecode(Path(path).read_bytes())
            rest = without_passwords(re.sub(defaults.SECRET_SETTING, "", text))
            if rest != text:
                yield path, rest


def _worktree_pointers(git_folders: Iterable[str]) -> Iterator[str]:
    """Yield the `.git` file of each linked worktree. git prunes a worktree's index and logs if it cannot see that."""
    for record in (each for folder in git_folders for each in Path(folder).glob("worktrees/*/gitdir")):
        with suppress(OSError, ValueError):
            pointer = Path(os.path.realpath(record.parent / os.fsdecode(record.read_bytes()).rstrip("\n")))
            if pointer.name == ".git" and pointer.is_file():
                yield str(pointer)


def _caches(machine: Machine, workspace: Sequence[str]) -> Iterator[tuple[str, str]]:
    further = [("", variable) for variable in defaults.CACHE_VARIABLES if os.path.isabs(machine.setting(variable))]
    caches = (*defaults.CACHES.items(), *further)
    chosen = {variable: machine.setting(variable).partition(os.pathsep)[0] for _, variable in caches}
    real = _each_real(machine.expand(chosen[variable] or f"~/{name}") for name, variable in caches)
    for place, (_, variable) in zip(real, caches, strict=True):
        if not (chosen[variable] and deepest(workspace, place)):
            yield place, variable


def _used_further_in(policy: Policy, around: Surroundings) -> Iterator[str]:
    """Yield the places that the settings of the workspace's inner folders stand for, and of a repository around it."""
    outer = (f"{top}/.git" for top in policy.checkouts)
    inner = around.settings.within(policy.workspace) if around.settings else []
    for path in (*outer, *inner):
        folder, name = os.path.split(path)
        if not (os.path.islink(path) or os.path.isfile(path) or os.access(path, os.R_OK | os.X_OK)):
            yield path
        # Among what tools make, a command can make a link under any name but git's.
        elif folder not in policy.workspace and (name == ".git" or policy.zone_of(folder) is not Zone.GENERATED):
            yield from sensitive.places_behind(path, around.machine)


def _in_use(policy: Policy, engines: Sequence[str], around: Surroundings) -> Iterator[str]:
    """Yield the places from which code is run and whose names do not say so, with each link on the way to them."""
    workspace = policy.workspace
    machine = around.machine
    on_path = (each for each in _real(machine.path) if deepest(workspace, each))
    yield from (os.path.join(folder, name) for folder in on_path for name in defaults.RUN_BY_NAME)
    for place in (*sensitive.places_in_use(workspace, engines, machine), *_used_further_in(policy, around)):
        if re.fullmatch(defaults.GENERATED, os.path.basename(place).lower()):
            continue
        for _ in range(MOST_LINKS):
            folder, name = os.path.split(os.path.normpath(place))
            place = os.path.join(os.path.realpath(folder), name)
            # A link to some folder far above, such as `.cache` to `/tmp`, says nothing about the workspace.
            if place not in policy.git_folders and not all(Path(place) in Path(top).parents for top in workspace):
                yield place
            if not os.path.islink(place):
                break
            place = os.path.join(os.path.dirname(place), os.readlink(place))
