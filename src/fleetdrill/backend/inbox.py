"""Messages that wait for the writer, and how they become a batch."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from math import ceil, inf

from fleetdrill.backend.excursions import LimitsOf, segments_in_blocks
from fleetdrill.backend.ledger import Batch, ExcursionSegment
from fleetdrill.backend.refusals import set_aside
from fleetdrill.wire.blocks import MAX_READINGS, Block, UndecodableBlock, decode_block
from fleetdrill.wire.messages import Gap, Hello, WireError, decode_status
from fleetdrill.wire.topics import HISTORY

# Few enough to stay in the processor's cache between decoding and searching.
_BLOCKS_AT_ONCE = 512
# A small integer, which Python compares with a count far faster than it does infinity.
_NO_LIMIT = 2**29
# The most readings of one device in a batch: the four largest blocks. Any message counts as 128.
_SHARE, _LEAST_COST = 4 * MAX_READINGS, 128
# Past this, a device's postponed messages are dropped. It has no ack for them, and will resend.
MOST_POSTPONED_BYTES = 2**26
_OVERHEAD_BYTES = 150

# A message's time of arrival, device, stream and payload.
Arrival = tuple[float, str, str, bytes]


class _Postponed(deque[Arrival]):
    size_bytes = 0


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
        # What devices sent beyond their share waits here, behind everyone else's.
        self._postponed: dict[str, _Postponed] = {}

    @property
    def oldest_arrival_s(self) -> float:
        return min(self.opened_at_s, self.queue[0][0] if self.queue else inf)

    @property
    def oldest_postponed_s(self) -> float:
        return min([own[0][0] for own in self._postponed.values()]) if self._postponed else inf

    def _in_turn(self, spent: dict[str, int]) -> Iterator[Arrival]:
        queue, postponed = self.queue, self._postponed
        while queue:
            arrival = queue.popleft()
            if (device := arrival[1]) not in postponed and spent.get(device, 0) < _SHARE:
                yield arrival
            elif (
                own := postponed.setdefault(device, _Postponed())
            ).size_bytes < MOST_POSTPONED_BYTES:
                own.append(arrival)
                own.size_bytes += len(arrival[3]) + _OVERHEAD_BYTES
        for device in list(postponed):
            while device in postponed and spent.get(device, 0) < _SHARE:
                own = postponed.pop(device)
                arrival = own.popleft()
                own.size_bytes -= len(arrival[3]) + _OVERHEAD_BYTES
                if own:
                    postponed[device] = own  # at the back, for the next batch
                yield arrival

    def take(self, most_messages: float, most_readings: float) -> tuple[Batch, int, int]:
        """The next batch, with its count of messages and of readings."""
        batch, self.open_batch, self.opened_at_s = self.open_batch, Batch(), inf
        # Runs are not counted: a drill models steady streams as a standing load.
        sizes_bytes = [len(row[5]) for _, _, row in batch.live if not row[6]]
        messages, readings = len(sizes_bytes), sum(sizes_bytes) >> 3
        # However much live data there is, history gets a share.
        most_messages = max(ceil(min(most_messages, _NO_LIMIT)), messages + 1)
        most_readings = max(ceil(min(most_readings, _NO_LIMIT)), readings + 1)
        devices: list[str] = []
        blocks: list[Block] = []
        by_stream = batch.blocks
        spent: dict[str, int] = {}
        for _, device, stream, payload in self._in_turn(spent):
            messages += 1
            size = 0
            try:
                if stream != HISTORY:
                    _add_status(batch, device, payload)
                else:
                    block = decode_block(payload)
                    if of_stream := by_stream.get((device, block.generation)):
                        of_stream.append((block.sequence, payload))
                    else:
                        by_stream[device, block.generation] = [(block.sequence, payload)]
                    if block.anchors:
                        of_boot = (device, block.generation), block.boot
                        batch.anchors += [(*of_boot, anchor) for anchor in block.anchors]
                    size = block.samples * block.channels
                    devices.append(device)
                    blocks.append(block)
            except WireError as error:
                batch.set_aside.append(set_aside(device, stream, error, payload))
                if isinstance(error, UndecodableBlock):
                    raw = error.sequence, payload
                    by_stream.setdefault((device, error.generation), []).append(raw)
            readings += size
            spent[device] = spent.get(device, 0) + (size if size > _LEAST_COST else _LEAST_COST)
            if messages >= most_messages or readings >= most_readings:
                break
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
