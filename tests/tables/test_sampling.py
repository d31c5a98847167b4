import numpy as np
import pytest

from fleetdrill.tables.sampling import steady_stretches


def stretches(steps):
    return [tuple(each) for each in steady_stretches(np.array(steps, float))]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([], []),
        ([0, 0], []),
        ([60], [(0, 1, 60)]),
        ([60] * 9 + [600] * 6, [(0, 9, 60), (9, 15, 600)]),
        ([600] * 6 + [250] + [60] * 9, [(0, 7, 600), (7, 16, 60)]),
        ([60] * 9 + [250] + [600] * 6, [(0, 9, 60), (9, 16, 600)]),
        ([60] * 9 + [9000] + [600] * 6, [(0, 10, 60), (10, 16, 600)]),
        ([60] * 6 + [0] + [10] * 6 + [60] * 6, [(0, 7, 60), (7, 13, 10), (13, 19, 60)]),
        ([60] * 9 + [600] * 4 + [60] * 9, [(0, 22, 60)]),
        ([60] * 9 + [600, 600, 1200] + [600] * 6, [(0, 9, 60), (9, 18, 600)]),
    ],
)
def test_a_series_is_split_where_its_rate_changes(steps, expected):
    assert stretches(steps) == expected


def test_jitter_and_scattered_loss_change_no_rate():
    rng = np.random.default_rng(1)
    times = np.concatenate((np.arange(0, 43200, 60), np.arange(43200, 200_000, 600)))
    times = (times + rng.uniform(-3, 3, times.size))[rng.random(times.size) > 0.05]
    found = steady_stretches(np.diff(times))
    assert [each.period_s for each in found] == pytest.approx([60, 600], rel=0.02)


def test_a_series_that_keeps_no_rate_is_one_stretch():
    steps = [*np.random.default_rng(1).exponential(60, 200), *[5] * 6, *[90] * 6]
    assert len(stretches(steps)) == 1
