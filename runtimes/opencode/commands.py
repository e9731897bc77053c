"""The shell lines that OpenCode runs as it fills in a slash command. It has no hook before them."""

import re

from acptree.protocol.jsonrpc.framing import Json

_SHELL_LINE = re.compile(r"!`([^`]+)`")
_WORD = re.compile(r"""\[Image\s+[0-9]+\]|"[^"]*"|'[^']*'|[^\s"']+""", re.IGNORECASE)
_NUMBERED = re.compile(r"\$([0-9]+)")
_DOLLAR_PATTERN = re.compile(r"\$[$&`']")


def typed_command(prompt: list[Json]) -> tuple[str, str] | None:
    """Return the name and the arguments of the command that OpenCode finds in the blocks of a prompt."""
    text = "".join(map(_text_of, prompt)).replace("\ufeff", " ").strip()  # To JavaScript, that is white space.
    if not text.startswith("/"):
        return None
    name, *words = re.split(r"\s+", text[1:])
    return name, " ".join(words)


def _text_of(block: Json) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "resource", "resource": {"uri": str(uri), "text": str(text)}}:
            return f"[{uri}]\n{text}"
    return ""


def shell_lines(template: str, arguments: str) -> list[str]:
    """Return the lines that a command runs. Its arguments are filled in first, so they can change or add one."""
    words = [re.sub(r"""^["']|["']$""", "", word) for word in _WORD.findall(arguments)]
    last = max(map(int, _NUMBERED.findall(template)), default=None)

    def numbered(found: re.Match[str]) -> str:
        number = int(found[1])
        if number == last:
            return " ".join(words[number - 1 :])
        if number == 0:
            return "undefined"
        return words[number - 1] if number <= len(words) else ""

    def everything(found: re.Match[str]) -> str:
        # JavaScript's `replaceAll` gives these a meaning in the replacement.
        before = found.string[: found.start()]
        after = found.string[found.end() :]
        meanings = {"$$": "$", "$&": found[0], "$`": before, "$'": after}
        return _DOLLAR_PATTERN.sub(lambda pattern: meanings[pattern[0]], arguments)

    text = re.sub(r"\$ARGUMENTS", everything, _NUMBERED.sub(numbered, template))
    if last is None and "$ARGUMENTS" not in template:
        text += f"\n\n{arguments}"
    return _SHELL_LINE.findall(text)
