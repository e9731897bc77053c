"""The shell lines that surely do nothing but read, for an agent that has no other tools to read with."""

import re
import shlex

# Only words that every shell reads alike: nothing is expanded, redirected or substituted.
_WORD = r"""(?:[\w./:=,@+-]|'[^'\n]*(?<!\\)'|"[^"$`\\!\n]*")+"""
_COMMAND = re.compile(rf"{_WORD}(?: +{_WORD})*")
_LINE = re.compile(rf"{_COMMAND.pattern}(?: *(?:\||&&|;) *{_COMMAND.pattern})*")
_PLAIN = frozenset({"cat", "grep", "head", "ls", "nl", "pwd", "tail", "wc"})
# The options with which these run another program or write a file.
_ACTING = {"rg": re.compile(r"--(pre|hostname-bin)"), "find": re.compile(r"-(exec|ok|delete|fprint|fls)")}
_PRINT_LINES = re.compile(r"\d+(,(\d+|\$))?p")


def only_reads(line: str) -> bool:
    if not _LINE.fullmatch(line.strip()):
        return False
    return all(_reads(shlex.split(command)) for command in _COMMAND.findall(line))


def _reads(words: list[str]) -> bool:
    match words:
        case ["sed", "-n", script, *files]:
            return bool(_PRINT_LINES.fullmatch(script)) and not any(file.startswith("-") for file in files)
        case [program, *arguments] if program in _ACTING:
            return not any(map(_ACTING[program].match, arguments))
    return words[0] in _PLAIN
