"""The drill clock: an event loop that jumps to its next timer unless something real is in flight.

While anything holds it, time passes at true speed. It is never scaled. Time starts at 0, so that
floats keep their microseconds.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from heapq import heappop, heappush
from itertools import count
from selectors import BaseSelector
from time import perf_counter
from typing import Any

_LONGEST_WAIT_S = 0.25
# A loop that is behind must still look at its sockets.
_TIMERS_A_TURN = 256


class Timer(list[Any]):
    """[when, tie-breaker, callback, arguments]: a list, so that the heap compares them in C."""

    __slots__ = ()

    def cancel(self) -> None:
        self[2] = None

    def when(self) -> float:
        return float(self[0])


class DrillLoop(asyncio.SelectorEventLoop):
    _ready: deque[asyncio.Handle]
    _selector: BaseSelector
    _process_events: Callable[[Any], None]

    def __init__(self) -> None:
        super().__init__()
        self.holds = 0
        self.has_sockets = False
        # The most that a timer has been late while the clock ran at true speed.
        self.slip_s = 0.0
        self._now_s = self._true_now_s = 0.0
        self._looked_at_s = perf_counter()
        self._timers: list[Timer] = []
        self._tie_breaker = count().__next__
        self._crash: BaseException | None = None
        self.set_exception_handler(self._remember_crash)

    def time(self) -> float:
        return self._now_s

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        timer = Timer((when, self._tie_breaker(), callback, args))
        heappush(self._timers, timer)
        return timer

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        return self.call_at(self._now_s + delay, callback, *args)

    @contextmanager
    def held(self) -> Iterator[None]:
        self.holds += 1
        try:
            yield
        finally:
            self.holds -= 1

    def _remember_crash(self, _: object, context: dict[str, Any]) -> None:
        """A crash in any callback fails the drill; a log line would leave a false verdict."""
        self._crash = context.get("exception") or RuntimeError(context["message"])

    def _run_once(self) -> None:
        ready = self._ready
        if self.holds:
            self._pass_true_time()
        elif not ready:
            if self.has_sockets or not self._timers:
                self._process_events(self._selector.select(0 if self._timers else _LONGEST_WAIT_S))
            self._jump()
        for _ in range(len(ready)):
            handle = ready.popleft()
            if not handle.cancelled():
                handle._run()
        if self._crash:
            crash, self._crash = self._crash, None
            raise crash

    def _jump(self) -> None:
        timers, ready = self._timers, self._ready
        while timers and not ready and not self.holds:
            when_s, _, callback, args = heappop(timers)
            if callback:
                if when_s > self._now_s:
                    self._now_s = when_s
                callback(*args)
        self._true_now_s, self._looked_at_s = max(self._true_now_s, self._now_s), perf_counter()

    def _pass_true_time(self) -> None:
        """Timers still see their own moment when they are late; `slip_s` says how late."""
        timers, ready = self._timers, self._ready
        due_in_s = timers[0][0] - self._true_now_s if timers else _LONGEST_WAIT_S
        wait_s = 0.0 if ready else min(max(due_in_s, 0.0), _LONGEST_WAIT_S)
        events = self._selector.select(wait_s)
        real_s = perf_counter()
        self._true_now_s += real_s - self._looked_at_s
        self._looked_at_s = real_s
        for _ in range(_TIMERS_A_TURN):
            if not timers or timers[0][0] > self._true_now_s:
                self._now_s = self._true_now_s
                break
            if ready:
                break
            when_s, _, callback, args = heappop(timers)
            if callback:
                self._now_s = max(self._now_s, when_s)
                self.slip_s = max(self.slip_s, self._true_now_s - self._now_s)
                callback(*args)
        self._process_events(events)
