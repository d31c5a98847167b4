"""The far end of every link: the broker, behind the limits that a hosted one imposes."""

from collections import defaultdict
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
        self.arrivals_by_second: defaultdict[int, int] = defaultdict(int)
        self.refused_connects = 0
        self.limited_messages = 0

    def admits(self, now_s: float) -> bool:
        if not self._connects:
            return True
        if self._connects.wait_s(now_s):
            self.refused_connects += 1
            return False
        self._connects.spend(now_s)
        return True
