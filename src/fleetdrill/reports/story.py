"""The worst device's story: what happened to it, and what was stored against what was true."""

from contextlib import closing
from datetime import UTC, datetime
from math import inf

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from fleetdrill.backend.readings import DeviceHistory, device_history
from fleetdrill.checks.clauses import RULES
from fleetdrill.checks.comparison import compare
from fleetdrill.checks.contract import Contract
from fleetdrill.checks.evidence import Fact
from fleetdrill.checks.figures import DeviceFigures
from fleetdrill.checks.judge import Judge
from fleetdrill.checks.result import Result
from fleetdrill.checks.run_folder import RunFolder
from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.drills.judging.identity import pair_boots
from fleetdrill.reports import charts
from fleetdrill.reports.axes import duration_axis, number_axis
from fleetdrill.reports.charts import Band, Chart, Floats, Trace, draw, level
from fleetdrill.reports.figures import figures_of
from fleetdrill.reports.findings import show_unit
from fleetdrill.reports.over_time import RunRecord
from fleetdrill.reports.page import Section, tables
from fleetdrill.reports.scope import show_moment
from fleetdrill.reports.spread import RECOVERY_RULES
from fleetdrill.units import counted, show_duration

_MOST_EVENTS = 30
_GAP_PERIODS = 1.5
_COUNTS = ("taken", "stored", "lost", "lost_to_power_cuts", "pending", "mistimed")


def _worst_device(run: RunRecord) -> tuple[DeviceFigures, str]:
    """The device that did worst in the drill itself, and why it was chosen.

    The result's clauses will not do: a trial's devices have the same ids, and leave no evidence.
    """
    devices = run.details.devices
    judge = Judge(Contract.model_validate(run.result.contract), "drill")
    blaming = [c for rule in RULES.values() if (c := judge.measured(rule, devices)).worst_device]
    timing = [c for c in blaming if RULES[c.name] in RECOVERY_RULES]
    unmet = (c for verdict in ("fail", "inconclusive") for c in blaming if c.verdict == verdict)
    clause = next(unmet, None) or max(timing, key=lambda c: c.measured or 0, default=None)
    if clause is None:
        return devices[0], "No device stood out in the drill, so this is the first."
    worst = next(device for device in devices if device.device == clause.worst_device)
    return worst, f"In the drill, it did worst on {clause.name}."


def _not_shown(result: Result) -> list[str]:
    """The failures that only a trial can account for."""
    return [
        f"The failure of {clause.name} that the contract's table gives is from the "
        f"{clause.tested_by}, which is not shown here."
        for clause in result.clauses
        if clause.verdict == "fail" and result.is_from_a_trial(clause)
    ]


def start_of(result: Result) -> datetime:
    """A result that was read from JSON holds its start as text."""
    return datetime.fromisoformat(str(result.scenario["start"])).astimezone(UTC)


def story_section(run: RunRecord, folder: RunFolder) -> Section:
    device, why = _worst_device(run)
    (truth,) = folder.truth(device.device)
    with closing(folder.store()) as store:
        history = device_history(store.ledgers(device.device), store.settings)
    group = [f"It is in the group {device.group}."] if run.result.groups else []
    start_s = start_of(run.result).timestamp()
    figures = asdict(device) | {f"readings_{name}": getattr(device, name) for name in _COUNTS}
    shown = ("live_visible_s", "history_complete_s", *(f"readings_{name}" for name in _COUNTS))
    events = sorted(_events(device, truth, history))
    rows = [
        [what, show_moment(at_s), _offset(at_s - start_s)] for at_s, what in events[:_MOST_EVENTS]
    ]
    later = len(events) - len(rows)
    return Section(
        f"The worst device: {device.device}",
        " ".join((why, *group, *_not_shown(run.result))),
        figures_of({name: figures[name] for name in shown}),
        _charts(run, truth, history, start_s),
        tables(("Event", "Time (UTC)", "Into the drill"), rows),
        [f"{counted(later, 'later event')} not listed."] if later else [],
    )


def _offset(seconds: float) -> str:
    return show_duration(round(seconds)) if seconds >= 0 else "before its start"


def _events(
    device: DeviceFigures, truth: DeviceTruth, history: DeviceHistory
) -> list[tuple[float, str]]:
    events = [(boot.first_s, "Took its first sample after a boot") for boot in truth.boots]
    for away_s, back_s in truth.absences:
        events.append((away_s, "Lost its network or its power"))
        events.append((back_s, f"Was back after {show_duration(back_s - away_s)}"))
    # These figures are the worst of all its returns, so only a single return can place them.
    if len(truth.absences) == 1:
        for wait_s, what in (
            (device.live_visible_s, "A fresh reading reached the alarm engine"),
            (device.history_complete_s, "Its history was whole"),
        ):
            if wait_s is not None and wait_s < inf:
                events.append((truth.absences[0][1] + wait_s, what))
    names = {number: channel.name for number, channel in enumerate(truth.channels)}
    for each in history.excursions:
        lasted = show_duration(round(each.end_s - each.start_s))
        what = f"Channel {names.get(each.channel)} was recorded out of range for {lasted}"
        if abs(each.start_s) < inf:
            events.append((each.start_s, what))
    return events


