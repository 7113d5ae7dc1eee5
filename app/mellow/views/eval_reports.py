"""An eval's result as a file: JUnit XML for CI, and Markdown for a pull request."""

import re
from xml.etree import ElementTree

from mellow.analysis.evals import CaseResult, Comparison
from mellow.base.text import one_line, visible
from mellow.base.units import SECOND
from mellow.views.evals import change_text, diff_command, headline, remarks, side_text, totals

JUNIT_START = '<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="mellow eval"'
MARKDOWN_START = "<!-- mellow eval -->\n"

_NOT_IN_XML = re.compile("[\ufffe\uffff]")


def junit(comparison: Comparison, name: str) -> str:
    """A test for each case. A broken one is a failure and a blocked one an error.

    One that failed before and still does is skipped, so that the file agrees with the exit status.
    """
    suite = ElementTree.Element("testsuite", name=_xml_text(name))
    for case in comparison.cases:
        seconds = (case.after.mean(lambda trial: trial.model_us) or 0) / SECOND
        test = ElementTree.SubElement(
            suite, "testcase", classname="mellow.eval", name=_xml_text(case.case)
        )
        test.set("time", f"{seconds:.3f}")
        if tag := _junit_result(case):
            message = _xml_text(f"{case.verdict} ({change_text(case)}): {case.reason}")
            ElementTree.SubElement(test, tag, message=message).text = diff_command(case)
    for missing in comparison.only_before:
        test = ElementTree.SubElement(
            suite, "testcase", classname="mellow.eval", name=_xml_text(missing)
        )
        ElementTree.SubElement(test, "skipped", message="It has no later run.")
    suites = ElementTree.Element("testsuites", name="mellow eval")
    suites.append(suite)
    for element in (suites, suite):
        element.set("tests", str(len(suite)))
        for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            element.set(total, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(suites)
    declaration = JUNIT_START.splitlines()[0]
    return f"{declaration}\n{ElementTree.tostring(suites, encoding='unicode')}\n"


def _junit_result(case: CaseResult) -> str | None:
    if case.verdict == "broken":
        return "failure"
    if case.verdict == "blocked":
        return "error"
    return None if case.after.count.passed else "skipped"


def _xml_text(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", visible(one_line(text, 1000)))


def markdown(comparison: Comparison) -> str:
    lines = [f"{MARKDOWN_START}## {headline(comparison)}", ""]
    lines += ["| Verdict | Case | Before | After | Reason |", "|---|---|---|---|---|"]
    for case in comparison.cases:
        verdict = f"**{case.verdict}**" if case.verdict in ("broken", "blocked") else case.verdict
        if case.could_be_chance:
            verdict += ", could be chance"
        sides = f"{side_text(case.before)} | {side_text(case.after)}"
        lines.append(f"| {verdict} | {_code(case.case)} | {sides} | {_code(case.reason)} |")
    lines.append("")
    lines += [f"- {name}: {text}" for name, text in totals(comparison)]
    for text in (*remarks(comparison), *comparison.notes):
        lines += ["", _escaped(text)]
    return "\n".join(lines) + "\n"


def _code(text: str) -> str:
    """Recorded text as a table's cell, in which no link, mention or HTML is live."""
    text = visible(one_line(text, 300)).replace("\\|", "\\ |").replace("|", "\\|")
    if not text:
        return ""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&@#~$]|:(?=//))", r"\\\1", visible(one_line(text, 1000)))
