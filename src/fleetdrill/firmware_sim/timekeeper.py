"""The firmware's notion of time: an uptime that never wraps, and anchors that tie it to UTC."""

from fleetdrill.firmware_sim.board import COUNTER_WRAPS_AT_MS, Board
from fleetdrill.firmware_sim.session import Session
from fleetdrill.wire.messages import Anchor

_ROUNDING_MS = 3


class Timekeeper:
    def __init__(self, board: Board) -> None:
        self._board = board
        self.first_sample_ms = self._uptime_ms = board.crystal.counter_ms()
        # The wall clock less the uptime. Both run off one crystal, so only setting it moves this.
        self.wall_offset_ms = board.rtc.read_ms() - self._uptime_ms

    def uptime_ms(self) -> int:
        """Must be called at least once in each 49 days that the counter takes to wrap."""
        self._uptime_ms += (
            self._board.crystal.counter_ms() - self._uptime_ms
        ) % COUNTER_WRAPS_AT_MS
        return self._uptime_ms

    async def sync(self, session: Session) -> Anchor:
        asked_ms = self.uptime_ms()
        utc_ms = round(await session.network_time_s() * 1000)
        half_trip_ms = (self.uptime_ms() - asked_ms) // 2
        return Anchor(asked_ms + half_trip_ms, utc_ms, half_trip_ms + _ROUNDING_MS)

    def set_wall_clock(self, anchor: Anchor) -> None:
        self.wall_offset_ms = anchor.utc_ms - anchor.mono_ms
        self._board.rtc.set(self.uptime_ms() + self.wall_offset_ms)
