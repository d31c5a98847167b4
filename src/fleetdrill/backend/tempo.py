"""Choosing the tempo from the backend's own lag."""

from math import inf

BUSY_ABOVE_S, CALM_BELOW_S = 10.0, 3.0
HALVE_EVERY_S, DOUBLE_EVERY_S = 20.0, 10.0
# Still several times the rate at which devices seal blocks, so that a backlog always shrinks.
SLOWEST_RATE_PER_S = 1 / 128


class TempoController:
    """A normal rate of None is no limit, and is never lowered."""

    def __init__(self, normal_per_s: float | None, busy_per_s: float) -> None:
        self.rate_per_s = self._normal_per_s = normal_per_s
        self._busy_per_s = min(busy_per_s, inf if normal_per_s is None else normal_per_s)
        self._changed_at_s = -inf

    @property
    def is_normal(self) -> bool:
        return self.rate_per_s == self._normal_per_s

    def observe(self, lag_s: float, now_s: float) -> bool:
        """Whether the rate changed. Between the two thresholds it stays where it is."""
        rate, busy, held_s = self.rate_per_s, self._busy_per_s, now_s - self._changed_at_s
        if rate is None:
            return False
        if lag_s > BUSY_ABOVE_S and rate > busy:
            self.rate_per_s = busy
        elif lag_s > BUSY_ABOVE_S and held_s >= HALVE_EVERY_S:
            self.rate_per_s = max(rate / 2, min(rate, SLOWEST_RATE_PER_S))
        elif lag_s < CALM_BELOW_S and held_s >= DOUBLE_EVERY_S:
            self.rate_per_s = min(busy, rate * 2) if rate < busy else self._normal_per_s
        if self.rate_per_s == rate:
            return False
        self._changed_at_s = now_s
        return True
