from xml.etree import ElementTree

import pytest

from fleetdrill.checks.verdict import Clause, overall
from fleetdrill.errors import BadInput
from fleetdrill.reports.junit import Suite, write_junit

PASSED = Clause("live_within", "pass", 60, 5, tested_by="8 h drill")
FAILED = Clause("history_within", "fail", 60, 90, "dev-000007", tested_by="72 h trial")
UNDECIDED = Clause("timestamps", "inconclusive", 60, None)
OFF = Clause("power_cut_loss", "not_checked", None, 5)


def written(folder, *clauses, name="depot"):
    return ElementTree.parse(
        write_junit([Suite(name, overall(clauses), clauses)], folder)
    ).getroot()


def test_each_verdict_has_its_element(tmp_path):
    root = written(tmp_path, PASSED, FAILED, UNDECIDED, OFF)
    assert {case.get("name"): case[0].tag for case in root.iter("testcase")} == {
        "verdict": "failure",
        "live_within": "system-out",
        "history_within": "failure",
        "timestamps": "error",
        "power_cut_loss": "skipped",
    }
    for element in (root, root[0]):
        counts = [element.get(name) for name in ("tests", "failures", "errors", "skipped")]
        assert counts == ["5", "2", "1", "1"]
    assert root.find(".//*[@name='history_within']/failure").get("message") == (
        "fail: measured 90 s in the 72 h trial, limit ≤ 60 s, worst on dev-000007"
    )


def test_the_verdicts_case_has_the_caveats(tmp_path):
    file = write_junit([Suite("depot", "pass", [PASSED], ["not vouched for"])], tmp_path)
    assert "not vouched for" in ElementTree.parse(file).find(".//*[@name='verdict']/*").text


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
