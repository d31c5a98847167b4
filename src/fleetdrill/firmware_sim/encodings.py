"""How samples become history messages: the two values of `firmware.encoding`."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import ceil

from fleetdrill.firmware_sim.config import FirmwareConfig
from fleetdrill.wire.blocks import MAX_READINGS, Block, encode_binary, encode_json
from fleetdrill.wire.messages import MAX_PAYLOAD_BYTES
from fleetdrill.wire.packing import Counts, pack

_LARGEST_VALUE_BYTES = 7
_LARGEST_HEADER_BYTES = 1000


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

    def payload(self, block: Block) -> bytes:
        return self.to_bytes(block, ceil(self._bytes_per_reading * block.samples * block.channels))

    def fill(self, block: Block, counts: Counts, cuts: Sequence[int]) -> Iterator[int]:
        """Put each message's values into `block` in turn, and yield its first row."""
        for (first, end), packed in zip(pairwise(cuts), pack(counts, cuts), strict=True):
            block.samples, block.packed = end - first, packed
            yield first


class JsonRecords(BinaryBlocks):
    """A JSON record for each reading, or for each `readings_per_message`."""

    default_readings = 1
    to_bytes = staticmethod(encode_json)

    def fill(self, block: Block, counts: Counts, cuts: Sequence[int]) -> Iterator[int]:
        probes = counts.shape[1]
        values = tuple(counts[: cuts[-1]].ravel().tolist())
        step = min(probes, self._readings)
        shares = [(channel, min(step, probes - channel)) for channel in range(0, probes, step)]
        for first, end in pairwise(cuts):
            block.samples = end - first
            for block.first_channel, block.channels in shares:
                at = first * probes + block.first_channel
                block.counts = values[at : at + block.samples * block.channels]
                yield first


ENCODINGS = {"blocks": BinaryBlocks, "json": JsonRecords}
