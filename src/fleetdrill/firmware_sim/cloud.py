"""The far end of every link: the broker, behind the limits that a hosted one imposes."""

from bisect import bisect_left
from typing import Literal

from fleetdrill.broker.transport import Transport

OverLimit = Literal["pause", "drop", "disconnect"]


class Quota:
    """A rate, with a burst of one second's worth."""

    def __init__(self, per_s: float) -> None:
        self._interval_s = 1 / per_s
        self._burst_s = max(0.0, 1 - self._interval_s) + 1e-9
        self._paid_until_s = 0.0

    def wait_s(self, now_s: float) -> float:
        return max(0.0, self._paid_until_s - self._burst_s - now_s)

    def spend(self, now_s: float) -> None:
        self._paid_until_s = max(self._paid_until_s, now_s) + self._interval_s


class Cloud:
    def __init__(
        self,
        transport: Transport,
        connects_per_s: float | None = None,
        messages_per_s: float | None = None,
        over_limit: OverLimit = "pause",
    ) -> None:
        self.transport = transport
        self.messages_per_s = messages_per_s
        self.over_limit = over_limit
        self._connects = Quota(connects_per_s) if connects_per_s else None
        # Each second in which messages came, and how many.
        self._seconds: list[int] = []
        self.arrivals: list[int] = []
        self.second_ends_s = 0.0
        self.refused_connects = 0
        self.limited_messages = 0

    def begin_second(self, now_s: float) -> None:
        self._seconds.append(int(now_s))
        self.arrivals.append(0)
        self.second_ends_s = int(now_s) + 1.0

    def arrivals_between(self, first_s: int, end_s: int) -> int:
        seconds = self._seconds
        return sum(self.arrivals[bisect_left(seconds, first_s) : bisect_left(seconds, end_s)])

    def arrivals_by_second(self) -> dict[int, int]:
        return dict(zip(self._seconds, self.arrivals, strict=True))

    def admits(self, now_s: float) -> bool:
        if not self._connects:
            return True
        if self._connects.wait_s(now_s):
            self.refused_connects += 1
            return False
        self._connects.spend(now_s)
        return True
