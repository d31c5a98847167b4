"""The contract's clauses, from the audit's figures. Plain functions on plain data."""

from collections import Counter
from collections.abc import Callable, Sequence
from math import inf
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from fleetdrill.checks.contract import Contract
from fleetdrill.checks.result import DeviceFigures, Metrics
from fleetdrill.checks.verdict import Clause, at_most
from fleetdrill.units import show_duration

Figures = Sequence[DeviceFigures]
PEAK_WINDOW_S = 60
_TIMED = ("live_within", "history_within", "live_latency", "peak_lag")


class BufferTest(NamedTuple):
    """One device kept dark for `no_loss_for`."""

    device: str
    group: str
    lost: int
    held_s: float


class Load(NamedTuple):
    peak_messages_per_s: float
    burst_messages_per_s: float
    peak_lag_s: float
    messages: int
    duration_s: float


def _worst(
    figures: Figures, of: Callable[[DeviceFigures], float | None]
) -> tuple[float | None, str | None]:
    """The largest figure, and whose it is. A zero blames nobody."""
    known = [(value, device.device) for device in figures if (value := of(device)) is not None]
    if not known:
        return None, None
    value, device = max(known, key=lambda entry: entry[0])
    return value, device if value else None


def _figure(value: float | None) -> float | None:
    return None if value is None or value == inf else round(value, 3)


def metrics_of(figures: Figures, load: Load | None = None) -> Metrics:
    def total(field: str) -> int:
        return sum(getattr(device, field) for device in figures)

    causes: Counter[str] = Counter()
    for device in figures:
        causes.update(device.lost_by_cause)
    lives = [device.flash_life_years for device in figures if device.flash_life_years]
    block_readings = total("block_readings")
    away = [device.backlog_readings for device in figures if device.longest_outage_s]
    return Metrics(
        readings_taken=total("taken"),
        readings_stored=total("stored"),
        readings_lost=total("lost"),
        readings_lost_to_power_cuts=total("lost_to_power_cuts"),
        readings_pending=total("pending"),
        readings_duplicated=total("duplicated"),
        readings_altered=total("altered"),
        readings_mistimed=total("mistimed"),
        devices_mistimed=sum(device.mistimed > 0 for device in figures),
        lost_by_cause=dict(sorted(causes.items())),
        max_time_error_s=_figure(_worst(figures, lambda d: d.time_error_s)[0]),
        live_visible_s=_figure(_worst(figures, lambda d: d.live_visible_s)[0]),
        history_complete_s=_figure(_worst(figures, lambda d: d.history_complete_s)[0]),
        longest_outage_s=round(max(device.longest_outage_s for device in figures), 3),
        backlog_readings=round(median(away or [0])),
        alarms=total("alarms"),
        stale_alarms=total("stale_alarms"),
        missed_alarms=total("missed_alarms"),
        excursions=total("excursions"),
        bytes_per_reading=_figure(
            total("block_bytes") / block_readings if block_readings else None
        ),
        flash_writes_per_day=round(median(device.flash_writes_per_day for device in figures), 1),
        flash_life_years=_figure(min(lives, default=None)),
        dead_buffers=total("dead_buffer"),
        data_bytes_per_month=round(median(device.data_bytes_per_month for device in figures)),
        **(load._asdict() if load else {}),
    )


def _worst_within(
    name: str,
    limit: float | None,
    figures: Figures,
    of: Callable[[DeviceFigures], float | None],
    if_never: str,
    if_unmeasured: str = "no device came back from an outage, so this was not tested",
) -> Clause:
    value, device = _worst(figures, of)
    detail = if_unmeasured if value is None else if_never if value == inf else ""
    clause = at_most(name, limit, value, device, detail=detail if limit is not None else "")
    return replace(clause, measured=_figure(value))


def _count(
    name: str, limit: int | None, figures: Figures, of: Callable[[DeviceFigures], int]
) -> Clause:
    return at_most(name, limit, sum(map(of, figures)), _worst(figures, of)[1], "count")


def _no_loss(contract: Contract, figures: Figures, metrics: Metrics, late: bool) -> Clause:
    limit = None if contract.no_loss_for is None else 0
    clause = _count("no_loss", limit, figures, lambda d: d.lost + d.duplicated + d.altered)
    harm: dict[str, int | None] = {
        f"lost ({cause})": count for cause, count in metrics.lost_by_cause.items()
    }
    harm |= {"doubled": metrics.readings_duplicated, "altered": metrics.readings_altered}
    tested = show_duration(metrics.longest_outage_s)
    details = [
        f"tested with an outage of {tested}" if metrics.longest_outage_s else "no outage was tested"
    ]
    details += [f"{count:,} {what}" for what, count in harm.items() if count]
    if metrics.readings_pending:
        details.append(f"{metrics.readings_pending:,} still in flash")
        # Unless the history clause has already failed on them, nothing vouches for these.
        if clause.verdict == "pass" and not late:
            clause.verdict = "inconclusive"
    return replace(clause, detail="; ".join(details))


