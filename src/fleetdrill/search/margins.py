"""How far a drill is from its limits, on either side."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from math import inf

from fleetdrill.checks.clauses import RULES
from fleetdrill.checks.judge import worst_of
from fleetdrill.checks.verdict import Clause
from fleetdrill.search.result import Attempt, Margin, Miss

# The clauses that a search trades against each other, and the one that it can see a return break.
PEAK, HISTORY, LIVE = "peak_messages_per_s", "history_within", "live_within"
# Lost readings, or history that never came, count as ten times over a limit.
_BEYOND_MEASURE = 10.0


def margin_of(clause: Clause) -> Margin:
    if not clause.limit or clause.measured is None:
        return Margin(clause, None)
    spare = round(1 - clause.measured / clause.limit, 4)
    if RULES[clause.name].is_floor:
        # The test of a floor goes no further than the limit.
        return Margin(clause, -spare if spare else None)
    return Margin(clause, spare)


def shortfall(clause: Clause) -> float:
    """0 if the clause is kept; otherwise by what share of its limit it is missed."""
    if clause.verdict in ("pass", "not_checked"):
        return 0.0
    spare = margin_of(clause).spare
    return _BEYOND_MEASURE if spare is None or spare > 0 else max(-spare, 1e-6)


def unkept(attempt: Attempt) -> list[str]:
    names = [clause.name for clause in attempt.clauses if shortfall(clause)]
    return [attempt.stopped_by] if attempt.stopped_by else names


def worst_margins(attempts: Sequence[Attempt]) -> list[Margin]:
    """Each checked clause, from the drill where it did worst."""
    by_name = defaultdict(list)
    for clause in chain.from_iterable(attempt.clauses for attempt in attempts):
        by_name[clause.name].append(clause)
    worst = map(worst_of, by_name.values())
    return [margin_of(clause) for clause in worst if clause.verdict != "not_checked"]


def nearest_miss(attempts: Sequence[Attempt]) -> Miss:
    """The binding clause is the one, of the nearest drill's, that the most drills missed."""
    missed = [attempt for attempt in attempts if attempt.verdict in ("fail", "inconclusive")]
    nearest = min(missed, key=lambda attempt: sum(map(shortfall, attempt.clauses)))
    binding = max(
        nearest.clauses,
        key=lambda clause: (
            shortfall(clause) > 0,
            sum(clause.name in unkept(attempt) for attempt in missed),
            shortfall(clause),
        ),
    )
    return Miss(margin_of(binding), nearest)


def peak_of(attempt: Attempt) -> float:
    return inf if attempt.peak_messages_per_s is None else attempt.peak_messages_per_s


def drain_of(attempt: Attempt) -> float:
    return inf if attempt.history_complete_s is None else attempt.history_complete_s


def long_drain_of(attempt: Attempt) -> float:
    """How long history took at worst, in the drill or in its trials."""
    (clause,) = (clause for clause in attempt.clauses if clause.name == HISTORY)
    return inf if clause.measured is None else clause.measured


def trade_off(attempts: Sequence[Attempt]) -> list[Attempt]:
    """What each peak buys, among drills that keep every clause but the peak's own."""
    sound = [t for t in attempts if t.clauses and set(unkept(t)) <= {PEAK}]
    front: list[Attempt] = []
    for attempt in sorted(sound, key=lambda attempt: (peak_of(attempt), drain_of(attempt))):
        if drain_of(attempt) < (drain_of(front[-1]) if front else inf):
            front.append(attempt)
    return front
