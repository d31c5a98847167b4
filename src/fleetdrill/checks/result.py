"""The shape of `result.json` and `details.json`. Bare times are seconds from the start."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct

from fleetdrill.checks.verdict import Clause, Verdict

FORMAT = 1
FindingKind = Literal["lost", "pending", "lost_to_power_cut", "duplicated", "altered", "mistimed"]


class Finding(Struct):
    """Readings of one boot that went wrong in one way. The first of them is named."""

    kind: FindingKind
    device: str
    channel: int
    time: str
    readings: int
    cause: str = ""


class Metrics(Struct):
    """None is a figure that this run could not measure."""

    readings_taken: int
    readings_stored: int | None
    readings_lost: int
    readings_lost_to_power_cuts: int
    readings_pending: int
    readings_duplicated: int | None
    readings_altered: int | None
    readings_mistimed: int | None
    devices_mistimed: int | None
    lost_by_cause: dict[str, int]
    max_time_error_s: float | None
    live_visible_s: float | None
    history_complete_s: float | None
    longest_outage_s: float
    # The median device's readings from the outage that held the most.
    backlog_readings: int
    alarms: int | None
    stale_alarms: int | None
    missed_alarms: int | None
    excursions: int
    bytes_per_reading: float | None
    flash_writes_per_day: float
    flash_life_years: float | None
    dead_buffers: int
    data_bytes_per_month: float | None
    # These describe the service, so a group has none of its own.
    peak_messages_per_s: float | None = None
    burst_messages_per_s: float | None = None
    peak_lag_s: float | None = None
    messages: int | None = None
    duration_s: float | None = None


class GroupResult(Struct):
    name: str
    devices: int
    verdict: Verdict
    clauses: list[Clause]
    metrics: Metrics


class Result(Struct, kw_only=True):
    verdict: Verdict
    clauses: list[Clause]
    metrics: Metrics
    groups: list[GroupResult]
    findings: list[Finding]
    notes: list[str]
    kind: Literal["run"] = "run"
    format: int = FORMAT
    version: str
    name: str
    run_id: str
    seed: int
    transport: str
    # The store's URL, without a password, if it is not in the run's folder.
    store: str | None = None
    folder: str | None = None
    scenario: dict[str, Any]


class DeviceFigures(Struct, gc=False):
    """What the audit found for one device. Infinity, which JSON shows as null, means never."""

    device: str
    group: str
    taken: int = 0
    stored: int = 0
    lost: int = 0
    lost_to_power_cuts: int = 0
    pending: int = 0
    duplicated: int = 0
    altered: int = 0
    mistimed: int = 0
    lost_by_cause: dict[str, int] = {}
    power_cut_loss_s: float = 0.0
    alarm_readings_lost: int = 0
    time_error_s: float | None = None
    time_bound_s: float | None = None
    live_visible_s: float | None = None
    live_latency_s: float | None = None
    history_complete_s: float | None = None
    longest_outage_s: float = 0.0
    backlog_readings: int = 0
    alarms: int = 0
    stale_alarms: int = 0
    missed_alarms: int = 0
    excursions: int = 0
    block_bytes: int = 0
    block_readings: int = 0
    flash_writes_per_day: float = 0.0
    flash_life_years: float | None = None
    dead_buffer: bool = False
    data_bytes_per_month: float = 0.0


class FaultSpan(Struct):
    kind: str
    start_s: float
    end_s: float


class Timeline(Struct):
    """The lists hold one value for each step of `step_s`."""

    step_s: float
    messages_per_s: list[float]
    lag_s: list[float]
    backlog_readings: list[int]
    devices_visible: list[int]
    # Each change of tempo; None is no limit.
    tempo: list[tuple[float, float | None]]
    faults: list[FaultSpan]


class Details(Struct):
    timeline: Timeline
    devices: list[DeviceFigures]


class Outcome(NamedTuple):
    result: Result
    details: Details
