"""The live stream: the newest sample at once on connecting, then one every `live_every`."""

from functools import cache
from math import ceil

import numpy as np

from fleetdrill.firmware_sim.default.block_log import BlockLog
from fleetdrill.firmware_sim.default.config import FirmwareConfig
from fleetdrill.firmware_sim.default.drain import Drain
from fleetdrill.firmware_sim.default.sealing import Sealer
from fleetdrill.firmware_sim.default.timekeeper import Timekeeper
from fleetdrill.firmware_sim.default.uplink import Uplink
from fleetdrill.firmware_sim.hardware.board import Board
from fleetdrill.wire.channels import FAILED_COUNT, Channel, Step, are_named, step_of, values_of
from fleetdrill.wire.messages import Live, encode
from fleetdrill.wire.packing import Counts

Sample = tuple[int, list[int]]  # its number, and its counts

_NONE_EARLIER = np.empty((0, 0))


def live_stride(live_every_s: float | None, period_ms: int) -> int:
    """How many samples apart live messages are."""
    return max(1, round((live_every_s or 0) * 1000 / period_ms))


@cache
def _format_of(channels: tuple[Channel, ...]) -> tuple[bool, tuple[Step, ...]]:
    return are_named(channels), tuple(step_of(channel.step) for channel in channels)


class LiveStream:
    __slots__ = (
        "_behind", "_board", "_is_named", "_log", "_newest", "_sealer", "_steps", "_stride",
        "_time", "_uplink", "is_steady", "next_sample",
    )  # fmt: skip

    def __init__(
        self,
        board: Board,
        config: FirmwareConfig,
        log: BlockLog,
        time: Timekeeper,
        uplink: Uplink,
        sealer: Sealer,
        behind: Drain | None,
    ) -> None:
        """With a single queue, each message waits `behind` all of the history."""
        self._board = board
        self._log = log
        self._time = time
        self._uplink = uplink
        self._sealer = sealer
        self._behind = behind
        self._is_named, self._steps = _format_of(board.channels)
        # Under a rate limit, live messages leave half of it to history.
        slowest = ceil(2000 * uplink.pause_s / board.period_ms)
        self._stride = max(live_stride(config.live_every_s, board.period_ms), slowest)
        # Whether each message goes as its sample is taken.
        self.is_steady = not behind and not uplink.pause_s

    def start(self, newest: Sample) -> None:
        self._newest, self.next_sample = newest, newest[0] + self._stride
        if self._behind:
            self._behind.when_idle(self._send_newest)
        else:
            self._send_newest()

    def send_due(self, first: int, counts: Counts, newest: Sample) -> None:
        self._newest, stride = newest, self._stride
        if newest[0] < self.next_sample:
            return
        if not self.is_steady:
            self.start(newest)
            return
        due, earlier = self.next_sample, _NONE_EARLIER
        last = newest[0] - (newest[0] - due) % stride
        self.next_sample = last + stride
        message = self._message(
            last, newest[1] if last == newest[0] else counts[last - first].tolist()
        )
        if last > due:
            earlier = values_of(counts[due - first : last - first : stride], self._steps)
        self._board.publish_live(self._uplink.live_topic, message, last, earlier, stride)

    def _send_newest(self) -> None:
        message = self._message(*self._newest)
        self._uplink.send(self._uplink.live_topic, message)
        if self.is_steady:
            self._board.start_live(self._stride, len(message))

    def _message(self, sample: int, counts: list[int]) -> bytes:
        time, log = self._time, self._log
        values = [
            None if count == FAILED_COUNT else count * numerator / denominator
            for count, (numerator, denominator) in zip(counts, self._steps)  # noqa: B905
        ]
        mono_ms = time.of_sample_ms(sample)
        live = Live(
            1, log.generation, log.boot, sample, mono_ms, mono_ms + time.wall_offset_ms,
            self._board.period_ms, time.anchor, values, self._sealer.out_since_ms(sample),
        )  # fmt: skip
        if self._is_named:
            live.v, live.celsius, live.values = 2, [], values
        return encode(live)
