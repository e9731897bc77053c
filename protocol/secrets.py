"""Taking secrets out of messages that are about to be written down. No I/O."""

import re
from base64 import b64decode
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

HIDDEN = "[secret]"
LONGEST_TEXT = 4_000
SHORTEST_SECRET = 6

# Every string below one of these keys is a secret. "token" alone would also catch counts such as `totalTokens`, but
# those are numbers.
_SECRET_KEY = re.compile(
    r"^(env|headers|requestAuth|proxyConfig)$|token|secret|passw|authorization|api[-_]?key|cookie|credential",
    re.IGNORECASE,
)
_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)
_LOOKS_SECRET = re.compile(
    r"(?<=Bearer )[\w.~+/=-]{8,}|\b(?:sk-|ghp_|gho_|github_pat_|xox[abp]-|AKIA|AIza|eyJ)[\w.-]{16,}|(?<=://)[^/\s:@]+:[^/\s@]+(?=@)"
    r"|(?<=--api-key[= ])\S+"
)


def conceal(output: bytes, secrets: Iterable[str]) -> bytes:
    for secret in secrets:
        if len(secret) >= SHORTEST_SECRET:
            output = output.replace(secret.encode(errors="replace"), HIDDEN.encode())
    return output


class Redactor:
    """A value that was once seen in a secret place is also taken out of any text in which it turns up later."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._known: list[str] = []
        for name, value in environment.items():
            if _SECRET_VARIABLE.search(name):
                self._learn(value)

    def _learn(self, secret: str) -> None:
        secret = secret.removeprefix("Bearer ").strip()
        if len(secret) >= SHORTEST_SECRET and secret not in self._known:
            self._known = sorted([*self._known, secret], key=len, reverse=True)

    def message(self, value: Any) -> Any:
        """A copy without secrets, and with long texts cut short."""
        return self._scrub(self._hide(value, secret=False))

    def _hide(self, value: Any, *, secret: bool) -> Any:
        match value:
            case str() if secret:
                self._learn(value)
                return HIDDEN
            case list():
                pairs = zip([None, *value], value, strict=False)
                return [self._hide(item, secret=secret or before == "--api-key") for before, item in pairs]
            case {"sessionUpdate": "terminal_output_chunk", "data": str(data)}:
                # Written down as text, since no secret would be found in base64.
                with suppress(ValueError):
                    return {**value, "data": b64decode(data).decode(errors="replace")}
            case {"name": str(name), "value": inner} if secret:
                return {"name": name, "value": self._hide(inner, secret=True)}
            case dict():
                return {key: self._hide(inner, secret=secret or _is_secret(key, value)) for key, inner in value.items()}
        return value

    def _scrub(self, value: Any) -> Any:
        match value:
            case str():
                return self.text(value)
            case list():
                return list(map(self._scrub, value))
            case dict():
                return {key: self._scrub(inner) for key, inner in value.items()}
        return value

    def text(self, text: str) -> str:
        size = len(text)
        # Cut generously first, so that a secret which straddles the final cut is still found whole.
        text = text[: 4 * LONGEST_TEXT]
        for secret in self._known:
            text = text.replace(secret, HIDDEN)
        text = _LOOKS_SECRET.sub(HIDDEN, text)
        return text if size <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}… [{size} characters in all]"


def _is_secret(key: str, holder: dict[str, Any]) -> bool:
    if key == "value" and "operation" in holder:
        return True  # a credential that an engine wants sealed or opened
    # An MCP server's arguments and address can hold its key as well.
    if key in ("args", "url") and "name" in holder and ("command" in holder or "headers" in holder or "type" in holder):
        return holder.get("type") != "terminal"
    return _SECRET_KEY.search(key) is not None
