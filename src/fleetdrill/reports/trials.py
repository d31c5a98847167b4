"""A search's trials, as tables and as charts."""

from collections.abc import Iterable, Sequence
from typing import Literal

from fleetdrill.reports import charts
from fleetdrill.reports.axes import duration_axis, listed_axis, number_axis
from fleetdrill.reports.charts import Chart, Trace, draw
from fleetdrill.reports.clauses import unmet_cell
from fleetdrill.reports.comparison import show_setting
from fleetdrill.reports.figures import METRICS, show_metric
from fleetdrill.reports.page import Cell, HtmlTable, counted, tables
from fleetdrill.search.result import Settings, Trial

Metric = Literal["peak_messages_per_s", "history_complete_s"]
PEAK: Metric = "peak_messages_per_s"
DRAIN: Metric = "history_complete_s"
TRIAL_HEADERS = ("Verdict", "Peak", "History whole", "Not passed")
_COLOURS = {
    "stopped": charts.GREY,
    "inconclusive": charts.AMBER,
    "fail": charts.RED,
    "pass": charts.GREEN,
}


def assignments(settings: Settings) -> list[str]:
    return [f"{key}={show_setting(value)}" for key, value in settings.items()]


def trial_cells(trial: Trial) -> list[Cell | str]:
    figures = [show_metric(metric, getattr(trial, metric)) for metric in (PEAK, DRAIN)]
    if trial.verdict == "stopped":
        return ["stopped early", *figures, Cell(notes=[trial.stopped_because])]
    return [Cell(verdict=trial.verdict), *figures, unmet_cell(trial.clauses)]


def trial_tables(trials: Sequence[Trial]) -> list[HtmlTable]:
    rows = [
        [Cell(f"seed {trial.seed}", assignments(trial.settings)), *trial_cells(trial)]
        for trial in trials
    ]
    return tables(("Trial", *TRIAL_HEADERS), rows)


def _dots(points: Iterable[tuple[float, float, Trial]]) -> list[Trace]:
    """A colour for each verdict."""
    by_verdict: dict[str, list[tuple[float, float]]] = {verdict: [] for verdict in _COLOURS}
    for x, y, trial in points:
        by_verdict[trial.verdict].append((x, y))
    return [
        Trace(verdict, _COLOURS[verdict], [x for x, _ in own], [y for _, y in own], "dots")
        for verdict, own in by_verdict.items()
    ]


def _undrawn(count: int) -> str:
    return f"; {counted(count, 'trial')} without a figure not drawn" if count else ""


def _placed(trials: Iterable[Trial]) -> list[tuple[float, float, Trial]]:
    return [
        (trial.peak_messages_per_s, trial.history_complete_s, trial)
        for trial in trials
        if trial.peak_messages_per_s is not None and trial.history_complete_s is not None
    ]


def trade_off_chart(
    title: str,
    trials: Sequence[Trial],
    peak_limit: float | None,
    frontier: Sequence[Trial] = (),
    winner: Trial | None = None,
    physical_limit_s: float | None = None,
) -> Chart:
    points = _placed(trials)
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
    caption += _undrawn(len(trials) - len(points))
    return draw(title, caption, x_axis, y_axis, [*traces, *_dots(points)])


def charts_by_setting(
    setting: str, labels: Sequence[str], trials: Sequence[tuple[int, Trial]]
) -> list[Chart]:
    """Drain time and peak for each value of one setting; a trial comes with its label's place."""
    drawn = []
    for metric, y_axis in ((DRAIN, duration_axis), (PEAK, number_axis)):
        points = [
            (place, figure, trial)
            for place, trial in trials
            if (figure := getattr(trial, metric)) is not None
        ]
        caption = f"By {setting}{_undrawn(len(trials) - len(points))}"
        highest = max((figure for _, figure, _ in points), default=0)
        axes = listed_axis(labels), y_axis(highest)
        drawn.append(draw(METRICS[metric][0], caption, *axes, _dots(points)))
    return drawn
