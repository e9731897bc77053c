"""Writes a run's rows into the manual, and the headline ones into the README and a chart."""

import math
import re
from html import escape
from pathlib import Path

from benchmarks.peers import BARE_PI, PEERS
from benchmarks.table import HEADER, Row

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs/internals"
LABELS = 400
BARS = 330
STEP = 24
LEAST = 1 / 16
MOST = 32
HEADLINE = (
    "Launch to the first answer finished",
    "Next thread to its first answer",
    "Load a thread of 5,000 messages, adapter in use",
    "First page of 1,000 stored threads",
    "Whole tree's CPU for 20,000 streamed tokens",
    "Memory of the whole tree just after one turn",
    "Memory of the whole tree, 8 threads at work",
    "Memory of the whole tree, 8 threads asleep",
    "Memory of one more working thread, five extensions",
)


def _replace_table(page: Path, mark: str, lines: list[str]) -> None:
    table = "\n".join([f"<!-- {mark} -->", *lines]) + "\n"
    text, found = re.subn(rf"<!-- {mark} -->\n(\|.*\n)*", lambda _: table, page.read_text(encoding="utf-8"))
    if not found:
        raise SystemExit(f"{page} has no place marked {mark}.")
    page.write_text(text, encoding="utf-8")


def write_table(suite: str, rows: list[Row]) -> None:
    _replace_table(DOCS / "performance.md", suite, [HEADER, *map(str, rows)])


def write_headline(rows: list[Row]) -> None:
    others = (*PEERS, BARE_PI)
    lines = [f"| | acptree | {' | '.join(others)} |", "|---|--:|--:|--:|--:|"]
    ratios = []
    for measure in HEADLINE:
        beside = {row.beside: row for row in rows if row.measure == measure and row.beside in others}
        ours = next(iter(beside.values()))
        theirs = (ours.figure(beside[peer].other) if peer in beside else "" for peer in others)
        lines.append(f"| {measure} | {ours.figure(ours.ours)} | {' | '.join(theirs)} |")
        peers = [beside[peer].other for peer in PEERS if peer in beside]
        if peers:
            ratios.append((measure, min(peers) / ours.ours))
    _replace_table(ROOT / "README.md", "headline", lines)
    write_chart(ratios)


def write_chart(ratios: list[tuple[str, float]]) -> None:
    def x(ratio: float) -> float:
        return round(LABELS + BARS * math.log(min(MOST, max(LEAST, ratio)) / LEAST) / math.log(MOST / LEAST), 1)

    bottom = 50 + STEP * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LABELS + BARS + 50}" height="{bottom + 28}" '
        'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="26" font-weight="bold">How many times faster or smaller acptree is than the best peer</text>',
    ]
    for tick in (0.125, 0.25, 0.5, 1, 2, 4, 8, 16):
        parts.append(f'<path d="M{x(tick)} 42V{bottom}" stroke="{"#555" if tick == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 16}" text-anchor="middle" fill="#555">{tick}x</text>')
    for number, (measure, ratio) in enumerate(ratios):
        y = 50 + STEP * number
        (left, right) = sorted((x(1), x(ratio)))
        colour = "#2a7" if ratio > 1 else "#c55"
        parts += [
            f'<text x="{LABELS - 8}" y="{y + 12}" text-anchor="end">{escape(measure)}</text>',
            f'<rect x="{left}" y="{y}" width="{right - left:.1f}" height="16" fill="{colour}"/>',
            f'<text x="{right + 6}" y="{y + 12}">{ratio:.2g}x</text>',
        ]
    (DOCS / "performance.svg").write_text("\n".join([*parts, "</svg>\n"]), encoding="utf-8")
