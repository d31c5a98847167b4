"""The recovery: how many devices and readings were back at each moment after the return."""

from collections.abc import Sequence

import numpy as np

from fleetdrill.checks.clauses import RULES, Rule
from fleetdrill.checks.evidence import Fact
from fleetdrill.reports.axes import Axis, duration_axis, number_axis
from fleetdrill.reports.charts import INK, Chart, Floats, Trace, draw
from fleetdrill.reports.over_time import RunRecord
from fleetdrill.reports.page import Section, tables
from fleetdrill.units import show_duration

# The clauses that time a device's recovery.
RECOVERY_RULES = [rule for rule in RULES.values() if rule.needs == Fact.ARRIVALS]

_PERCENTILES = {"Fastest": 0, "Median": 50, "90%": 90, "99%": 99, "Slowest": 100}
# A limit further off than this would squeeze the curve against the axis.
_LIMIT_SHOWN_WITHIN = 3
_PARTS_OF_A_DRAIN = 10
_SHARE_AXIS = number_axis(100, suffix="%")


def _waits_s(run: RunRecord, rule: Rule) -> Floats:
    """In order, for each device that was cut off; infinite if it was not seen to recover."""
    away = [device for device in run.details.devices if device.longest_outage_s]
    waits_s = np.array([rule.of_device(device) for device in away], float)
    failed = any(c.name == rule.name and c.verdict == "fail" for c in run.result.clauses)
    if not run.result.saw_its_store or (np.isnan(waits_s).all() and not failed):
        return np.empty(0)
    return np.sort(np.where(np.isnan(waits_s), np.inf, waits_s))


def _label(rule: Rule) -> str:
    """In quotes, since the chart may show that it is not so."""
    return f"“{rule.promise}”"


def _rising(run: RunRecord, at_s: Floats, shares: Floats, axis: Axis) -> Trace:
    """A line that steps up by a share at each of these moments, which are in order."""
    levels = np.r_[0, shares.cumsum()].repeat(2) * 100
    return run.trace(np.r_[0, at_s.repeat(2), axis.high], levels)


def _devices_chart(rule: Rule, waits: Sequence[tuple[RunRecord, Floats]]) -> Chart:
    slowest_s = max(float(each[np.isfinite(each)].max(initial=0)) for _, each in waits)
    limits_s = {
        clause.limit
        for run, _ in waits
        for clause in run.result.clauses
        if clause.name == rule.name
        and clause.limit is not None
        and clause.limit <= _LIMIT_SHOWN_WITHIN * slowest_s
    }
    axis = duration_axis(max([slowest_s, *limits_s]))
    traces = []
    for run, waits_s in waits:
        done_s = waits_s[np.isfinite(waits_s)]
        shares = np.full(len(done_s), 1 / len(waits_s))
        traces.append(_rising(run, done_s, shares, axis))
    traces += [
        Trace(f"limit, {show_duration(at_s)}", INK, (at_s, at_s), (0, 100), "dashed")
        for at_s in sorted(limits_s)
    ]
    caption = "Share of the devices that were cut off, by time since their return"
    return draw(_label(rule), caption, axis, _SHARE_AXIS, traces)


def _drain(run: RunRecord) -> tuple[Floats, Floats]:
    """When each part of a device's backlog had arrived, and its share of the fleet's."""
    devices = run.details.devices
    at_s = np.array([wait_s for device in devices for wait_s in device.drained_s], float)
    backlogs = np.array([device.backlog_readings for device in devices], float)
    shares = backlogs / max(1.0, backlogs.sum()) / _PARTS_OF_A_DRAIN
    order = at_s.argsort()
    return at_s[order], shares.repeat([len(device.drained_s) for device in devices])[order]


def _drain_charts(runs: Sequence[RunRecord]) -> list[Chart]:
    drains = [(run, *drain) for run in runs if len((drain := _drain(run))[0])]
    if not drains:
        return []
    axis = duration_axis(max(at_s[-1] for _, at_s, _ in drains))
    traces = []
    for run, at_s, shares in drains:
        unseen = "" if run.result.saw_its_store else "as sent; the store was not seen"
        label = ", ".join(filter(None, (run.label, unseen)))
        traces.append(_rising(run._replace(label=label), at_s, shares, axis))
    caption = "Share of the outage's readings, by time since the return"
    return [draw("The backlog arrives", caption, axis, _SHARE_AXIS, traces)]


def _row(rule: Rule, run: RunRecord, waits_s: Floats) -> list[str]:
    picked = np.percentile(waits_s, list(_PERCENTILES.values()), method="inverted_cdf").tolist()
    return [
        ", ".join(filter(None, (_label(rule), run.label))),
        *("not seen" if np.isinf(wait_s) else show_duration(wait_s) for wait_s in picked),
        f"{np.isinf(waits_s).sum():,} of {len(waits_s):,}",
    ]


def spread_section(runs: Sequence[RunRecord]) -> Section:
    charts, rows = [], []
    for rule in RECOVERY_RULES:
        if waits := [(run, waits_s) for run in runs if len(waits_s := _waits_s(run, rule))]:
            charts.append(_devices_chart(rule, waits))
            rows += [_row(rule, *entry) for entry in waits]
    charts += _drain_charts(runs)
    intro = "" if charts else "No return from an outage was timed, so there is no recovery to show."
    return Section(
        "The recovery",
        intro,
        charts=charts,
        tables=tables(("", *_PERCENTILES, "Not seen to recover"), rows, is_grid=True),
    )
