"""The drill clock: an event loop that jumps to its next timer unless something real is in flight.

While anything holds it, time passes at true speed. It is never scaled. Time starts at 0, so that
floats keep their microseconds.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from heapq import heappop, heappush
from math import inf
from selectors import BaseSelector
from sys import maxsize
from time import perf_counter
from typing import Any

from msgspec import Struct

_LONGEST_WAIT_S = 0.25
# A loop that is behind must still look at its sockets.
_MOMENTS_A_TURN = 256


class Timer(Struct, gc=False):
    callback: Callable[..., object] | None
    args: tuple[Any, ...]
    # Timers set later for the same moment.
    tied: "list[Timer] | None" = None

    def cancel(self) -> None:
        self.callback = None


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
        # A heap of bare floats is several times cheaper than one of timers.
        self._moments_s: list[float] = []
        self._timers: dict[float, Timer] = {}
        self._crash: BaseException | None = None
        self.set_exception_handler(self._remember_crash)

    def time(self) -> float:
        return self._now_s

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        timer = Timer(callback, args)
        first = self._timers.setdefault(when, timer)
        if first is timer:
            heappush(self._moments_s, when)
        elif first.tied:
            first.tied.append(timer)
        else:
            first.tied = [timer]
        return timer

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        return self.call_at(self._now_s + delay, callback, *args)

    def start_over(self) -> None:
        """Make this moment 0, so that the time spent getting ready is no part of the drill."""
        self._now_s = self._true_now_s = self.slip_s = 0.0
        self._looked_at_s = perf_counter()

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

    def _run_moments(self, until_s: float, most: int) -> None:
        """Fire timers in order, until a task can run or something takes hold of the clock."""
        moments_s, timers_at, ready = self._moments_s, self._timers.pop, self._ready
        was_free = not self.holds
        for _ in range(most):
            if ready or not moments_s or moments_s[0] > until_s or (was_free and self.holds):
                return
            when_s = heappop(moments_s)
            first = timers_at(when_s)
            if when_s > self._now_s:
                self._now_s = when_s
            if callback := first.callback:
                callback(*first.args)
            if first.tied:
                for timer in first.tied:
                    if callback := timer.callback:
                        callback(*timer.args)

    def _jump(self) -> None:
        self._run_moments(inf, maxsize)
        self._true_now_s, self._looked_at_s = max(self._true_now_s, self._now_s), perf_counter()

    def _pass_true_time(self) -> None:
        """Timers still see their own moment when they are late; `slip_s` says how late."""
        moments_s = self._moments_s
        due_in_s = moments_s[0] - self._true_now_s if moments_s else _LONGEST_WAIT_S
        wait_s = 0.0 if self._ready else min(max(due_in_s, 0.0), _LONGEST_WAIT_S)
        events = self._selector.select(wait_s)
        real_s = perf_counter()
        self._true_now_s += real_s - self._looked_at_s
        self._looked_at_s = real_s
        if moments_s:
            self.slip_s = max(self.slip_s, self._true_now_s - max(self._now_s, moments_s[0]))
        self._run_moments(self._true_now_s, _MOMENTS_A_TURN)
        if not self._ready and (not moments_s or moments_s[0] > self._true_now_s):
            self._now_s = self._true_now_s
        self._process_events(events)
