from xml.etree import ElementTree

import pytest

from fleetdrill.checks.verdict import at_most, overall
from fleetdrill.errors import BadInput
from fleetdrill.reports.junit import Suite, write_junit

PASSED, FAILED = at_most("kept", 60, 5), at_most("broken", 60, 90, "dev-000007")
UNDECIDED, OFF = at_most("unmeasured", 60, None), at_most("off", None, 5)


def written(folder, *clauses, name="depot"):
    return ElementTree.parse(
        write_junit([Suite(name, overall(clauses), clauses)], folder)
    ).getroot()


def test_each_verdict_has_its_element(tmp_path):
    root = written(tmp_path, PASSED, FAILED, UNDECIDED, OFF)
    assert {case.get("name"): case[0].tag for case in root.iter("testcase")} == {
        "verdict": "failure",
        "kept": "system-out",
        "broken": "failure",
        "unmeasured": "error",
        "off": "skipped",
    }
    for element in (root, root[0]):
        counts = [element.get(name) for name in ("tests", "failures", "errors", "skipped")]
        assert counts == ["5", "2", "1", "1"]
    assert "dev-000007" in root.find(".//*[@name='broken']/failure").get("message")


@pytest.mark.parametrize(
    ("clauses", "stops"), [([PASSED, OFF], False), ([PASSED, UNDECIDED], True), ([OFF], True)]
)
def test_only_a_pass_lets_a_pipeline_go_on(tmp_path, clauses, stops):
    root = written(tmp_path, *clauses)
    assert (int(root.get("failures")) + int(root.get("errors")) > 0) == stops


def test_any_name_gives_well_formed_xml(tmp_path, hostile):
    root = written(tmp_path, PASSED, name=f"{hostile}\x00\x1b\udcff")
    assert root[0].get("name") == hostile + "\ufffd" * 3


def test_a_file_that_is_there_is_not_replaced(tmp_path):
    (tmp_path / "junit.xml").write_text("mine")
    with pytest.raises(BadInput, match="already exists"):
        written(tmp_path, PASSED)
    assert (tmp_path / "junit.xml").read_text() == "mine"


def test_each_group_of_a_run_is_a_suite(drill, report_of):
    groups = [{"name": "vans"}, {"name": "slow", "firmware": {"jitter": "2h"}}]
    run = drill({"groups": groups, "sla.history_within": "10m"})
    suites = ElementTree.parse(report_of(run) / "junit.xml").getroot()
    failing = {suite.get("name"): suite.get("failures") != "0" for suite in suites}
    assert failing == {"depot": True, "depot.vans": False, "depot.slow": True}
