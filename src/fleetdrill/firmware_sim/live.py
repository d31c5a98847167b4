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

_SAMPLES_AHEAD = 12


def live_stride(config: FirmwareConfig, period_ms: int) -> int:
    """How many samples apart live messages are."""
    return max(1, round((config.live_every_s or 0) * 1000 / period_ms))


class LiveStream:
    __slots__ = (
        "_identity", "_limits", "_loop", "_prepared", "_recorder", "_sampler", "_session",
        "_stride", "_time", "_timer", "_topic", "_wait_for_turn", "anchor",
    )  # fmt: skip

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
        self._loop = board.loop
        self._session = session
        self._wait_for_turn = wait_for_turn
        self._topic = config.topics.of(board.device_id, LIVE)
        self._stride = live_stride(config, sampler.period_ms)
        self._prepared: list[bytes | Live] = []
        self._recorder = recorder
        self._time = time
        self._limits = config.limits
        self._identity = log.generation, log.boot
        self.anchor = anchor
        self._on_sample(sampler.taken() - 1)

    def close(self) -> None:
        self._timer.cancel()

    def _on_sample(self, sample: int) -> None:
        sampler, following = self._sampler, sample + self._stride
        if sample < sampler.last_end:
            self._timer = self._loop.call_at(sampler.time_of(following), self._on_sample, following)
            if self._wait_for_turn:
                self._wait_for_turn(self._send_newest)
                return
            if not self._prepared:
                self._prepared = self._messages(sample, sample + _SAMPLES_AHEAD)
            self._send(self._prepared.pop())

    def _send_newest(self) -> None:
        taken = self._sampler.taken()
        self._send(*self._messages(taken - 1, taken))

    def _send(self, message: bytes | Live) -> None:
        if isinstance(message, Live):
            message.out_since_ms = self._recorder.out_since_ms(message.sample)
            message = encode(message)
        self._session.publish(self._topic, message)

    def _messages(self, first: int, end: int) -> list[bytes | Live]:
        """The messages for these samples, last first. One that is out of range is left unfinished.

        Making several in one go is far cheaper than making each between other devices' turns.
        """
        sampler, low, high = self._sampler, self._limits.low, self._limits.high
        rows = (sampler.counts(first, end)[:: self._stride] / sampler.counts_per_degree).tolist()
        (generation, boot), period_ms = self._identity, sampler.period_ms
        zero_ms, wall_offset_ms = self._recorder.mono_ms(0), self._time.wall_offset_ms
        messages: list[bytes | Live] = []
        for sample, celsius in zip(range(first, end, self._stride), rows, strict=True):
            mono_ms = zero_ms + sample * period_ms
            wall_ms = mono_ms + wall_offset_ms
            live = Live(
                1, generation, boot, sample, mono_ms, wall_ms, period_ms, self.anchor, celsius
            )
            messages.append(encode(live) if low <= min(celsius) and max(celsius) <= high else live)
        return messages[::-1]
