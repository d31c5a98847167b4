"""The live stream: the newest sample at once on connecting, then one every `live_every`."""

from collections.abc import Callable

from fleetdrill.broker.transport import Callback
from fleetdrill.firmware_sim.block_log import BlockLog
from fleetdrill.firmware_sim.board import Board
from fleetdrill.firmware_sim.config import FirmwareConfig
from fleetdrill.firmware_sim.recorder import Recorder
from fleetdrill.firmware_sim.session import Session
from fleetdrill.firmware_sim.timekeeper import Timekeeper
from fleetdrill.wire.messages import Anchor, Live, encode
from fleetdrill.wire.topics import LIVE

# More would be no faster, and each costs every connected device a third of a KiB.
_SAMPLES_AHEAD = 8


def live_stride(config: FirmwareConfig, period_ms: int) -> int:
    """How many samples apart live messages are."""
    return max(1, round((config.live_every_s or 0) * 1000 / period_ms))


class LiveStream:
    __slots__ = (
        "_identity", "_is_open", "_limits", "_loop", "_recorder", "_sampler", "_session",
        "_stride", "_time", "_topic", "_wait_for_turn", "anchor",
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
        self._is_open = True
        self._recorder = recorder
        self._time = time
        self._limits = config.limits
        self._identity = log.generation, log.boot
        self.anchor = anchor
        self._on_sample(sampler.taken() - 1)

    def close(self) -> None:
        self._is_open = False

    def _on_sample(self, sample: int) -> None:
        sampler, stride, call_at = self._sampler, self._stride, self._loop.call_at
        if not self._is_open or sample >= sampler.last_end:
            return
        ahead = 1 if self._wait_for_turn else _SAMPLES_AHEAD
        samples = range(sample, min(sample + ahead, sampler.last_end), stride)
        call_at(sampler.time_of(samples[-1] + stride), self._on_sample, samples[-1] + stride)
        if self._wait_for_turn:
            self._wait_for_turn(self._send_newest)
            return
        send, (newest, *coming) = self._send, self._messages(samples)
        for later, message in zip(samples[1:], coming, strict=True):
            call_at(sampler.time_of(later), send, message)
        send(newest)

    def _send_newest(self) -> None:
        taken = self._sampler.taken()
        self._send(*self._messages(range(taken - 1, taken)))

    def _send(self, message: bytes | Live) -> None:
        if self._is_open:
            if not isinstance(message, bytes):
                message.out_since_ms = self._recorder.out_since_ms(message.sample)
                message = encode(message)
            self._session.publish(self._topic, message)

    def _messages(self, samples: range) -> list[bytes | Live]:
        """The messages for these samples. One that is out of range is left unfinished.

        Making several in one go is far cheaper than making each between other devices' turns.
        """
        sampler, limits = self._sampler, self._limits
        counts = sampler.counts(samples.start, samples.stop)[:: samples.step]
        rows = (counts / sampler.counts_per_degree).tolist()
        all_in_range = limits.contain(*sampler.extremes)
        (generation, boot), period_ms = self._identity, sampler.period_ms
        zero_ms, wall_offset_ms = self._recorder.mono_ms(0), self._time.wall_offset_ms
        messages: list[bytes | Live] = []
        for sample, celsius in zip(samples, rows, strict=True):
            mono_ms = zero_ms + sample * period_ms
            wall_ms = mono_ms + wall_offset_ms
            live = Live(
                1, generation, boot, sample, mono_ms, wall_ms, period_ms, self.anchor, celsius
            )
            in_range = all_in_range or limits.contain(min(celsius), max(celsius))
            messages.append(encode(live) if in_range else live)
        return messages
