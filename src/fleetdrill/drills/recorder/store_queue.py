"""Messages waiting their turn at a store of a modelled capacity."""

import asyncio
from collections import deque
from collections.abc import Callable
from math import inf

from fleetdrill.backend.capacity import Capacity

# A shorter lag would not show in any result.
_NOTABLE_LAG_S = 0.01


class StoreQueue:
    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self._loop = asyncio.get_running_loop()
        # When each arrived, its readings, and what stores it.
        self._waiting: deque[tuple[float, int, Callable[[], object]]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self.on_lag: Callable[[float], object] = lambda _: None

    @property
    def oldest_arrival_s(self) -> float:
        return self._waiting[0][0] if self._waiting else inf

    def add(self, readings: int, store: Callable[[], object]) -> None:
        self._waiting.append((self._loop.time(), readings, store))
        if not self._timer:
            self._start_next()

    def clear(self) -> None:
        self._waiting.clear()
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _start_next(self) -> None:
        self._timer = None
        if self._waiting:
            write_s = self._capacity.write_s(1, self._waiting[0][1])
            self._timer = self._loop.call_later(write_s, self._finish)

    def _finish(self) -> None:
        arrived_s, _, store = self._waiting.popleft()
        if (lag_s := self._loop.time() - arrived_s) >= _NOTABLE_LAG_S:
            self.on_lag(lag_s)
        store()
        self._start_next()
