"""`acptree trace`."""

import json
import time
from collections.abc import Iterator
from typing import Any

from acptree.cli.client.screen import console
from acptree.cli.parser import Parser
from acptree.protocol.jsonrpc.framing import MALFORMED, BadFrame, Json, decode
from acptree.protocol.text import printable

DESCRIPTION = """Shows a trace as a timeline. Record one with --trace DIR or ACPTREE_TRACE=DIR in the editor's entry.
A trace has no keys or tokens that acptree could recognise, but it does have your prompts and files."""


def _brief(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key}={json.dumps(inner, ensure_ascii=False)}" for key, inner in value.items())
    return json.dumps(value, ensure_ascii=False)


class Timeline:
    def __init__(self) -> None:
        self._asked: dict[tuple[object, ...], tuple[str, float]] = {}

    def summary(self, entry: Json) -> tuple[str, str]:
        """What happened, and its details. For streamed text the first ends in "…"."""
        message = entry.get("message")
        link = entry["link"]
        out = entry["out"]
        match message:
            case None:
                return "stray line", entry.get("text", "")
            case {"params": {"update": {"sessionUpdate": str(kind), "content": {"text": str(text)}}}}:
                return f"{kind}…", text
            case {"params": {"update": {"sessionUpdate": str(kind), **rest}}}:
                return kind, _brief(rest)
            case {"assistantMessageEvent": {"type": str(kind), "delta": str(text)}}:
                return f"{kind}…", text
            case {"method": "session/event", "params": {"type": str(kind), "payload": payload}}:
                match payload:
                    case {"kind": str(piece), "delta": str(text)} if text:
                        return f"{piece}…", text
                return f"ERROR {kind}" if kind == "turn.failed" else kind, _brief(payload)
            case {"type": "response", "success": False}:
                return f"ERROR {message.get('command')}", str(message.get("error"))
            case {"type": "response"} | {"result": _} | {"error": _, "id": _}:
                name, since = self._asked.pop((link, not out, str(message.get("id"))), ("?", entry["time"]))
                took = f"{name} ({(entry['time'] - since) * 1000:.0f} ms)"
                if "error" in message:
                    return f"ERROR {took}", _brief(message["error"])
                return f"ok {took}", _brief(message.get("result", message.get("data", {})))
            case {"type": str(name), **rest} | {"method": str(name), **rest}:
                if "id" in rest:
                    self._asked[link, out, str(rest["id"])] = (name, entry["time"])
                return name, _brief(rest.get("params") or {k: v for k, v in rest.items() if k not in ("id", "jsonrpc")})
        return "message", _brief(message)

    def rows(self, lines: Iterator[bytes]) -> Iterator[tuple[float, str, str, str]]:
        """Time, direction, what and details. Streamed text is joined until something else happens."""
        streams: dict[tuple[str, str], tuple[float, list[str]]] = {}
        for line in lines:
            try:
                entry = decode(line)
                when = float(entry["time"])
                way = f"{'→' if entry['out'] else '←'} {entry['link']}"
                what, details = self.summary(entry)
            except MALFORMED:
                continue  # The last line may be cut short.
            if what.endswith("…"):
                streams.setdefault((way, what), (when, []))[1].append(details)
                continue
            yield from _joined(streams)
            yield when, way, what, details
        yield from _joined(streams)


def _joined(streams: dict[tuple[str, str], tuple[float, list[str]]]) -> Iterator[tuple[float, str, str, str]]:
    for (way, what), (when, pieces) in streams.items():
        yield when, way, f"{what[:-1]} x{len(pieces)}", _brief("".join(pieces))
    streams.clear()


def make_parser() -> Parser:
    parser = Parser("trace", DESCRIPTION, "acptree trace ~/traces/pi-20270101-120000-4242.jsonl")
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--full", action="store_true", help="do not cut lines to the width of the screen")
    return parser


def run(argv: list[str]) -> int:
    parser = make_parser()
    options = parser.parse(argv)
    screen = console()
    try:
        file = open(options.file, "rb")  # noqa: SIM115
    except OSError as error:
        parser.error(f"{options.file} cannot be read: {error.strerror}.")
    with file:
        try:
            header = decode(file.readline(1000))
        except BadFrame:
            header = None
        if not (isinstance(header, dict) and "acptree" in header and header.get("version") == 1):
            parser.error(f"{options.file} is not a trace that this acptree can read.")
        start = None
        for when, way, what, details in Timeline().rows(file):
            if start is None:
                start = when
                began = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(start))
                print(printable(f"acptree {header['acptree']}, from {began}. → is what it sent, ← what it received."))
            line = printable(f"{when - start:9.3f}  {way:<10} {what}  {details}").replace("\n", " ").rstrip()
            line = line if options.full else line[: screen.width if screen.is_terminal else 200]
            if screen.is_terminal and what.startswith("ERROR"):
                screen.out(line, style="red")
            else:
                print(line)
    return 0
