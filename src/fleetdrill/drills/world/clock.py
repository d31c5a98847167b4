"""The drill clock: an event loop that jumps to its next timer unless something real is in flight.

While anything holds it, time passes at true speed. It is never scaled. Time starts at 0, so that
floats keep their microseconds.
"""

import asyncio
from bisect import insort
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from heapq import heappop, heappush
from itertools import chain, repeat
from math import floor, inf
from operator import attrgetter
from selectors import BaseSelector
from sys import maxsize
from time import perf_counter
from typing import Any

from msgspec import Struct

_LONGEST_WAIT_S = 0.25
# A loop that is behind must still look at its sockets.
_TIMERS_A_TURN = 256
# Timers wait unsorted in slots of time, which for a large fleet is far cheaper than one heap.
_SLOTS_A_SECOND = 8.0
_NEVER_S = maxsize / _SLOTS_A_SECOND
_BY_TIME = attrgetter("when_s")
_NOTHING = object()


class Timer(Struct, gc=False):
    """It holds one argument at most: a tuple of them would cost a fleet a cache miss a timer."""

    when_s: float
    callback: Callable[..., object] | None
    argument: object

    def cancel(self) -> None:
        self.callback = self.argument = None


class DrillLoop(asyncio.SelectorEventLoop):
    # With 30 attributes outside slots, CPython would look up every method the slow way.
    __slots__ = (
        "_crash", "_due", "_later", "_later_slots", "_looked_at_s", "_now_s", "_open_slot",
        "_ready", "_true_now_s", "has_sockets", "holds", "slip_s",
    )  # fmt: skip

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
        # The timers of every slot up to the open one, in order.
        self._due: deque[Timer] = deque()
        self._open_slot = -1
        self._later: dict[int, list[Timer]] = {}
        self._later_slots: list[int] = []
        self._crash: BaseException | None = None
        self.set_exception_handler(self._remember_crash)

    def time(self) -> float:
        return self._now_s

    def call_at(self, when: float, callback: Any, argument: Any = _NOTHING, *more: Any) -> Any:  # type: ignore[override]
        if more:
            callback, argument = partial(callback, argument, *more), _NOTHING
        timer = Timer(when, callback, argument)
        slot = floor(when * _SLOTS_A_SECOND) if when < _NEVER_S else maxsize
        if timers := self._later.get(slot):
            timers.append(timer)
        elif slot > self._open_slot:
            self._later[slot] = [timer]
            heappush(self._later_slots, slot)
        else:
            insort(self._due, timer, key=_BY_TIME)
        return timer

    def call_later(self, delay: float, callback: Any, *args: Any) -> Any:  # type: ignore[override]
        return self.call_at(self._now_s + delay, callback, *args)

    def close(self) -> None:
        """The collector cannot see into a timer, so one left waiting would keep its fleet alive."""
        for timer in chain(self._due, *self._later.values()):
            timer.cancel()
        self._due.clear()
        self._later.clear()
        super().close()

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
            has_timers = self._due or self._later
            if self.has_sockets or not has_timers:
                self._process_events(self._selector.select(0 if has_timers else _LONGEST_WAIT_S))
            self._jump()
        for _ in range(len(ready)):
            handle = ready.popleft()
            if not handle.cancelled():
                handle._run()
        if self._crash:
            crash, self._crash = self._crash, None
            raise crash

    def _next_s(self) -> float:
        """No timer is due before this."""
        if self._due:
            return self._due[0].when_s
        return self._later_slots[0] / _SLOTS_A_SECOND if self._later else inf

    def _open_next_slot(self, until_s: float) -> bool:
        if not self._later or self._later_slots[0] > until_s * _SLOTS_A_SECOND:
            return False
        self._open_slot = heappop(self._later_slots)
        timers = self._later.pop(self._open_slot)
        if len(timers) > 1:
            timers.sort(key=_BY_TIME)
        self._due += timers
        return True

    def _run_timers(self, until_s: float, most: int) -> None:
        """Fire timers in order. Time stops once a task can run, or something takes hold of it."""
        due, ready, most_holds = self._due, self._ready, maxsize if self.holds else 0
        for _ in repeat(None, most):
            must_stop = ready or self.holds > most_holds
            if not due and (must_stop or not self._open_next_slot(until_s)):
                return
            timer = due.popleft()
            if (when_s := timer.when_s) > self._now_s:
                if must_stop or when_s > until_s:
                    due.appendleft(timer)
                    return
                self._now_s = when_s
            if (callback := timer.callback) is None:
                continue
            if timer.argument is _NOTHING:
                callback()
            else:
                callback(timer.argument)

    def _jump(self) -> None:
        self._run_timers(inf, maxsize)
        self._true_now_s, self._looked_at_s = max(self._true_now_s, self._now_s), perf_counter()

    def _pass_true_time(self) -> None:
        """Timers still see their own moment when they are late; `slip_s` says how late."""
        due_in_s = self._next_s() - self._true_now_s
        wait_s = 0.0 if self._ready else min(max(due_in_s, 0.0), _LONGEST_WAIT_S)
        events = self._selector.select(wait_s)
        real_s = perf_counter()
        self._true_now_s += real_s - self._looked_at_s
        self._looked_at_s = real_s
        if self._due or self._open_next_slot(self._true_now_s):
            self.slip_s = max(self.slip_s, self._true_now_s - max(self._now_s, self._next_s()))
        self._run_timers(self._true_now_s, _TIMERS_A_TURN)
        if not self._ready and self._next_s() > self._true_now_s:
            self._now_s = self._true_now_s
        self._process_events(events)
