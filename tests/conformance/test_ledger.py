"""The ledger against the published schemas, the checks and the manual."""

from pathlib import Path

from acptree.conformance.checks import all_checks
from acptree.conformance.ledger import Standing, all_rules, coverage
from tests.conformance import published

RULES = all_rules()
PLACES = {place for rule in RULES for place in rule.places}


def test_every_normative_sentence_of_the_schema_has_an_entry(version):
    assert {
        places[0]: sentence for sentence, places in published.normative(version).items() if PLACES.isdisjoint(places)
    } == {}


def test_every_entry_for_the_schema_has_its_sentence():
    published_places = {
        place for version in (1, 2) for places in published.normative(version).values() for place in places
    }
    assert {place for place in PLACES if "/schema#" in place} - published_places == set()


def test_a_checked_rule_names_checks_that_run_in_each_of_its_versions():
    versions = {check.id: set(check.levels) for check in all_checks()}
    assert {id for rule in RULES for id in rule.checks} - versions.keys() == set()
    checked = (rule for rule in RULES if rule.standing is Standing.CHECKED)
    assert [rule.says for rule in checked if rule.versions.difference(*(versions[id] for id in rule.checks))] == []


def test_a_rule_for_the_agent_that_is_not_checked_says_why():
    excused = [rule for rule in RULES if rule.standing not in (Standing.CHECKED, Standing.CLIENT)]
    assert [rule.says for rule in excused if rule.checks or not rule.why] == []


def test_the_manual_gives_the_coverage():
    [page] = (Path(__file__).parents[2] / "docs").rglob("conformance.md")
    assert [row for row in coverage(RULES) if "| {} | {} | {} |".format(*row) not in page.read_text()] == []
