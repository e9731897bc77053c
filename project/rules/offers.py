"""The rule that "Always allow" offers for a command."""

import os
import re
import shlex
from argparse import ArgumentTypeError

from acptree.project.rules import programs
from acptree.project.rules.rule import END, Rule, Words, rule

_SUBCOMMAND = re.compile(r"[A-Za-z][\w:-]*")
_RISKY_PROGRAMS = programs.DELETE | programs.RUN_OTHERS | programs.USE_NETWORK


def rule_to_offer(words: Words, folder: str) -> Rule | None:
    """Return a rule for a command's program and subcommand, or for exactly this command if those say too little."""
    length = _telling_length(words, folder)
    pattern = shlex.join(words[:length]) if length else shlex.join(words) + END
    if "\n" in pattern:
        return None
    try:
        return rule(f"run:{pattern}")
    except ArgumentTypeError:
        return None


def is_mild(words: Words, folder: str) -> bool:
    """Return whether these words are no more than a program and its subcommand, of the kind that is offered."""
    return _telling_length(words, folder) == len(words)


def _telling_length(words: Words, folder: str) -> int | None:
    """Return how many words tell what a command does, or None if it may delete, run others or use the network."""
    program = _family(words[0])
    if program in ("python", "py", "pypy") and words[1:2] == ("-m",) and words[2:]:
        length = _telling_length(words[2:], folder)
        return 2 + length if length else None
    if program in _RISKY_PROGRAMS:
        return None
    if program in programs.INERT:
        return 1
    second = words[1] if words[1:] else ""
    if program == "git":
        return 2 if second in programs.MILD_IN_GIT else None
    if program in programs.RUN_SCRIPTS and second == "run" and words[2:]:
        return 3 if _is_mild_subcommand(words[2]) else None
    if program in programs.HAVE_SUBCOMMANDS:
        return 2 if _is_mild_subcommand(second) else None
    # A program that we do not know may be a wrapper, or have its subcommand after an option.
    if any(_SUBCOMMAND.fullmatch(word) and not _is_mild_subcommand(word) for word in words[1:]):
        return None
    return 2 if _SUBCOMMAND.fullmatch(second) and not os.path.lexists(os.path.join(folder, second)) else 1


def _is_mild_subcommand(word: str) -> bool:
    if word == "test":  # It is also a command of the shell.
        return True
    is_risky = _family(word) in _RISKY_PROGRAMS | programs.HAVE_SUBCOMMANDS | programs.RISKY_SUBCOMMANDS
    return bool(_SUBCOMMAND.fullmatch(word)) and not is_risky


def _family(program: str) -> str:
    """Return a program's name without its version or its variant, as in `python3.12` and `mkfs.ext4`."""
    return re.sub(r"(?<=[a-z])\d*(\..*)?$", "", programs.bare(program))
