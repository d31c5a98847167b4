from collections import Counter
from random import Random

import numpy as np
import pytest

from fleetdrill.firmware_sim.config import id_fraction
from fleetdrill.firmware_sim.fridge import Fridge, Spoilage
from fleetdrill.wire.excursions import Limits

WEEK_S = np.arange(0, 7 * 86400, 15.0)


@pytest.mark.parametrize("limits", [Limits(2, 8), Limits(-25, -15), Limits(3, 5), Limits(3.9, 4.2)])
def test_a_healthy_fridge_moves_but_stays_in_range(limits):
    for seed in range(10):
        celsius = Fridge(3, limits, Random(seed)).counts(WEEK_S) / 16
        assert not limits.outside(celsius).any()
        assert (np.ptp(celsius, axis=0) > (min(6, limits.high - limits.low)) / 6).all()


def test_a_reading_depends_on_its_time_alone():
    fridge = Fridge(3, Limits(2, 8), Random(1), [Spoilage(150, 300, 12, 1)])
    whole = fridge.counts(WEEK_S[:100])
    assert (fridge.counts(WEEK_S[15:40]) == whole[15:40]).all()
    assert np.argwhere(whole == 12 * 16).tolist() == [[sample, 1] for sample in range(10, 20)]


def test_jitter_is_stable_and_even_for_consecutive_ids():
    assert round(id_fraction("dev-000001"), 6) == 0.642594
    tenths = Counter(int(10 * id_fraction(f"dev-{n:06d}")) for n in range(1, 1801))
    assert all(140 < tenths[tenth] < 220 for tenth in range(10))
