"""A real drill's export, read back by `audit`, `sla` and `records`."""

import csv
import hashlib
import io
import json
import subprocess
import sys
from datetime import datetime, timedelta

import pytest
from auditing import audit_file

from fleetdrill.errors import BadInput

SCENARIO = """
start = 2026-06-24T07:50:00Z
fleet.devices = 2
sla.no_loss_for = "2h"
faults = [{kind = "outage", at = "10m", lasts = "2h"}%s]
"""
POWER_CUT = ', {kind = "power_cut", at = "70m", lasts = "10s", rtc = "reset"}'
OUTAGE = ("--outage", "2026-06-24T08:00:00Z", "2026-06-24T10:00:00Z")
BARE = ("device", "channel", "time", "value", "received_at")
COLUMNS = pytest.mark.parametrize("columns", [BARE, (*BARE, "sequence")], ids=["bare", "counted"])
ROW = 700  # in the first device's backlog


def drill(folder, scenario):
    def command(*arguments):
        arguments = [sys.executable, "-P", "-m", "fleetdrill", *arguments]
        return subprocess.run(arguments, cwd=folder, capture_output=True, text=True).stdout

    (folder / "drill.toml").write_text(scenario)
    command("run", "drill.toml", "--virtual", "--out", "run")
    (folder / "export.csv").write_text(command("export", "run"))
    return folder


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return drill(tmp_path_factory.mktemp("plain"), SCENARIO % "")


@pytest.fixture(scope="module")
def with_power_cut(tmp_path_factory):
    return drill(tmp_path_factory.mktemp("cut"), SCENARIO % POWER_CUT)


@pytest.fixture
def rows(plain):
    return list(csv.DictReader(io.StringIO((plain / "export.csv").read_text())))


