import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from searching import answer, compute, job_of, session_of, small

import fleetdrill
from fleetdrill.errors import BadInput, CouldNotRun
from fleetdrill.search.cache import AttemptCache
from fleetdrill.search.job import Method


def one_attempt(cache, source, bounds=None):
    runner = session_of(source, cache).runner
    return runner.result(runner.start(source, {}, Method(bounds or {}))), runner.effort()


def test_only_the_same_scenario_and_seed_is_reused(tmp_path):
    assert not one_attempt(tmp_path, small())[0].reused
    assert one_attempt(tmp_path, small({"faults.0.lasts": "180m"}))[0].reused
    for change in ({"seed": 2}, {"faults.0.lasts": "181m"}, {"sla.live_within": "5s"}):
        assert not one_attempt(tmp_path, small(change))[0].reused


def test_a_stopped_attempt_stands_in_for_no_other(tmp_path):
    assert one_attempt(tmp_path, small(), {"peak_messages_per_s": 0.1})[0].verdict == "stopped"
    for bounds in ({"peak_messages_per_s": 100}, {}):
        attempt, _ = one_attempt(tmp_path, small(), bounds)
        assert (attempt.verdict, attempt.reused) == ("fail", False)


@pytest.mark.parametrize(
    "settings",
    [
        {"fleet.trace": "t.csv"},
        {"fleet.channels": [{"name": "air", "trace": "t.csv"}], "groups": [{"name": "a"}]},
    ],
)
def test_a_trace_counts_by_its_contents_and_travels_with_the_job(tmp_path, settings):
    trace, source = tmp_path / "t.csv", replace(small(settings), folder=tmp_path)
    jobs = []
    for celsius in (5, 15):
        rows = (f"2026-01-01T00:{minute:02}:00Z,{celsius}.{minute % 3}" for minute in range(30))
        trace.write_text("\n".join(["time,temperature", *rows]))
        jobs.append(job_of(source))
    trace.unlink()
    assert jobs[0].key != jobs[1].key
    assert [compute(job).metrics.excursions for job in jobs] == [0, 8]
    with pytest.raises(BadInput, match="cannot read"):
        job_of(source)


def test_a_plugin_and_the_modules_that_it_imports_count_and_travel(tmp_path):
    plugin, module = tmp_path / "policy.py", tmp_path / "our_pace.py"
    plugin.write_text("from our_pace import WAIT_S\ndrain_delay_s = lambda backlog: WAIT_S\n")
    jobs = []
    for wait_s in (1, 100):
        module.write_text(f"WAIT_S = {wait_s}\n")
        jobs.append(job_of(small(), [plugin]))
    plugin.unlink()
    module.unlink()
    assert jobs[0].key != jobs[1].key
    quick_s, slow_s = (compute(job).history_complete_s for job in jobs)
    assert quick_s < 60 < 1200 < slow_s


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: b"",
        lambda entry: entry[:-20],
        lambda entry: entry.replace(b'"verdict":"fail"', b'"verdict":"pass"'),
    ],
)
def test_a_damaged_entry_is_computed_again(tmp_path, damage):
    first, _ = one_attempt(tmp_path, small())
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    again, effort = one_attempt(tmp_path, small())
    assert answer(again) == answer(first)
    assert (effort.damaged_in_cache, effort.computed, effort.reused) == (1, 1, 0)
    assert one_attempt(tmp_path, small())[0].reused


def test_an_entry_under_another_name_is_not_believed(tmp_path):
    one_attempt(tmp_path, small())
    (entry,) = tmp_path.iterdir()
    entry.rename(entry.with_stem("other"))
    assert AttemptCache(tmp_path).get("other") is None


def test_an_edit_to_the_firmware_changes_the_key(tmp_path):
    copy = shutil.copytree(Path(fleetdrill.__file__).parent, tmp_path / "fleetdrill")

    def fingerprint():
        program = "from fleetdrill.search.fingerprint import *; print(code_fingerprint())"
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", program], env=environment)

    before = fingerprint()
    (copy / "cli" / "commands" / "run.py").write_text("")
    assert fingerprint() == before
    with (copy / "firmware_sim" / "default" / "pace.py").open("a") as file:
        file.write("SLOW_RATE_PER_S = 2.0\n")
    assert fingerprint() != before


def test_other_code_reuses_nothing_and_a_worker_that_runs_it_refuses(monkeypatch):
    job = job_of(small())
    monkeypatch.setattr("fleetdrill.search.parcel.code_fingerprint", lambda: "other")
    assert job_of(small()).key != job.key
    with pytest.raises(CouldNotRun, match="other code"):
        compute(job)
