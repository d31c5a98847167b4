"""JUnit XML, so that a verdict can gate a pipeline."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from fleetdrill.checks.run_folder import JUNIT
from fleetdrill.checks.verdict import Clause, Verdict
from fleetdrill.reports.clauses import describe_clause, verdict_banner
from fleetdrill.reports.new_file import write_new

_TAGS = {"fail": "failure", "inconclusive": "error", "not_checked": "skipped"}
_COUNTERS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
# XML 1.0 cannot hold these, even escaped.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Suite(NamedTuple):
    name: str
    verdict: Verdict
    clauses: Sequence[Clause]
    caveats: Sequence[str] = ()


def write_junit(suites: Iterable[Suite], folder: Path) -> Path:
    root = Element("testsuites", name="fleetdrill")
    for suite in suites:
        parent = SubElement(root, "testsuite", name=suite.name)
        cases = [(each.name, each.verdict, describe_clause(each)) for each in suite.clauses]
        # With every clause skipped, only the verdict's own case stops the pipeline.
        _, text, scope = verdict_banner(suite.verdict, suite.clauses, suite.caveats)
        whole = "verdict", suite.verdict, f"{text} {scope}".rstrip()
        for name, verdict, message in [whole, *cases]:
            case = SubElement(parent, "testcase", classname=suite.name, name=name)
            if verdict == "pass":
                SubElement(case, "system-out").text = message
            else:
                text = f"{verdict.replace('_', ' ')}: {message}"
                SubElement(case, _TAGS[verdict], message=text).text = text
    for element in (root, *root):
        for counter, tag in _COUNTERS.items():
            element.set(counter, str(len(element.findall(f".//{tag}"))))
    indent(root)
    xml = _FORBIDDEN.sub("\ufffd", tostring(root, "unicode"))
    return write_new(folder / JUNIT, f'<?xml version="1.0" encoding="utf-8"?>\n{xml}\n')
