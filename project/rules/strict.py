"""The strict reading of a command line, for allow rules: it does only what its words say, or it is not read at all."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from acptree.project.rules.programs import COMPOUND
from acptree.project.rules.rule import Words
from acptree.project.rules.shell import Command, Redirection, Unclear, Word, commands_in

# Ordinary characters, and quotes with nothing to expand. `$?` is always a number.
_WORD = re.compile(
    r"""(?:[\w@%+=:,./~^*?\[\]\x80-\U0010ffff-]|\$\?|'[^']*'|"(?:[^"$`\\]|\\.|\$\?)*"|\\\n)+""", re.DOTALL
)
_ASSIGNMENT = re.compile(r"\w+\+?=")
# A message as models write it, which is no more than a text in quotes.
_MESSAGE = re.compile(r"""(?:-\w+|--[\w-]+=)?"\$\(cat <<(?: ?)(['"])(\w+)\1\n((?:(?!\2).*\n)*)\2\n[ \t]*\)\"""")
_PAIRED_PARENTHESES = re.compile(r"""(?<!\\)\([^()'"`\\#\n]*\)""")
_HARMLESS_REDIRECTION = re.compile(r"[12]?>&[12]|(?:[12&]?>>?|<)/dev/null")
_JOINS = ("", "&&", "||", "|", "|&", ";", "&", "\n")


class Plain(NamedTuple):
    before: str  # the operator that comes before it, if any
    words: Words


def plain_commands(line: str) -> list[Plain] | None:
    """Return each command of a list or pipeline, or None if the line does anything else, or might."""
    try:
        commands = [each for each in commands_in(line) if not each.nested]
    except Unclear:
        return None
    last = commands[-1]
    if last.before in (";", "&", "\n") and not last.words and not last.redirections:
        commands.pop()
    if not all(map(_is_plain, commands)):
        return None
    messages = sum(bool(_MESSAGE.fullmatch(word.typed)) for each in commands for word in each.words)
    # The bash of macOS finds the end of a substitution by counting parentheses, even those in a here-document.
    if messages and _PAIRED_PARENTHESES.sub("", line).count(")") != 1:
        return None
    return [Plain(each.before, tuple(map(_value, each.words))) for each in commands]


def _is_plain(command: Command) -> bool:
    if command.before not in _JOINS or not command.words:
        return False
    program = command.words[0]
    if program.expands or program.text in COMPOUND or _ASSIGNMENT.match(program.text):
        return False
    if not all(_WORD.fullmatch(word.typed) or _MESSAGE.fullmatch(word.typed) for word in command.words):
        return False
    return all(_is_harmless(each, command.words) for each in command.redirections)


def _is_harmless(redirection: Redirection, words: list[Word]) -> bool:
    target = redirection.target
    if redirection.operator in ("<<", "<<-"):
        # Any other program might run its input.
        return target.typed[0] in "'\"\\" and [word.text for word in words[:2]] == ["git", "commit"]
    # To a POSIX shell, the words after `&>` are another command.
    if redirection.operator.startswith("&") and redirection.after < len(words):
        return False
    return bool(_HARMLESS_REDIRECTION.fullmatch(redirection.operator + target.typed))


def _value(word: Word) -> str:
    message = _MESSAGE.fullmatch(word.typed)
    if message:
        return word.text.replace("${}", message[3].rstrip("\n"))
    return word.text.replace("${?}", "$?")


def without_moves_within(commands: list[Plain], start: str, roots: Sequence[str]) -> tuple[list[Words], set[str]]:
    """Return the commands less each `cd` that is sure to stay within the `roots`, and the folders that those reach."""
    rest = []
    entered: set[str] = set()
    visited = {start}
    possible = {start}  # where the shell may be, since a `cd` can fail or be skipped
    for before, words in commands:
        if before != "&&":
            possible = set(visited)
        reached = _reached(words, possible)
        if reached and all(_is_within(folder, roots) for folder in reached):
            entered |= reached
        else:
            rest.append(words)
        visited |= reached
        if reached:
            possible = possible | reached if before in ("||", "|", "|&") else reached
    return rest, entered


def _reached(words: Words, folders: set[str]) -> set[str]:
    """Return where a command leads from any of the folders, if it is a `cd` whose argument is a path as it stands."""
    if len(words) != 2 or words[0] != "cd" or len(folders) > 100 or re.search(r"^[-~]|^$|[*?\[$]|[=:]~", words[1]):
        return set()
    target = words[1]
    if os.environ.get("CDPATH") and not re.match(r"/|\.\.?(/|$)", target):
        return set()
    # Bash tidies `link/..` away, and follows the link if that leads nowhere.
    paths = [os.path.join(folder, target) for folder in folders]
    return {*map(os.path.normpath, paths), *map(os.path.realpath, paths)}


def _is_within(folder: str, roots: Sequence[str]) -> bool:
    real = os.path.join(os.path.realpath(folder), "")
    return os.path.isdir(real) and any(real.startswith(os.path.join(root, "")) for root in roots)
