"""How samples become history messages: the two values of `firmware.encoding`."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import ceil

from msgspec import Struct
from msgspec.structs import astuple

from fleetdrill.firmware_sim.config import FirmwareConfig
from fleetdrill.wire.blocks import MAX_READINGS, VERSION, Block, encode_binary, encode_json
from fleetdrill.wire.messages import MAX_PAYLOAD_BYTES
from fleetdrill.wire.packing import Counts, pack

_LARGEST_VALUE_BYTES = 7
_LARGEST_HEADER_BYTES = 1000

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
    counts_per_degree: int


class BinaryBlocks:
    """One delta-coded block for all the samples between two cuts."""

    default_readings = MAX_READINGS
    to_bytes = staticmethod(encode_binary)

    def __init__(self, config: FirmwareConfig, probes: int, period_ms: int) -> None:
        self._bytes_per_reading = config.bytes_per_reading or 0
        room_bytes = MAX_PAYLOAD_BYTES - _LARGEST_HEADER_BYTES
        self._readings = min(
            config.readings_per_message or self.default_readings,
            int(room_bytes / max(_LARGEST_VALUE_BYTES, self._bytes_per_reading)),
            MAX_READINGS,
        )
        by_time = int(config.block_every_s * 1000 // period_ms)
        self.samples_per_block = max(1, min(by_time, self._readings // probes))
        self.blocks_a_cut = 1

    def payloads(self, blocks: Sequence[Block], first_sequence: int) -> list[bytes]:
        """Number the blocks, and give their bytes."""
        payloads, to_bytes, size_each = [], self.to_bytes, self._bytes_per_reading
        for sequence, block in enumerate(blocks, first_sequence):
            block.sequence = sequence
            size_bytes = ceil(size_each * block.samples * block.channels) if size_each else 0
            payloads.append(to_bytes(block, size_bytes))
        return payloads

    def blocks(self, origin: Origin, counts: Counts, cuts: Sequence[int]) -> Iterator[Block]:
        generation, boot, sample, mono_ms, period_ms, wall_ms, scale = astuple(origin)
        for first, end, first_channel, channels, values, packed in self._parts(counts, cuts):
            elapsed_ms = first * period_ms
            yield Block(
                VERSION, generation, 0, boot, sample + first, mono_ms + elapsed_ms, period_ms,
                wall_ms + elapsed_ms, scale, end - first, channels, first_channel, (), values,
                packed,
            )  # fmt: skip

    def _parts(self, counts: Counts, cuts: Sequence[int]) -> Iterator[_Part]:
        for (first, end), packed in zip(pairwise(cuts), pack(counts, cuts), strict=True):
            yield first, end, 0, counts.shape[1], (), packed


class JsonRecords(BinaryBlocks):
    """A JSON record for each reading, or for each `readings_per_message`."""

    default_readings = 1
    to_bytes = staticmethod(encode_json)

    def __init__(self, config: FirmwareConfig, probes: int, period_ms: int) -> None:
        super().__init__(config, probes, period_ms)
        step = min(probes, self._readings)
        self._shares = [(first, min(step, probes - first)) for first in range(0, probes, step)]
        self.blocks_a_cut = len(self._shares)

    def _parts(self, counts: Counts, cuts: Sequence[int]) -> Iterator[_Part]:
        probes = counts.shape[1]
        values = tuple(counts[: cuts[-1]].ravel().tolist())
        for first, end in pairwise(cuts):
            for channel, channels in self._shares:
                at = first * probes + channel
                yield first, end, channel, channels, values[at : at + (end - first) * channels], b""


ENCODINGS = {"blocks": BinaryBlocks, "json": JsonRecords}
