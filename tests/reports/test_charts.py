import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fleetdrill.checks.verdict import Clause
from fleetdrill.reports.axes import duration_axis, listed_axis, number_axis
from fleetdrill.reports.charts import thinned
from fleetdrill.reports.clauses import show_limit, show_measured


def test_thinning_keeps_a_single_spike_dip_and_hole():
    x = np.arange(100_000.0)
    y = np.sin(x)
    y[[31_337, 50_001, 77_777]] = 9, -9, np.nan
    kept_x, kept_y = thinned(x, y)
    assert len(kept_x) < 600
    assert {0, 31_337, 50_001, 99_999} <= set(kept_x)
    assert kept_x[np.isnan(kept_y)].tolist() == [77_777]


@given(st.just(0.0) | st.floats(1e-3, 1e11), st.sampled_from([number_axis, duration_axis]))
def test_an_axis_holds_its_data_with_a_few_distinct_labels(high, axis_up_to):
    axis = axis_up_to(high)
    assert axis.low <= 0 <= high <= axis.high
    assert 2 <= len({axis.label(tick) for tick in axis.ticks}) == len(axis.ticks) <= 7


@given(st.lists(st.text(max_size=30), min_size=1, max_size=400))
def test_a_listed_axis_shows_at_least_one_label_and_no_more_than_fit(labels):
    axis = listed_axis(labels)
    assert axis.ticks
    assert sum(len(axis.label(tick)) for tick in axis.ticks) <= 60


def test_a_narrow_miss_is_not_rounded_onto_its_limit():
    clause = Clause("history_within", "fail", 4 * 3600, 4 * 3600 + 7.5)
    assert (show_limit(clause), show_measured(clause)) == ("≤ 4 h", "14,407.5 s")
