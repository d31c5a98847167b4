"""Runs over time, with their faults: each series for the whole drill, and for the recovery."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fleetdrill.checks.result import Details, FaultSpan, Result, Timeline
from fleetdrill.reports import charts
from fleetdrill.reports.axes import Axis, duration_axis, number_axis
from fleetdrill.reports.charts import Band, Chart, Floats, Style, Trace, draw
from fleetdrill.reports.page import Section
from fleetdrill.units import parse_duration, show_duration

_ABSENCES = ("outage", "blackhole", "power_cut", "flash_wipe")
_FAULT_COLOURS = {"outage": charts.GREY, "excursion": charts.RED, "power_cut": charts.AMBER}
_OTHER_FAULT_COLOURS = (charts.PURPLE, charts.TEAL, charts.GREEN, charts.INK, charts.BLUE)
_SHORTEST_RECOVERY_S = 120.0


class RunRecord(NamedTuple):
    """A run as charts show it. One that is alone needs no label."""

    result: Result
    details: Details
    label: str = ""
    colour: str = charts.BLUE
    style: Style = "line"

    def as_the_first_of_two(self) -> "RunRecord":
        """A wider line, so that two runs can be told apart in grey, and where they overlap."""
        return self._replace(colour=charts.ORANGE, style="wide")

    def trace(self, x: Floats, y: Floats) -> Trace:
        return Trace(self.label, self.colour, x, y, self.style)

    @property
    def timeline(self) -> Timeline:
        assert self.details.timeline
        return self.details.timeline

    @property
    def end_s(self) -> float:
        return len(self.timeline.lag_s) * self.timeline.step_s


class Recovery(NamedTuple):
    moment: str
    from_s: float
    lasts_s: float


def recovery_of(run: RunRecord) -> Recovery | None:
    """From the moment the longest absence, or else the longest fault, begins to end."""
    faults = [fault for fault in run.result.scenario["faults"] for _ in range(fault["times"])]
    spreads_s = [parse_duration(fault.get("returns_over", 0)) for fault in faults]
    spans = list(zip(run.timeline.faults, spreads_s, strict=False))
    if not (spans := [entry for entry in spans if entry[0].kind != "excursion"]):
        return None
    span, spread_s = max(spans, key=lambda s: (s[0].kind in _ABSENCES, s[0].end_s - s[0].start_s))
    from_s, metrics = span.end_s - spread_s, run.result.metrics
    lasts_s = run.end_s - from_s
    if metrics.history_complete_s is not None and metrics.live_visible_s is not None:
        slowest_s = spread_s + max(metrics.history_complete_s, metrics.live_visible_s)
        lasts_s = min(lasts_s, max(_SHORTEST_RECOVERY_S, slowest_s * 1.2))
    moment = "the first return" if spread_s else f"the end of the {span.kind.replace('_', ' ')}"
    return Recovery(moment, from_s, lasts_s) if lasts_s > 0 else None


def fault_bands(runs: Sequence[RunRecord], origins_s: Sequence[float]) -> list[Band]:
    """One band for each kind of fault. A fault that only one of the runs had names that run."""

    def placed(fault: FaultSpan, origin_s: float) -> tuple[str, float, float]:
        return fault.kind, fault.start_s - origin_s, fault.end_s - origin_s

    own = [
        dict.fromkeys(placed(fault, origin_s) for fault in run.timeline.faults)
        for run, origin_s in zip(runs, origins_s, strict=True)
    ]
    spans: defaultdict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    for run, faults in zip(runs, own, strict=True):
        for fault in faults:
            whose = "" if all(fault in others for others in own) else f" in {run.label}"
            spans[fault[0], whose].append(fault[1:])
    colours = dict(_FAULT_COLOURS)
    for turn, kind in enumerate(sorted({kind for kind, _ in spans} - set(colours))):
        colours[kind] = _OTHER_FAULT_COLOURS[turn % len(_OTHER_FAULT_COLOURS)]
    return [
        Band(kind.replace("_", " ") + whose, colours[kind], alike)
        for (kind, whose), alike in spans.items()
    ]


def _steps(timeline: Timeline, values: Sequence[float]) -> tuple[Floats, Floats]:
    return (np.arange(len(values)) + 0.5) * timeline.step_s, np.asarray(values, float)


def _levels(timeline: Timeline, values: Sequence[float]) -> tuple[Floats, Floats]:
    """A level holds at its step's end; drawn any sooner, a recovery would look quicker."""
    middles_s, levels = _steps(timeline, values)
    return middles_s + timeline.step_s / 2, levels


