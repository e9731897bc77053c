"""One or more reports as a single HTML page, side by side. It has no script and loads nothing."""

from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from acptree.conformance.check import Level
from acptree.conformance.reports.terminal import HEADINGS
from acptree.conformance.results import Outcome, Report, Result

INTRODUCTIONS = {
    Level.MUST: "A failure here makes an agent non-conformant.",
    Level.SHOULD: "The spec recommends these. They do not affect the verdict.",
    Level.BEYOND: "What editors and users depend on, though the spec does not ask for it. No part of the verdict.",
}


def to_html(reports: Sequence[Report]) -> str:
    title = escape(reports[0].agent if len(reports) == 1 else f"{len(reports)} agents")
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">",
            f"<title>ACP conformance: {title}</title><style>{style}</style></head><body>",
            f'<h1>ACP conformance: {title}</h1><div class="cards">',
            *map(_card, reports),
            '</div><input type="checkbox" id="failures"> <label for="failures">Show only rows with a failure</label>',
            *(part for level in Level for part in _section(level, reports)),
            f"<footer>Made by {escape(reports[0].suite)}.</footer></body></html>\n",
        ]
    )


def _card(report: Report) -> str:
    tallies = "".join(
        f"<dt>v{version} {level}</dt><dd>{report.tally(version, level)}</dd>"
        for version in report.versions
        for level in Level
    )
    mood = "good" if report.verdict == "conformant" else "bad"
    return (
        f'<section class="card {mood}"><h2>{escape(report.agent)}</h2>'
        f"<p><strong>{report.verdict}</strong>{escape(report.qualifier)}</p><p>{escape(report.error or '')}</p>"
        f"<dl>{tallies}</dl><code>{escape(report.target)}</code></section>"
    )


def _section(level: Level, reports: Sequence[Report]) -> Iterator[str]:
    columns = [(number, version) for number, report in enumerate(reports) for version in report.versions]
    rows: dict[str, dict[tuple[int, int], Result]] = {}
    for number, report in enumerate(reports):
        for result in report.checks:
            if result.level is level and result.version in report.versions:
                rows.setdefault(result.id, {})[number, result.version] = result
    if not rows:
        return
    yield f'<h2>{HEADINGS[level]}</h2><p>{INTRODUCTIONS[level]}</p><table class="{level}"><thead><tr><th>Check</th>'
    for number, version in columns:
        name = reports[number].agent.rpartition("/")[2] if len(reports) > 1 else "ACP"
        yield f"<th>{escape(name)}<br>v{version}</th>"
    yield "</tr></thead>"
    areas = list(dict.fromkeys(id.partition(".")[0] for id in rows))
    for id in sorted(rows, key=lambda id: areas.index(id.partition(".")[0])):
        yield from _row(rows[id], columns, reports)
    yield "</table>"


def _row(
    cells: dict[tuple[int, int], Result], columns: list[tuple[int, int]], reports: Sequence[Report]
) -> Iterator[str]:
    first = next(iter(cells.values()))
    name = escape(first.id)
    link = f'<a href="{escape(first.spec)}">{name}</a>' if first.spec.startswith("https://") else name
    row_class = "failing" if any(result.failed for result in cells.values()) else "sound"
    yield f'<tbody class="{row_class}">'
    yield f"<tr><th><code>{link}</code><br>{escape(first.rule)}</th>"
    for column in columns:
        result = cells.get(column)
        if result:
            figure = f"<br><small>{escape(result.detail)}</small>" if result.outcome is Outcome.PASS else ""
            yield f'<td class="{result.outcome}" title="{escape(result.detail)}">{result.outcome}{figure}</td>'
        else:
            yield "<td></td>"
    yield "</tr>"
    for (number, version), result in cells.items():
        if result.failed or (result.outcome is Outcome.SKIP and len(reports) == 1):
            who = f"{reports[number].agent}, v{version}" if len(reports) > 1 else f"v{version}"
            wire = f"<pre>{escape(chr(10).join(result.wire))}</pre>" if result.wire else ""
            known = ", known" if result.failed and result.known else ""
            summary = f"<b>{escape(who)}{known}:</b> {escape(result.detail)}"
            body = f"<details><summary>{summary}</summary>{wire}</details>" if wire else summary
            yield f'<tr class="why"><td colspan="{len(columns) + 1}">{body}</td></tr>'
    yield "</tbody>"
