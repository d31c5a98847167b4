"""Charts as inline SVG, drawn by leather into an XML tree, which escapes all text."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple
from xml.etree.ElementTree import Element, tostring

import leather
import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike, NDArray

from fleetdrill.reports.axes import Axis

Floats = NDArray[np.float64]
Style = Literal["line", "wide", "dashed", "dots", "large_dots"]

BLUE, ORANGE, PURPLE, TEAL, PALE_BLUE = "#1763b8", "#d9620a", "#7d4fb3", "#0f8b8d", "#9cc3ee"
GREEN, RED, AMBER, GREY, INK = "#18794e", "#c4242b", "#b97d00", "#7a8594", "#1b2430"

_WIDTH, _HEIGHT, _LABEL_WIDTH = 420, 150, 52
_COLUMNS = 180

leather.theme.margin = 0.0
leather.theme.background_color = "none"
leather.theme.legend_font_char_height = leather.theme.legend_gap = 0
leather.theme.tick_color = "#e4e8ee"


class Trace(NamedTuple):
    """A line's x must ascend, and a y that is not finite breaks it."""

    label: str
    colour: str
    x: ArrayLike
    y: ArrayLike
    style: Style = "line"


class Band(NamedTuple):
    """Stretches of x, shaded from top to bottom."""

    label: str
    colour: str
    spans: Sequence[tuple[float, float]]


class Key(NamedTuple):
    label: str
    colour: str
    style: str


class Chart(NamedTuple):
    title: str
    caption: str
    svg: Markup
    keys: list[Key]


def level(label: str, y: float, across: Axis, colour: str = INK) -> Trace:
    return Trace(label, colour, (across.low, across.high), (y, y), "dashed")


def draw(
    title: str,
    caption: str,
    x_axis: Axis,
    y_axis: Axis,
    traces: Sequence[Trace],
    bands: Sequence[Band] = (),
) -> Chart:
    chart, keys = leather.Chart(), []
    chart.set_x_scale(_Scale(x_axis))
    chart.set_y_scale(_Scale(y_axis))
    chart.set_x_axis(leather.Axis())
    chart.set_y_axis(_AlignedAxis())
    # leather refuses a chart with no series, and an empty one is worth showing.
    chart.add_series(leather.Series([(x_axis.low, y_axis.low)]), _Line("none"))
    for band in bands:
        rows = [
            (max(start, x_axis.low), y_axis.low, min(end, x_axis.high))
            for start, end in band.spans
            if start < x_axis.high and end >= x_axis.low
        ]
        if rows:
            chart.add_series(leather.Series(rows), _Shading(band.colour))
            keys.append(Key(band.label, band.colour, "band"))
    for trace in traces:
        if points := _points(trace, x_axis, y_axis):
            chart.add_series(leather.Series(points), _shape(trace))
            keys.append(Key(trace.label, trace.colour, trace.style))
    frame = {"viewBox": f"0 -10 {_WIDTH + 22} {_HEIGHT + 12}", "aria-hidden": "true"}
    svg = Element("svg", frame)
    svg.append(chart.to_svg_group(_WIDTH, _HEIGHT))
    named = [key for key in dict.fromkeys(keys) if key.label]
    return Chart(title, caption, Markup(tostring(svg, "unicode")), named)


def _points(trace: Trace, x_axis: Axis, y_axis: Axis) -> list[tuple[float, float | None]]:
    x, y = np.asarray(trace.x, float), np.asarray(trace.y, float)
    inside = (x >= x_axis.low) & (x <= x_axis.high)
    x, y = x[inside], np.where(np.isfinite(y), y.clip(y_axis.low, y_axis.high), np.nan)[inside]
    if np.isnan(y).all():
        return []
    if trace.style not in ("dots", "large_dots"):
        x, y = thinned(x, y)
    return [
        (at, None if np.isnan(of) else of) for at, of in zip(x.tolist(), y.tolist(), strict=True)
    ]


def thinned(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """A few points for each column of the chart: its lowest, its highest and a break, if any."""
    if len(x) > 2 * _COLUMNS:
        column = np.linspace(x[0], x[-1], _COLUMNS, endpoint=False).searchsorted(x, "right")
        starts = np.flatnonzero(np.diff(column, prepend=-1))
        sizes = np.diff(starts, append=len(x))
        lowest, highest = (pick.reduceat(y, starts).repeat(sizes) for pick in (np.fmin, np.fmax))
        kept = np.zeros(len(x), bool)
        kept[[0, -1]] = True
        for wanted in map(np.flatnonzero, (y == lowest, y == highest, np.isnan(y))):
            kept[wanted[np.diff(column[wanted], prepend=-1) > 0]] = True
        x, y = x[kept], y[kept]
    turns = np.ones(len(x), bool)
    turns[1:-1] = (y[1:-1] != y[:-2]) | (y[1:-1] != y[2:])
    return x[turns], y[turns]


class _Scale(leather.Scale):  # type: ignore[misc]
    """leather's own linear scale picks its range itself, and prints 28 digits a coordinate."""

    def __init__(self, axis: Axis) -> None:
        self._axis = axis

    def contains(self, value: float) -> bool:
        return self._axis.low <= value <= self._axis.high

    def project(self, value: float, start: float, end: float) -> float:
        share = (value - self._axis.low) / (self._axis.high - self._axis.low)
        return round(start + share * (end - start), 1)

    def ticks(self) -> list[float]:
        return self._axis.ticks

    def format_tick(self, value: float, *_: int) -> str:
        return self._axis.label(value)


class _AlignedAxis(leather.Axis):  # type: ignore[misc]
    """One width for all labels, so that charts above each other share their time."""

    def estimate_label_margin(self, *_: object) -> int:
        return _LABEL_WIDTH


class _Unlisted:
    """The legend is HTML, where it can wrap."""

    def legend_to_svg(self, *_: object) -> list[Element]:
        return []


class _Line(_Unlisted, leather.Line):  # type: ignore[misc]
    pass


class _Dots(_Unlisted, leather.Dots):  # type: ignore[misc]
    pass


class _Shading(_Unlisted, leather.Shape):  # type: ignore[misc]
    def __init__(self, colour: str) -> None:
        self._colour = colour

    def validate_series(self, _: object) -> None:
        """Any series of (start, y, end) will do."""

    def to_svg(
        self, width: float, height: float, x_scale: _Scale, _: _Scale, series: Any, __: object
    ) -> Element:
        edges = {
            tuple(round(x_scale.project(x, 0, width)) for x in datum.row[::2])
            for datum in series.data()
        }
        # Even an instant gets a width that can be seen.
        outline = "".join(
            f"M{left} 0H{max(right, left + 2)}V{height}H{left}Z" for left, right in sorted(edges)
        )
        return Element("path", {"class": "band", "fill": self._colour, "d": outline})


def _shape(trace: Trace) -> _Line | _Dots:
    if trace.style in ("dots", "large_dots"):
        return _Dots(trace.colour, 3.5 if trace.style == "dots" else 7)
    width = {"line": 1.6, "wide": 4.5, "dashed": 1}[trace.style]
    return _Line(trace.colour, width, "4 4" if trace.style == "dashed" else None)
