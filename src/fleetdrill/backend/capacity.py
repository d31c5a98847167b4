"""A model of how fast a production database writes, which a drill puts in front of its store."""

from dataclasses import dataclass, field
from math import inf
from random import Random


@dataclass(frozen=True)
class Slowdown:
    factor: float
    delay_s: float
    fail_rate: float


@dataclass
class Capacity:
    """With the defaults it models nothing, and only the real store sets the pace."""

    messages_per_s: float = inf
    readings_per_s: float = inf
    rng: Random = field(default_factory=Random)
    slowdowns: list[Slowdown] = field(default_factory=list)
    # A trial has only a share of each rate.
    of_messages: float = 1.0
    of_readings: float = 1.0
    _standing: tuple[float, float] = (0.0, 0.0)

    def load_of(self, messages_per_s: float, readings_per_s: float) -> float:
        """The share of what is spare that these rates would take."""
        return max(
            messages_per_s / self.of_messages / self.messages_per_s,
            readings_per_s / self.of_readings / self.readings_per_s,
        )

    def set_standing(self, messages_per_s: float, readings_per_s: float) -> None:
        """Steady streams take this much all the time, and their messages are not counted."""
        self.messages_per_s += (self._standing[0] - messages_per_s) / self.of_messages
        self.readings_per_s += (self._standing[1] - readings_per_s) / self.of_readings
        self._standing = messages_per_s, readings_per_s

    def _factor(self) -> float:
        return max([slowdown.factor for slowdown in self.slowdowns], default=1.0)

    def _delay_s(self) -> float:
        return sum([slowdown.delay_s for slowdown in self.slowdowns])

    def room(self, budget_s: float) -> tuple[float, float]:
        """How many messages, and how many readings, a batch may hold."""
        working_s = max(budget_s, self._delay_s()) / self._factor()
        return working_s * self.messages_per_s, working_s * self.readings_per_s

    def write_s(self, messages: int, readings: int) -> float:
        working_s = max(messages / self.messages_per_s, readings / self.readings_per_s)
        return self._delay_s() + working_s * self._factor() if self.slowdowns else working_s

    def write_fails(self) -> bool:
        return any(self.rng.random() < slowdown.fail_rate for slowdown in self.slowdowns)


class RealCapacity(Capacity):
    """No model, only batches small enough for live data to follow close behind."""

    def room(self, budget_s: float) -> tuple[float, float]:
        return 5000, 100_000
