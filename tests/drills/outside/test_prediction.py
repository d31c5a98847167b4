"""A virtual drill of the user's backend, and the capacity that a real one finds for it."""

from pathlib import Path

import numpy as np
import pytest

from fleetdrill.drills.drill import PREDICTION, Options, run_drill
from fleetdrill.drills.outside.throughput import SendLog, calibrated_settings
from fleetdrill.drills.plugins import load_plugins
from fleetdrill.drills.scenario.source import Source
from fleetdrill.errors import BadInput

EXAMPLES = Path(__file__).parents[3] / "examples"
PROMPT = {"fleet.devices": 2, "fleet.link": "ethernet", "firmware.jitter": "0s"}
ACKS = {"outside.ack.topic": "acks/{device}"}


def predicted(settings, plugins=None):
    table = {"outside": {}, "faults": [{"at": "0s", "lasts": "2h"}], "backend": {"tempo": "off"}}
    source = Source("test", table).with_settings(
        PROMPT | {"firmware.reconnect_max": "1s"} | settings
    )
    return run_drill(source, Options(plugins=plugins, trials=False)).result


@pytest.mark.parametrize(
    ("settings", "drain_s"),
    [
        # 2,880 readings, in 16 blocks or in 960 samples.
        ({"backend.messages_per_s": 0.5}, 32),
        # Blocks now go four at a time, so two live messages every 15 s get in between them.
        ({"backend.messages_per_s": 0.5} | ACKS, 16 / (0.5 - 2 / 15)),
        ({"backend.readings_per_s": 100}, 28.8),
        ({"backend.messages_per_s": 20, "outside.history.payload": '["{time}", ["{value}"]]'}, 48),
    ],
)
def test_their_messages_wait_for_the_modelled_capacity(settings, drain_s):
    result = predicted(settings)
    assert (result.verdict, PREDICTION in result.caveats) == ("pass", True)
    assert drain_s <= result.metrics.history_complete_s < 1.35 * drain_s


def test_the_link_carries_what_a_plugin_encodes():
    slow = {"fleet.link": "gprs"}
    binary = predicted(slow, load_plugins([EXAMPLES / "binary_encoder.py"])).metrics
    assert 3 * binary.history_complete_s < predicted(slow).metrics.history_complete_s


@pytest.mark.parametrize(
    "outside",
    [
        {"preset": "influxdb"},
        {
            "history": {
                "payload": '[{"bn": "{device}"}, {"n": "{channel}", "t": "{time}", "v": "{value}"}]'
            }
        },
    ],
)
def test_the_recorder_reads_lines_and_packs_back(outside):
    channels = [{"name": "air, top=1"}, {"name": "door", "unit": ""}]
    failure = {"kind": "probe_failure", "at": "1h", "lasts": "5m", "probe": "door"}
    settings = {"fleet.channels": channels, "faults.1": failure, "outside": outside}
    result = predicted(settings | {"backend.kind": "recorder"})
    assert result.verdict == "pass"
    assert result.metrics.readings_stored == result.metrics.readings_taken > 1800


def found_in(cost_s):
    """A burst of blocks among live messages, at a store that takes them in turn."""
    log, free_s, stored_s, sizes = SendLog(), 0.0, [], []
    for number in range(600):
        sent_s = number * 0.02
        sizes.append(size := 3 if number % (2 if number < 300 else 10) == 0 else 180)
        log.add("A", number, sent_s, size, size)
        free_s = max(free_s, sent_s) + cost_s(size)
        stored_s.append(free_s + 5)
        log.acknowledge("A", number, free_s + 5)
    found = log.throughput_by_acks()
    assert log.throughput_by_rows(np.array(stored_s), np.cumsum(sizes)) == found
    return found


def test_the_rate_that_held_a_backend_back_is_found():
    assert found_in(lambda size: 1 / 10).messages_per_s == pytest.approx(10, rel=0.02)
    assert found_in(lambda size: size / 2000).readings_per_s == pytest.approx(2000, rel=0.02)


def test_a_backend_with_a_long_delay_is_not_saturated():
    assert found_in(lambda size: 0.01).saturated_s == 0


def test_a_drill_that_never_saturated_or_saw_no_store_cannot_calibrate(
    drill, their_backend, tmp_path
):
    acks = {"outside.ack.topic": "telemetry/{device}/stored", "outside.ack.field": "id"}
    with their_backend("plain") as theirs:
        for settings, message in ((acks, "never saturated"), ({}, "did not see")):
            drill(theirs.url, settings)
            with pytest.raises(BadInput, match=message):
                calibrated_settings((tmp_path / "run").rename(tmp_path / message))
