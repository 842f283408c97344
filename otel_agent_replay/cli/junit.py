"""A report as JUnit XML, for CI."""

import re
from xml.etree import ElementTree

import click

from otel_agent_replay.cli import verdicts
from otel_agent_replay.launcher.report import Report


def document(report: Report) -> str:
    counts = {"failures": str(int(report.verdict == "diverged")), "errors": str(int(report.verdict == "incomplete"))}
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", counts, name="otr replay", tests="1")
    case = ElementTree.SubElement(suite, "testcase", classname="otr.replay", name=report.trace_id)
    if report.exit_status:
        problem = ElementTree.SubElement(
            case, "failure" if report.verdict == "diverged" else "error", message=report.verdict
        )
        problem.text = re.sub("[\ufffe\uffff]", "?", click.unstyle(verdicts.describe(report)))
    return ElementTree.tostring(suites, encoding="unicode") + "\n"
