"""The shell commands that a thread or the user may run."""

import shlex
from typing import NamedTuple

from tests.project.model.disk import NAMES, tokens_in

_GIT = (
    "git add -A && git commit -qm More",
    "git stash -q",
    "git stash -qu",
    "git stash pop -q",
    "git switch -q other || git switch -q main",
    "git switch -q main",
    "git switch -qc third",
    "git reset -q --hard",
    "git reset -q --hard other",
    "git clean -qfd",
    "git clean -qfdx",
)


class Command(NamedTuple):
    line: str
    writes: bool = False  # Otherwise it only gives other names to the lines that are there.
    may_move: bool = False
    source: str | None = None  # a file that it moves or links


def files_in(tree):
    return sorted(name for name, entry in tree.items() if entry.kind == "file" and not name.startswith("/"))


def free_names(tree):
    """Those at which a regular file is, or can be made."""
    return [name for name in NAMES if name not in tree or tree[name].kind == "file"]


def some_command(random, tree, new_line, outside):
    file = random.choice(files_in(tree) or ["a.txt"])
    target = random.choice(NAMES)
    room = f"mkdir -p {target.rpartition('/')[0]}; " if "/" in target else ""
    lines = tokens_in(tree[file].data) if file in tree else []
    line = random.choice(lines or ["none"])
    match random.choice(("mv", "mv", "rm", "ln", "chmod", "sed", "sed", "append", "git", "git", "folder", "rare")):
        case "mv":
            return Command(f"{room}mv {file} {target}", may_move=True, source=file)
        case "rm":
            return Command(f"rm {file}")
        case "ln" if random.random() < 0.5:
            return Command(f"{room}ln -f {file} {target}", may_move=True, source=file)
        case "ln":
            return Command(f"{room}ln -sf {'../' * target.count('/')}{file} {target}")
        case "chmod":
            return Command(f"chmod {random.choice(('600', '644', '755', '640'))} {file}")
        case "sed":
            script = random.choice((f"s/{line}/{new_line}/", f"/{line}/a {new_line}", f"/{line}/d"))
            return Command(f"sed -i '{script}' {file}", writes=True)
        case "append":
            return Command(f"echo {new_line} >> {file}", writes=True)
        case "git":
            return Command(random.choice(_GIT), writes=True, may_move=True)
        case "folder":
            choices = ("git mv src lib", "mv -T src lib", "mv -T lib src", "rm -r src", "chmod 700 src", "mkdir lib")
            return Command(random.choice(choices), may_move=True)
    other = random.choice(files_in(tree) or ["b.txt"])
    rare = (
        f"mv {file} swap; mv {other} {file}; mv swap {other}",
        f"{room}mv {shlex.quote(str(outside / 'report.txt'))} {target}",
    )
    return Command(random.choice(rare), may_move=True)
