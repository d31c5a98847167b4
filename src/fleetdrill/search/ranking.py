"""The attempts of a `tune` so far, and which of them deserves to be confirmed."""

from collections.abc import Callable, Sequence
from math import inf

from fleetdrill.checks.clauses import RULES
from fleetdrill.checks.evidence import Fact
from fleetdrill.drills.trials.confirming import with_spread
from fleetdrill.search.long_outage import peak_noise_per_s
from fleetdrill.search.margins import PEAK, drain_of, peak_of, shortfall
from fleetdrill.search.result import Attempt, Settings
from fleetdrill.search.space import Space

# Clauses on load and timing, whose figures move with the settings, and a little with the seed.
_STEERABLE = [
    name for name, rule in RULES.items() if rule.needs in (Fact.ARRIVALS, Fact.METERS, Fact.LAG)
]
# When no attempt is under the ceilings, a hair's difference must not outweigh the goal.
_ABOUT_AS_CLOSE = 1.5


def _figures(attempt: Attempt) -> dict[str, float]:
    return {c.name: c.measured for c in attempt.clauses if c.measured is not None}


def _least(
    attempts: list[Attempt], doubt: Callable[[Attempt], float], slack: float
) -> list[Attempt]:
    doubts = [doubt(attempt) for attempt in attempts]
    allowed = slack * min(doubts, default=0.0)
    return [attempt for attempt, each in zip(attempts, doubts, strict=True) if each <= allowed]


class Ranking:
    """Ceilings keep a winner clear of its limits. They order the passing attempts and bar none."""

    def __init__(self, space: Space, devices: int) -> None:
        """`devices` is how many each attempt plays."""
        self._space = space
        self.attempts: list[Attempt] = []
        self.rejected: list[Settings] = []
        self.peak_noise_per_s = peak_noise_per_s(devices) * space.scenario.device_count / devices
        limit = space.scenario.sla.peak_messages_per_s
        self.ceilings = {} if limit is None else {PEAK: limit - self.peak_noise_per_s}
        self.long_drain_ceiling_s = space.long_drain_allowed_s

    def too_slow_by(self, attempt: Attempt) -> float:
        drain_s = self._space.long_drain_s(attempt.settings)
        return max(0.0, min(drain_s, 1e9) / self.long_drain_ceiling_s - 1)

    def too_close_by(self, attempt: Attempt) -> float:
        figures = _figures(attempt)
        return sum(max(0.0, figures.get(name, 0) - top) for name, top in self.ceilings.items())

    def objective(self, attempt: Attempt) -> float:
        return drain_of(attempt) if self._space.goal == "fastest" else peak_of(attempt)

    def violation(self, attempt: Attempt) -> float:
        """0 for an attempt that could win as it is."""
        near = 1e-3 if self.too_close_by(attempt) or attempt.settings in self.rejected else 0.0
        return sum(map(shortfall, attempt.clauses)) + self.too_slow_by(attempt) + near

    def favourite(self) -> Attempt | None:
        passing = [
            t for t in self.attempts if t.verdict == "pass" and t.settings not in self.rejected
        ]
        safest = _least(_least(passing, self.too_slow_by, 1.0), self.too_close_by, _ABOUT_AS_CLOSE)
        if self._space.goal == "gentlest":
            # A peak that is lower only by chance is not worth a slower drain.
            lowest = min(map(peak_of, safest), default=inf)
            safest = [t for t in safest if peak_of(t) <= lowest + self.peak_noise_per_s]
        return min(safest, key=lambda attempt: (drain_of(attempt), peak_of(attempt)), default=None)

    def leader(self) -> Attempt | None:
        """The favourite, if it is good enough for other attempts to be stopped in its name."""
        favourite = self.favourite()
        return favourite if favourite is not None and not self.violation(favourite) else None

    def allow_for_seeds(self, own: Attempt, others: Sequence[Attempt]) -> list[str]:
        """Lower the ceiling of each clause whose margin is less than its spread, and name them.

        The `others` are alike but for their seeds.
        """
        thin, drills = [], [_figures(attempt) for attempt in others]
        for clause in own.clauses:
            figures = [drill[clause.name] for drill in drills if clause.name in drill]
            if clause.name in _STEERABLE and clause.limit is not None and figures:
                lacking = with_spread(figures) - clause.limit
                if lacking > 0 and clause.measured is not None:
                    ceiling = min(clause.measured - lacking, self.ceilings.get(clause.name, inf))
                    self.ceilings[clause.name] = ceiling
                    thin.append(clause.name)
        return thin

    def allow_for_long_outage(self, own: Attempt, drain_s: float) -> None:
        """Whatever is tried next must be quicker on paper, by at least as much as this was late."""
        allowed_s = min(self._space.long_drain_allowed_s, self._space.scenario.longest_wait_s)
        late = min(max(drain_s / allowed_s, 1.0), 2.0)
        on_paper_s = max(1.0, self._space.long_drain_s(own.settings))
        self.long_drain_ceiling_s = min(self.long_drain_ceiling_s, 0.97 * on_paper_s / late)
