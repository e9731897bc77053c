"""JSON with comments and trailing commas, as in Zed's settings. An edit touches nothing but its own place."""

import json
import re
from typing import Any

import attrs

_BLANK = re.compile(r"(?:[ \t\r\n\ufeff]+|//[^\r\n]*|/\*.*?\*/)*", re.DOTALL)
_SCALAR = json.JSONDecoder().raw_decode


class Unreadable(ValueError):
    pass


@attrs.frozen
class Node:
    value: Any
    start: int
    end: int
    members: dict[str, "Node"] = attrs.Factory(dict)
    last_member_end: int | None = None


def _skip(text: str, at: int) -> int:
    blank = _BLANK.match(text, at)
    return blank.end() if blank else at


def _unexpected(text: str, at: int, wanted: str) -> Unreadable:
    line = text.count("\n", 0, at) + 1
    column = at - text.rfind("\n", 0, at)
    return Unreadable(f"line {line}, column {column}: expected {wanted}, found {text[at : at + 12] or 'the end'!r}")


def parse(text: str) -> Node | None:
    """Parse JSON with comments. A file that holds only blanks and comments gives None."""
    start = _skip(text, 0)
    if start == len(text):
        return None
    try:
        root = _value(text, start)
    except RecursionError:
        raise Unreadable("it is nested too deeply") from None
    end = _skip(text, root.end)
    if end != len(text):
        raise _unexpected(text, end, "the end of the file")
    return root


def _value(text: str, start: int) -> Node:
    closer = {"{": "}", "[": "]"}.get(text[start : start + 1])
    if closer is None:
        try:
            value, end = _SCALAR(text, start)
        except ValueError:
            raise _unexpected(text, start, "a value") from None
        return Node(value, start, end)
    members: dict[str, Node] = {}
    items: list[Node] = []
    at = _skip(text, start + 1)
    while not text.startswith(closer, at):
        if closer == "}":
            if not text.startswith('"', at):
                raise _unexpected(text, at, "a name in double quotes")
            key = _value(text, at)
            at = _skip(text, key.end)
            if not text.startswith(":", at):
                raise _unexpected(text, at, "a colon")
            at = _skip(text, at + 1)
        items.append(_value(text, at))
        if closer == "}":
            members[key.value] = items[-1]
        at = _skip(text, items[-1].end)
        if text.startswith(",", at):
            at = _skip(text, at + 1)
        elif not text.startswith(closer, at):
            raise _unexpected(text, at, f"a comma or {closer}")
    value = {name: node.value for name, node in members.items()} if closer == "}" else [node.value for node in items]
    return Node(value, start, at + 1, members, items[-1].end if items else None)


def put(text: str, path: tuple[str, ...], value: Any) -> str:
    """Return `text` with the value at `path` set, in the file's own indentation and line ends."""
    newline = "\r\n" if "\r\n" in text else "\n"
    node = parse(text)
    if node is None:
        return put(f"{text}{newline if text.strip() and text[-1] != chr(10) else ''}{{}}{newline}", path, value)
    indented = re.search(r'(?m)^([ \t]+)"', text)
    step = indented[1] if indented else "  "

    def written(item: Any, depth: int) -> str:
        return json.dumps(item, indent=step, ensure_ascii=False).replace("\n", newline + step * depth)

    for depth, name in enumerate(path):
        if node.value is None and depth:
            return put(text[: node.start] + "{}" + text[node.end :], path, value)
        if not isinstance(node.value, dict):
            raise Unreadable(f"{'.'.join(path[:depth]) or 'the whole'} is not an object")
        if name not in node.members:
            for inner in reversed(path[depth + 1 :]):
                value = {inner: value}
            member = f"{newline}{step * (depth + 1)}{written(name, 0)}: {written(value, depth + 1)}"
            return _append(text, node, member, newline + step * depth)
        node = node.members[name]
    return text[: node.start] + written(value, len(path)) + text[node.end :]


def _append(text: str, parent: Node, member: str, closing_indent: str) -> str:
    # After any comment that follows the last member, so that the comment stays with what it is about.
    place = len(text[: parent.end - 1].rstrip(" \t\r\n"))
    before = text[:place]
    after = text[place:]
    if "\n" not in text[place : parent.end]:
        after = closing_indent + after.lstrip(" \t")
    last = parent.last_member_end
    if last is None:
        return before + member + after
    if text.startswith(",", _skip(text, last)):
        return f"{before}{member},{after}"
    return f"{before[:last]},{before[last:]}{member}{after}"
