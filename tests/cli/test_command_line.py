import csv
import io
import json
import os
import socket
from datetime import datetime

import pytest

from fleetdrill.drills.gateway.ready_files import ready_texts

COUNTS = [
    "readings_taken",
    "readings_stored",
    "readings_lost",
    "readings_duplicated",
    "readings_mistimed",
    "alarms",
    "stale_alarms",
    "missed_alarms",
]
SMALL = "--set", "fleet.devices=4"


def result_of(done, exit_code=0):
    assert done.returncode == exit_code, done.stdout[:2000] + done.stderr
    return json.loads(done.stdout)


def rows_of(done):
    assert done.returncode == 0, done.stderr
    return list(csv.DictReader(io.StringIO(done.stdout)))


def assert_refused(done, exit_code, message):
    assert (done.returncode, done.stdout) == (exit_code, "")
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize("broker", ["embedded", "mosquitto"])
def test_quarterly_passes_over_mqtt_and_agrees_with_the_virtual_run(fleetdrill, request, broker):
    route = () if broker == "embedded" else ("--broker", request.getfixturevalue(broker).url)
    real = result_of(fleetdrill("run", "quarterly", "--json", *route))["metrics"]
    virtual = result_of(fleetdrill("run", "quarterly", "--json", "--virtual"))["metrics"]
    assert {name: real[name] for name in COUNTS} == {name: virtual[name] for name in COUNTS}
    assert real["readings_stored"] == real["readings_taken"] > 50 * 3 * 1960
    assert real["live_visible_s"] < 30
    for name in ("live_visible_s", "history_complete_s"):
        assert real[name] == pytest.approx(virtual[name], rel=0.05, abs=2)


def test_every_fault_can_be_injected_over_the_embedded_broker(fleetdrill, tmp_path):
    kinds = ["blackhole", "broker_restart", "backend_crash", "power_cut", "backend_restore"]
    kinds += ["message_loss", "backend_slow", "excursion", "flash_wipe"]
    faults = [
        f'{{kind = "{kind}", at = "{20 * n + 5}m", lasts = "3m"}}' for n, kind in enumerate(kinds)
    ]
    (tmp_path / "all.toml").write_text(f"faults = [{', '.join(faults)}]\nfleet.devices = 2")
    real, virtual = (
        json.loads(fleetdrill("run", "all.toml", "--json", *route).stdout)["metrics"]
        for route in ((), ("--virtual",))
    )
    assert {name: real[name] for name in COUNTS} == {name: virtual[name] for name in COUNTS}
    assert real["live_visible_s"] == pytest.approx(virtual["live_visible_s"], abs=2)


def test_a_broker_that_drops_what_it_acknowledged_loses_data_only_on_puback(
    fleetdrill, start_mosquitto
):
    url = start_mosquitto("max_queued_messages 1\nmax_inflight_messages 1").url
    burst = [
        "fleet.devices=2",
        "fleet.link.profile=ethernet",
        "fleet.link.up=100Gbit/s",
        "firmware.jitter=0s",
    ]
    burst += ["backend.tempo=off", "firmware.in_flight=8", "faults.0.lasts=2h"]
    run = "run", "quarterly", "--broker", url, "--json", *(f"--set={setting}" for setting in burst)
    safe = json.loads(fleetdrill(*run).stdout)["metrics"]
    assert safe["readings_stored"] == safe["readings_taken"]
    lossy = result_of(fleetdrill(*run, "--set", "firmware.release_on=puback"), exit_code=1)
    assert lossy["metrics"]["lost_by_cause"]["released before it was stored"] > 0


def test_the_export_is_the_truth_and_a_seed_gives_the_same_bytes(fleetdrill, tmp_path):
    cut = "--set", 'faults.3={kind = "power_cut", at = "7m", lasts = "1m", rtc = "reset"}'
    results, exports = [], []
    for hash_seed in ("1", "2"):
        env = os.environ | {"PYTHONHASHSEED": hash_seed}
        run = "run", "quarterly", "--virtual", *SMALL, *cut, "--json", "--out", hash_seed
        results.append(result_of(fleetdrill(*run, env=env)))
        exports.append(fleetdrill("export", hash_seed, env=env))
    assert results[0]["metrics"] == results[1]["metrics"]
    assert results[0]["run_id"] != results[1]["run_id"]
    assert results[0] == json.loads((tmp_path / "1/result.json").read_text())
    assert exports[0].stdout == exports[1].stdout
    assert exports[0].stdout.startswith("device,channel,time,value,")

    stored, truth = rows_of(exports[0]), rows_of(fleetdrill("export", "1", "--truth"))
    assert len(stored) == results[0]["metrics"]["readings_taken"]
    for row, true in zip(stored, truth, strict=True):
        assert all(row[column] == true[column] for column in ("device", "channel", "value"))
        off_by = datetime.fromisoformat(row["time"]) - datetime.fromisoformat(true["time"])
        assert abs(off_by.total_seconds()) <= float(row["error_s"])
    other_seed = fleetdrill("run", "quarterly", "--virtual", *SMALL, *cut, "--seed", 2, "--json")
    assert result_of(other_seed)["metrics"] != results[0]["metrics"]


