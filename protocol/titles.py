"""The title of a call to a tool that we do not know, from its arguments."""

import re
from typing import Any

from acptree.protocol.text import title_from, without_escapes

# The arguments that say what a call does and with what, and those that say what it is about. The best come first.
_VERBS = ("action", "operation", "op", "agent", "server", "connect", "describe", "tool", "name")
_SUBJECTS = ("description", "title", "command", "task", "prompt", "query", "search", "pattern", "url", "path", "text")
_PRIVATE = re.compile("key|token|secret|passw|auth|cookie|credential", re.IGNORECASE)


def title_of(name: str, arguments: Any) -> str:
    given = arguments if isinstance(arguments, dict) else {}
    verbs = _texts(given, _VERBS)
    if not verbs:
        # The call may hold several tasks, as for subagents that run side by side.
        parts = next((value for value in given.values() if isinstance(value, list)), [])
        verbs = [", ".join(verb for part in parts if isinstance(part, dict) for verb in _texts(part, _VERBS)[:1])]
    others = tuple(key for key in given if key not in _VERBS and not _PRIVATE.search(key))
    subject = _texts(given, (*_SUBJECTS, *others))[:1]
    action = " ".join([name, *verbs]).strip()
    title = ": ".join([action, *subject])
    return title_from(without_escapes(title[:1000])) or name


def _texts(given: dict[str, Any], keys: tuple[str, ...]) -> list[str]:
    values = (given.get(key) for key in keys)
    return [value for value in values if isinstance(value, str) and value.strip()]
