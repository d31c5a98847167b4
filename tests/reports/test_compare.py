import json
import shutil
from pathlib import Path

import pytest

from fleetdrill.checks.run_folder import RunFolder

RELEASED = Path(__file__).parent / "written_by_0.1.1"


@pytest.fixture(scope="module")
def failing_run(drill, hostile):
    changes = {"backend.tempo": 0.01, "faults.0.lasts": "2h", "sla.peak_lag": "0.001s"}
    return drill(changes, hostile)


def test_json_names_exactly_the_settings_that_differ(
    fleetdrill, passing_run, failing_run, tmp_path
):
    done = fleetdrill("compare", passing_run, failing_run, "--json")
    comparison = json.loads(done.stdout)
    assert done.returncode == 0
    assert [run["verdict"] for run in comparison["runs"]] == ["pass", "fail"]
    differences = {each["key"]: (each["a"], each["b"]) for each in comparison["differences"]}
    assert differences == {
        "backend.tempo": (10, 0.01),
        "sla.peak_lag": ("off", "0.001s"),
        "faults.0.lasts": ("1h", "2h"),
    }
    assert (tmp_path / comparison["report"]).is_file()


def test_terminal_and_page_show_both_runs(
    fleetdrill, view, passing_run, failing_run, hostile, tmp_path
):
    done = fleetdrill("compare", passing_run, failing_run, "--out", "both")
    assert hostile in done.stdout
    assert ["Verdict", "PASS", "FAIL"] in [line.split() for line in done.stdout.splitlines()]
    page = view(tmp_path / "both")
    assert [banner.split()[0] for banner in page["banners"]] == ["PASS", "FAIL"]
    assert page["sections"]["The contract"]["rows"][-1][1] == "not in its contract"
    assert ["faults.0.lasts", "1h", "2h"] in page["sections"]["Settings that differ"]["rows"]
    for chart in page["sections"]["Over time"]["charts"]:
        assert len(chart["lines"]) == len(set(chart["widths"])) == 2
        assert chart["legend"][-2:] == ["A: depot", f"B: {hostile}"]
        assert chart["legend"][0] == "outage in A: depot" or "recovery" in chart["caption"]


def test_a_store_that_was_not_seen_gives_no_figures(fleetdrill, passing_run, tmp_path):
    file = shutil.copytree(passing_run, tmp_path / "theirs") / "result.json"
    result = json.loads(file.read_text())
    result["metrics"] |= dict.fromkeys(("readings_stored", "stale_alarms", "peak_lag_s"))
    file.write_text(json.dumps(result))
    done = fleetdrill("compare", passing_run, "theirs", "--out", "both")
    assert ["Stale", "alarms", "0", "–"] in [line.split() for line in done.stdout.splitlines()]
    assert ["Readings", "lost", "0", "–"] in [line.split() for line in done.stdout.splitlines()]
    page = (tmp_path / "both" / "report.html").read_text("utf-8")
    assert "Messages a second" in page
    assert "Readings not yet stored" not in page


@pytest.mark.parametrize("kind", ["audit", "sla"])
def test_a_result_of_an_earlier_release_stands_beside_a_run(fleetdrill, passing_run, kind):
    then = json.loads((RELEASED / kind / "result.json").read_text())
    comparison = json.loads(fleetdrill("compare", RELEASED / kind, passing_run, "--json").stdout)
    side = comparison["runs"][0]
    assert (side["kind"], side["verdict"]) == (kind, "fail")
    assert side["clauses"] == [clause | {"tested_by": ""} for clause in then["clauses"]]
    assert side["metrics"].items() >= {m for m in then["metrics"].items() if m[1] is not None}
    assert comparison["differences"] == []


def test_an_earlier_releases_findings_and_customers_are_kept():
    (finding,) = RunFolder(RELEASED / "audit").result().findings
    assert (finding.kind, finding.value, finding.readings) == ("missing", 3.1875, 1)
    sla = RunFolder(RELEASED / "sla").result()
    assert {each.customer: each.verdict for each in sla.customers}["Dairy"] == "fail"
    assert {problem.device for problem in sla.problems} == {"dev-000001"}


def test_only_a_drills_folder_can_be_exported(fleetdrill):
    done = fleetdrill("export", RELEASED / "sla")
    assert done.returncode == 2
    assert "written by `sla`" in done.stderr


def test_a_run_does_not_differ_from_itself(fleetdrill, passing_run):
    assert "the same settings" in fleetdrill("compare", passing_run, passing_run).stdout


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: shutil.rmtree(run), "is not a run's folder"),
        (lambda run: (run / "details.json").write_text("{"), "is not a drill's result"),
    ],
)
def test_a_bad_folder_gets_one_message(fleetdrill, passing_run, tmp_path, damage, message):
    damage(shutil.copytree(passing_run, tmp_path / "copy"))
    done = fleetdrill("compare", passing_run, "copy", "--out", "both")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr
    assert not (tmp_path / "both").exists()


def test_out_cannot_overwrite_a_run(fleetdrill, passing_run):
    before = {file: file.read_bytes() for file in passing_run.iterdir()}
    assert fleetdrill("compare", passing_run, passing_run, "--out", passing_run).returncode == 2
    assert {file: file.read_bytes() for file in passing_run.iterdir()} == before