def _buffer_holds(contract: Contract, tests: Sequence[BufferTest], metrics: Metrics) -> Clause:
    limit = contract.no_loss_for
    details = [f"{metrics.dead_buffers:,} dead buffers"] if metrics.dead_buffers else []
    if limit is None or not tests:
        return at_most("buffer_holds", limit, None, detail="".join(details))
    worst = min(tests, key=lambda test: (not test.lost, test.held_s))
    if not worst.lost:
        return Clause("buffer_holds", "pass", limit, limit, detail="".join(details))
    details.insert(0, f"kept dark for {show_duration(limit)}, it lost {worst.lost:,} readings")
    return Clause(
        "buffer_holds", "fail", limit, worst.held_s, worst.device, detail="; ".join(details)
    )


def _fail_if(
    clause: Clause, figures: Figures, of: Callable[[DeviceFigures], int], what: str
) -> Clause:
    """Some harm breaks a clause whatever its limit."""
    count = sum(map(of, figures))
    if not count or clause.verdict == "not_checked":
        return clause
    device = _worst(figures, of)[1]
    return replace(clause, verdict="fail", worst_device=device, detail=f"{count:,} {what}")


def _time_doubt_s(device: DeviceFigures) -> float | None:
    if device.time_error_s is None or device.time_bound_s is None:
        return None
    return max(device.time_error_s, device.time_bound_s)


def clauses_of(
    contract: Contract, figures: Figures, buffers: Sequence[BufferTest], metrics: Metrics
) -> list[Clause]:
    history = _worst_within(
        "history_within",
        contract.history_within,
        figures,
        lambda d: d.history_complete_s,
        "history was never whole",
    )
    power = at_most(
        "power_cut_loss", contract.power_cut_loss, *_worst(figures, lambda d: d.power_cut_loss_s)
    )
    if metrics.readings_lost_to_power_cuts:
        power.detail = (
            f"{metrics.readings_lost_to_power_cuts:,} readings were in RAM when power failed"
        )
    times = _worst_within(
        "timestamps",
        contract.time_error,
        figures,
        _time_doubt_s,
        "a boot that never synced has no bound on its times",
        "no reading was stored",
    )
    clauses = [
        _no_loss(contract, figures, metrics, late=history.verdict == "fail"),
        _buffer_holds(contract, buffers, metrics),
        _fail_if(
            power, figures, lambda d: d.alarm_readings_lost, "out-of-range readings were lost"
        ),
        _worst_within(
            "live_within",
            contract.live_within,
            figures,
            lambda d: d.live_visible_s,
            "no fresh reading came after the network's return",
        ),
        history,
        _fail_if(times, figures, lambda d: d.mistimed, "readings are outside their error bounds"),
        _count("stale_alarms", contract.stale_alarms, figures, lambda d: d.stale_alarms),
        _count("missed_alarms", contract.missed_alarms, figures, lambda d: d.missed_alarms),
    ]
    if contract.peak_messages_per_s is not None and metrics.peak_messages_per_s is not None:
        limit, peak = contract.peak_messages_per_s, metrics.peak_messages_per_s
        clauses.append(at_most("peak_messages_per_s", limit, peak, unit="per_second"))
    if contract.peak_lag is not None and metrics.peak_lag_s is not None:
        clauses.append(at_most("peak_lag", contract.peak_lag, metrics.peak_lag_s))
    if contract.live_latency is not None:
        clauses.append(
            _worst_within(
                "live_latency",
                contract.live_latency,
                figures,
                lambda d: d.live_latency_s,
                "live messages never came",
            )
        )
    return clauses


def allowing_for_slip(clause: Clause, slip_s: float) -> Clause:
    """A clause that the emulator's own slowness could have tipped is inconclusive."""
    if clause.limit is None or clause.measured is None:
        return clause
    if clause.name == "peak_messages_per_s":
        doubt = clause.measured * slip_s / PEAK_WINDOW_S
    else:
        doubt = slip_s if clause.name in _TIMED else 0.0
    if abs(clause.measured - clause.limit) >= doubt:
        return clause
    detail = f"the emulator fell {show_duration(slip_s)} behind, which is more than the margin"
    return replace(clause, verdict="inconclusive", detail=detail)
