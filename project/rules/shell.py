"""The commands in a line of shell, read in two ways: strictly to allow it, and generously to deny it."""

import re
import shlex
from collections.abc import Iterator
from itertools import pairwise

from tree_sitter import Node

from acptree.project.shell_grammar import parse, text_of

Words = tuple[str, ...]

# Programs that run the command which their arguments name, and those that run their arguments as shell.
WRAPPERS = {"sudo", "doas", "env", "command", "builtin", "exec", "time", "nice", "nohup", "setsid", "stdbuf", "timeout"}
WRAPPERS |= {"xargs", "find", "watch", "coproc"}
SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "eval"}
DEEPEST = 4
# A longer line is no simple command, and could keep the parser busy.
LONGEST = 20_000

# The grammar is not the shell's own, and the two disagree about backslashes, `#`, braces and odd spaces. So a word
# must also have a spelling about which there is no doubt: ordinary characters, and quotes with nothing to expand.
_WORD = re.compile(rb"""(?:[\w@%+=:,./~^*?\[\]\x80-\xff-]|'[^'\0]*'|"(?:[^"$`\\\0]|\\[^$`\n\0])*")+""")
_HARMLESS_REDIRECTION = re.compile(rb"[12]?>&[12]|(?:[12]?>>?|<) ?/dev/null")
_JOINS = {"program", "list", "pipeline", "redirected_statement"}
_OPERATORS = {"&&", "||", "|", ";", "&"}
_ARGUMENTS = {"command_name", "word", "number", "string", "raw_string", "concatenation"}


class _NotPlain(Exception):
    pass


def plain_commands(line: str) -> list[Words] | None:
    """Return each command of a list or pipeline, or None if the line does anything else, or might."""
    source = line.encode(errors="replace")
    root = parse(source) if len(source) <= LONGEST else None
    if root is None or root.has_error:
        return None
    try:
        if source[: root.start_byte].strip(b" \t\n") or source[root.end_byte :].strip(b" \t\n"):
            raise _NotPlain
        return list(_plain(root, source)) or None
    except (_NotPlain, RecursionError):
        return None


def _plain(node: Node, source: bytes) -> Iterator[Words]:
    text = source[node.start_byte : node.end_byte]
    children = node.children
    one_line = node.type in ("command", "redirected_statement")
    # What the parser has skipped must be what the shell skips.
    edges = [node.start_byte, *(at for child in children for at in (child.start_byte, child.end_byte)), node.end_byte]
    gaps = [source[start:end] for start, end in list(pairwise(edges))[::2]]
    blanks = b" \t" if one_line else b" \t\n"
    has_skipped_text = any(gap.strip(blanks) for gap in gaps)
    has_touching_words = one_line and not all(gaps[1:-1])
    if (has_skipped_text or has_touching_words) and (node.type == "command" or node.type in _JOINS):
        raise _NotPlain
    if node.type == "command":
        words = [source[child.start_byte : child.end_byte] for child in children]
        if not all(child.type in _ARGUMENTS for child in children) or not all(map(_WORD.fullmatch, words)):
            raise _NotPlain
        yield tuple(_unquoted(word.decode()) for word in words)
    elif node.type in _JOINS:
        for child in children:
            yield from _plain(child, source)
    elif node.type == "file_redirect":
        if not _HARMLESS_REDIRECTION.fullmatch(text) or source[node.end_byte : node.end_byte + 1] not in b" \t\n;&|":
            raise _NotPlain
    elif node.type not in _OPERATORS:
        raise _NotPlain


def _unquoted(word: str) -> str:
    if not re.search(r"""['"\\]""", word):
        return word
    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word


def possible_commands(line: str, depth: int = 0) -> Iterator[Words]:
    """Yield each command that the line can be seen to run, however deep, with its program by its bare name."""
    line = line.replace("\\\n", "")
    source = line.encode(errors="replace")
    root = parse(source) if len(source) <= LONGEST else None
    if root is None or root.has_error or depth == DEEPEST:
        yield from _from_each_word(tuple(re.findall(r"[^\s;&|(){}<>`'\"$]+", line)))
        return
    pending = [root]
    for node in pending:
        pending += node.children
        if node.type not in ("command", "declaration_command", "unset_command"):
            continue
        parts = [each for each in node.children if each.type not in ("variable_assignment", "file_redirect")]
        # The grammar takes the words after a redirection for further files.
        if node.parent and node.parent.type == "redirected_statement":
            for sibling in node.parent.children:
                parts += sibling.children_by_field_name("destination")[1:]
        words = tuple(_unquoted(text_of(each, source)) for each in parts)
        if not words:
            continue
        program = bare(words[0])
        commands = _from_each_word(words) if program in WRAPPERS else [(program, *words[1:])]
        for command in commands:
            yield command
            if command[0] in SHELLS:
                scripts = [" ".join(command[1:])] if command[0] == "eval" else command[1:]
                for script in scripts:
                    yield from possible_commands(script, depth + 1)


def _from_each_word(words: Words) -> Iterator[Words]:
    # No rule is this long, and the cut keeps the work linear.
    return ((bare(word), *words[at + 1 : at + 32]) for at, word in enumerate(words))


def bare(program: str) -> str:
    return re.split(r"[/\\]", program)[-1].removesuffix(".exe")
