import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetdrill.backend.timestamps import BootEvidence, boot_clocks
from fleetdrill.wire.messages import Anchor

T0_S = 1_790_000_000
HOUR_MS = 3_600_000


def time_of(boots, boot, mono_s):
    time_s, error_s = boot_clocks(boots, 150)[boot].times(np.array([float(mono_s)]))
    return time_s.item() - T0_S, error_s.item()


def synced(mono_s, true_s, error_ms=250):
    return Anchor(round(mono_s * 1000), round((T0_S + true_s) * 1000), error_ms)


def test_two_anchors_interpolate_the_drift_away():
    boots = {(1, 1): BootEvidence([synced(0, 0), synced(10_001, 10_000)], 0, 10_001_000, 0)}
    time_s, error_s = time_of(boots, (1, 1), 5000.5)
    assert time_s == pytest.approx(5000, abs=1e-3)
    # Each anchor allows ±1 s here, and the two ranges overlap by 1 s.
    assert error_s == pytest.approx(0.5, abs=0.01)


def test_one_anchor_extrapolates_with_the_worst_drift():
    boots = {(1, 1): BootEvidence([synced(100_000, 0)], 0, 100_000_000, 0)}
    assert time_of(boots, (1, 1), 0) == pytest.approx((-100_000, 15.25), abs=0.01)


@pytest.mark.parametrize(("wall_s", "expected_s"), [(3700, 3700), (-T0_S, 3900), (9000, 3900)])
def test_a_boot_in_the_dark_uses_its_rtc_only_inside_its_neighbours_bounds(wall_s, expected_s):
    boots = {
        (1, 1): BootEvidence([synced(3600, 3600, 0)], 0, HOUR_MS, 0),
        (1, 2): BootEvidence([], 0, HOUR_MS, (T0_S + wall_s) * 1000),
        (1, 3): BootEvidence([synced(0, 7800, 0)], 0, 0, 0),
    }
    time_s, error_s = time_of(boots, (1, 2), 0)
    assert time_s == pytest.approx(expected_s, abs=1)
    assert error_s == pytest.approx(max(expected_s - 3600, 4200 - expected_s), abs=1)


def test_a_boot_with_nothing_before_it_has_no_bound():
    boots = {(1, 1): BootEvidence([], 0, 1000, 0), (1, 2): BootEvidence([synced(0, 0)], 0, 0, 0)}
    assert time_of(boots, (1, 1), 0)[1] == np.inf


boot_lives = st.tuples(
    st.integers(0, 5000),  # seconds off before it
    st.lists(
        st.tuples(st.integers(1, 90_000), st.floats(-150, 150), st.booleans()),
        min_size=1,
        max_size=4,
    ),
    st.booleans(),  # wiped first
    st.integers(0, 2 * T0_S),  # what its RTC says
)


@given(st.lists(boot_lives, min_size=1, max_size=6), st.randoms())
def test_bounds_hold_under_any_drift_in_any_order(lives, rng):
    boots, truths, true_s, generation = {}, {}, 0.0, 0
    for number, (off_s, stretches, wiped, wall_s) in enumerate(lives):
        generation = rng.getrandbits(24) * 8 + number if wiped else generation
        true_s += off_s
        mono_s, moments, anchors = 0, [(0, true_s)], []
        for counted_s, drift_ppm, syncs in stretches:
            mono_s, true_s = mono_s + counted_s, true_s + counted_s / (1 + drift_ppm / 1e6)
            moments.append((mono_s, true_s))
            if syncs:
                anchors.append(synced(mono_s, true_s + rng.uniform(-0.249, 0.249)))
        boots[generation, number] = BootEvidence(anchors, 0, mono_s * 1000, wall_s * 1000)
        truths[generation, number] = moments
    backwards = {b: e._replace(anchors=e.anchors[::-1]) for b, e in reversed(boots.items())}
    for boot, moments in truths.items():
        for mono_s, true_s in moments:
            time_s, error_s = time_of(boots, boot, mono_s)
            assert abs(time_s - true_s) <= error_s
            assert time_of(backwards, boot, mono_s) == (time_s, error_s)
