"""Recognising secrets, and taking them out of what is about to be shown or written down. No I/O."""

import json
import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

if TYPE_CHECKING:
    from acptree.protocol.acp.requests import McpServer

HIDDEN = "[secret]"
LONGEST_TEXT = 4_000
SHORTEST_SECRET = 6

# Every string below one of these keys is a secret. "token" alone would also catch counts such as `totalTokens`, but
# those are numbers.
_SECRET_KEY = re.compile(
    r"^(env|headers|requestAuth|proxyConfig)$|token|secret|passw|authorization|api[-_]?key|cookie|credential",
    re.IGNORECASE,
)
# The name of a variable, flag, header or parameter whose value is a key.
_SECRET_NAME = re.compile(
    r"key|token|secret|passw|passphrase|credential|cookie|bearer|authorization"
    r"|(?<![a-z])(auth|pass|pat|sig|signature|dsn)(?![a-z])",
    re.IGNORECASE,
)
KEY_PREFIX = r"\b(?:sk-|ghp_|gho_|github_pat_|xox[abp]-|AKIA|AIza|eyJ)"
_LOOKS_SECRET = re.compile(
    rf"(?<=Bearer )[\w.~+/=-]{{8,}}|{KEY_PREFIX}[\w.-]{{16,}}|(?<=://)[^/\s:@]+:[^/\s@]+(?=@)|(?<=--api-key[= ])\S+"
)
_BEGINS_SECRET = re.compile(rf"(?:(?<=Bearer )[\w.~+/=-]+|{KEY_PREFIX}[\w.-]+)\Z")
_SEPARATORS = re.compile(r"""[\s=:,;&?#/@"'{}\[\]]+""")
_NAMED_VALUE = re.compile(r"""(?<![\w.-])(?=([\w.-]+)["']?\s*[=:]\s*["']?([^\s"'&;,]+)|(--[\w-]+)\s+["']?([^\s"']+))""")
_RANDOM = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{12}|[\da-f]{8}(-[\da-f]{4}){3}-", re.IGNORECASE)
_PATH = re.compile(r"(~|\.{1,2}|[A-Za-z]:)?[/\\]")
_FLAG = re.compile(r"--?[A-Za-z][A-Za-z-]*")

Setting = tuple[str, str]  # a value, after its name if it has one


def conceal(output: bytes, secrets: Iterable[str]) -> bytes:
    for secret in secrets:
        if len(secret) >= SHORTEST_SECRET:
            output = output.replace(secret.encode(errors="replace"), HIDDEN.encode())
    return output


def without(secrets: Iterable[str], text: str) -> str:
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return text


def map_texts(change: Callable[[str], str], value: Any) -> Any:
    """Return a copy of some JSON with every text changed."""
    match value:
        case str():
            return change(value)
        case list():
            return [map_texts(change, item) for item in value]
        case dict():
            return {key: map_texts(change, inner) for key, inner in value.items()}
    return value


def argument_settings(arguments: Iterable[str]) -> Iterator[Setting]:
    """Yield the values of a command line, each with the flag that it follows."""
    flag = ""
    for word in arguments:
        name, equals, value = word.partition("=")
        if _FLAG.fullmatch(name) and equals:
            yield name, value
        elif not _FLAG.fullmatch(word) or _SECRET_NAME.search(flag):
            yield flag, word
        flag = word if _FLAG.fullmatch(word) else ""


def keys_in(name: str, value: str) -> Iterator[str]:
    """Yield the parts of a setting that are keys, going by their name, their place in a URL, or their shape."""
    if _SECRET_NAME.search(name):
        yield value.strip()
        yield from re.findall(r"(?i)\b(?:Bearer|Basic|Token) +(\S+)", value)
    elif _PATH.match(value):
        return
    for found in _NAMED_VALUE.finditer(value):
        inner = found[2] or found[4]
        if _SECRET_NAME.search(found[1] or found[3]) and not inner.startswith("//"):
            yield inner
    yield from re.findall(r"(?:Bearer|Basic) +([^\s\"']+)", value)
    yield from re.findall(r"://(?:[^/\s:@]*:)?([^/\s]+)@", value)
    yield from _LOOKS_SECRET.findall(value)
    # An id looks just as random, and the model needs it.
    if not re.search(r"(?i)(?<![a-z])(id|ref)s?$", name):
        hostless = re.sub(r"://[^/\s?]*", " ", value)
        yield from filter(_RANDOM.search, _SEPARATORS.split(hostless))


def spellings(secrets: Iterable[str]) -> list[str]:
    """Return each way in which a program might print these secrets.

    The longest come first, so that no part of one is left by replacing another.
    """
    forms = {
        form
        for secret in secrets
        for form in (secret, unquote(secret), quote(secret, safe="", errors="replace"), json.dumps(secret)[1:-1])
    }
    return sorted((form for form in forms if len(form) >= SHORTEST_SECRET and form not in HIDDEN), key=len)[::-1]


def keys_among(settings: Any) -> list[str]:
    """Return the keys that are anywhere in a JSON file of settings."""

    def walk(name: str, value: Any) -> Iterator[Setting]:
        match value:
            case str():
                yield name, value
            case list() if all(isinstance(item, str) for item in value):
                yield from argument_settings(value)
            case list():
                for item in value:
                    yield from walk(name, item)
            case dict():
                for key, inner in value.items():
                    yield from walk(key, inner)

    return spellings(key for setting in walk("", settings) for key in keys_in(*setting))


