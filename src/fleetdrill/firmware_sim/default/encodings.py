"""How samples become history messages: the two values of `firmware.encoding`."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from math import ceil

from msgspec import Struct
from msgspec.structs import astuple

from fleetdrill.firmware_sim.default.config import FirmwareConfig
from fleetdrill.wire.blocks import MAX_READINGS, MAX_SPAN_MS, Block, encode_binary, encode_json
from fleetdrill.wire.channels import FAILED_COUNT, Channel, are_named, step_of
from fleetdrill.wire.messages import MAX_PAYLOAD_BYTES
from fleetdrill.wire.packing import Counts, pack

_LARGEST_VALUE_BYTES = 7
_LARGEST_HEADER_BYTES = 1500

# A message's first and end row, first channel and channels, and its values: plain or packed.
_Part = tuple[int, int, int, int, tuple[int, ...], bytes]


class Origin(Struct, gc=False):
    """What names and stamps the first row of some samples."""

    generation: int
    boot: int
    sample: int
    mono_ms: int
    period_ms: int
    wall_ms: int


class BinaryBlocks:
    """One delta-coded block for all the samples between two cuts."""

    default_readings = MAX_READINGS
    to_bytes = staticmethod(encode_binary)

    def __init__(self, config: FirmwareConfig, channels: Sequence[Channel], period_ms: int) -> None:
        self._bytes_per_reading = config.bytes_per_reading or 0
        room_bytes = MAX_PAYLOAD_BYTES - _LARGEST_HEADER_BYTES
        self.most_readings = min(
            config.readings_per_message or self.default_readings,
            int(room_bytes / max(_LARGEST_VALUE_BYTES, self._bytes_per_reading)),
            MAX_READINGS,
        )
        by_time = int(min(config.block_every_s * 1000, MAX_SPAN_MS) // period_ms)
        self.samples_per_block = max(1, min(by_time, self.most_readings // len(channels)))
        self.blocks_a_cut = 1
        self._steps = tuple(step_of(channel.step) for channel in channels)
        (numerator, denominator), *others = set(self._steps)
        is_plain = numerator == 1 and not others and not are_named(channels)
        # Version 1 can say only this: plain probes, so many counts to a degree, and none failed.
        self._counts_per_degree = denominator if is_plain else 0

    def payloads(self, blocks: Sequence[Block], first_sequence: int) -> list[bytes]:
        """Number the blocks, and give their bytes."""
        payloads, to_bytes, size_each = [], self.to_bytes, self._bytes_per_reading
        for sequence, block in enumerate(blocks, first_sequence):
            block.sequence = sequence
            size_bytes = ceil(size_each * block.samples * block.channels) if size_each else 0
            payloads.append(to_bytes(block, size_bytes))
        return payloads

    def blocks(
        self, origin: Origin, counts: Counts, cuts: Sequence[int], may_have_failed: bool
    ) -> Iterator[Block]:
        generation, boot, sample, mono_ms, period_ms, wall_ms = astuple(origin)
        scale = self._counts_per_degree
        for first, end, first_channel, channels, values, packed in self._parts(counts, cuts):
            elapsed_ms = first * period_ms
            block = Block(
                1, generation, 0, boot, sample + first, mono_ms + elapsed_ms, period_ms,
                wall_ms + elapsed_ms, scale, end - first, channels, first_channel, (), values,
                packed,
            )  # fmt: skip
            if not scale or (may_have_failed and FAILED_COUNT in counts[first:end]):
                block.v, block.steps = 2, self._steps[first_channel : first_channel + channels]
            yield block

    def _parts(self, counts: Counts, cuts: Sequence[int]) -> Iterator[_Part]:
        for (first, end), packed in zip(pairwise(cuts), pack(counts, cuts), strict=True):
            yield first, end, 0, counts.shape[1], (), packed


class JsonRecords(BinaryBlocks):
    """A JSON record for each reading, or for each `readings_per_message`."""

    default_readings = 1
    to_bytes = staticmethod(encode_json)

    def __init__(self, config: FirmwareConfig, channels: Sequence[Channel], period_ms: int) -> None:
        super().__init__(config, channels, period_ms)
        count, step = len(channels), min(len(channels), self.most_readings)
        self._shares = [(first, min(step, count - first)) for first in range(0, count, step)]
        self.blocks_a_cut = len(self._shares)

    def _parts(self, counts: Counts, cuts: Sequence[int]) -> Iterator[_Part]:
        width = counts.shape[1]
        values = tuple(counts[: cuts[-1]].ravel().tolist())
        for first, end in pairwise(cuts):
            for channel, channels in self._shares:
                at = first * width + channel
                yield first, end, channel, channels, values[at : at + (end - first) * channels], b""


@lru_cache(64)
def encoding_for(
    config: FirmwareConfig, channels: tuple[Channel, ...], period_ms: int
) -> BinaryBlocks:
    return (JsonRecords if config.encoding == "json" else BinaryBlocks)(config, channels, period_ms)
