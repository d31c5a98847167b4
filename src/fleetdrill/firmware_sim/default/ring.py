"""A stream of CRC-checked records over a ring of flash sectors.

Sectors are filled in turn, so they wear evenly. Each gets the next ordinal, and
`ordinal % sectors` is where it lives. A position is `ordinal * BODY_BYTES + offset`, so records
are packed and may span sectors. A header carries the owner's counters, which therefore
outlive the records that they count.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fleetdrill.firmware_sim.hardware.flash import BLANK, SECTOR_BYTES, FlashFailed, NorFlash
from fleetdrill.wire.crc import CRC_BYTES, is_intact, with_crc

_HEADER = struct.Struct("<4sIIIII")
_HEADER_MAGIC = b"FDL1"
_COPY_BYTES = _HEADER.size + CRC_BYTES
# Two copies, so that a few rotten bits do not cost a whole sector.
HEADER_BYTES = 2 * _COPY_BYTES
_MOST_ROTTEN_BITS = 12
BODY_BYTES = SECTOR_BYTES - HEADER_BYTES
# The sector after the head is not always the next: worn ones are passed over.
_MOST_WORN_IN_A_ROW = 32

_FRAME = struct.Struct("<BBHI")
_pack_frame = _FRAME.pack
_FRAME_MAGIC = 0xA5
_FRAME_HEAD_BYTES = _FRAME.size
FRAME_BYTES = _FRAME_HEAD_BYTES + CRC_BYTES


class Counters(NamedTuple):
    generation: int
    boot: int
    next_sequence: int
    released: int


class Record(NamedTuple):
    position: int
    kind: int
    number: int
    payload: bytes

    @property
    def end(self) -> int:
        return self.position + FRAME_BYTES + len(self.payload)


class Survey(NamedTuple):
    """What the bytes of a flash say."""

    counters: Counters | None
    head_ordinal: int
    records: list[Record]
    # The first position that can be programmed; bytes before it that are in no record are damage.
    end: int
    # Whether older sectors were left unread.
    is_partial: bool = False
    # No block in the flash has a lower sequence.
    oldest_sequence: int = 0


def survey(flash: NorFlash, is_enough: Callable[[Survey], bool] = lambda _: False) -> Survey:
    """Reads back from the newest sector, ever further, until it has found enough."""
    headers = {sector: _read_header(flash, sector) for sector in flash.used_sectors()}
    sectors = 2
    while (found := _survey(flash, headers, sectors)).is_partial and not is_enough(found):
        sectors *= 4
    return found


def _survey(
    flash: NorFlash, headers: dict[int, tuple[int, Counters] | None], sectors: int
) -> Survey:
    valid = dict(header for header in headers.values() if header)
    if not valid:
        return Survey(None, -1, [], 0)
    head = max(valid)
    counters = valid[head]
    # A sector that is too worn to erase keeps data from a turn of the ring that is over.
    oldest = min(ordinal for ordinal in valid if ordinal > head - flash.sectors)
    oldest_sequence, is_partial = valid[oldest].next_sequence, oldest <= head - sectors
    oldest = max(oldest, head - sectors + 1)
    stream = b"".join(
        flash.read(ordinal % flash.sectors, HEADER_BYTES, BODY_BYTES)
        if ordinal in valid and valid[ordinal].generation == counters.generation
        else BLANK * BODY_BYTES
        for ordinal in range(oldest, head + 1)
    )
    start = oldest * BODY_BYTES
    records = list(_scan(stream, start))
    end = max(start + len(stream.rstrip(BLANK)), head * BODY_BYTES + 1)
    ahead = range(head + 1, head + min(flash.sectors, _MOST_WORN_IN_A_ROW + 2))
    if any(headers.get(ordinal % flash.sectors, True) is None for ordinal in ahead):
        # Most likely a torn erase, but it could be a newer sector whose headers both rotted.
        end = (head + 1) * BODY_BYTES
        counters = counters._replace(
            boot=counters.boot + SECTOR_BYTES, next_sequence=counters.next_sequence + SECTOR_BYTES
        )
    end = max(end, records[-1].end) if records else end
    return Survey(counters, head, records, end, is_partial, oldest_sequence)


def _read_header(flash: NorFlash, sector: int) -> tuple[int, Counters] | None:
    for data in _header_candidates(flash.read(sector, 0, HEADER_BYTES)):
        magic, ordinal, *counters = _HEADER.unpack_from(data)
        if magic == _HEADER_MAGIC and is_intact(data) and ordinal % flash.sectors == sector:
            return ordinal, Counters(*counters)
    return None


def _header_candidates(copies: bytes) -> Iterator[bytes]:
    """Each copy, and then each mix: a bit that has rotted in one copy is right in the other."""
    yield (first := copies[:_COPY_BYTES])
    yield (second := copies[_COPY_BYTES:])
    flips = unlike = int.from_bytes(first) ^ int.from_bytes(second)
    if unlike.bit_count() <= _MOST_ROTTEN_BITS:
        while flips := (flips - 1) & unlike:
            yield (int.from_bytes(first) ^ flips).to_bytes(_COPY_BYTES)


def _scan(stream: bytes, start: int) -> Iterator[Record]:
    """Every intact record. After damage, the search goes on from the next byte."""
    at = stream.find(_FRAME_MAGIC)
    while 0 <= at <= len(stream) - FRAME_BYTES:
        _, kind, size, number = _FRAME.unpack_from(stream, at)
        frame = stream[at : at + FRAME_BYTES + size]
        intact = len(frame) == FRAME_BYTES + size and is_intact(frame)
        if intact:
            yield Record(start + at, kind, number, frame[_FRAME_HEAD_BYTES:-CRC_BYTES])
        at = stream.find(_FRAME_MAGIC, at + (len(frame) if intact else 1))


class Ring:
    __slots__ = ("_counters", "_flash", "_head", "bad_sectors", "end", "start")

    def __init__(self, flash: NorFlash, found: Survey, counters: Callable[[], Counters]) -> None:
        self._flash = flash
        self._counters = counters
        self._set_head(found.head_ordinal)
        self.bad_sectors: set[int] = set()
        self.end = found.end

    def _set_head(self, ordinal: int) -> None:
        self._head = ordinal
        # Records before this position have been overwritten.
        self.start = (ordinal - self._flash.sectors + 1) * BODY_BYTES

    @property
    def capacity_bytes(self) -> int:
        """What the ring always keeps: one sector may just have been erased."""
        return max(0, self._flash.sectors - len(self.bad_sectors) - 1) * BODY_BYTES

    def append(
        self, kind: int, first_number: int, payloads: Sequence[bytes], keep_from: int | None
    ) -> list[int]:
        """Write the first record, and with it those that fit in the rest of the open sector.

        Returns their positions; none if there is no room. Nothing at or after the position
        `keep_from` is overwritten.
        """
        position, sectors = self.end, self._flash.sectors
        room_bytes, size_bytes = -position % BODY_BYTES, 0
        offsets, records = [], []
        for number, payload in enumerate(payloads, first_number):
            end = size_bytes + FRAME_BYTES + len(payload)
            if end > room_bytes and size_bytes:
                break
            head = _pack_frame(_FRAME_MAGIC, kind, len(payload), number)
            records.append(with_crc(head + payload))
            offsets.append(size_bytes)
            size_bytes = end
        frames, count = b"".join(records), len(records)
        last_allowed = self._head + sectors - 1  # the head holds the newest counters
        if keep_from is not None:
            last_allowed = min(last_allowed, keep_from // BODY_BYTES + sectors - 1)
        while position + len(frames) <= (last_allowed + 1) * BODY_BYTES:
            failed = self._write(position, frames, count)
            if failed is None:
                self.end = position + len(frames)
                return [position + offset for offset in offsets]
            self.bad_sectors.add(failed % sectors)
            position = (failed + 1) * BODY_BYTES
            self.end = (self._head + 1) * BODY_BYTES
        return []

    def _write(self, position: int, data: bytes, writes: int) -> int | None:
        """Returns the ordinal of the sector that failed, if one did."""
        flash = self._flash
        ordinal, offset = position // BODY_BYTES, position % BODY_BYTES
        try:
            if offset:
                room = BODY_BYTES - offset
                flash.program(ordinal % flash.sectors, HEADER_BYTES + offset, data[:room], writes)
                data, ordinal, writes = data[room:], ordinal + 1, 0
            while data:
                header = with_crc(_HEADER.pack(_HEADER_MAGIC, ordinal, *self._counters()))
                flash.erase(ordinal % flash.sectors)
                flash.program(ordinal % flash.sectors, 0, 2 * header + data[:BODY_BYTES], writes)
                self._set_head(ordinal)
                data, ordinal, writes = data[BODY_BYTES:], ordinal + 1, 0
        except FlashFailed:
            return ordinal
        return None

    def read(self, positions: Sequence[int], payload_sizes: Sequence[int]) -> list[bytes | None]:
        """The payloads of records that lie close together; None for one that fails its CRC."""
        flash, start = self._flash, positions[0]
        size = positions[-1] + FRAME_BYTES + payload_sizes[-1] - start
        ordinal, offset = start // BODY_BYTES, start % BODY_BYTES
        data = flash.read(ordinal % flash.sectors, HEADER_BYTES + offset, size)
        while len(data) < size:
            ordinal += 1
            data += flash.read(ordinal % flash.sectors, HEADER_BYTES, size - len(data))
        payloads: list[bytes | None] = []
        for position, payload_size in zip(positions, payload_sizes, strict=True):
            at = position - start
            frame = data[at : at + FRAME_BYTES + payload_size]
            intact = is_intact(frame)
            payloads.append(frame[_FRAME_HEAD_BYTES:-CRC_BYTES] if intact else None)
        return payloads
