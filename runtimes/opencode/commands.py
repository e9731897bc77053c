"""What OpenCode runs and reads as it fills in a prompt. It has no hook before either."""

import os
import re

from acptree.protocol.jsonrpc.framing import Json

_SHELL_LINE = re.compile(r"!`([^`]+)`")
_MENTION = re.compile(r"(?<![A-Za-z0-9_`])@(\.?[^\s`,.]*(?:\.[^\s`,.]+)*)")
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


def filled_in(template: str, arguments: str) -> str:
    """Return a command's text with its arguments, which can change or add a shell line or a mention."""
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
    return text


def shell_lines(text: str) -> list[str]:
    return _SHELL_LINE.findall(text)


def mentioned_paths(text: str, worktree: str) -> list[str]:
    """Return the paths that OpenCode attaches for each `@PATH` in a command or in a subagent's prompt."""
    paths = (
        os.path.join(worktree, os.path.expanduser(name)) for name in _MENTION.findall(text) if name and "\0" not in name
    )
    return list(filter(os.path.exists, map(os.path.normpath, paths)))
