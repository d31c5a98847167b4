"""The trials of a `tune` so far, and which of them deserves to be confirmed."""

from collections.abc import Callable, Sequence
from math import inf, sqrt

from fleetdrill.checks.clauses import PEAK_WINDOW_S
from fleetdrill.search.margins import drain_of, peak_of, shortfall
from fleetdrill.search.result import Settings, Trial
from fleetdrill.search.space import Space

PEAK = "peak_messages_per_s"
# Clauses whose figures move with the settings, and a little with the seed.
_STEERABLE = (PEAK, "peak_lag", "history_within", "live_within", "live_latency")
# When no trial is under the ceilings, a hair's difference must not outweigh the goal.
_ABOUT_AS_CLOSE = 1.5


def _figures(trial: Trial) -> dict[str, float]:
    return {c.name: c.measured for c in trial.clauses if c.measured is not None}


def _least(trials: list[Trial], doubt: Callable[[Trial], float], slack: float) -> list[Trial]:
    doubts = [doubt(trial) for trial in trials]
    allowed = slack * min(doubts, default=0.0)
    return [trial for trial, each in zip(trials, doubts, strict=True) if each <= allowed]


class Ranking:
    """Ceilings keep a winner clear of its limits. They order the passing trials and bar none."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self.trials: list[Trial] = []
        self.rejected: list[Settings] = []
        # Chance moves about one message of each device in or out of the worst minute.
        self.peak_noise_per_s = sqrt(space.scenario.device_count) / PEAK_WINDOW_S
        limit = space.scenario.sla.peak_messages_per_s
        self.ceilings = {} if limit is None else {PEAK: limit - self.peak_noise_per_s}
        self.long_drain_ceiling_s = space.long_drain_allowed_s

    def too_slow_by(self, trial: Trial) -> float:
        drain_s = self._space.long_drain_s(trial.settings)
        return max(0.0, min(drain_s, 1e9) / self.long_drain_ceiling_s - 1)

    def too_close_by(self, trial: Trial) -> float:
        figures = _figures(trial)
        return sum(max(0.0, figures.get(name, 0) - top) for name, top in self.ceilings.items())

    def objective(self, trial: Trial) -> float:
        return drain_of(trial) if self._space.goal == "fastest" else peak_of(trial)

    def violation(self, trial: Trial) -> float:
        """0 for a trial that could win as it is."""
        near = 1e-3 if self.too_close_by(trial) or trial.settings in self.rejected else 0.0
        return sum(map(shortfall, trial.clauses)) + self.too_slow_by(trial) + near

    def favourite(self) -> Trial | None:
        passing = [
            t for t in self.trials if t.verdict == "pass" and t.settings not in self.rejected
        ]
        safest = _least(_least(passing, self.too_slow_by, 1.0), self.too_close_by, _ABOUT_AS_CLOSE)
        if self._space.goal == "gentlest":
            # A peak that is lower only by chance is not worth a slower drain.
            lowest = min(map(peak_of, safest), default=inf)
            safest = [t for t in safest if peak_of(t) <= lowest + self.peak_noise_per_s]
        return min(safest, key=lambda trial: (drain_of(trial), peak_of(trial)), default=None)

    def leader(self) -> Trial | None:
        """The favourite, if it is good enough for other trials to be stopped in its name."""
        favourite = self.favourite()
        return favourite if favourite is not None and not self.violation(favourite) else None

    def allow_for_seeds(self, own: Trial, fresh: Sequence[Trial]) -> list[str]:
        """Lower the ceiling of each clause whose margin is less than its spread, and name them."""
        thin, drills = [], [_figures(trial) for trial in (own, *fresh)]
        for clause in own.clauses:
            if clause.name in _STEERABLE and clause.limit is not None:
                figures = [drill[clause.name] for drill in drills if clause.name in drill]
                lacking = 2 * max(figures) - min(figures) - clause.limit
                if lacking > 0:
                    ceiling = min(figures[0] - lacking, self.ceilings.get(clause.name, inf))
                    self.ceilings[clause.name] = ceiling
                    thin.append(clause.name)
        return thin

    def allow_for_long_outage(self, own: Trial, long: Trial) -> None:
        """Whatever is tried next must be quicker on paper, by at least as much as this was late."""
        allowed_s = min(self._space.long_drain_allowed_s, self._space.scenario.longest_wait_s)
        late = min(max(drain_of(long) / allowed_s, 1.0), 2.0)
        on_paper_s = max(1.0, self._space.long_drain_s(own.settings))
        self.long_drain_ceiling_s = min(self.long_drain_ceiling_s, 0.97 * on_paper_s / late)