class ServerSecrets:
    """The parts of MCP servers' settings that must not be given away.

    `private` is every value but a path, and is kept out of errors and logs. A tool's result loses only the `keys`,
    since the model cannot work without the name of a database or of a repository.
    """

    def __init__(self, servers: Iterable["McpServer"]) -> None:
        settings: list[Setting] = []
        keys: list[str] = []
        for server in servers:
            settings += [*argument_settings(server.args), ("", server.url.strip())]
            settings += [(pair.name, pair.value) for pair in (*server.env, *server.headers)]
            keys += keys_in("", server.command)  # People put a whole command line there.
        keys += [key for setting in settings for key in keys_in(*setting)]
        values = [value.strip() for _, value in settings if not _PATH.match(value)]
        parameters = [each for value in values for each in re.findall(r"[?&][^=&\s]+=([^&#\s]+)", value)]
        self.private = spellings([*keys, *values, *parameters])
        # A password such as "postgres" is also an ordinary word of the results.
        self.keys = spellings(key for key in keys if not re.fullmatch(r"[a-z]{,10}|Bearer", key))


class Redactor:
    """A filter that takes secrets out of messages.

    A value that was once seen in a secret place is also taken out of any text in which it turns up later.
    """

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._known: list[str] = []
        self._learned: set[Setting] = set()
        for name, value in environment.items():
            if _SECRET_NAME.search(name):
                self._learn(name, value)

    def _learn(self, name: str, value: str) -> None:
        if (name, value) not in self._learned:
            self._learned.add((name, value))
            whole = () if _PATH.match(value) else (value.strip(),)
            self._known = sorted({*self._known, *spellings([*whole, *keys_in(name, value)])}, key=len, reverse=True)

    def without_fields(self, value: Any, name: str = "", *, secret: bool = False) -> Any:
        """Return a copy without the values in secret places, and remember those values as secrets."""
        match value:
            case str() if secret:
                self._learn(name, value)
                return HIDDEN
            case list() if secret and all(isinstance(item, str) for item in value):
                for flag, word in argument_settings(value):
                    self._learn(flag or name, word)
                return [HIDDEN] * len(value)
            case list():
                pairs = zip([None, *value], value, strict=False)
                return [self.without_fields(item, name, secret=secret or flag == "--api-key") for flag, item in pairs]
            case {"sessionUpdate": "terminal_output_chunk", "data": str(data)}:
                # Written down as text, since no secret would be found in base64.
                with suppress(ValueError):
                    return {**value, "data": b64decode(data).decode(errors="replace")}
            case {"sessionUpdate": "terminal_update", "output": {"data": str(data)}}:
                with suppress(ValueError):
                    return {**value, "output": {"data": b64decode(data).decode(errors="replace")}}
            case {"name": str(label), "value": inner} if secret:
                return {"name": label, "value": self.without_fields(inner, label, secret=True)}
            case dict():
                return {
                    key: self.without_fields(inner, key, secret=secret or _is_secret(key, value))
                    for key, inner in value.items()
                }
        return value

    def text(self, text: str) -> str:
        size = len(text)
        # Cut generously first, so that a secret which straddles the final cut is still found whole.
        text = _LOOKS_SECRET.sub(HIDDEN, without(self._known, text[: 4 * LONGEST_TEXT]))
        return text if size <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}… [{size} characters in all]"

    def piece(self, before: str, piece: str) -> tuple[str, str]:
        """Return one piece of a stream without its share of any secret, and the `before` for the next piece.

        Nothing is held back, so a secret's first few characters pass, since it cannot be recognised until then.
        """
        reach = 4 * LONGEST_TEXT
        if len(piece) > reach:
            # Only its two ends matter, since it is cut short before it is written down.
            beginning, _ = self.piece(before, piece[:reach])
            _, next_before = self.piece("", piece[-reach:])
            return beginning + piece[reach:], next_before
        text = before + piece
        spans = [found.span() for pattern in (_LOOKS_SECRET, _BEGINS_SECRET) for found in pattern.finditer(text)]
        for secret in self._known:
            at = -1
            while (at := text.find(secret[:SHORTEST_SECRET], at + 1)) >= 0:
                part = text[at : at + len(secret)]
                if secret.startswith(part):
                    spans.append((at, at + len(part)))
        shown: list[str] = []
        done = len(before)
        for start, end in sorted(spans):
            if end > done:
                if start > done or not shown:
                    shown += [text[done:start], HIDDEN]
                done = end
        unfinished = min((start for start, end in spans if end == len(text)), default=len(text))
        # The margin holds the beginning of a secret, or the words that announce one.
        return "".join(shown) + text[done:], text[max(unfinished - 16, 0) :][-4 * LONGEST_TEXT :]


def _is_secret(key: str, holder: dict[str, Any]) -> bool:
    if key == "value" and "operation" in holder:
        return True  # a credential that an engine wants sealed or opened
    # An MCP server's arguments and address can hold its key as well.
    if key in ("args", "url") and "name" in holder and ("command" in holder or "headers" in holder or "type" in holder):
        return holder.get("type") != "terminal"
    return _SECRET_KEY.search(key) is not None