def _tempo(timeline: Timeline) -> tuple[Floats, Floats]:
    """Each rate at every step and on both sides of every change, so a short dip still shows."""
    changes_s, rates = np.array(timeline.tempo or [(0, None)], float).T
    steps_s, _ = _steps(timeline, timeline.lag_s)
    at_s = np.unique(np.concatenate((steps_s, changes_s, np.nextafter(changes_s, 0))))
    return at_s, np.append(rates, np.nan)[changes_s.searchsorted(at_s, "right") - 1]


class _Series(NamedTuple):
    title: str
    points: Callable[[Timeline], tuple[Floats, Floats]]
    axis: Callable[[float], Axis] = number_axis


def _count_axis(high: float) -> Axis:
    return number_axis(high, whole=True)


_MESSAGES = _Series("Messages a second", lambda t: _steps(t, t.messages_per_s))
_OF_THE_STORE = (
    _Series("Readings not yet stored", lambda t: _levels(t, t.backlog_readings), _count_axis),
    _Series("Devices visible", lambda t: _levels(t, t.devices_visible), _count_axis),
)
_LAG = _Series("Backend lag", lambda timeline: _steps(timeline, timeline.lag_s), duration_axis)
_TEMPO = _Series("Tempo: a device's history messages a second", _tempo)


class _View(NamedTuple):
    caption: str
    axis: Axis
    origins_s: list[float]


def _views(runs: Sequence[RunRecord]) -> list[_View]:
    whole = duration_axis(max(run.end_s for run in runs), exact=True)
    views = [_View("The whole drill, from its start", whole, [0.0] * len(runs))]
    recoveries = [recovery for run in runs if (recovery := recovery_of(run))]
    if len(recoveries) == len(runs):
        lasts_s = max(recovery.lasts_s for recovery in recoveries)
        moments = " or ".join(dict.fromkeys(recovery.moment for recovery in recoveries))
        lead_s = max(lasts_s / 12, *(1.5 * run.timeline.step_s for run in runs))
        axis = duration_axis(lasts_s, -lead_s, exact=True)
        origins_s = [recovery.from_s for recovery in recoveries]
        views.append(_View(f"The recovery, from {moments}", axis, origins_s))
    return views


def _chart(series: _Series, view: _View, runs: Sequence[RunRecord], bands: list[Band]) -> Chart:
    traces, highest = [], 0.0
    for run, origin_s in zip(runs, view.origins_s, strict=True):
        at_s, values = series.points(run.timeline)
        at_s = at_s - origin_s
        shown = values[(at_s >= view.axis.low) & (at_s <= view.axis.high)]
        highest = np.fmax.reduce(shown, initial=highest)
        traces.append(run.trace(at_s, values))
    return draw(series.title, view.caption, view.axis, series.axis(float(highest)), traces, bands)


def over_time_section(runs: Sequence[RunRecord]) -> Section:
    """Only the series that every one of the runs has."""
    if not all(run.details.timeline for run in runs):
        return Section("Over time")
    views = [(view, fault_bands(runs, view.origins_s)) for view in _views(runs)]
    steps = dict.fromkeys(show_duration(run.timeline.step_s) for run in runs)
    unpaced = [run.label for run in runs if all(rate is None for _, rate in run.timeline.tempo)]
    shown = [_MESSAGES]
    # An outside drill's timeline is of what was sent, even once its export has been judged.
    if all(run.result.saw_its_store and "outside" not in run.result.scenario for run in runs):
        shown += _OF_THE_STORE
    if all(run.result.metrics.peak_lag_s is not None for run in runs):
        shown.append(_LAG)
    if len(unpaced) < len(runs):
        shown.append(_TEMPO)
    return Section(
        "Over time",
        f"Shading marks the faults. Each point covers {' or '.join(steps)}. "
        "A line ends where its drill did."
        + (f" No tempo limited {' or '.join(unpaced) or 'this drill'}." if unpaced else ""),
        charts=[_chart(series, view, runs, bands) for series in shown for view, bands in views],
    )
