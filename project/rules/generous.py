"""The generous reading of a command line, for deny rules: all that it may run, and every file that it names.

Any program may run its arguments or its input, unless it is known not to. Where the line cannot be split with
certainty, or it runs text that it makes itself, all of its words count, wherever they stand.
"""

import re
from itertools import dropwhile, pairwise
from typing import NamedTuple

from attrs import Factory, define

from acptree.project.rules import programs
from acptree.project.rules.programs import bare
from acptree.project.rules.rule import Words
from acptree.project.rules.shell import Command, Redirection, Unclear, Word, commands_in, unescaped

DEEPEST = 4
MOST_VALUES = 64  # for one word

_ASSIGNMENT = re.compile(r"(\w+)\+?=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$\{([^{}]?|\w+)\}")
_BRACES = re.compile(r"\{([^{}\s,]*,[^{}\s]*)\}")
_MESSAGE_OPTION = re.compile(r"-[a-z]*m|--(?:message|title|body|notes|description|grep)")
_RUNNING_OPTION = re.compile(r"--(?:pre|compress-program)\b")
_SCRIPT = re.compile(r"""[\s;&|()<>`'"\\]""")
_SEPARATORS = re.compile(r"""[\s\0;&|(){}<>\[\]`$=,!'"]+|:[-+?]?""")
# Backticks, variables and substitutions. Each may turn into nothing, and so join the text around it.
_EXPANSIONS = [
    re.compile(each) for each in (r"`[^`]*`", r"\$(?:\w+|\{\w+\}|[@*])", r"\$\{[^{}]*\}", r"[$<>]\([^()]*\)")
]
_QUOTED = re.compile(r"""'([^'\n]*)'|"([^"\n]*)\"""")


class Run(NamedTuple):
    """The words of a command."""

    words: Words
    wraps: bool  # any of them may be a program, and not only the first


class Named(NamedTuple):
    """A word that may be a path."""

    text: str
    may_change: bool
    is_path: bool = False  # it is one even if no such file exists


@define
class Reading:
    runs: list[Run] = Factory(list)
    loose: set[str] = Factory(set)  # words that may belong together in any order
    named: set[Named] = Factory(set)
    folders: list[str] = Factory(list)  # the arguments of each `cd`


def read_generously(line: str, *, is_bash: bool) -> Reading:
    reader = _Reader()
    reader.read(line, 0)
    if reader.runs_own_text or not is_bash:
        reader.fall_back_on_words(line, 0)
        reader.fall_back_on_words("\n".join(reader.texts), 1)
    return reader.reading


def _loose_words(text: str) -> set[str]:
    """Return every word that a shell might find in a text, whichever of its quotes and escapes count."""
    joined = text.replace("\\\n", "")
    spellings = {text, joined, unescaped(joined), joined.replace("`", "")}
    for expansion in _EXPANSIONS:
        spellings |= {expansion.sub("", each) for each in spellings}
    spellings |= {re.sub(r"""\$?['"]|\\|&-""", "", each) for each in spellings}
    spellings |= {_BRACES.sub(choice, each) for each in spellings for choice in (_first_choice, _last_choice)}
    chunks = {chunk for each in spellings for chunk in each.split()}
    return set(pieces(" ".join(chunks)))


def _first_choice(braces: re.Match[str]) -> str:
    return braces[1].partition(",")[0]


def _last_choice(braces: re.Match[str]) -> str:
    return braces[1].rpartition(",")[2]


def pieces(text: str) -> list[str]:
    return [piece for piece in _SEPARATORS.split(text) if piece]


