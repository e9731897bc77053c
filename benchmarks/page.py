"""Writes a run's rows into docs/internals/performance.md, and draws those that have pi-acp beside them."""

import math
import re
from html import escape
from pathlib import Path

from benchmarks.table import HEADER, Row

DOCS = Path(__file__).resolve().parent.parent / "docs/internals"
LABELS, BARS, STEP = 400, 330, 24
LEAST, MOST = 0.5, 64


def write_table(suite: str, rows: list[Row]) -> None:
    page = DOCS / "performance.md"
    table = "\n".join([f"<!-- {suite} -->", HEADER, *map(str, rows)]) + "\n"
    text, found = re.subn(rf"<!-- {suite} -->\n(\|.*\n)*", lambda _: table, page.read_text(encoding="utf-8"))
    if not found:
        raise SystemExit(f"{page} has no place marked for the suite {suite}.")
    page.write_text(text, encoding="utf-8")


def write_chart(rows: list[Row]) -> None:
    def x(ratio: float) -> float:
        return round(LABELS + BARS * math.log(min(MOST, max(LEAST, ratio)) / LEAST) / math.log(MOST / LEAST), 1)

    ratios = [(row.measure.replace("`", ""), row.other / row.ours) for row in rows if row.beside == "pi-acp"]
    bottom = 50 + STEP * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LABELS + BARS + 50}" height="{bottom + 28}" '
        'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="26" font-weight="bold">How many times faster or smaller acptree is than pi-acp</text>',
    ]
    for tick in (1, 2, 4, 8, 16, 32):
        parts.append(f'<path d="M{x(tick)} 42V{bottom}" stroke="{"#555" if tick == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 16}" text-anchor="middle" fill="#555">{tick}x</text>')
    for number, (measure, ratio) in enumerate(ratios):
        y, (left, right) = 50 + STEP * number, sorted((x(1), x(ratio)))
        colour = "#2a7" if ratio > 1 else "#c55"
        parts += [
            f'<text x="{LABELS - 8}" y="{y + 12}" text-anchor="end">{escape(measure)}</text>',
            f'<rect x="{left}" y="{y}" width="{right - left:.1f}" height="16" fill="{colour}"/>',
            f'<text x="{right + 6}" y="{y + 12}">{ratio:.1f}x</text>',
        ]
    (DOCS / "performance.svg").write_text("\n".join([*parts, "</svg>\n"]), encoding="utf-8")
