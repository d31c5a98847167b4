"""The counter and the wall clock. Both run off one crystal, which drifts."""

from collections.abc import Callable

COUNTER_WRAPS_AT_MS = 2**32
RTC_RESET_MS = 946_684_800_000  # 2000-01-01


class Counter:
    """Milliseconds since a boot, in 32 bits."""

    __slots__ = ("_at_start_ms", "_now_s", "ms_per_s", "started_s")

    def __init__(self, now_s: Callable[[], float], drift_ppm: float, at_start_ms: int = 0) -> None:
        self._now_s = now_s
        self._at_start_ms = at_start_ms
        self.started_s = now_s()
        self.ms_per_s = 1000 * (1 + drift_ppm / 1e6)

    def read_ms(self) -> int:
        elapsed_ms = round((self._now_s() - self.started_s) * self.ms_per_s)
        return (self._at_start_ms + elapsed_ms) % COUNTER_WRAPS_AT_MS


class Rtc:
    """It can be set to anything, and a battery keeps it going without power."""

    __slots__ = ("_ms_per_s", "_now_s", "_set_at_s", "_set_to_ms")

    def __init__(self, now_s: Callable[[], float], drift_ppm: float, wall_ms: int) -> None:
        self._now_s = now_s
        self._ms_per_s = 1000 * (1 + drift_ppm / 1e6)
        self.set(wall_ms)

    def set(self, wall_ms: int) -> None:
        self._set_to_ms, self._set_at_s = wall_ms, self._now_s()

    def read_ms(self) -> int:
        return self._set_to_ms + round((self._now_s() - self._set_at_s) * self._ms_per_s)