@define
class _Reader:
    reading: Reading = Factory(Reading)
    runs_own_text: bool = False
    texts: set[str] = Factory(set)  # of every word and here-document so far
    _variables: dict[str, list[str]] = Factory(lambda: {"HOME": ["~"], "PWD": ["."]})
    _scripts: set[str] = Factory(set)
    _written: set[str] = Factory(set)
    _prints: bool = False

    def fall_back_on_words(self, text: str, depth: int) -> None:
        words = _loose_words(re.sub(r"\$HOME/|\$\{HOME\}/", "~/", text))
        self.reading.loose |= words
        self.reading.folders += re.findall(r"""\b(?:cd|pushd)\s+['"]?([^\s;&|)'"]+)""", text)
        paths = words | {single or double for single, double in _QUOTED.findall(text)}
        self.reading.named |= {Named(each, may_change=True) for each in paths if not (depth and _is_star(each))}

    def read(self, script: str, depth: int) -> None:
        if script in self._scripts:
            return
        self._scripts.add(script)
        try:
            if depth > DEEPEST:
                raise Unclear
            commands = commands_in(script)
        except Unclear:
            self.fall_back_on_words(script, depth)
            return
        for command in commands:
            self._note(command)
        for command in commands:
            self._read_command(command, depth)

    def _note(self, command: Command) -> None:
        """Take in what a command leaves for the others: variables, files and output."""
        texts = [word.text for word in command.words]
        self.texts.update(texts, (each.target.text for each in command.redirections))
        for assignment in filter(None, map(_ASSIGNMENT.fullmatch, texts)):
            self._variables.setdefault(assignment[1], [""]).append(assignment[2])
        match list(dropwhile(programs.KEYWORDS.__contains__, texts)):
            case ["for", name, "in", *values]:
                self._variables.setdefault(name, [""]).extend(values)
            case ["tee", *files]:
                self._written.update(map(bare, files))
        for each in command.redirections:
            if ">" in each.operator and not _is_to_descriptor(each):
                self._written.update(map(bare, self._values(each.target)))
        self._written.discard("null")
        has_text = any(each.gives_text for each in command.redirections)
        if has_text or any(bare(text) in programs.PRINTERS for text in texts):
            self._prints = True

    def _values(self, word: Word) -> list[str]:
        """Return what a word may turn into, as far as the line itself shows."""
        values = [word.text]
        for use in list(_VARIABLE.finditer(word.text))[:MOST_VALUES]:
            choices = self._variables.get(use[1], [""])[:MOST_VALUES]
            values = [value.replace(use[0], choice, 1) for value in values for choice in choices][:MOST_VALUES]
        for braces in list(_BRACES.finditer(values[0]))[:MOST_VALUES]:
            choices = braces[1].split(",")[:MOST_VALUES]
            values = [value.replace(braces[0], choice, 1) for value in values for choice in choices][:MOST_VALUES]
        if word.expands and '"' not in word.typed:
            return [part for value in values for part in value.split()]
        return values

    def _read_command(self, command: Command, depth: int) -> None:
        typed = list(dropwhile(lambda word: word.text in programs.KEYWORDS, command.words))
        own = list(dropwhile(lambda word: _ASSIGNMENT.match(word.typed), typed))
        assignments = [word.text for word in typed[: len(typed) - len(own)]]
        words = tuple(value for word in own for value in self._values(word))
        program = bare(words[0]) if words else ""
        is_inert = program in programs.INERT and not any(map(_RUNNING_OPTION.match, words))
        # A rule can have a variable too, as `run:rm -rf $HOME` does.
        unexpanded = tuple(_VARIABLE.sub(r"$\1", word.text) for word in own)
        self.reading.runs += [Run(each, wraps=not is_inert) for each in dict.fromkeys((words, unexpanded))]
        self.reading.named.update(Named(each, may_change=True) for each in assignments)
        self._name_redirections(command)
        self._name_arguments(command, program, words, depth)
        is_computed = bool(own) and bare(own[0].text) != program
        if is_computed or (not is_inert and self._may_run_own_text(command, program, own)):
            self.runs_own_text = True
        scripts = assignments if is_inert else [*assignments, *_scripts_given(command, program, words)]
        for script in filter(_SCRIPT.search, scripts):
            self.read(script, depth + 1)
            # As in `GIT_EDITOR='git push'`, `--exec='git push'` and `alias.p='!git push'`.
            self.read(re.sub(r"^(?:[\w.-]+=!?|!|-[A-Za-z])", "", script), depth + 1)

    def _may_run_own_text(self, command: Command, program: str, words: list[Word]) -> bool:
        """Return whether a command may run what another part of the line prints or writes."""
        if self._prints and any(self._holds_output(word) for word in words if '"' not in word.typed):
            return True
        if program in programs.FILTERS:
            return False
        given = words + [each.target for each in command.redirections if ">" not in each.operator]
        if any(bare(value) in self._written for word in given for value in self._values(word)):
            return True
        if self._prints and command.before in ("|", "|&"):
            return True
        names = [bare(word.text) for word in words]
        # Elsewhere than at the start, a dot is a folder.
        if program == "." or not programs.SHELLS.isdisjoint(set(names) - {"."}):
            has_no_script = names[-1] in programs.SHELLS or words[-1].text.startswith(("-", "/dev/"))
            return has_no_script or any(word.expands for word in given)
        has_substitution = any("${}" in word.text for word in given)
        return self._prints and has_substitution and programs.TAKE_MESSAGES.isdisjoint(names)

    def _holds_output(self, word: Word) -> bool:
        """Return whether a word has a substitution, or a variable that the line sets from one."""
        values = [value for name in _VARIABLE.findall(word.text) for value in self._variables.get(name, ())]
        return any("${}" in text for text in (word.text, *values))

    def _name_redirections(self, command: Command) -> None:
        for each in command.redirections:
            if not each.gives_text and not _is_to_descriptor(each):
                paths = self._values(each.target)
                self.reading.named.update(Named(path, ">" in each.operator, is_path=True) for path in paths)

    def _name_arguments(self, command: Command, program: str, words: Words, depth: int) -> None:
        if program in ("cd", "pushd"):
            self.reading.folders += words[1:] or ["~"]
        self.reading.folders += [folder for option, folder in pairwise(words) if option == "-C"]
        if program in programs.PRINTERS and not command.nested:
            return
        arguments = _without_messages(words)[1:]
        if depth and program not in programs.INERT | programs.DELETE:
            arguments = [each for each in arguments if not _is_star(each)]
        is_for_another_command = command.nested or program == "for" or "xargs" in self.texts
        may_change = is_for_another_command or program not in programs.READERS
        self.reading.named.update(Named(each, may_change, program in programs.WRITERS) for each in arguments)
        self.reading.named.update(Named(each, may_change=False) for each in words[:1] if "/" in each)


