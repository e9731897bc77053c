"""The ledger: each MUST and SHOULD of the spec in our own words, with the checks that test it or why none can.

A place is a page, `v2/tool-calls#diffs`, or a sentence of a schema, `v2/schema#Diff.changes@1a2b3c`. That names the
definition and ends in a digest of the sentence, so that a test notices when the spec adds or changes one.
"""

import enum
import tomllib
from pathlib import Path

import attrs
import cattrs


class Standing(enum.StrEnum):
    CHECKED = "checked"
    CLIENT = "client"
    HIDDEN = "hidden"
    UNPROVOKED = "unprovoked"
    JUDGEMENT = "judgement"


MEANINGS = {
    Standing.CHECKED: "Checked",
    Standing.CLIENT: "Binds the client",
    Standing.HIDDEN: "Does not show from outside",
    Standing.UNPROVOKED: "Cannot be brought about",
    Standing.JUDGEMENT: "Needs a reader's judgement",
}


@attrs.frozen
class Rule:
    says: str
    places: tuple[str, ...]
    checks: tuple[str, ...] = ()
    standing: Standing = Standing.CHECKED
    why: str = ""  # why no check can test the rule, although it binds the agent

    @property
    def versions(self) -> set[int]:
        return {int(place[1]) for place in self.places}


def all_rules() -> list[Rule]:
    converter = cattrs.Converter(forbid_extra_keys=True)
    tables = (tomllib.loads(path.read_text(encoding="utf-8")) for path in sorted(Path(__file__).parent.glob("*.toml")))
    return [converter.structure(rule, Rule) for table in tables for rule in table["rule"]]


def coverage(rules: list[Rule]) -> list[tuple[str, int, int]]:
    """Return, for each standing, how many rules of v1 and of v2 have it."""

    def count(standing: Standing, version: int) -> int:
        return sum(rule.standing is standing and version in rule.versions for rule in rules)

    return [(meaning, count(standing, 1), count(standing, 2)) for standing, meaning in MEANINGS.items()]
