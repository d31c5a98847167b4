"""Sending the log: a window of messages, released by acknowledgement and resent with backoff."""

from asyncio import TimerHandle
from math import inf

from msgspec import Struct

from fleetdrill.broker.transport import Callback
from fleetdrill.firmware_sim.default.block_log import BlockLog
from fleetdrill.firmware_sim.default.config import FirmwareConfig
from fleetdrill.firmware_sim.default.pace import Pace
from fleetdrill.firmware_sim.default.timekeeper import Timekeeper
from fleetdrill.firmware_sim.default.uplink import Uplink
from fleetdrill.firmware_sim.hardware.board import Board
from fleetdrill.wire.blocks import decode_block
from fleetdrill.wire.messages import Gap, GapCause, encode

MIN_ACK_TIMEOUT_S, MAX_ACK_TIMEOUT_S = 40.0, 3600.0
HELLO_WAIT_S = 5.0
_BACKOFF = 3.0


class _Sent(Struct, gc=False):
    """A message in flight, for the blocks from `first` up to `end`. Its PUBACK calls it."""

    drain: "Drain"
    first: int
    end: int
    at_s: float

    def __call__(self) -> None:
        if self.first == self.drain._log.released:
            self.drain._release(self.end)


class Drain:
    """One connection's sending of history. `pump` is called whenever more may be possible."""

    __slots__ = (
        "_ack_timeout_s", "_board", "_config", "_cursor", "_gaps", "_hold_until_s", "_in_flight",
        "_log", "_pace", "_repairs", "_resent_below", "_time", "_timer", "_timer_at_s",
        "_trusts_puback", "_uplink", "_waits_for_pace", "_when_idle", "_window",
    )  # fmt: skip

    def __init__(
        self,
        board: Board,
        config: FirmwareConfig,
        log: BlockLog,
        time: Timekeeper,
        uplink: Uplink,
        pace: Pace,
        gaps: list[Gap],
    ) -> None:
        self._board = board
        self._gaps = gaps
        self._config = config
        self._log = log
        self._time = time
        self._pace = pace
        self._uplink = uplink
        self._trusts_puback = config.release_on == "puback"
        self._cursor = log.released
        self._window = config.in_flight
        self._in_flight: list[_Sent] = []
        self._ack_timeout_s = MIN_ACK_TIMEOUT_S
        self._resent_below = 0
        # The answer to the hello says where to resume, which saves sending what is stored.
        self._hold_until_s = board.now_s() + HELLO_WAIT_S if config.release_on == "stored" else 0.0
        self._repairs: list[int] | None = None
        self._timer: TimerHandle | None = None
        self._timer_at_s = inf
        self._waits_for_pace = False
        self._when_idle: Callback | None = None

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._when_idle = None
        self._in_flight.clear()  # the collector cannot see their way back here

    def when_idle(self, send: Callback) -> None:
        """Call `send` once the whole log has been sent: the back of a single queue."""
        self._when_idle = send
        if self._log.released >= self._log.sendable_end:
            self.pump()

    def restart(self) -> None:
        """The backend is new, and has none of what was in flight."""
        self._ack_timeout_s = MIN_ACK_TIMEOUT_S
        self._go_back(self._config.in_flight)
        self.pump()

    def on_ack(self, wanted: int) -> None:
        log, self._hold_until_s = self._log, 0.0
        if log.released < wanted <= log.next_sequence:
            self._release(wanted)
        elif wanted < log.released:
            log.released = wanted
            self._pace.start_backlog(self._board.now_s())
            self.restart()
        else:
            self.pump()

    def repair(self, first: int, end: int) -> None:
        """Send released blocks once more, at the tempo. Whoever asked checks that they came."""
        held = self._log.held(first, min(end, self._log.released))
        self._repairs = sorted({*(self._repairs or ()), *held}, reverse=True)
        self.pump()

    def _release(self, end: int) -> None:
        self._log.released = end
        self._window = self._config.in_flight
        if end > self._cursor:
            self._cursor = end
        in_flight = self._in_flight
        if in_flight:
            ack_timeout_s = _BACKOFF * (self._board.now_s() - in_flight[0].at_s)
            if in_flight[0].end <= self._resent_below:
                # This may answer an earlier sending, so answers may be slower than it looks.
                ack_timeout_s = max(ack_timeout_s, self._ack_timeout_s / 2)
            self._ack_timeout_s = (
                ack_timeout_s if ack_timeout_s > MIN_ACK_TIMEOUT_S else MIN_ACK_TIMEOUT_S
            )
        while in_flight and in_flight[0].end <= end:
            del in_flight[0]
        if not (self._waits_for_pace and self._cursor < self._log.sendable_end):
            self.pump()

    def _go_back(self, window: int) -> None:
        self._resent_below = max(self._resent_below, self._cursor)
        self._cursor, self._window = self._log.released, window
        self._in_flight.clear()

    def pump(self) -> None:
        log, in_flight, now_s = self._log, self._in_flight, self._board.now_s()
        if in_flight and now_s >= in_flight[0].at_s + self._ack_timeout_s:
            # One probe, ever more rarely: a slow backend must not cause a storm.
            self._ack_timeout_s = min(self._ack_timeout_s * _BACKOFF, MAX_ACK_TIMEOUT_S)
            self._go_back(window=1)
        wake_s, self._waits_for_pace = inf, False
        while self._repairs or (self._cursor < log.sendable_end and len(in_flight) < self._window):
            ready_s = self._pace.ready_at_s()
            # Waiting for an idle link keeps live messages from queueing behind history.
            free_at_s = self._uplink.free_at_s
            if now_s < ready_s or now_s < free_at_s or now_s < self._hold_until_s:
                wake_s = max(ready_s, free_at_s, self._hold_until_s)
                self._waits_for_pace = wake_s == ready_s
                break
            self._pace.spend(now_s)
            if not self._repairs:
                self._send_next(now_s)
            elif payload := log.read(self._repairs.pop()):
                self._uplink.send(self._uplink.history_topic, payload)
        if in_flight:
            overdue_s = in_flight[0].at_s + self._ack_timeout_s
            wake_s = overdue_s if overdue_s < wake_s else wake_s
        elif self._cursor >= log.sendable_end:
            self._pace.end_backlog()
            send, self._when_idle = self._when_idle, None
            if send:
                send()
        if wake_s < self._timer_at_s:
            if self._timer:
                self._timer.cancel()
            self._timer, self._timer_at_s = self._board.call_at(wake_s, self._wake), wake_s
        elif wake_s == inf and self._timer:  # or it would cut a run of samples in two
            self._timer.cancel()
            self._timer, self._timer_at_s = None, inf

    def _wake(self) -> None:
        self._timer, self._timer_at_s = None, inf
        self.pump()

    def _send_next(self, now_s: float) -> None:
        first = self._cursor
        payload = self._log.read(first)
        if payload is None or (self._config.max_age_s and self._is_expired(payload)):
            end, cause = self._log.hole_at(first) if payload is None else self._expired_from(first)
            self._gaps.append(gap := Gap(1, self._log.generation, first, end, cause))
            topic, payload = self._uplink.status_topic, encode(gap)
        else:
            topic, end = self._uplink.history_topic, first + 1
        self._cursor = end
        sent = _Sent(self, first, end, now_s)
        if self._config.release_on == "sent":
            self._log.released = end
        else:
            self._in_flight.append(sent)
        self._uplink.send(topic, payload, sent if self._trusts_puback else None)

    def _is_expired(self, payload: bytes) -> bool:
        block, uptime_ms = decode_block(payload), self._time.uptime_ms()
        if block.boot == self._log.boot:
            age_ms = uptime_ms - block.mono_ms
        else:
            age_ms = uptime_ms + self._time.wall_offset_ms - block.wall_ms
        return age_ms / 1000 > (self._config.max_age_s or inf)

    def _expired_from(self, first: int) -> tuple[int, GapCause]:
        end = first + 1
        while (payload := self._log.read(end)) and self._is_expired(payload):
            end += 1
        return end, "expired"