def _scripts_given(command: Command, program: str, words: Words) -> list[str]:
    """Return the texts that a command is given, and may run."""
    scripts = _without_messages(words)
    reads_message = program in programs.TAKE_MESSAGES and not {"-F", "--file", "--body-file"}.isdisjoint(words)
    if not reads_message:
        scripts += [each.target.text for each in command.redirections if each.gives_text]
    if "eval" in words:
        scripts.append(" ".join(words[words.index("eval") + 1 :]))
    return scripts


def _without_messages(words: Words) -> list[str]:
    """Return a command's words, less each sentence that it gives to an option such as the `-m` of `git commit`."""
    kept = []
    takes_messages = False
    for before, word in pairwise(("", *words)):
        option = word.partition("=")[0] if word.startswith("--") else before
        if not (takes_messages and " " in word and _MESSAGE_OPTION.fullmatch(option)):
            kept.append(word)
        if bare(word) in programs.TAKE_MESSAGES:
            takes_messages = True
    return kept


def _is_to_descriptor(redirection: Redirection) -> bool:
    return redirection.operator.endswith("&") and bool(re.fullmatch(r"\d+|-", redirection.target.text))


def _is_star(word: str) -> bool:
    """Return whether a word is only asterisks. In a text that may be Python or SQL, it does not mean every file."""
    return not word.strip("*")
