import pytest
from searching import answer, job_of, small

PACED = {"backend.tempo": 0.05, "backend.messages_per_s": 0.9}
WORLDS = {
    "paced": PACED,
    "burst": {"backend.messages_per_s": 2},
    "acks get lost": PACED
    | {"faults.1": {"kind": "message_loss", "at": "3h2m", "lasts": "1m", "rate": 0.3}},
    "power cuts": PACED | {"faults.1": {"kind": "power_cut", "at": "1h", "lasts": "5m"}},
    "backend crash": PACED | {"faults.0": {"kind": "backend_crash", "at": "1m", "lasts": "20m"}},
    # Sealing every open block at the end is a burst that no clause counts.
    "quiet": {"faults.0.lasts": "2m", "firmware.live_every": "30s", "backend.tempo": 0.01},
}


def figures(attempt):
    metrics = attempt.metrics
    return {
        "peak_messages_per_s": metrics.peak_messages_per_s,
        "peak_lag": metrics.peak_lag_s,
        "live_within": metrics.live_visible_s,
        "history_within": metrics.history_complete_s,
    }


@pytest.mark.parametrize("world", WORLDS)
def test_a_drill_that_just_meets_its_bounds_is_neither_stopped_nor_changed(world):
    source = small(WORLDS[world])
    whole = job_of(source).compute()
    assert answer(job_of(source, bounds=figures(whole)).compute()) == answer(whole)


@pytest.mark.parametrize(
    "clause", ["peak_messages_per_s", "peak_lag", "live_within", "history_within"]
)
def test_a_drill_is_stopped_at_each_bound(clause):
    source = small(PACED)
    half = figures(job_of(source).compute())[clause] / 2
    stopped = job_of(source, bounds={clause: half}).compute()
    assert (stopped.verdict, stopped.stopped_by, stopped.metrics) == ("stopped", clause, None)
