"""How the devices differ: the share of them that had recovered by each moment."""

from collections.abc import Sequence

import numpy as np

from fleetdrill.reports.axes import duration_axis, number_axis
from fleetdrill.reports.charts import INK, Chart, Floats, Trace, draw
from fleetdrill.reports.figures import METRICS, show_metric
from fleetdrill.reports.over_time import RunRecord
from fleetdrill.reports.page import Section, tables

_CLAUSES = {"live_visible_s": "live_within", "history_complete_s": "history_within"}
_PERCENTILES = {"Fastest": 0, "Median": 50, "90%": 90, "99%": 99, "Slowest": 100}
# A limit further off than this would squeeze the curve against the axis.
_LIMIT_SHOWN_WITHIN = 3


def _waits_s(run: RunRecord, metric: str) -> Floats:
    """In order, for each device that was cut off; infinite if it was not seen to recover."""
    away = [device for device in run.details.devices if device.longest_outage_s]
    waits_s = np.array([getattr(device, metric) for device in away], float)
    return np.sort(np.where(np.isnan(waits_s), np.inf, waits_s))


def _chart(metric: str, waits: Sequence[tuple[RunRecord, Floats]]) -> Chart:
    slowest_s = max(float(each[np.isfinite(each)].max(initial=0)) for _, each in waits)
    limits_s = {
        clause.limit
        for run, _ in waits
        for clause in run.result.clauses
        if clause.name == _CLAUSES[metric]
        and clause.limit is not None
        and clause.limit <= _LIMIT_SHOWN_WITHIN * slowest_s
    }
    axis = duration_axis(max([slowest_s, *limits_s]))
    traces = []
    for run, waits_s in waits:
        done_s = waits_s[np.isfinite(waits_s)]
        shares = np.arange(len(done_s) + 1).repeat(2) * 100 / len(waits_s)
        traces.append(Trace(run.label, run.colour, np.r_[0, done_s.repeat(2), axis.high], shares))
    traces += [
        Trace(f"limit, {show_metric(metric, at_s)}", INK, (at_s, at_s), (0, 100), "dashed")
        for at_s in sorted(limits_s)
    ]
    caption = "Share of the devices that were cut off, by time since their return"
    return draw(METRICS[metric][0], caption, axis, number_axis(100, suffix="%"), traces)


def _row(metric: str, run: RunRecord, waits_s: Floats) -> list[str]:
    picked = np.percentile(waits_s, list(_PERCENTILES.values()), method="inverted_cdf").tolist()
    return [
        ", ".join(filter(None, (METRICS[metric][0], run.label))),
        *("not seen" if np.isinf(wait_s) else show_metric(metric, wait_s) for wait_s in picked),
        f"{np.isinf(waits_s).sum():,} of {len(waits_s):,}",
    ]


def spread_section(runs: Sequence[RunRecord]) -> Section:
    charts, rows = [], []
    for metric in _CLAUSES:
        if waits := [(run, waits_s) for run in runs if len(waits_s := _waits_s(run, metric))]:
            charts.append(_chart(metric, waits))
            rows += [_row(metric, *entry) for entry in waits]
    return Section(
        "Across devices",
        "" if charts else "No device came back from an outage, so there is no recovery to show.",
        charts=charts,
        tables=tables(("", *_PERCENTILES, "Not seen to recover"), rows, is_grid=True),
    )
