"""Writes the extension's `protocol.d.ts` from the classes in `runtimes/pi_rpc/messages.py`."""

import enum
import re
from pathlib import Path
from types import NoneType
from typing import Any, get_args, get_origin

import attrs

from acptree.runtimes.pi_rpc import messages

TARGET = Path(messages.__file__).with_name("extension") / "protocol.d.ts"
HEADER = "// Written by scripts/extension_types.py from messages.py, which explains each message. Do not edit it.\n"
SCALARS = {str: "string", bool: "boolean", int: "number", float: "number", NoneType: "null", Any: "any"}


def spelled(kind: Any, *, is_answer: bool) -> str:
    """Return a type in TypeScript. An answer has all its fields, and other messages may leave defaults out."""
    if kind in SCALARS:
        return SCALARS[kind]
    if attrs.has(kind):
        return object_type(fields_of(kind, is_answer=is_answer))
    if isinstance(kind, enum.EnumType):
        return kind.__name__
    members = [spelled(each, is_answer=is_answer) for each in get_args(kind) if each is not Ellipsis]
    if get_origin(kind) is tuple:
        return f"{members[0]}[]"
    if get_origin(kind) is dict:
        return f"Record<{members[0]}, {members[1]}>"
    return " | ".join(members)


def fields_of(kind: type, *, is_answer: bool) -> list[str]:
    if not attrs.has(kind):
        return []
    found = []
    for field in attrs.fields(kind):
        name = field.metadata.get("json") or re.sub("_(.)", lambda letter: letter[1].upper(), field.name)
        if field.default is not attrs.NOTHING and not is_answer:
            name += "?"
        found.append(f"{name}: {spelled(field.type, is_answer=is_answer)}")
    return found


def object_type(fields: list[str]) -> str:
    return "{ " + "; ".join(fields) + " }"


def union(name: str, members: list[str]) -> str:
    return f"export type {name} =\n" + "\n".join(f"  | {member}" for member in members) + ";\n"


def message(event: str, kind: type) -> str:
    return object_type([f'event: "{event}"', *fields_of(kind, is_answer=False)])


def declarations() -> str:
    questions = messages.QUESTIONS.items()
    answers = "".join(f"  {event}: {spelled(answer, is_answer=True)};\n" for event, (_, answer) in questions)
    parts = [
        HEADER,
        union("Patch", [f'"{patch}"' for patch in messages.Patch]),
        union("Report", [message(event, kind) for event, kind in messages.REPORTS.items()]),
        union("Question", [message(event, kind) for event, (kind, _) in questions]),
        f"export interface Answers {{\n{answers}}}\n",
    ]
    return "\n".join(parts)


if __name__ == "__main__":
    TARGET.write_text(declarations(), encoding="utf-8", newline="\n")
