"""When history may be sent: after the jitter, and at the tempo. It outlives connections."""

from math import inf

from fleetdrill.firmware_sim.default.config import Backlog, FirmwareConfig, id_fraction
from fleetdrill.wire.messages import Tempo

SLOW_RATE_PER_S = 1.0


class Pace:
    __slots__ = (
        "_backlog_since_s", "_interval_s", "_jitter_s", "_last_sent_s", "_own_jitter_s",
        "_ready_s", "fraction",
    )  # fmt: skip

    def __init__(self, device_id: str, config: FirmwareConfig) -> None:
        self.fraction = id_fraction(device_id)
        self._own_jitter_s = self._jitter_s = config.jitter_s
        self._backlog_since_s: float | None = None
        self._last_sent_s = self._ready_s = -inf
        self._interval_s = 1 / SLOW_RATE_PER_S

    def obey(self, tempo: Tempo, now_s: float) -> None:
        interval_s = 0.0 if tempo.rate is None else 1 / tempo.rate if tempo.rate else inf
        waited_s = now_s - self._last_sent_s
        if waited_s < self._interval_s < inf and interval_s < inf:
            # Keep the share of the wait that is over, or a new tempo would put a fleet in step.
            self._last_sent_s = now_s - waited_s / self._interval_s * interval_s
        self._interval_s = interval_s
        self._jitter_s = self._own_jitter_s if tempo.jitter_s is None else tempo.jitter_s
        self._plan()

    def lose_tempo(self) -> None:
        """Fall back to the slow rate, or stay at a slower one that was last heard."""
        if not 1 / SLOW_RATE_PER_S < self._interval_s < inf:
            self._interval_s = 1 / SLOW_RATE_PER_S
            self._plan()

    def start_backlog(self, now_s: float) -> None:
        """Only the first reconnect sets the deadline, so a flapping link cannot put it off."""
        if self._backlog_since_s is None:
            self._backlog_since_s = now_s
            self._plan()

    def end_backlog(self) -> None:
        if self._backlog_since_s is not None:
            self._backlog_since_s = None
            self._plan()

    def _plan(self) -> None:
        self._ready_s = inf if self._interval_s == inf else self._last_sent_s + self._interval_s
        if self._backlog_since_s is not None:
            jitter_ends_s = self._backlog_since_s + self.fraction * self._jitter_s
            self._ready_s = max(self._ready_s, jitter_ends_s)

    def ready_at_s(self) -> float:
        return self._ready_s

    def spend(self, now_s: float) -> None:
        self._last_sent_s, self._ready_s = now_s, now_s + self._interval_s


class PolicyPace(Pace):
    """A backlog drains as the user's policy says. Once it is gone, the tempo rules as usual."""

    def __init__(self, device_id: str, config: FirmwareConfig) -> None:
        super().__init__(device_id, config)
        assert config.drain_policy
        self._device_id, self._policy = device_id, config.drain_policy
        self._sent = 0
        # Asking again on every look would let a random policy draw until it drew low.
        self._answered: tuple[Backlog, float] | None = None

    def end_backlog(self) -> None:
        super().end_backlog()
        self._sent, self._answered = 0, None

    def ready_at_s(self) -> float:
        if self._backlog_since_s is None:
            return super().ready_at_s()
        tempo_per_s = 1 / self._interval_s if self._interval_s else inf
        backlog = Backlog(self._device_id, self.fraction, self._sent, tempo_per_s, self._jitter_s)
        if not self._answered or self._answered[0] != backlog:
            self._answered = backlog, self._policy(backlog)
        return (self._last_sent_s if self._sent else self._backlog_since_s) + self._answered[1]

    def spend(self, now_s: float) -> None:
        super().spend(now_s)
        self._sent += self._backlog_since_s is not None
