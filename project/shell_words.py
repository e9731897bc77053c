"""A generous reading of a shell script: the words of each command that it may run, and where it runs it."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import attrs
from tree_sitter import Node

from acptree.project.shell_grammar import parse, text_of

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
_WRITING = {">", ">>", ">|", "&>", "&>>"}
_BRACES = re.compile(r"(?<!\$)\{([^{}\s,]*,[^{}\s]*)\}")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
# The grammar's time grows with the square of a line's length, so the middle of a very long one is left out.
_LONG_LINE = re.compile(r"^(.{3000}).+(.{1000})$", re.MULTILINE)
_MOST_VALUES = 200  # for one word, since each of its variables can have several values
_LONGEST_VALUE = 100_000
_DEEPEST = 100


class Command(NamedTuple):
    """A command of a script. A redirection comes as a command of its own, which has no words."""

    cwd: str
    words: list[str]
    outputs: list[str]


def commands(script: str, cwd: str, variables: Mapping[str, str]) -> Iterator[Command]:
    """Yield a script's commands in their order, whichever of them would really run."""
    shell = _Shell(cwd, {name: [value] for name, value in variables.items()}, b"")
    return shell.run(_LONG_LINE.sub(r"\1\2", script), 0)


@attrs.define
class _Shell:
    """The state of a shell, as far as the script itself shows it. A loop's variable has all of its values at once."""

    cwd: str
    variables: dict[str, list[str]]
    source: bytes
    earlier_cwd: str | None = None

    def run(self, script: str, depth: int) -> Iterator[Command]:
        """Read a script in a shell of its own."""
        source = script.encode(errors="replace")
        return _Shell(self.cwd, self.variables.copy(), source)._visit(parse(source), depth)

    def _visit(self, node: Node, depth: int) -> Iterator[Command]:
        shell = self
        match node.type:
            case "subshell" | "command_substitution":
                shell = attrs.evolve(self, variables=self.variables.copy())
            case "variable_assignment":
                self._assign(node, "name")
            case "for_statement":
                self._assign(node, "variable")
            case "file_redirect" if any(child.type in _WRITING for child in node.children):
                yield Command(self.cwd, [], self._values(node.children_by_field_name("destination")[:1]))
            case "command":
                yield from self._command(node, depth)
        if depth < _DEEPEST:
            for child in node.named_children:
                yield from shell._visit(child, depth + 1)

    def _assign(self, node: Node, field: str) -> None:
        name = node.child_by_field_name(field)
        if name:
            self.variables[text_of(name, self.source)] = self._values(node.children_by_field_name("value"))

    def _command(self, node: Node, depth: int) -> Iterator[Command]:
        words = self._values([*node.children_by_field_name("name"), *node.children_by_field_name("argument")])
        yield Command(self.cwd, words, [])
        match words:
            case ["cd", "-"] | ["popd"]:
                self._go_to(self.earlier_cwd or self.cwd)
            case ["cd" | "pushd", *_, folder]:
                self._go_to(folder)
            case ["cd"]:
                self._go_to(next(iter(self.variables.get("HOME", ())), self.cwd))
            case [*before, "-c" | "-lc" | "-ec", script] if _SHELLS.intersection(map(os.path.basename, before)):
                yield from self.run(script, depth + _DEEPEST // 4)

    def _go_to(self, folder: str) -> None:
        self.earlier_cwd = self.cwd
        self.cwd = os.path.join(self.cwd, folder)

    def _values(self, words: list[Node]) -> list[str]:
        return [value for word in words for value in self._expanded(text_of(word, self.source))]

    def _expanded(self, typed: str) -> list[str]:
        try:
            word = " ".join(shlex.split(re.sub(r"^~(?=/|$)", "$HOME", typed).replace("$(pwd)", "${PWD}")))
        except ValueError:
            word = typed
        known = {**self.variables, "PWD": [self.cwd]}
        values = [word]
        for braces in _BRACES.finditer(word):
            choices = braces[1].split(",")
            values = [value.replace(braces[0], choice, 1) for value in values for choice in choices][:_MOST_VALUES]
        for use in _VARIABLE.finditer(word):
            choices = known.get(use[1] or use[2], [use[0]])
            values = [value.replace(use[0], choice, 1) for value in values for choice in choices][:_MOST_VALUES]
        return [value for value in values if len(value) <= _LONGEST_VALUE]
