"""The contract's clauses, in one table. Everything that judges or shows a clause reads it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fleetdrill.checks.contract import Contract
from fleetdrill.checks.evidence import Fact
from fleetdrill.checks.figures import DeviceFigures, larger
from fleetdrill.units import Unit, counted, show_duration

Figures = Sequence[DeviceFigures]

PEAK_WINDOW_S = 60


class Load(NamedTuple):
    """What the whole fleet asked of the service."""

    peak_messages_per_s: float
    burst_messages_per_s: float
    peak_lag_s: float | None
    messages: int
    duration_s: float


@dataclass(frozen=True, kw_only=True)
class Rule:
    name: str
    promise: str
    # The clause as a sentence, in which `{key}` stands for that setting of the contract.
    terms: str
    # None is a clause that is off.
    limit: Callable[[Contract], float | None]
    unit: Unit = "seconds"
    # A device's figure, or None if nothing tested it. Counts add up; of the rest, the worst stands.
    of_device: Callable[[DeviceFigures], float | None] = lambda _: None
    # Or else a figure of the whole fleet, which no trial can stand in for.
    of_load: Callable[[Load], float | None] | None = None
    is_floor: bool = False
    # It can pass only with one of these facts. It can fail without.
    needs: Fact | None = None
    # Without its facts it is inconclusive, and not merely unchecked.
    is_essential: bool = False
    # It is listed only if the contract sets it.
    is_optional: bool = False
    # It is listed only where this holds of the devices, as for one kind of firmware.
    applies_to: Callable[[Figures], bool] = lambda _: True
    # It is about the device alone, whatever the backend does.
    is_of_device: bool = False
    # How far its figure can be off, given the figure and how late the emulator was.
    slip: Callable[[float, float], float] = lambda figure, late_s: 0.0
    # Harm that breaks it whatever its limit, and what that is.
    harm: tuple[Callable[[DeviceFigures], int], str] | None = None
    detail: Callable[[Figures, float], str] = lambda figures, limit: ""
    if_never: str = ""
    if_untested: str = ""


def total(figures: Figures, field: str) -> int:
    return sum(getattr(device, field) for device in figures)


def lost_by_cause(figures: Figures) -> dict[str, int]:
    causes: Counter[str] = Counter()
    for device in figures:
        causes.update(device.lost_by_cause)
    return dict(sorted(causes.items()))


def _counted(counts: dict[str, int]) -> str:
    return "; ".join(f"{count:,} {what}" for what, count in counts.items() if count)


def _loss(device: DeviceFigures) -> int | None:
    harm = device.lost + device.duplicated + device.altered + device.unmatched
    return harm if harm or device.returns else None


def _loss_detail(figures: Figures, _: float) -> str:
    counts = {
        "lost" if cause == "unknown" else f"lost ({cause})": count
        for cause, count in lost_by_cause(figures).items()
    }
    others = {
        "doubled": "duplicated",
        "altered": "altered",
        "stored that the sensors never gave": "unmatched",
        "not yet arrived": "pending",
    }
    return _counted(counts | {what: total(figures, field) for what, field in others.items()})


def _buffer_detail(figures: Figures, term_s: float) -> str:
    overflowed = [d for d in figures if d.buffer_held_s is not None and d.buffer_held_s < term_s]
    worst = max((device.lost for device in overflowed), default=0)
    lost = (
        f"kept dark for {show_duration(term_s)}, it lost {counted(worst, 'reading')}"
        if worst
        else ""
    )
    return "; ".join(
        filter(None, (lost, _counted({"dead buffers": total(figures, "dead_buffer")})))
    )


def _time_detail(figures: Figures, limit_s: float) -> str:
    error_s = max((device.time_error_s or 0 for device in figures), default=0)
    if error_s <= limit_s < max((device.time_bound_s or 0 for device in figures), default=0):
        return (
            "it fails on the error bound that is stored with the times; "
            f"no time is known to be more than {show_duration(round(error_s, 3))} off"
        )
    return ""


def _if_tested(count: int, is_tested: bool) -> int | None:
    return count if count or is_tested else None


def _as_late(_: float, late_s: float) -> float:
    return late_s


_NO_RETURN = "no device came back from an outage"

_TABLE = (
    Rule(
        name="no_loss",
        promise="No reading is lost, doubled or altered",
        terms="No reading is lost, doubled or altered in an outage of up to {no_loss_for}.",
        limit=lambda contract: None if contract.no_loss_for is None else 0,
        unit="count",
        of_device=_loss,
        is_essential=True,
        detail=_loss_detail,
        if_untested=_NO_RETURN,
    ),
    Rule(
        name="buffer_holds",
        promise="The buffer outlasts the longest outage",
        terms="A device can keep {no_loss_for} of readings while it has no network.",
        limit=lambda contract: contract.no_loss_for,
        of_device=lambda device: device.buffer_held_s,
        is_floor=True,
        needs=Fact.TRUTH,
        is_of_device=True,
        detail=_buffer_detail,
        if_untested="no outage lasted the full term",
    ),
    Rule(
        name="power_cut_loss",
        promise="Power cuts cost little data",
        terms="A power cut costs a device at most {power_cut_loss} of readings, and none that is "
        "out of range.",
        limit=lambda contract: contract.power_cut_loss,
        of_device=lambda device: device.power_cut_loss_s,
        needs=Fact.TRUTH,
        is_of_device=True,
        harm=(lambda device: device.alarm_readings_lost, "lost while out of range"),
        detail=lambda figures, _: _counted(
            {"readings were lost when power failed": total(figures, "lost_to_power_cuts")}
        ),
        if_untested="no power cut was seen",
    ),
    Rule(
        name="live_within",
        promise="Live data is back in time",
        terms="Within {live_within} of the network's return, each device delivers a reading that "
        "is at most {fresh_within} old.",
        limit=lambda contract: contract.live_within,
        of_device=lambda device: device.live_visible_s,
        needs=Fact.ARRIVALS,
        is_essential=True,
        slip=_as_late,
        if_never="no fresh reading came after the network's return",
        if_untested=_NO_RETURN,
    ),
    Rule(
        name="history_within",
        promise="History is whole in time",
        terms="Within {history_within} of the network's return, every reading from the outage is "
        "stored.",
        limit=lambda contract: contract.history_within,
        of_device=lambda device: device.history_complete_s,
        needs=Fact.ARRIVALS,
        is_essential=True,
        slip=_as_late,
        if_never="history was never whole",
        if_untested=_NO_RETURN,
    ),
    Rule(
        name="timestamps",
        promise="Stored times are right",
        terms="Each reading is stored with a time that is at most {time_error} from when it was "
        "taken.",
        limit=lambda contract: contract.time_error,
        of_device=lambda device: larger(device.time_error_s, device.time_bound_s),
        needs=Fact.TRUTH | Fact.BOUNDS,
        harm=(lambda device: device.mistimed, "dated further off than is allowed"),
        detail=_time_detail,
        if_never="a boot that never synced has no bound on its times",
        if_untested="no stored time was seen",
    ),
    Rule(
        name="stale_alarms",
        promise="Old readings page nobody",
        terms="Old readings, sent after an outage, raise at most {stale_alarms} alarms.",
        limit=lambda contract: contract.stale_alarms,
        unit="count",
        of_device=lambda device: _if_tested(device.stale_alarms, device.tests_stale_alarms),
        needs=Fact.PAGES,
        if_untested="no excursion was seen in the dark",
    ),
    Rule(
        name="missed_alarms",
        promise="Every excursion is recorded, and pages in time",
        terms="At most {missed_alarms} excursions are missed. Each is recorded, and raises its "
        "alarm in time.",
        limit=lambda contract: contract.missed_alarms,
        unit="count",
        of_device=lambda device: _if_tested(device.missed_alarms, device.tests_missed_alarms),
        needs=Fact.PAGES,
        detail=lambda figures, _: _counted({"paged too late": total(figures, "late_alarms")}),
        if_untested="no excursion was seen online",
    ),
    Rule(
        name="no_crash",
        promise="The firmware never crashes or hangs",
        terms="A device's firmware never crashes, and never trips its watchdog.",
        limit=lambda _: 0,
        unit="count",
        of_device=lambda device: device.crashes,
        applies_to=lambda figures: any(device.crashes is not None for device in figures),
        is_of_device=True,
        detail=lambda figures, _: max(figures, key=lambda d: d.crashes or 0).first_crash,
    ),
    Rule(
        name="peak_messages_per_s",
        promise="The message rate stays under its limit",
        terms="In its busiest minute the fleet sends at most {peak_messages_per_s} messages a "
        "second.",
        limit=lambda contract: contract.peak_messages_per_s,
        unit="per_second",
        of_load=lambda load: load.peak_messages_per_s,
        needs=Fact.METERS,
        is_optional=True,
        slip=lambda figure, late_s: figure * late_s / PEAK_WINDOW_S,
    ),
    Rule(
        name="peak_lag",
        promise="The backend keeps up",
        terms="No message waits more than {peak_lag} in the backend.",
        limit=lambda contract: contract.peak_lag,
        of_load=lambda load: load.peak_lag_s,
        needs=Fact.LAG,
        is_optional=True,
        slip=_as_late,
    ),
    Rule(
        name="live_latency",
        promise="Live data stays prompt during the drain",
        terms="While history is being sent, each live reading arrives within {live_latency}.",
        limit=lambda contract: contract.live_latency,
        of_device=lambda device: device.live_latency_s,
        needs=Fact.METERS,
        is_optional=True,
        slip=_as_late,
        if_never="live messages never came",
        if_untested=_NO_RETURN,
    ),
)

RULES = {rule.name: rule for rule in _TABLE}

# Why a clause that needs these facts could not be judged.
WITHOUT = {
    Fact.TRUTH: "an export cannot show this",
    Fact.ARRIVALS: "the export has no times of arrival",
    Fact.TRUTH | Fact.BOUNDS: "the export states no error bounds",
    Fact.PAGES: "no alarms were seen",
    Fact.METERS: "an export does not show messages",
    Fact.LAG: "the backend's lag cannot be seen",
}
