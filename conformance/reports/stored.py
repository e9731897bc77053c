"""A report as JSON, and back."""

import json
from pathlib import Path

import cattrs

from acptree.conformance.results import Report

FORMAT = 1


def to_json(report: Report) -> str:
    return json.dumps({"format": FORMAT, "verdict": report.verdict, **cattrs.unstructure(report)}, indent=1) + "\n"


def read_report(path: Path) -> Report:
    """Read a report that `--json` wrote. Raises OSError, or ValueError if the file is not such a report."""
    try:
        return cattrs.structure(json.loads(path.read_bytes()), Report)
    except (ValueError, cattrs.BaseValidationError):
        raise ValueError("it is not a report that --json wrote") from None
