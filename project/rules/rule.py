"""A permission rule as a person writes it. Standard library only."""

import argparse
from typing import NamedTuple

KINDS = ("run", "edit", "read", "tool", "host")
END = " $"  # after the words of a `run` rule, it says that no others may follow

Words = tuple[str, ...]


class Rule(NamedTuple):
    kind: str
    pattern: str

    def __str__(self) -> str:
        return f"{self.kind}:{self.pattern}"

    @property
    def is_exact(self) -> bool:
        """Whether this is a `run` rule that allows no further words."""
        return self.kind == "run" and self.pattern.endswith(END)

    @property
    def words(self) -> Words:
        """The words of a `run` rule."""
        import shlex

        return tuple(shlex.split(self.pattern.removesuffix(END)))


def rule(text: str) -> Rule:
    kind, _, pattern = text.partition(":")
    found = Rule(kind.strip().lower(), pattern.strip())
    if found.kind not in KINDS or not found.pattern:
        raise argparse.ArgumentTypeError(f"{text!r} is not run:WORDS, edit:GLOB, read:GLOB, tool:GLOB or host:NAME")
    if found.kind == "host":
        from acptree.project.rules.hosts import HostPattern

        return found._replace(pattern=str(HostPattern.read(found.pattern)))
    if found.kind == "run":
        try:
            words = found.words
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{text!r} has no whole words: {error}") from None
        # Such a rule would never match, and as a deny rule that must not go unnoticed.
        if found.pattern.endswith("*") or not words[0] or {"&&", "||", "|", ";"} & set(found.pattern.split()):
            raise argparse.ArgumentTypeError(f"{text!r} must be the first words of one command, with no * at the end")
    return found