@pytest.fixture
def audit(plain, tmp_path):
    def run(rows, columns=BARE):
        with (tmp_path / "theirs.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, columns, extrasaction="ignore")
            writer.writeheader()
            writer.writerows(rows)
        return audit_file(plain / "run", tmp_path / "theirs.csv")

    return run


def moved(row, seconds, column="time"):
    later = datetime.fromisoformat(row[column]) + timedelta(seconds=seconds)
    return row | {column: later.isoformat()}


def named(result):
    return [(finding.kind, finding.row) for finding in result.findings]


def is_about(finding, row):
    apart = datetime.fromisoformat(finding.time) - datetime.fromisoformat(row["time"])
    same_probe = (finding.device, str(finding.channel)) == (row["device"], row["channel"])
    return same_probe and abs(apart.total_seconds()) < 3


@pytest.mark.parametrize("command", ["sla", "audit"])
def test_it_agrees_with_the_drill(fleetdrill, plain, command):
    export = plain / "export.csv"
    done = fleetdrill(
        command, *((export, *OUTAGE) if command == "sla" else (plain / "run", export)), "--json"
    )
    found, drilled = json.loads(done.stdout), json.loads((plain / "run/result.json").read_text())
    assert (done.returncode, found["kind"], drilled["verdict"]) == (0, command, "pass")
    assert [c["name"] for c in found["clauses"]] == [c["name"] for c in drilled["clauses"]]
    for metric in ("readings_stored", "readings_lost", "history_complete_s", "live_visible_s"):
        # The drill sees a live reading arrive; an export has the commit that follows.
        assert found["metrics"][metric] == pytest.approx(drilled["metrics"][metric], abs=0.99)


@COLUMNS
def test_a_clock_that_is_off_by_less_than_the_contract_allows_passes(audit, rows, columns):
    drifting = [moved(row, 20 + int(row["sequence"]) / 100) for row in rows]
    assert audit(drifting[::-1], columns).verdict == "pass"
    del drifting[ROW]
    [finding] = audit(drifting, columns).findings
    assert finding.kind == "missing"
    assert is_about(finding, rows[ROW])


@COLUMNS
@pytest.mark.parametrize(
    ("change", "kind", "line"),
    [
        (lambda row: [], "missing", None),
        (lambda row: [row, row], "doubled", ROW + 3),
        (lambda row: [row, moved(row, 2)], "doubled", ROW + 3),
        (lambda row: [row | {"value": float(row["value"]) + 0.01}], "altered", ROW + 2),
        (lambda row: [moved(row, 90)], "mistimed", ROW + 2),
        (lambda row: [moved(row, -26 * 365 * 86400)], "mistimed", ROW + 2),
    ],
)
def test_one_wrong_row_is_named(audit, rows, columns, change, kind, line):
    result = audit([*rows[:ROW], *change(rows[ROW]), *rows[ROW + 1 :]], columns)
    assert (result.verdict, named(result)) == ("fail", [(kind, line and f"line {line}")])
    assert is_about(result.findings[0], rows[ROW])


def test_a_copy_of_an_equal_neighbour_does_not_hide_a_loss(audit, rows):
    row = next(n for n in range(ROW, len(rows)) if rows[n]["value"] == rows[n + 3]["value"])
    rows[row] = rows[row + 3]
    assert {kind for kind, _ in named(audit(rows))} == {"missing", "doubled"}
    rows[row] = moved(rows[row], 1)
    assert audit(rows).verdict == "inconclusive"


def test_an_export_in_the_wrong_zone_is_mistimed_throughout(audit, rows):
    result = audit([moved(row, 3600) for row in rows[1:]])
    assert (result.metrics.readings_mistimed, result.metrics.readings_lost) == (
        len(rows) - 1,
        1,
    )


@pytest.mark.parametrize("field", ["value", "channel"])
def test_a_row_that_matches_nothing(audit, rows, field):
    result = audit([rows[ROW] | {field: "77"}, *rows])
    assert (result.verdict, named(result)) == ("fail", [("unmatched", "line 2")])


def test_rows_of_other_devices_are_counted_and_left_out(audit, rows):
    result = audit([rows[ROW] | {"device": "other"}] * 2 + rows)
    assert result.verdict == "pass"
    assert result.notes[0].endswith("such as other, are left out: 2.")


def test_arrival_times_decide_the_timing_clauses(audit, rows):
    def verdicts(rows, columns=BARE):
        clauses = {clause.name: clause.verdict for clause in audit(rows, columns).clauses}
        return clauses["no_loss"], clauses["live_within"], clauses["history_within"]

    assert verdicts(rows, BARE[:-1]) == ("pass", "inconclusive", "inconclusive")
    late = [*rows[:ROW], moved(rows[ROW], 4 * 3600, "received_at"), *rows[ROW + 1 :]]
    assert verdicts(late) == ("pass", "pass", "fail")
    assert verdicts([moved(row, 70, "received_at") for row in rows])[1] == "fail"
    assert verdicts([moved(row, -30, "received_at") for row in rows])[1] == "inconclusive"
    early = [row for row in rows if row["received_at"] < "2026-06-24T09"]
    assert verdicts(early) == ("inconclusive",) * 3


def test_an_export_that_cannot_be_compared_is_bad_input(audit, rows):
    with pytest.raises(BadInput, match="none of this run's devices"):
        audit([row | {"device": "other"} for row in rows])
    with pytest.raises(BadInput, match="3 probes"):
        audit(rows, ("device", "time", "value"))


def test_audit_tells_a_power_cut_from_a_loss(fleetdrill, with_power_cut):
    run = with_power_cut / "run"
    drilled = json.loads((run / "result.json").read_text())["metrics"]
    found = json.loads(fleetdrill("audit", run, with_power_cut / "export.csv", "--json").stdout)
    assert found["metrics"]["readings_lost"] == 0
    in_ram = found["metrics"]["readings_lost_to_power_cuts"]
    assert in_ram == drilled["readings_lost_to_power_cuts"] > 0
    assert "lost to power cut" in fleetdrill("audit", run, with_power_cut / "export.csv").stdout


def test_records_of_a_run_show_the_gap_and_the_recomputed_times(fleetdrill, with_power_cut):
    def series(source):
        return json.loads(fleetdrill("records", source, "--json").stdout)["series"]

    of_run = series(with_power_cut / "run")
    assert of_run == series(f"sqlite:///{with_power_cut}/run/store.sqlite")
    of_file = series(with_power_cut / "export.csv")
    assert [(s["name"], s["readings"]) for s in of_run] == [
        (s["name"], s["readings"]) for s in of_file
    ]
    [gap], [recomputed] = of_run[0]["gaps"], of_run[0]["recomputed"]
    assert recomputed["start"] == gap["end"]


@pytest.mark.parametrize("command", [("sla",), ("audit", "run"), ("records",)])
def test_each_check_writes_a_report_with_the_inputs_hash(fleetdrill, plain, tmp_path, command):
    export = plain / "export.csv"
    arguments = [command[0], *(plain / name for name in command[1:]), export]
    assert fleetdrill(*arguments, *OUTAGE * (command == ("sla",))).returncode == 0
    (report,) = tmp_path.glob("runs/*/report.html")
    assert hashlib.sha256(export.read_bytes()).hexdigest() in report.read_text()


def test_the_records_of_a_run_use_each_groups_own_limits(fleetdrill, tmp_path):
    groups = 'groups = [{name = "chillers"}, {name = "freezers", low = -25, high = -15}]'
    drill(tmp_path, SCENARIO % "" + groups)
    assert "choose one with --group" in fleetdrill("records", "run").stderr
    result = json.loads(fleetdrill("records", "run", "--group", "freezers", "--json").stdout)
    assert (result["low_celsius"], result["high_celsius"]) == (-25, -15)
    assert {series["name"][:10] for series in result["series"]} == {"dev-000003", "dev-000004"}
    assert {series["minutes_below"] for series in result["series"]} == {0}