def _joined(parts: list[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    x, y = (np.concatenate(column) for column in zip(*parts, (np.empty(0),) * 2, strict=True))
    order = x.argsort(kind="stable")
    return x[order], y[order]


def _broken_at_gaps(x: Floats, y: Floats, period_s: float) -> tuple[Floats, Floats]:
    gaps = np.flatnonzero(np.diff(x) > _GAP_PERIODS * period_s)
    return np.insert(x, gaps + 1, x[gaps]), np.insert(y, gaps + 1, np.nan)


def _channel(result: Result, truth: DeviceTruth) -> int:
    """The one that a finding names, or else that left its range most, or else the first."""
    names = [channel.name for channel in truth.channels]
    for finding in result.findings:
        if finding.device == truth.device and str(finding.channel) in names:
            return names.index(str(finding.channel))
    values = np.concatenate([boot.values for boot in truth.boots])
    return int((truth.limits.outside(values) | np.isnan(values)).sum(axis=0).argmax())


def _stretches(at_s: Floats, holds: NDArray[np.bool_]) -> list[tuple[float, float]]:
    edges = np.flatnonzero(np.diff(holds, prepend=False, append=False))
    return list(zip(at_s[edges[::2]], at_s[edges[1::2] - 1], strict=True))


def _charts(
    run: RunRecord, truth: DeviceTruth, history: DeviceHistory, start_s: float
) -> list[Chart]:
    channel, period_s = _channel(run.result, truth), truth.boots[0].period_s
    by_boot = {(readings.generation, readings.boot): readings for readings in history.boots}
    true_parts, wait_parts = [], []
    rows, _ = pair_boots(truth, history.samples)
    for boot, series in zip(truth.boots, truth.evidence(rows, Fact.ARRIVALS).series, strict=True):
        stored_at_s = np.broadcast_to(compare(series, 0.0, None).arrived_s, boot.counts.shape)
        true_parts.append((boot.times_s - start_s, boot.values[:, channel]))
        wait_parts.append((boot.times_s - start_s, stored_at_s[:, channel] - boot.times_s))
    (taken_s, true_values), (_, waits_s) = _joined(true_parts), _joined(wait_parts)
    if not len(taken_s):
        return []
    stored_s, stored_values = _joined(
        [
            (boot.time_s[boot.channel == channel] - start_s, boot.values[boot.channel == channel])
            for boot in by_boot.values()
        ]
    )
    axis = duration_axis(run.end_s, exact=True)
    away = [(away_s - start_s, back_s - start_s) for away_s, back_s in truth.absences]
    bands = [
        Band("cut off", charts.GREY, away),
        Band("not stored as taken", charts.RED, _stretches(taken_s, waits_s == inf)),
        Band("probe failed", charts.AMBER, _stretches(taken_s, np.isnan(true_values))),
    ]
    astray = int(((stored_s < -period_s) | (stored_s > run.end_s + period_s)).sum())
    shown = truth.channels[channel]
    limits = [limit for limit in (shown.low, shown.high) if limit is not None]
    values = np.concatenate((true_values, stored_values, limits))
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    margin = max(shown.step, float(np.ptp(values)) / 20)
    unit = f", in {show_unit(shown.unit)}" if shown.unit else ""
    return [
        draw(
            f"Channel {shown.name}{unit}: true against stored",
            f"{counted(astray, 'reading')} stored with a time outside the drill cannot be drawn"
            if astray
            else "Each at its own time, from the drill's start",
            axis,
            number_axis(values.max() + margin, values.min() - margin),
            [
                Trace(
                    "true",
                    charts.PALE_BLUE,
                    *_broken_at_gaps(taken_s, true_values, period_s),
                    "wide",
                ),
                Trace("stored", charts.INK, *_broken_at_gaps(stored_s, stored_values, period_s)),
                *(level("allowed range", limit, axis, charts.RED) for limit in limits),
            ],
            bands,
        ),
        draw(
            "How long each reading waited to be stored",
            "By when it was taken, from the drill's start",
            axis,
            duration_axis(waits_s[np.isfinite(waits_s)].max(initial=0)),
            [Trace("", charts.BLUE, *_broken_at_gaps(taken_s, waits_s, period_s))],
            bands,
        ),
    ]
