"""A real drill's export, read back by `audit`, `sla` and `records`."""

import hashlib
import json
import subprocess
import sys

import pytest

SCENARIO = """
start = 2026-06-24T07:50:00Z
fleet.devices = 2
sla.no_loss_for = "2h"
faults = [{kind = "outage", at = "10m", lasts = "2h"}%s]
"""
POWER_CUT = ', {kind = "power_cut", at = "70m", lasts = "10s", rtc = "reset"}'
OUTAGE = ("--outage", "2026-06-24T08:00:00Z", "2026-06-24T10:00:00Z")


def drill(folder, scenario):
    def command(*arguments):
        arguments = [sys.executable, "-P", "-m", "fleetdrill", *arguments]
        return subprocess.run(arguments, cwd=folder, capture_output=True, text=True).stdout

    (folder / "drill.toml").write_text(scenario)
    command("run", "drill.toml", "--virtual", "--no-trials", "--out", "run")
    (folder / "export.csv").write_text(command("export", "run"))
    return folder


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return drill(tmp_path_factory.mktemp("plain"), SCENARIO % "")


@pytest.fixture(scope="module")
def with_power_cut(tmp_path_factory):
    return drill(tmp_path_factory.mktemp("cut"), SCENARIO % POWER_CUT)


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
        assert found["metrics"][metric] == pytest.approx(drilled["metrics"][metric], abs=0.002)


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
