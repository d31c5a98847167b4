"""A fleet's figures, summed up."""

from math import inf
from statistics import median

from msgspec import Struct

from fleetdrill.checks.clauses import Figures, Load, lost_by_cause, total
from fleetdrill.checks.evidence import Fact


class Metrics(Struct, kw_only=True):
    """None is a figure that the evidence could not give."""

    readings_taken: int | None
    readings_stored: int | None
    readings_lost: int | None
    readings_lost_to_power_cuts: int | None
    readings_pending: int
    readings_missing: int | None = None
    readings_duplicated: int | None
    readings_altered: int | None
    readings_mistimed: int | None
    rows_unmatched: int | None = None
    devices_mistimed: int | None
    lost_by_cause: dict[str, int]
    max_time_error_s: float | None
    live_visible_s: float | None
    history_complete_s: float | None
    longest_outage_s: float
    # The median device's readings from the outage that held the most.
    backlog_readings: int
    alarms: int | None = None
    stale_alarms: int | None = None
    missed_alarms: int | None = None
    excursions: int | None = None
    bytes_per_reading: float | None = None
    flash_writes_per_day: float | None = None
    flash_life_years: float | None = None
    dead_buffers: int | None = None
    data_bytes_per_month: float | None = None
    # These describe the service, so a group has none of its own.
    peak_messages_per_s: float | None = None
    burst_messages_per_s: float | None = None
    peak_lag_s: float | None = None
    messages: int | None = None
    duration_s: float | None = None


def rounded(value: float | None) -> float | None:
    return None if value is None or value == inf else round(value, 3)


def metrics_of(figures: Figures, known: Fact, load: Load | None = None) -> Metrics:
    def given(fact: Fact, field: str) -> int | None:
        return total(figures, field) if fact in known else None

    def worst(field: str) -> float | None:
        values = (getattr(device, field) for device in figures)
        return rounded(max((value for value in values if value is not None), default=None))

    away = [device.backlog_readings for device in figures if device.longest_outage_s]
    metrics = Metrics(
        readings_taken=given(Fact.TRUTH, "taken"),
        readings_stored=total(figures, "stored"),
        readings_lost=total(figures, "lost"),
        readings_lost_to_power_cuts=given(Fact.TRUTH, "lost_to_power_cuts"),
        readings_pending=total(figures, "pending"),
        readings_missing=total(figures, "lost") + total(figures, "pending"),
        readings_duplicated=total(figures, "duplicated"),
        readings_altered=given(Fact.TRUTH, "altered"),
        readings_mistimed=total(figures, "mistimed"),
        rows_unmatched=given(Fact.TRUTH, "unmatched"),
        devices_mistimed=sum(device.mistimed > 0 for device in figures),
        lost_by_cause=lost_by_cause(figures),
        max_time_error_s=worst("time_error_s"),
        live_visible_s=worst("live_visible_s"),
        history_complete_s=worst("history_complete_s"),
        longest_outage_s=worst("longest_outage_s") or 0.0,
        backlog_readings=round(median(away or [0])),
        alarms=given(Fact.PAGES, "alarms"),
        stale_alarms=given(Fact.PAGES, "stale_alarms"),
        missed_alarms=given(Fact.PAGES, "missed_alarms"),
        excursions=given(Fact.TRUTH, "excursions"),
        **(load._asdict() if load else {}),
    )
    if Fact.METERS in known and figures:
        if block_readings := total(figures, "block_readings"):
            metrics.bytes_per_reading = rounded(total(figures, "block_bytes") / block_readings)
        lives = [device.flash_life_years for device in figures if device.flash_life_years]
        metrics.flash_life_years = rounded(min(lives, default=None))
        metrics.flash_writes_per_day = round(median(d.flash_writes_per_day for d in figures), 1)
        metrics.dead_buffers = total(figures, "dead_buffer")
        metrics.data_bytes_per_month = round(median(d.data_bytes_per_month for d in figures))
    return metrics
