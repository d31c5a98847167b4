"""A backend that shares no code with ours, drilled over Mosquitto and audited by its export."""

import csv
import json
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
from auditing import audit_file as audit

from fleetdrill.drills.plugins import load_plugins

EXAMPLES = Path(__file__).parents[3] / "examples"
STORE_CLAUSES = ("no_loss", "power_cut_loss", "live_within", "history_within", "timestamps")


@pytest.fixture(scope="module")
def drilled(their_backend, brisk_options, tmp_path_factory):
    """Eight hours of outage, run from a project that has a `backend` package of its own."""
    project = tmp_path_factory.mktemp("project")
    (project / "backend").mkdir()
    (project / "backend" / "__init__.py").write_text("raise SystemExit('not to be imported')")
    with their_backend("own") as theirs:
        arguments = ["run", EXAMPLES / "own_backend.toml", "--broker", theirs.url, "--out", "drill"]
        done = subprocess.run(
            [sys.executable, "-m", "fleetdrill", *arguments, *brisk_options, "--json"],
            cwd=project,
            capture_output=True,
            timeout=240,
        )
    assert done.returncode == 3, done.stderr
    return SimpleNamespace(folder=project / "drill", result=json.loads(done.stdout), **vars(theirs))


def test_the_run_passes_nothing_that_only_the_store_can_show(drilled):
    verdicts = {clause["name"]: clause["verdict"] for clause in drilled.result["clauses"]}
    assert verdicts.pop("buffer_holds") == "pass"
    assert verdicts.pop("stale_alarms") == verdicts.pop("missed_alarms") == "not_checked"
    assert verdicts == dict.fromkeys(STORE_CLAUSES, "inconclusive")
    metrics = drilled.result["metrics"]
    assert (metrics["readings_stored"], metrics["history_complete_s"]) == (None, None)
    assert "This is not a pass" in (drilled.folder / "report.html").read_text()
    assert "<error" in (drilled.folder / "junit.xml").read_text()


def test_its_export_passes_the_audit(drilled, fleetdrill):
    done = fleetdrill("audit", drilled.folder, drilled.export, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout)
    assert {c["name"] for c in result["clauses"] if c["verdict"] == "pass"} == {
        *STORE_CLAUSES,
        "buffer_holds",
    }
    assert result["metrics"]["readings_stored"] == drilled.result["metrics"]["readings_taken"]
    assert result["metrics"]["readings_stored"] >= 2 * 3 * (8 * 240 - 1)


def test_the_figures_are_those_of_the_messages_that_the_backend_got(drilled):
    metrics, history = drilled.result["metrics"], [m for m in drilled.traffic if m[0] == "log"]
    assert metrics["messages"] == len(drilled.traffic) > len(history)
    size_bytes, readings = (sum(message[column] for message in history) for column in (1, 2))
    assert readings == metrics["readings_taken"]
    assert metrics["bytes_per_reading"] == round(size_bytes / readings, 3)


def test_nothing_arrives_before_the_return_and_nothing_is_stamped_in_the_future(drilled):
    start_s = datetime.fromisoformat(drilled.result["scenario"]["start"]).timestamp()
    assert min(arrived_ms for *_, arrived_ms in drilled.traffic) / 1000 >= start_s + 8 * 3600
    drift_ms = 50e-6 * 8 * 3600 * 1000
    for row in csv.DictReader(drilled.export.read_text().splitlines()):
        assert int(row["measured_at"]) <= int(row["received_at"]) + drift_ms


def with_cell(row, column, change):
    return [*row[:column], change(float(row[column])), *row[column + 1 :]]


@pytest.mark.parametrize(
    ("kind", "tamper"),
    [
        ("missing", lambda row: []),
        ("doubled", lambda row: [row, row]),
        ("altered", lambda row: [with_cell(row, 3, lambda celsius: celsius + 0.0625)]),
        ("mistimed", lambda row: [with_cell(row, 2, lambda ms: int(ms) + 307_000)]),
    ],
)
def test_the_audit_names_the_one_row_that_was_tampered_with(drilled, tmp_path, kind, tamper):
    rows = list(csv.reader(drilled.export.read_text().splitlines()))
    device, probe, measured_ms, celsius, _ = rows[2500]
    rows[2500:2501] = tamper(rows[2500])
    with (tmp_path / "tampered.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    result = audit(drilled.folder, tmp_path / "tampered.csv")
    (named,) = result.findings
    assert result.verdict == "fail"
    assert (named.kind, named.device, named.channel) == (kind, device, int(probe))
    assert named.value == float(celsius)
    assert abs(datetime.fromisoformat(named.time).timestamp() - int(measured_ms) / 1000) < 2


def test_the_example_encoder_is_read_by_their_decoder(their_backend, drill, tmp_path):
    plugins = load_plugins([EXAMPLES / "binary_encoder.py"])
    with their_backend("binary") as theirs:
        result = drill(
            theirs.url,
            {"outside.ack.topic": "telemetry/{device}/stored", "outside.ack.field": "id"},
            plugins,
        )
    assert audit(tmp_path / "run", theirs.export).verdict == "pass"
    assert 4.6 < result.metrics.bytes_per_reading < 5.5
    assert "binary_encoder.py (SHA-256 " in result.notes[-1]


@pytest.mark.parametrize(("timestamps", "verdict"), [("device", "fail"), ("corrected", "pass")])
def test_a_clock_that_fell_back_reaches_the_backend_unless_firmware_corrects_it(
    their_backend, drill, tmp_path, timestamps, verdict
):
    cut = {"kind": "power_cut", "at": "20m", "lasts": "1m", "rtc": "reset"}
    with their_backend("plain") as theirs:
        drill(theirs.url, {"faults.1": cut, "outside.timestamps": timestamps})
    clauses = {c.name: c.verdict for c in audit(tmp_path / "run", theirs.export).clauses}
    assert (clauses["timestamps"], clauses["no_loss"]) == (verdict, "pass")
