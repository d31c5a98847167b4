"""What `sla` and `audit` report."""

from collections.abc import Iterable
from pathlib import Path

from fleetdrill.checks.contract import Contract
from fleetdrill.checks.metrics import Metrics as DrillMetrics
from fleetdrill.checks.verdict import Clause
from fleetdrill.errors import BadInput
from fleetdrill.settings import read_toml, validated
from fleetdrill.units import Unit

Metrics = dict[str, float | None]
_METRIC_OF_CLAUSE = {
    "timestamps": "max_time_error_s",
    "live_within": "live_visible_s",
    "history_within": "history_complete_s",
}


def metrics_with(clauses: Iterable[Clause], **counted: float | None) -> Metrics:
    """A drill's metrics, null where an export cannot show them."""
    timed = {_METRIC_OF_CLAUSE[c.name]: c.measured for c in clauses if c.name in _METRIC_OF_CLAUSE}
    return dict.fromkeys(DrillMetrics.__struct_fields__) | timed | counted


def read_contract(path: Path | None, otherwise: Contract) -> Contract:
    """The `[sla]` table of a contract or a scenario; a file of its keys alone will do too."""
    if path is None:
        return otherwise
    settings = read_toml(path)
    if not settings:
        raise BadInput(f"{path} has no [sla] table")
    has_other_keys = "sla" in settings and set(settings) & set(Contract.model_fields)
    if has_other_keys:
        raise BadInput(f"{path}: {min(has_other_keys)} belongs below the line [sla]")
    return validated(Contract, settings.get("sla", settings), str(path))


def with_unseen_clauses(judged: Iterable[Clause], contract: Contract) -> list[Clause]:
    """Every clause of the contract; those that an export cannot show are not checked."""
    limits: dict[str, tuple[float | None, Unit]] = {
        "no_loss": (0, "count"),
        "buffer_holds": (contract.no_loss_for, "seconds"),
        "power_cut_loss": (contract.power_cut_loss, "seconds"),
        "live_within": (contract.live_within, "seconds"),
        "history_within": (contract.history_within, "seconds"),
        "timestamps": (contract.time_error, "seconds"),
        "stale_alarms": (contract.stale_alarms, "count"),
        "missed_alarms": (contract.missed_alarms, "count"),
    }
    optional: dict[str, tuple[float | None, Unit]] = {
        "peak_messages_per_s": (contract.peak_messages_per_s, "per_second"),
        "peak_lag": (contract.peak_lag, "seconds"),
        "live_latency": (contract.live_latency, "seconds"),
    }
    limits |= {name: limit for name, limit in optional.items() if limit[0] is not None}
    by_name = {clause.name: clause for clause in judged}
    return [
        by_name.get(name) or Clause(name, "not_checked", limit, None, unit=unit)
        for name, (limit, unit) in limits.items()
    ]
