"""Split a line of bash into its simple commands, or say that it cannot be done with certainty.

A general grammar guesses where it differs from bash, and does not say so. This follows bash's own rules for quotes,
comments, substitutions and here-documents, and raises `Unclear` at whatever has other rules. It knows nothing of
compound commands: `if` and `do` are words like any other, and a parenthesis only ends a command.
"""

import re

from attrs import Factory, define, frozen

DEEPEST = 20

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_OPERATOR = re.compile(r"&&|\|\||\|&|;;&?|;&|[|&;()\n]")
_REDIRECTION = re.compile(r"(?:\d*|\{\w+\})(?:<<<|<<-?|<[&>]|>[>&|]|[<>](?!\())|&>>?")
_ORDINARY = re.compile(r"""[^ \t\n|&;()<>'"\\$`]+""")
_ORDINARY_IN_QUOTES = re.compile(r'[^"\\$`]+')
_SINGLE_QUOTES = re.compile(r"'([^']*)'")
_C_QUOTES = re.compile(r"\$'((?:[^'\\]|\\.)*)'", re.DOTALL)
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*)`", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*|[\d?$!#@*-])|\{(\w+)\})", re.ASCII)
_SIMPLE_EXPANSION = re.compile(r"\$\{[\w#%/.,^*@\[\]]+\}|\$\(\([\w +*/%$-]*\)\)")
_DELIMITER = re.compile(r"""\\?[\w.-]+|'[\w. -]+'|"[\w. -]+\"""")
# A NUL, or a continuation in the middle of an operator or an expansion.
_TORN = re.compile(r"\0|\$\w*\\\n\S|[<>&|;(]\\\n[<>&|;(\\-]|[\d}]\\\n[<>\\]")
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{1,4})|([0-7]{1,3})|(.))", re.DOTALL)


class Unclear(Exception):
    """Bash might read the line in another way than we would."""


@frozen
class Word:
    typed: str
    text: str  # without its quotes. A variable stands as `${name}`, and any other expansion as `${}`.

    @property
    def expands(self) -> bool:
        return "${" in self.text


@define
class Redirection:
    operator: str  # with its descriptor, as in `2>`
    target: Word  # for a here-document, its delimiter as typed and its body as the text
    after: int  # how many of the command's words come before it

    @property
    def gives_text(self) -> bool:
        return "<<" in self.operator


@define
class Command:
    """A simple command. It has no words if two operators follow each other."""

    before: str  # the operator that comes before it, if any
    nested: bool  # it is in a substitution
    words: list[Word] = Factory(list)
    redirections: list[Redirection] = Factory(list)


def commands_in(line: str) -> list[Command]:
    """Return every command of a line, also those in its substitutions. Raises `Unclear`."""
    if _TORN.search(line):
        raise Unclear
    found: list[Command] = []
    _Reader(line, found, 0).read_commands()
    return found


def unescaped(text: str) -> str:
    """Return text with its escapes read roughly as `$'…'` and `printf` read them."""

    def character(escape: re.Match[str]) -> str:
        byte, point, octal, letter = escape.groups()
        if letter:
            return {"n": "\n", "t": "\t"}.get(letter, letter)
        return chr(int(octal, 8) if octal else int(byte or point, 16))

    return _ESCAPE.sub(character, text)


@define
class _Reader:
    source: str
    found: list[Command]
    depth: int
    at: int = 0
    awaiting_body: list[Redirection] = Factory(list)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self.source, self.at)
        if match:
            self.at = match.end()
        return match

    def _require(self, pattern: re.Pattern[str]) -> re.Match[str]:
        match = self._take(pattern)
        if not match:
            raise Unclear
        return match

    def _sees(self, *texts: str) -> bool:
        return self.source.startswith(texts, self.at)

    def _inner(self, source: str, at: int = 0) -> "_Reader":
        if self.depth == DEEPEST:
            raise Unclear
        return _Reader(source, self.found, self.depth + 1, at)

    # Commands

    def read_commands(self, *, until_parenthesis: bool = False) -> None:
        command = self._begin("")
        open_parentheses = 0
        while self._take(_BLANKS) and self.at < len(self.source):
            if self._sees("(("):
                raise Unclear
            if _REDIRECTION.match(self.source, self.at):
                command.redirections.append(self._redirection(len(command.words)))
                continue
            operator = self._take(_OPERATOR)
            if not operator:
                command.words.append(self._command_word(command, in_parentheses=until_parenthesis))
                continue
            open_parentheses += {"(": 1, ")": -1}.get(operator[0], 0)
            if until_parenthesis and open_parentheses < 0 and not self.awaiting_body:
                return
            if operator[0] == "\n":
                self._read_bodies(in_parentheses=until_parenthesis)
            # A list or a pipeline goes on over new lines.
            if operator[0] != "\n" or command.words or command.redirections:
                command = self._begin(operator[0])
            if until_parenthesis and open_parentheses < 0:
                raise Unclear
        if until_parenthesis or self.awaiting_body:
            raise Unclear

    def _begin(self, before: str) -> Command:
        command = Command(before, nested=self.depth > 0)
        self.found.append(command)
        return command

    def _command_word(self, command: Command, *, in_parentheses: bool) -> Word:
        word = self._word()
        # Each of these begins text with rules of its own: an array, a pattern, an index, or a `)` without a `(`.
        opens_list = self._sees("(") and not self._sees("()")
        opens_index = re.match(r"\w+\[", word.text) and ("]" not in word.text or not command.words)
        if opens_list or opens_index or word.text == "=~" or (in_parentheses and word.text == "case"):
            raise Unclear
        return word

    def _redirection(self, after: int) -> Redirection:
        operator = self._require(_REDIRECTION)[0]
        self._take(_BLANKS)
        # Bash ends the word at this dash, whatever follows it.
        if operator.endswith("&") and self._sees("-"):
            self.at += 1
            return Redirection(operator, Word("-", "-"), after)
        redirection = Redirection(operator, self._word(), after)
        # Bash expands the word after `>&` twice, so quotes do not keep a substitution from running.
        if operator.endswith("&") and re.search(r"[$`(]", redirection.target.text):
            raise Unclear
        if redirection.gives_text and not operator.endswith("<<<"):
            if not _DELIMITER.fullmatch(redirection.target.typed):
                raise Unclear
            self.awaiting_body.append(redirection)
        return redirection

    def _read_bodies(self, *, in_parentheses: bool) -> None:
        for redirection in self.awaiting_body:
            delimiter = redirection.target
            tabs = r"\t*" if redirection.operator.endswith("-") else ""
            # In a substitution, bash can also end the body at a line that only begins with the delimiter.
            rest = ".*" if in_parentheses else ""
            last_line = re.compile(f"^{tabs}{re.escape(delimiter.text)}({rest})$\n?", re.MULTILINE)
            end = last_line.search(self.source, self.at)
            if not end or end[1]:
                raise Unclear
            body = self.source[self.at : end.start()]
            self.at = end.end()
            if delimiter.typed == delimiter.text:
                if "\\\n" in body:  # A continuation can make a delimiter, or unmake one.
                    raise Unclear
                body = self._inner(body)._expanding_text(closer="")
            redirection.target = Word(delimiter.typed, body)
        self.awaiting_body.clear()

    # Words

    def _word(self) -> Word:
        start = self.at
        parts = []
        while self.at < len(self.source) and (self.source[self.at] not in " \t\n|&;()<>" or self._sees("<(", ">(")):
            parts.append(self._part_of_word())
        if not parts:
            raise Unclear
        return Word(self.source[start : self.at], "".join(parts))

    def _part_of_word(self) -> str:
        if self._sees("'"):
            return self._require(_SINGLE_QUOTES)[1]
        if self._sees("$'"):
            return unescaped(self._require(_C_QUOTES)[1])
        if self._sees('"', '$"'):
            self.at = self.source.index('"', self.at) + 1
            return self._expanding_text(closer='"')
        if self._sees("\\"):
            self.at += 2
            return self.source[self.at - 1 : self.at].strip("\n")
        if self._sees("<(", ">("):
            return self._substitution()
        if self._sees("$", "`"):
            return self._expansion(escapable="")
        return self._require(_ORDINARY)[0]

    def _expanding_text(self, closer: str) -> str:
        """Read the rest of a text in double quotes, or with no `closer` the whole body of a here-document."""
        parts: list[str] = []
        while self.at < len(self.source):
            if closer and self._sees(closer):
                self.at += 1
                return "".join(parts)
            if self._sees("\\$", "\\`", "\\\\", "\\\n", '\\"'):
                self.at += 2
                parts.append(self.source[self.at - 1].strip("\n"))
            elif self._sees("\\", '"'):
                self.at += 1
                parts.append(self.source[self.at - 1])
            elif self._sees("$", "`"):
                parts.append(self._expansion(escapable=closer))
            else:
                parts.append(self._require(_ORDINARY_IN_QUOTES)[0])
        if closer:
            raise Unclear
        return "".join(parts)

    def _expansion(self, escapable: str) -> str:
        if self._sees("`"):
            script = re.sub(rf"\\([$`\\{escapable}])", r"\1", self._require(_BACKTICKS)[1].replace("\\\n", ""))
            self._inner(script).read_commands()
            return "${}"
        variable = self._take(_VARIABLE)
        if variable:
            return f"${{{variable[1] or variable[2]}}}"
        if self._take(_SIMPLE_EXPANSION):
            return "${}"
        if self._sees("$("):
            return self._substitution()
        if self._sees("${", "$["):
            raise Unclear
        self.at += 1
        return "$"

    def _substitution(self) -> str:
        inner = self._inner(self.source, self.at + 2)
        if inner._sees("("):
            raise Unclear
        inner.read_commands(until_parenthesis=True)
        self.at = inner.at
        return "${}"
