"""Messages that wait for the writer, and how they become a batch."""

import asyncio
from collections import deque
from collections.abc import Callable
from math import ceil, inf

from fleetdrill.backend.excursions import LimitsOf, segments_in_blocks
from fleetdrill.backend.ledger import Batch, ExcursionSegment
from fleetdrill.backend.refusals import set_aside
from fleetdrill.wire.blocks import Block, UndecodableBlock, decode_block
from fleetdrill.wire.messages import (
    Gap,
    Hello,
    WireError,
    decode_status,
)
from fleetdrill.wire.topics import HISTORY

# Few enough to stay in the processor's cache between decoding and searching.
_BLOCKS_AT_ONCE = 512
# A small integer, which Python compares with a count far faster than it does infinity.
_NO_LIMIT = 2**29

# A message's time of arrival, device, stream and payload.
Arrival = tuple[float, str, str, bytes]


class Inbox:
    """Live data fills `open_batch` on arrival; history and status queue up behind it, unread."""

    def __init__(
        self, limits_of: LimitsOf, on_segment: Callable[[str, ExcursionSegment], None]
    ) -> None:
        self._limits_of = limits_of
        self._on_segment = on_segment
        self.open_batch = Batch()
        self.opened_at_s = inf
        self.queue: deque[Arrival] = deque()
        self.has_work = asyncio.Event()

    @property
    def oldest_arrival_s(self) -> float:
        return min(self.opened_at_s, self.queue[0][0] if self.queue else inf)

    def take(self, most_messages: float, most_readings: float) -> tuple[Batch, int, int]:
        """The next batch, with its count of messages and of readings."""
        batch, self.open_batch, self.opened_at_s = self.open_batch, Batch(), inf
        messages = len(batch.live)
        readings = sum([len(row[5]) for _, _, row in batch.live]) >> 3
        # However much live data there is, history gets a share.
        most_messages = max(ceil(min(most_messages, _NO_LIMIT)), messages + 1)
        most_readings = max(ceil(min(most_readings, _NO_LIMIT)), readings + 1)
        devices: list[str] = []
        blocks: list[Block] = []
        queue, by_stream = self.queue, batch.blocks
        while queue and messages < most_messages and readings < most_readings:
            _, device, stream, payload = queue.popleft()
            messages += 1
            try:
                if stream != HISTORY:
                    _add_status(batch, device, payload)
                    continue
                block = decode_block(payload)
            except WireError as error:
                batch.set_aside.append(set_aside(device, stream, error, payload))
                if isinstance(error, UndecodableBlock):
                    raw = error.sequence, payload
                    by_stream.setdefault((device, error.generation), []).append(raw)
                continue
            if of_stream := by_stream.get((device, block.generation)):
                of_stream.append((block.sequence, payload))
            else:
                by_stream[device, block.generation] = [(block.sequence, payload)]
            if block.anchors:
                for anchor in block.anchors:
                    batch.anchors.append(((device, block.generation), block.boot, anchor))
            readings += block.samples * block.channels
            devices.append(device)
            blocks.append(block)
            if len(blocks) == _BLOCKS_AT_ONCE:
                self._add_segments(batch, devices, blocks)
                devices, blocks = [], []
        if blocks:
            self._add_segments(batch, devices, blocks)
        return batch, messages, readings

    def _add_segments(self, batch: Batch, devices: list[str], blocks: list[Block]) -> None:
        for device, segment in segments_in_blocks(devices, blocks, self._limits_of):
            batch.segments.append((device, segment))
            batch.found.append((device, segment))
            self._on_segment(device, segment)


def _add_status(batch: Batch, device: str, payload: bytes) -> None:
    status = decode_status(payload)
    if isinstance(status, Hello):
        batch.hellos.append((device, status))
        if status.anchor:
            batch.anchors.append(((device, status.generation), status.boot, status.anchor))
    elif isinstance(status, Gap):
        batch.gaps.append((device, status))
