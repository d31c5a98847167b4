"""How far a drill is from its limits, on either side."""

from collections.abc import Sequence
from math import inf

from fleetdrill.checks.verdict import Clause
from fleetdrill.search.result import Margin, Miss, Trial

# Lost readings, or history that never came, count as ten times over a limit.
_BEYOND_MEASURE = 10.0


def margin_of(clause: Clause) -> Margin:
    if not clause.limit or clause.measured is None:
        return Margin(clause, None)
    spare = round(1 - clause.measured / clause.limit, 4)
    if clause.name == "buffer_holds":
        # Its limit is a floor, and the test goes no further than the limit.
        return Margin(clause, -spare if spare else None)
    return Margin(clause, spare)


def shortfall(clause: Clause) -> float:
    """0 if the clause is kept; otherwise by what share of its limit it is missed."""
    if clause.verdict in ("pass", "not_checked"):
        return 0.0
    spare = margin_of(clause).spare
    return _BEYOND_MEASURE if spare is None or spare > 0 else max(-spare, 1e-6)


def unkept(trial: Trial) -> list[str]:
    names = [clause.name for clause in trial.clauses if shortfall(clause)]
    return [trial.stopped_by] if trial.stopped_by else names


def worst_margins(trials: Sequence[Trial]) -> list[Margin]:
    """Each checked clause, from the drill where it did worst."""
    return [
        margin_of(max(same, key=lambda clause: (shortfall(clause), clause.measured or 0)))
        for same in zip(*(trial.clauses for trial in trials), strict=True)
        if same[0].verdict != "not_checked"
    ]


def nearest_miss(trials: Sequence[Trial]) -> Miss:
    """The binding clause is the one, of the nearest drill's, that the most drills missed."""
    missed = [trial for trial in trials if trial.verdict in ("fail", "inconclusive")]
    nearest = min(missed, key=lambda trial: sum(map(shortfall, trial.clauses)))
    binding = max(
        nearest.clauses,
        key=lambda clause: (
            shortfall(clause) > 0,
            sum(clause.name in unkept(trial) for trial in missed),
            shortfall(clause),
        ),
    )
    return Miss(margin_of(binding), nearest)


def peak_of(trial: Trial) -> float:
    return inf if trial.peak_messages_per_s is None else trial.peak_messages_per_s


def drain_of(trial: Trial) -> float:
    return inf if trial.history_complete_s is None else trial.history_complete_s


def trade_off(trials: Sequence[Trial]) -> list[Trial]:
    """What each peak buys, among drills that keep every clause but the peak's own."""
    sound = [t for t in trials if t.clauses and set(unkept(t)) <= {"peak_messages_per_s"}]
    front: list[Trial] = []
    for trial in sorted(sound, key=lambda trial: (peak_of(trial), drain_of(trial))):
        if drain_of(trial) < (drain_of(front[-1]) if front else inf):
            front.append(trial)
    return front
