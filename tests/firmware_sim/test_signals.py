from collections import Counter
from random import Random

import numpy as np
import pytest

from fleetdrill.firmware_sim.default.config import id_fraction
from fleetdrill.firmware_sim.hardware.signals import Override, Signals
from fleetdrill.wire.channels import FAILED_COUNT, Channel, numbered_probes
from fleetdrill.wire.excursions import Limits

WEEK_S = np.arange(0, 7 * 86400, 15.0)


def week_of(channel, seed=1):
    return Signals((channel,), Random(seed)).counts(WEEK_S)[:, 0] * channel.step


@pytest.mark.parametrize(("low", "high"), [(2, 8), (-25, -15), (3, 5), (3.9, 4.2)])
def test_a_healthy_fridge_moves_but_stays_in_range(low, high):
    for seed in range(10):
        celsius = Signals(numbered_probes(3, low, high, 1 / 16), Random(seed)).counts(WEEK_S) / 16
        assert not Limits(low, high).outside(celsius).any()
        assert (np.ptp(celsius, axis=0) > min(6, high - low) / 6).all()


@pytest.mark.parametrize(
    ("channel", "low", "high"),
    [
        (Channel("humidity", "%", 0.5), 30, 70),
        (Channel("humidity", "%", 0.5, high=40), 0, 40),
        (Channel("pressure", "hPa", 0.1, 950, 1050), 950, 1050),
        (Channel("battery", "V", 0.001, low=3.2), 3.2, 3.9),
        (Channel("door", "open", 1), 0, 1),
    ],
)
def test_other_quantities_move_within_plausible_bounds(channel, low, high):
    for seed in range(5):
        values = week_of(channel, seed)
        assert low <= values.min() < values.max() <= high


def test_a_door_is_mostly_shut_a_battery_runs_down_and_a_meter_counts_up():
    assert 0 < week_of(Channel("door", "", 1)).mean() < 0.05
    volts = week_of(Channel("battery", "V", 0.001))
    assert volts[:1000].mean() > volts[-1000:].mean()
    assert set(np.diff(week_of(Channel("energy", "kWh", 1)))) == {0, 1}


def test_a_reading_depends_on_its_time_alone():
    overrides = [Override(150, 300, 1, 192), Override(100, 200, 1, FAILED_COUNT)]
    signals = Signals(numbered_probes(3, 2, 8, 1 / 16), Random(1), overrides)
    whole = signals.counts(WEEK_S[:100])
    assert (signals.counts(WEEK_S[15:40]) == whole[15:40]).all()
    assert np.argwhere(whole == 192).tolist() == [[sample, 1] for sample in range(14, 20)]
    assert np.argwhere(whole == FAILED_COUNT).tolist() == [[sample, 1] for sample in range(7, 14)]


def test_jitter_is_stable_and_even_for_consecutive_ids():
    assert round(id_fraction("dev-000001"), 6) == 0.642594
    tenths = Counter(int(10 * id_fraction(f"dev-{n:06d}")) for n in range(1, 1801))
    assert all(140 < tenths[tenth] < 220 for tenth in range(10))