def test_runs_that_share_a_store_are_exported_apart(fleetdrill):
    run = (
        "run",
        "quarterly",
        "--virtual",
        "--set",
        "fleet.devices=1",
        "--store",
        "sqlite:///all.db",
        "--json",
    )
    first = result_of(fleetdrill(*run, "--out", "first"))
    assert (
        len(rows_of(fleetdrill("export", "sqlite:///all.db")))
        == first["metrics"]["readings_stored"]
    )
    result_of(fleetdrill(*run))
    assert_refused(fleetdrill("export", "sqlite:///all.db"), 2, "choose one with --fleet")
    assert len(rows_of(fleetdrill("export", "first"))) == first["metrics"]["readings_stored"]


def test_the_table_shows_each_clause_and_the_exit_code_the_verdict(fleetdrill):
    done = fleetdrill("run", "quarterly", "--virtual", *SMALL, "--set", "sla.live_within=10ms")
    assert done.returncode == 1
    (row,) = [line.split() for line in done.stdout.splitlines() if line.startswith("live_within")]
    assert row[1:4] == ["FAIL", "10", "ms"]
    assert row[-1].startswith("dev-00000")
    untested = fleetdrill("run", "quarterly", "--virtual", *SMALL, "--set=faults=[]", "--no-trials")
    assert untested.returncode == 3


def test_the_table_says_what_tested_a_clause_and_the_headline_what_did_not(fleetdrill):
    run = "run", "quarterly", "--virtual", "--set", "fleet.devices=1"
    vouched, alone = (fleetdrill(*run, *more).stdout.splitlines() for more in ((), ["--no-trials"]))
    assert vouched[0] == "PASS  quarterly: 1 device, virtual"
    assert "72 h trial" in next(line for line in vouched if line.startswith("buffer_holds"))
    assert "6 of 8 clauses" in alone[0]
    assert "not vouched for" in alone[0]
    assert "8 h drill" in next(line for line in alone if line.startswith("no_loss"))


def test_init_writes_a_ready_program_file(fleetdrill, tmp_path):
    name, text = next(iter(ready_texts().items()))
    assert f"--program {name}.toml" in fleetdrill("init", "--program", name).stdout
    assert (tmp_path / f"{name}.toml").read_text("utf-8") == text
    assert_refused(fleetdrill("init", "--program", "../other"), 2, f"choose from {name}")


def test_nothing_is_overwritten(fleetdrill, tmp_path):
    assert fleetdrill("init").returncode == 0
    assert_refused(fleetdrill("init"), 2, "File exists")
    run = "run", "scenario.toml", "--virtual", *SMALL, "--out", "kept"
    assert fleetdrill(*run).returncode == 0
    before = {file: file.read_bytes() for file in (tmp_path / "kept").iterdir()}
    assert_refused(fleetdrill(*run), 2, "already holds another run")
    assert {file: file.read_bytes() for file in (tmp_path / "kept").iterdir()} == before


def test_bad_input_is_one_line_and_leaves_nothing(fleetdrill, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"mqtt://127.0.0.1:{unused.getsockname()[1]}"
        assert_refused(
            fleetdrill("run", "quarterly", "--broker", url, "--out", "a"), 3, "cannot connect"
        )
        restart = "--set", "faults.0.kind=broker_restart"
        assert_refused(fleetdrill("run", "quarterly", "--broker", url, *restart), 2, "your broker")
    assert_refused(fleetdrill("run", "quaterly"), 2, "did you mean 'quarterly'?")
    assert_refused(
        fleetdrill("run", "quarterly", "--virtual", "--broker", url), 2, "cannot go with"
    )
    assert_refused(fleetdrill("run", "quarterly", "--settle=1s"), 2, "or --program")
    assert_refused(fleetdrill("export", "nowhere"), 2, "not a run's folder")
    latin = fleetdrill("run", "quarterly", "--customer", os.fsdecode(b"M\xfcller"))
    assert (latin.returncode, "not UTF-8" in latin.stderr) == (2, True)
    assert not list(tmp_path.iterdir())
