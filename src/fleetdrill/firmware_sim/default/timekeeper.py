"""The firmware's notion of time: an uptime that never wraps, and anchors that tie it to UTC."""

from fleetdrill.firmware_sim.hardware.board import Board
from fleetdrill.firmware_sim.hardware.clocks import COUNTER_WRAPS_AT_MS
from fleetdrill.wire.messages import Anchor


class Timekeeper:
    __slots__ = ("_board", "_first_sample_ms", "_uptime_ms", "anchor", "wall_offset_ms")

    def __init__(self, board: Board) -> None:
        self._board = board
        self._first_sample_ms = self._uptime_ms = board.counter.read_ms()
        # The wall clock less the uptime. Both run off one crystal, so only setting it moves this.
        self.wall_offset_ms = board.rtc.read_ms() - self._uptime_ms
        self.anchor: Anchor | None = None

    def uptime_ms(self) -> int:
        """Must be called at least once in each 49 days that the counter takes to wrap."""
        self._uptime_ms += (self._board.counter.read_ms() - self._uptime_ms) % COUNTER_WRAPS_AT_MS
        return self._uptime_ms

    def of_sample_ms(self, sample: int) -> int:
        return self._first_sample_ms + sample * self._board.period_ms

    def note_sync(self, utc_ms: int, error_ms: int) -> Anchor:
        self.anchor = Anchor(self.uptime_ms(), utc_ms, error_ms)
        return self.anchor

    @property
    def wall_error_ms(self) -> int:
        assert self.anchor
        return self.wall_offset_ms - (self.anchor.utc_ms - self.anchor.mono_ms)

    def set_wall_clock(self) -> None:
        self.wall_offset_ms -= self.wall_error_ms
        self._board.rtc.set(self.uptime_ms() + self.wall_offset_ms)
