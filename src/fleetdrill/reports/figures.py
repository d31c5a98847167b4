"""A result's metrics, each with a label and a unit."""

from collections.abc import Callable, Mapping
from functools import partial
from math import inf
from typing import Any

from msgspec.structs import asdict

from fleetdrill.checks.metrics import Metrics
from fleetdrill.reports.page import Figure
from fleetdrill.units import show_figure

_count = partial(show_figure, unit="count")
_duration = partial(show_figure, unit="seconds")
_rate = partial(show_figure, unit="per_second")

METRICS: dict[str, tuple[str, Callable[[float], str]]] = {
    "longest_outage_s": ("Longest outage", lambda seconds: _duration(seconds or None)),
    "live_visible_s": ("Live data back after", _duration),
    "history_complete_s": ("History whole after", _duration),
    "peak_messages_per_s": ("Messages, worst minute", _rate),
    "peak_lag_s": ("Backend lag, worst", _duration),
    "readings_taken": ("Readings taken", _count),
    "readings_stored": ("Readings stored", _count),
    "readings_lost": ("Readings lost", _count),
    "readings_lost_to_power_cuts": ("Lost to power cuts", _count),
    "readings_pending": ("Readings still awaited", _count),
    "readings_duplicated": ("Readings doubled", _count),
    "readings_altered": ("Readings altered", _count),
    "readings_mistimed": ("Readings mistimed", _count),
    "rows_unmatched": ("Rows that match no reading", _count),
    "max_time_error_s": ("Largest time error found", _duration),
    "excursions": ("Excursions", _count),
    "alarms": ("Alarms", _count),
    "stale_alarms": ("Stale alarms", _count),
    "missed_alarms": ("Missed alarms", _count),
    "bytes_per_reading": ("Bytes a reading in history", "{:.2f}".format),
    "data_bytes_per_month": ("Data, a device a month", lambda size: f"{size / 1e6:,.1f} MB"),
    "flash_writes_per_day": ("Flash writes a day", _count),
    "flash_life_years": (
        "Flash lasts",
        lambda years: "over 100 years" if years > 100 else f"{years:.1f} years",
    ),
}


def show_metric(name: str, value: float | None) -> str:
    return "–" if value is None else "never" if value == inf else METRICS[name][1](value)


def shown_metrics(metrics: Metrics) -> dict[str, Any]:
    """With the store unseen, a count of no harm is of the devices alone, and would mislead."""
    shown = asdict(metrics)
    if metrics.readings_stored is None:
        for name in ("readings_lost", "readings_pending", "rows_unmatched"):
            shown[name] = shown[name] or None
    return shown


def figures_of(metrics: Mapping[str, Any]) -> list[Figure]:
    """Those that were measured."""
    return [
        Figure(label, show_metric(name, metrics[name]))
        for name, (label, _) in METRICS.items()
        if metrics.get(name) is not None
    ]
