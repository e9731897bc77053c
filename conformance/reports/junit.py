"""A report as JUnit XML. Only what sets the exit status is a failure there; the other findings are skips."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from acptree.conformance.check import Level
from acptree.conformance.results import Outcome, Report, Result


def to_junit(report: Report) -> str:
    root = Element("testsuites", name=report.agent, time=str(report.seconds))
    for version in sorted({result.version for result in report.checks}):
        suite = SubElement(root, "testsuite", name=f"ACP v{version}")
        for result in report.checks:
            if result.version == version:
                _add_case(suite, result)
    if report.error:
        suite = SubElement(root, "testsuite", name="start")
        case = SubElement(suite, "testcase", classname="acp", name="start")
        SubElement(case, "error", message=report.error)
    for group in (root, *root):
        for count, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
            group.set(count, str(len(group.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_case(suite: Element, result: Result) -> None:
    case = SubElement(suite, "testcase", classname=f"acp.v{result.version}.{result.area}", name=result.id)
    story = "\n".join(filter(None, [result.rule, result.detail, *result.wire, result.spec]))
    if result.outcome is Outcome.SKIP:
        SubElement(case, "skipped", message=result.detail)
    elif result.failed and result.level is Level.MUST and not result.known:
        SubElement(case, "failure", type=result.level.value, message=result.detail).text = story
    elif result.failed:
        why = "known" if result.known else result.level.value
        SubElement(case, "skipped", message=f"failed ({why}): {result.detail}").text = story
