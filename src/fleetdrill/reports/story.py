"""The worst device's story: what happened to it, and what was stored against what was true."""

from datetime import UTC, datetime
from math import inf

import numpy as np
from msgspec.structs import asdict

from fleetdrill.backend.readings import DeviceHistory
from fleetdrill.checks.comparison import compare
from fleetdrill.checks.evidence import Fact
from fleetdrill.checks.figures import DeviceFigures
from fleetdrill.checks.result import Result
from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.drills.judging.identity import pair_boots
from fleetdrill.reports import charts
from fleetdrill.reports.axes import Axis, duration_axis, number_axis
from fleetdrill.reports.charts import Band, Chart, Floats, Trace, draw, level
from fleetdrill.reports.figures import figures_of
from fleetdrill.reports.over_time import RunRecord
from fleetdrill.reports.page import Section, counted, tables
from fleetdrill.units import show_duration

_MOST_EVENTS = 30
_GAP_PERIODS = 1.5
_COUNTS = ("taken", "stored", "lost", "lost_to_power_cuts", "pending", "mistimed")


def worst_device(run: RunRecord) -> tuple[DeviceFigures, str]:
    """The device that a failing clause blames, or else the slowest; and why it was chosen."""
    by_id = {device.device: device for device in run.details.devices}
    rank = {"fail": 0, "inconclusive": 1}
    # The buffer's test runs beside the drill, and leaves no trace in the store.
    blaming = [
        clause
        for clause in run.result.clauses
        if clause.worst_device in by_id and clause.name != "buffer_holds"
    ]
    if not blaming:
        return run.details.devices[0], "No device stood out, so this is the first."
    clause = min(blaming, key=lambda c: rank.get(c.verdict, 2 if c.name == "history_within" else 3))
    return by_id[clause.worst_device or ""], f"It did worst on {clause.name}."


def start_of(result: Result) -> datetime:
    """A result that was read from JSON holds its start as text."""
    return datetime.fromisoformat(str(result.scenario["start"])).astimezone(UTC)


def story_section(
    run: RunRecord, device: DeviceFigures, why: str, truth: DeviceTruth, history: DeviceHistory
) -> Section:
    start_s = start_of(run.result).timestamp()
    figures = asdict(device) | {f"readings_{name}": getattr(device, name) for name in _COUNTS}
    shown = ("live_visible_s", "history_complete_s", *(f"readings_{name}" for name in _COUNTS))
    events = sorted(_events(device, truth, history))
    rows = [
        [what, f"{datetime.fromtimestamp(at_s, UTC):%Y-%m-%d %H:%M:%S}", _offset(at_s - start_s)]
        for at_s, what in events[:_MOST_EVENTS]
    ]
    later = len(events) - len(rows)
    return Section(
        f"The worst device: {device.device}",
        why + (f" It is in the group {device.group}." if run.result.groups else ""),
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
    for each in history.excursions:
        lasted = show_duration(round(each.end_s - each.start_s))
        what = f"Probe {each.channel} was recorded out of range for {lasted}"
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
    """The probe that a finding names, or else the one that moved most."""
    names = [channel.name for channel in truth.channels]
    for finding in result.findings:
        if finding.device == truth.device and str(finding.channel) in names:
            return names.index(str(finding.channel))
    celsius = np.concatenate([boot.values for boot in truth.boots])
    return int(np.ptp(celsius, axis=0).argmax()) if len(celsius) else 0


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
    (taken_s, true_celsius), (_, waits_s) = _joined(true_parts), _joined(wait_parts)
    if not len(taken_s):
        return []
    stored_s, stored_celsius = _joined(
        [
            (boot.time_s[boot.channel == channel] - start_s, boot.values[boot.channel == channel])
            for boot in by_boot.values()
        ]
    )
    axis = duration_axis(run.end_s, exact=True)
    away = [(away_s - start_s, back_s - start_s) for away_s, back_s in truth.absences]
    edges = np.flatnonzero(np.diff(np.isinf(waits_s), prepend=False, append=False))
    unstored = list(zip(taken_s[edges[::2]], taken_s[edges[1::2] - 1], strict=True))
    bands = [Band("cut off", charts.GREY, away), Band("not stored as taken", charts.RED, unstored)]
    astray = int(((stored_s < -period_s) | (stored_s > run.end_s + period_s)).sum())
    limits = _limits(run.result, truth.group, axis)
    celsius = np.concatenate((true_celsius, stored_celsius, *(limit.y for limit in limits)))
    return [
        draw(
            f"Probe {channel}: true against stored temperature",
            f"{counted(astray, 'reading')} stored with a time outside the drill cannot be drawn"
            if astray
            else "Each at its own time, from the drill's start",
            axis,
            number_axis(celsius.max() + 0.5, celsius.min() - 0.5, " °C"),
            [
                Trace(
                    "true",
                    charts.PALE_BLUE,
                    *_broken_at_gaps(taken_s, true_celsius, period_s),
                    "wide",
                ),
                Trace("stored", charts.INK, *_broken_at_gaps(stored_s, stored_celsius, period_s)),
                *limits,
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


def _limits(result: Result, group: str, across: Axis) -> list[Trace]:
    own = (each for each in result.scenario["groups"] if each["name"] == group)
    fleet = next(own, result.scenario["fleet"])
    return [level("allowed range", fleet[side], across, charts.RED) for side in ("low", "high")]
