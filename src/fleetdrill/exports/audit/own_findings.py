"""What the run itself showed, and no export can: its trials, and the load that it put on."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from fleetdrill.checks.clauses import RULES, Load
from fleetdrill.checks.contract import Contract
from fleetdrill.checks.judge import Judge
from fleetdrill.checks.result import Result, TrialResult
from fleetdrill.checks.verdict import Clause, overall

_METERED = (*Load._fields, "bytes_per_reading", "flash_writes_per_day", "flash_life_years")


def trials_under(contract: Contract, run: Result, own: Contract) -> list[TrialResult]:
    """The run's trials were played for its own contract, and may not speak for another."""
    if contract == own:
        return run.trials
    if (contract.no_loss_for, contract.fresh_within) != (own.no_loss_for, own.fresh_within):
        return []
    return [
        replace(
            trial,
            clauses=list(_judged_again(trial.clauses, contract)),
            groups={name: list(_judged_again(of, contract)) for name, of in trial.groups.items()},
        )
        for trial in run.trials
    ]


def _judged_again(clauses: Sequence[Clause], contract: Contract) -> Iterator[Clause]:
    for clause in clauses:
        limit = RULES[clause.name].limit(contract)
        if limit == clause.limit:
            yield clause
        elif limit is not None and clause.limit is not None:
            verdict, detail = clause.verdict, clause.detail
            if clause.measured is not None and clause.measured > limit:
                verdict = "fail"
            elif clause.measured is not None and clause.measured > clause.limit:
                verdict, detail = "inconclusive", "the trial was played for a stricter limit"
            yield replace(clause, verdict=verdict, limit=limit, detail=detail)


def add_load(result: Result, run: Result, contract: Contract, audit: Judge) -> None:
    """Only the devices can count the messages that they sent to an outside backend."""
    metrics = run.metrics
    result.metrics = replace(result.metrics, **{name: getattr(metrics, name) for name in _METERED})
    judge = Judge(contract, "drill")
    judge.slip_s = run.slip_s
    load = Load._make(getattr(metrics, name) for name in Load._fields)
    for at, clause in enumerate(result.clauses):
        rule = RULES[clause.name]
        if rule.of_load and rule.of_load(load) is not None:
            result.clauses[at] = judge.measured(rule, audit.figures, load)
    result.verdict = overall(result.clauses)
