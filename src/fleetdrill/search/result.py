"""The shape of a search's `result.json`."""

from typing import Any, Literal

from msgspec import Struct

from fleetdrill.checks.metrics import Metrics
from fleetdrill.checks.result import FORMAT
from fleetdrill.checks.verdict import Clause, Verdict

# `--set` keys, with values as a scenario spells them.
Settings = dict[str, Any]
Goal = Literal["fastest", "gentlest"]
LimitName = Literal["outage", "devices", "capacity"]


class Attempt(Struct, kw_only=True):
    """One drill, with its trials. A stopped one has no clauses and no metrics."""

    settings: Settings
    seed: int
    # Fewer than the fleet has, if it was screened. Its peak is then scaled up; `metrics` are not.
    devices: int = 0
    verdict: Verdict | Literal["stopped"]
    # The clause whose figure went past its bound, and the same in words.
    stopped_by: str = ""
    stopped_because: str = ""
    peak_messages_per_s: float | None = None
    history_complete_s: float | None = None
    clauses: list[Clause] = []
    metrics: Metrics | None = None
    # What it cost when it was computed, which for a reused one was in an earlier search.
    cpu_s: float = 0.0
    reused: bool = False


class Effort(Struct):
    """`cpu_s` adds up this process and the drills computed for it, wherever they ran."""

    wall_s: float = 0.0
    cpu_s: float = 0.0
    workers: int = 0
    computed: int = 0
    reused: int = 0
    reused_cpu_s: float = 0.0
    # Drills that were computed again, by cause.
    damaged_in_cache: int = 0
    lost_with_a_worker: int = 0


class Search(Struct, kw_only=True):
    """What every search reports. `scenario` is the one given, before any attempt changed it."""

    verdict: Verdict
    format: int = FORMAT
    version: str
    name: str
    seed: int
    notes: list[str]
    effort: Effort
    folder: str | None = None
    scenario: dict[str, Any]


class Margin(Struct):
    """A clause at its worst over several drills, and the share of its limit left unused."""

    clause: Clause
    # Below 0 when the limit is broken; None for a limit of 0 or a figure that was not measured.
    spare: float | None


class Confirmation(Struct):
    """The checks of one would-be winner. It was accepted if `rejected_because` is empty."""

    settings: Settings
    fresh_seeds: list[Attempt]
    # The whole fleet dark for `no_loss_for`, or for as long as gives the same load. None if that is
    # off, or the seeds had already failed.
    long_outage: Attempt | None = None
    rejected_because: str = ""
    # The whole fleet on the scenario's own seed, for settings that were screened on a fraction.
    whole_fleet: Attempt | None = None


class Miss(Struct):
    """The drill that came closest when nothing passes, and the clause that holds it back."""

    binding: Margin
    trial: Attempt


class TuneResult(Search, kw_only=True):
    kind: Literal["tune"] = "tune"
    goal: Goal
    best: Settings | None
    # The drill of `best` on the scenario's own seed, and its margins over that and the fresh seeds.
    winner: Attempt | None
    margins: list[Margin]
    nearest_miss: Miss | None
    # Backlog messages ÷ the rate that live messages leave free: an estimate from the scenario.
    physical_limit_s: float | None
    # Attempts that no other beats on both peak and drain time, lowest peak first.
    trade_off: list[Attempt]
    confirmations: list[Confirmation]
    trials: list[Attempt]


class Probe(Struct):
    value: float
    trial: Attempt


class Limit(Struct):
    """Values are in seconds, devices or messages a second."""

    name: LimitName
    searched: tuple[float, float]
    # The hardest value that passed; None if none in the range did.
    holds_at: float | None
    # The easiest value that did not; None if the whole range passed.
    fails_at: float | None
    # The clauses that did not pass at `fails_at`.
    binding: list[str]
    probes: list[Probe]


class LimitsResult(Search, kw_only=True):
    """The verdict is that of the scenario as it stands."""

    kind: Literal["limits"] = "limits"
    limits: list[Limit]


class SweepResult(Search, kw_only=True):
    """The verdict is the worst of the attempts'."""

    kind: Literal["sweep"] = "sweep"
    varied: dict[str, list[Any]]
    seeds: list[int]
    trials: list[Attempt]


SearchResult = TuneResult | LimitsResult | SweepResult
