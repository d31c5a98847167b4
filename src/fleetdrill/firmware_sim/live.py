"""The live stream: the newest sample at once on connecting, then one every `live_every`."""

from collections.abc import Callable

from fleetdrill.broker.transport import Callback
from fleetdrill.firmware_sim.block_log import BlockLog
from fleetdrill.firmware_sim.board import Board
from fleetdrill.firmware_sim.config import FirmwareConfig
from fleetdrill.firmware_sim.modem import Session
from fleetdrill.firmware_sim.recorder import Recorder
from fleetdrill.firmware_sim.timekeeper import Timekeeper
from fleetdrill.wire.messages import Anchor, Live, encode
from fleetdrill.wire.topics import LIVE


def live_stride(config: FirmwareConfig, period_ms: int) -> int:
    """How many samples apart live messages are."""
    return max(1, round((config.live_every_s or 0) * 1000 / period_ms))


class LiveStream:
    def __init__(
        self,
        board: Board,
        config: FirmwareConfig,
        log: BlockLog,
        time: Timekeeper,
        recorder: Recorder,
        session: Session,
        anchor: Anchor,
        wait_for_turn: Callable[[Callback], None] | None,
    ) -> None:
        self._sampler = sampler = board.sampler
        self._call_at = board.loop.call_at
        self._recorder = recorder
        self._session = session
        self._time = time
        self._wait_for_turn = wait_for_turn
        self._topic = config.topics.of(board.device_id, LIVE)
        self._low, self._high = config.limits.low, config.limits.high
        self._stride = live_stride(config, sampler.period_ms)
        self.message = Live(1, log.generation, log.boot, 0, 0, 0, sampler.period_ms, anchor, [])
        self._on_sample(sampler.taken() - 1)

    def close(self) -> None:
        self._timer.cancel()

    def _on_sample(self, sample: int) -> None:
        sampler, following = self._sampler, sample + self._stride
        if sample < sampler.last_end:
            self._timer = self._call_at(sampler.time_of(following), self._on_sample, following)
            if self._wait_for_turn:
                self._wait_for_turn(self._send_newest)
            else:
                self._send(sample)

    def _send_newest(self) -> None:
        self._send(self._sampler.taken() - 1)

    def _send(self, sample: int) -> None:
        live = self.message
        live.sample = sample
        live.mono_ms = mono_ms = self._recorder.mono_ms(sample)
        live.wall_ms = mono_ms + self._time.wall_offset_ms
        live.celsius = celsius = self._sampler.celsius(sample)
        in_range = self._low <= min(celsius) and max(celsius) <= self._high
        live.out_since_ms = None if in_range else self._recorder.out_since_ms(sample)
        self._session.publish(self._topic, encode(live))
