"""A search's attempts, as tables and as charts."""

from collections.abc import Iterable, Sequence
from typing import Literal

from fleetdrill.reports import charts
from fleetdrill.reports.axes import duration_axis, listed_axis, number_axis
from fleetdrill.reports.charts import Chart, Trace, draw
from fleetdrill.reports.clauses import unmet_cell
from fleetdrill.reports.comparison import show_setting
from fleetdrill.reports.figures import METRICS, show_metric
from fleetdrill.reports.page import Cell, HtmlTable, tables
from fleetdrill.search.result import Attempt, Settings
from fleetdrill.units import counted

Metric = Literal["peak_messages_per_s", "history_complete_s"]
PEAK: Metric = "peak_messages_per_s"
DRAIN: Metric = "history_complete_s"
ATTEMPT_HEADERS = ("Verdict", "Peak", "History whole", "Not passed")
_COLOURS = {
    "stopped": charts.GREY,
    "inconclusive": charts.AMBER,
    "fail": charts.RED,
    "pass": charts.GREEN,
}


def assignments(settings: Settings) -> list[str]:
    return [f"{key}={show_setting(value)}" for key, value in settings.items()]


def attempt_cells(attempt: Attempt) -> list[Cell | str]:
    figures = [show_metric(metric, getattr(attempt, metric)) for metric in (PEAK, DRAIN)]
    if attempt.verdict == "stopped":
        return ["stopped early", *figures, Cell(notes=[attempt.stopped_because])]
    return [Cell(verdict=attempt.verdict), *figures, unmet_cell(attempt.clauses)]


def attempt_tables(attempts: Sequence[Attempt]) -> list[HtmlTable]:
    rows = [
        [Cell(f"seed {attempt.seed}", assignments(attempt.settings)), *attempt_cells(attempt)]
        for attempt in attempts
    ]
    return tables(("Attempt", *ATTEMPT_HEADERS), rows)


def _dots(points: Iterable[tuple[float, float, Attempt]]) -> list[Trace]:
    """A colour for each verdict."""
    by_verdict: dict[str, list[tuple[float, float]]] = {verdict: [] for verdict in _COLOURS}
    for x, y, attempt in points:
        by_verdict[attempt.verdict].append((x, y))
    return [
        Trace(verdict, _COLOURS[verdict], [x for x, _ in own], [y for _, y in own], "dots")
        for verdict, own in by_verdict.items()
    ]


def _undrawn(count: int) -> str:
    return f"; {counted(count, 'attempt')} without a figure not drawn" if count else ""


def _placed(attempts: Iterable[Attempt]) -> list[tuple[float, float, Attempt]]:
    return [
        (attempt.peak_messages_per_s, attempt.history_complete_s, attempt)
        for attempt in attempts
        if attempt.peak_messages_per_s is not None and attempt.history_complete_s is not None
    ]


def trade_off_chart(
    title: str,
    attempts: Sequence[Attempt],
    peak_limit: float | None,
    frontier: Sequence[Attempt] = (),
    winner: Attempt | None = None,
    physical_limit_s: float | None = None,
) -> Chart:
    points = _placed(attempts)
    peaks = [peak for peak, _, _ in points] + ([peak_limit] if peak_limit else [])
    x_axis = number_axis(max(peaks, default=1), min(peaks, default=0) * 0.95, "/s")
    y_axis = duration_axis(max([physical_limit_s or 0, *(drain_s for _, drain_s, _ in points)]))
    best = _placed(frontier)
    traces = [Trace("best trade-offs", charts.BLUE, [p[0] for p in best], [p[1] for p in best])]
    if peak_limit:
        sides = (y_axis.low, y_axis.high)
        traces.append(Trace("peak limit", charts.RED, (peak_limit,) * 2, sides, "dashed"))
    if physical_limit_s:
        traces.append(charts.level("physical limit", physical_limit_s, x_axis))
    for peak, drain_s, _ in _placed([winner] if winner else []):
        traces.append(Trace("chosen", charts.BLUE, [peak], [drain_s], "large_dots"))
    caption = "Time until history is whole, by the worst minute's message rate"
    caption += _undrawn(len(attempts) - len(points))
    return draw(title, caption, x_axis, y_axis, [*traces, *_dots(points)])


def charts_by_setting(
    setting: str, labels: Sequence[str], attempts: Sequence[tuple[int, Attempt]]
) -> list[Chart]:
    """Drain time and peak by one setting's value. An attempt comes with its label's place."""
    drawn = []
    for metric, y_axis in ((DRAIN, duration_axis), (PEAK, number_axis)):
        points = [
            (place, figure, attempt)
            for place, attempt in attempts
            if (figure := getattr(attempt, metric)) is not None
        ]
        caption = f"By {setting}{_undrawn(len(attempts) - len(points))}"
        highest = max((figure for _, figure, _ in points), default=0)
        axes = listed_axis(labels), y_axis(highest)
        drawn.append(draw(METRICS[metric][0], caption, *axes, _dots(points)))
    return drawn
