"""The shape of `result.json` and `details.json`. Bare times are seconds from the start."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct

from fleetdrill.checks.figures import DeviceFigures
from fleetdrill.checks.findings import Finding
from fleetdrill.checks.metrics import Metrics
from fleetdrill.checks.verdict import Clause, Verdict
from fleetdrill.inputs import Input
from fleetdrill.wire.channels import Channel

FORMAT = 2


class GroupResult(Struct):
    name: str
    devices: int
    verdict: Verdict
    clauses: list[Clause]
    metrics: Metrics


class TrialResult(Struct):
    """The clauses that one trial tested, for all its devices and for each group."""

    name: str
    devices: int
    clauses: list[Clause]
    groups: dict[str, list[Clause]]


class CustomerVerdict(Struct):
    customer: str
    verdict: Verdict
    devices: int
    clauses: list[Clause]
    caveats: list[str] = []
    metrics: Metrics | None = None


class HashedFile(Struct):
    """A file that a verdict rests on. Its role is a noun, such as "scenario" or "plugin"."""

    role: str
    name: str
    sha256: str


class Problem(Struct):
    """A clause that one device did not pass."""

    device: str
    clause: str
    verdict: Verdict
    measured: float | None
    detail: str


class Throughput(Struct):
    """What an outside backend stored while messages waited for it; no rates if none ever did."""

    saturated_s: float
    messages_per_s: float | None
    readings_per_s: float | None


class Result(Struct, kw_only=True):
    """Of a drill, an audit or a check of a real fleet's export."""

    kind: Literal["run", "audit", "sla"] = "run"
    verdict: Verdict
    # What a pass here does not vouch for.
    caveats: list[str] = []
    clauses: list[Clause]
    metrics: Metrics
    devices: int = 0
    groups: list[GroupResult]
    trials: list[TrialResult] = []
    findings: list[Finding]
    notes: list[str] = []
    format: int = FORMAT
    version: str
    name: str
    folder: str | None = None
    # The `[sla]` table that was judged.
    contract: dict[str, Any] = {}
    files: list[HashedFile] = []

    # For the head of the report.
    title: str = ""
    customer: str = ""
    made_at: str = ""

    # Of a drill, or of the drill that was audited.
    run_id: str = ""
    seed: int | None = None
    transport: str = ""
    # The store's URL, without a password, if it is not in the run's folder.
    store: str | None = None
    scenario: dict[str, Any] = {}
    # The file that described the gateway program under test, if there was one.
    program: str | None = None
    # How far the emulator fell behind the real clock.
    slip_s: float = 0.0
    throughput: Throughput | None = None
    # Of each group.
    channels: dict[str, tuple[Channel, ...]] = {}

    # Of an export.
    input: Input | None = None
    outages_input: Input | None = None
    alarms_input: Input | None = None
    completeness: Literal["sequence", "inferred"] | None = None
    customers: list[CustomerVerdict] = []
    problems: list[Problem] = []

    def is_from_a_trial(self, clause: Clause) -> bool:
        of_trials = (each for trial in self.trials for each in trial.clauses)
        return any(each.tested_by and each.tested_by == clause.tested_by for each in of_trials)

    @property
    def saw_its_store(self) -> bool:
        """Not so for a drill of an outside backend that gave no export."""
        return self.metrics.readings_stored is not None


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
    # Only a drill has one.
    timeline: Timeline | None
    devices: list[DeviceFigures]


class Outcome(NamedTuple):
    result: Result
    details: Details
