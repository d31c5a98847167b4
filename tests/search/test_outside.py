"""Searches on the user's own payloads, against a model of their backend."""

import json
import shlex

import tomli_w
from searching import SMALL, session_of, small

from fleetdrill.drills.drill import run_drill
from fleetdrill.search.limits import find_limits
from fleetdrill.search.tune import tune

ONE_SAMPLE = {"topic": "t/{device}", "payload": '{"t": "{time_ms}", "v": ["{value}"]}'}
THEIRS = {
    "fleet": {"devices": 3, "sample_every": "30s"},
    "outside": {"live": ONE_SAMPLE, "history": ONE_SAMPLE | {"topic": "h/{device}"}},
    "faults": [{"at": "1m", "lasts": "1h"}],
    "sla": {"no_loss_for": "2h", "history_within": "1h", "peak_messages_per_s": 2},
}


def test_tune_plans_with_their_count_of_messages(tmp_path):
    result = tune(session_of(small(THEIRS), tmp_path), "fastest", 3, {})
    assert set(result.best) == {"backend.tempo", "firmware.jitter"}
    assert result.physical_limit_s == round(3 * 121 / (2 - 3 / 30), 3)
    assert any("prediction" in note for note in result.notes)


def test_their_least_capacity_is_what_their_messages_need(tmp_path):
    source = small(THEIRS | {"sla.peak_messages_per_s": "off", "sla.live_within": "off"})
    (limit,) = find_limits(session_of(source, tmp_path), {"capacity": "0.1..1"}, 0.3).limits
    # After two hours, 720 messages have an hour to arrive in.
    assert limit.fails_at < 0.35
    assert limit.holds_at > 0.2


def test_the_first_device_back_can_hold_up_the_live_data_of_the_last():
    """Their backend has one queue."""
    slow = {"sla.peak_messages_per_s": "off", "backend.messages_per_s": 0.5}
    failed = [c for c in run_drill(small(THEIRS | slow)).result.clauses if c.verdict == "fail"]
    assert [(c.name, c.tested_by) for c in failed] == [("live_within", "2 h trial")]


def test_calibrated_settings_can_be_pasted_and_an_idle_backend_is_refused(fleetdrill, tmp_path):
    (tmp_path / "theirs.toml").write_text(tomli_w.dumps(SMALL | THEIRS))
    fleetdrill("run", "theirs.toml", "--virtual", "--no-trials", "--out", "real")
    file = tmp_path / "real" / "result.json"

    def tune_on(**throughput):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"throughput": throughput}))
        options = "--calibrate", "real", "--trials=2", "--workers=1", "--cache=kept"
        return fleetdrill("tune", "theirs.toml", *options)

    idle = tune_on(saturated_s=0, messages_per_s=None, readings_per_s=None)
    assert (idle.returncode, "never saturated" in idle.stderr) == (2, True)
    printed = tune_on(saturated_s=60, messages_per_s=1.5, readings_per_s=40).stdout
    pasted = shlex.split(next(line for line in printed.splitlines() if line.startswith("--set")))
    assert "backend.messages_per_s=1.5" in pasted
    assert fleetdrill("run", "theirs.toml", "--virtual", *pasted).returncode == 0
