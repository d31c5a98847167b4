"""What the run itself showed, and no export can: its trials, and the load that it put on."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from fleetdrill.checks.clauses import RULES, Figures, Load, Rule
from fleetdrill.checks.contract import Contract
from fleetdrill.checks.judge import Judge
from fleetdrill.checks.result import Result, TrialResult
from fleetdrill.checks.verdict import Clause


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


class OutsideJudge(Judge):
    """Only the devices can count the messages that they sent to an outside backend."""

    def __init__(self, contract: Contract, run: Result) -> None:
        super().__init__(contract, "drill")
        self.load = Load._make(getattr(run.metrics, name) for name in Load._fields)
        self._of_the_run = Judge(contract, "drill")
        self._of_the_run.slip_s = run.slip_s

    def measured(self, rule: Rule, figures: Figures, load: Load | None = None) -> Clause:
        if rule.of_load and load and rule.of_load(load) is not None:
            return self._of_the_run.measured(rule, figures, load)
        return super().measured(rule, figures, load)
