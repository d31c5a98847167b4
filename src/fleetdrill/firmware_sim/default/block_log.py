"""The numbered blocks in flash, and the counters that name them. Mounts from the bytes alone.

No sequence or boot number is ever used for two different things, whatever is torn or rots.
Mounting reads only the newest sectors; older ones are read when a block in them is wanted.
"""

import struct
from array import array
from bisect import bisect_left
from collections.abc import Callable, Sequence
from random import Random

from fleetdrill.firmware_sim.default.ring import BODY_BYTES, Counters, Record, Ring, Survey, survey
from fleetdrill.firmware_sim.hardware.flash import NorFlash
from fleetdrill.wire.messages import FIRST_UNORDERED_BOOT, GapCause

BLOCK, RECOVERED_BLOCK, ALARM, BOOT_VERSION_1, BOOT = 1, 2, 3, 4, 5
_BOOT = struct.Struct("<II")  # the next sequence, and one past the newest block
# Half the smallest record, so that numbers skipped for damage always outrun numbers used in it.
_DAMAGED_BYTES_PER_NUMBER = 8
_READ_AHEAD_BYTES = 2048


def _reaches_a_fresh_start(found: Survey) -> bool:
    """Whether it has all of the newest sector's records, and all that are still unsealed."""
    records = found.records
    has_whole_head = bool(records) and records[0].position < found.head_ordinal * BODY_BYTES
    return has_whole_head and any(record.kind in (BLOCK, BOOT) for record in records)


class BlockLog:
    __slots__ = (
        "_ahead",
        "_ahead_from",
        "_ahead_rewrites",
        "_boots",
        "_flash",
        "_keep_oldest",
        "_oldest_unread",
        "_positions",
        "_refused",
        "_sequences",
        "_sizes",
        "boot",
        "end_at_boot",
        "failed_writes",
        "generation",
        "is_losing",
        "next_sequence",
        "released",
        "ring",
        "sendable_end",
        "unsealed",
    )  # fmt: skip

    def __init__(
        self,
        flash: NorFlash,
        rng: Random,
        keep_oldest: bool = False,
        recover: Callable[["BlockLog"], None] = lambda _: None,
    ) -> None:
        """`recover` is given the chance to make blocks of what is `unsealed`."""
        found = survey(flash, _reaches_a_fresh_start)
        counters = found.counters or Counters(rng.getrandbits(32), 0, 0, 0)
        self.generation, self._boots, self.next_sequence, self.released = counters
        self.boot = 0  # until it is mounted
        self.failed_writes = 0
        self._keep_oldest = keep_oldest
        # Whether the last block could not be written.
        self.is_losing = False
        self._flash = flash
        # The blocks from `_ahead_from` on, last first, as they were read with an earlier one.
        self._ahead: list[bytes | None] = []
        self._ahead_from = self._ahead_rewrites = 0
        self.ring = Ring(flash, found, self._counters)
        # The first sequence of each hole that `keep_oldest` left.
        self._refused: set[int] = set()
        # Since the last ordinary block: alarm records, and the blocks already made of them.
        self.unsealed: list[Record] = []
        # A skipped number may be declared a gap only once a later block is in flash.
        self.sendable_end = self.released
        self._reindex(found)
        self._replay(found)
        recover(self)
        self.unsealed.clear()
        self.end_at_boot = self.sendable_end
        persisted = self.take_boot_number()
        self.boot = self._boots if persisted else FIRST_UNORDERED_BOOT + rng.getrandbits(31)

    def take_boot_number(self) -> bool:
        """Use up the next boot number. False if the flash would not take it."""
        self._boots += 1
        counters = _BOOT.pack(self.next_sequence, self.sendable_end)
        return bool(self._append(BOOT, self._boots, [counters]))

    def _counters(self) -> Counters:
        return Counters(self.generation, self._boots, self.next_sequence, self.released)

    def _replay(self, found: Survey) -> None:
        end = head_start = found.head_ordinal * BODY_BYTES
        for record in found.records:
            self._skip_numbers(record.position - end)
            end = max(record.end, head_start)
            if record.kind in (BOOT, BOOT_VERSION_1):
                self._boots = max(self._boots, record.number)
                next_sequence, sendable_end = _BOOT.unpack(record.payload.ljust(_BOOT.size, b"\0"))
            elif record.kind == ALARM:
                next_sequence = sendable_end = 0
            else:
                next_sequence = sendable_end = record.number + 1
            self.next_sequence = max(self.next_sequence, next_sequence)
            self.sendable_end = max(self.sendable_end, sendable_end)
            if record.kind in (BLOCK, BOOT):
                self.unsealed.clear()
            elif record.kind != BOOT_VERSION_1:
                self.unsealed.append(record)
        if found.counters:
            self._skip_numbers(found.end - end)

    def _reindex(self, found: Survey) -> None:
        # One entry for each block that has been seen, in order of both sequence and position.
        self._sequences, self._positions, self._sizes = array("I"), array("Q"), array("I")
        # While older sectors are unread: no block in them has a lower sequence.
        self._oldest_unread = found.oldest_sequence if found.is_partial else None
        end, is_damaged = 0, False
        for record in found.records:
            is_damaged |= record.position != end
            end = record.end
            expected = self._sequences[-1] + 1 if self._sequences else 0
            if record.kind in (BLOCK, RECOVERED_BLOCK) and record.number >= expected:
                if record.number > expected and not is_damaged:
                    self._refused.add(expected)
                self._index(record.number, [record.position], [record.payload])
                is_damaged = False

    def _read_back_to(self, sequence: int) -> None:
        def reaches(found: Survey) -> bool:
            blocks = (r.number for r in found.records if r.kind in (BLOCK, RECOVERED_BLOCK))
            return next(blocks, sequence + 1) <= sequence

        is_read = self._sequences and self._sequences[0] <= sequence
        if self._oldest_unread is not None and not is_read and sequence < self.sendable_end:
            self._reindex(survey(self._flash, reaches))

    def _skip_numbers(self, damaged_bytes: int) -> None:
        """Damage may hide blocks that were already sent, and boots that already spoke."""
        if damaged_bytes > 0:
            hidden = damaged_bytes // _DAMAGED_BYTES_PER_NUMBER + 1
            self.next_sequence += hidden
            self._boots += hidden

    def _index(self, first: int, positions: list[int], payloads: Sequence[bytes]) -> None:
        self._sequences.fromlist([*range(first, first + len(positions))])
        self._positions.fromlist(positions)
        self._sizes.fromlist([*map(len, payloads)])

    def _append(self, kind: int, first_number: int, payloads: Sequence[bytes]) -> list[int]:
        keep_from = None
        if self._keep_oldest:
            self._read_back_to(self.released)
            at = bisect_left(self._sequences, self.released)
            keep_from = self._positions[at] if at < len(self._positions) else None
        positions = self.ring.append(kind, first_number, payloads, keep_from)
        self.failed_writes += not positions
        start = self.ring.start
        if self._positions and self._positions[0] < start:
            overwritten = bisect_left(self._positions, start)
            del self._sequences[:overwritten], self._positions[:overwritten]
            del self._sizes[:overwritten]
            self._oldest_unread = None
        return positions

    def append_blocks(self, payloads: Sequence[bytes], kind: int = BLOCK) -> int:
        """Write blocks numbered from `next_sequence` on, and return how many were written.

        If that is not all of them, the next one is lost and the rest were not tried.
        """
        written = 0
        while written < len(payloads):
            first = self.next_sequence
            positions = self._append(kind, first, payloads[written:])
            if not positions:
                if not self.is_losing:  # one unused number stands for the whole lost stretch
                    self._refused.add(first)
                    self.next_sequence += 1
                self.is_losing = True
                break
            self._index(first, positions, payloads[written : written + len(positions)])
            self.sendable_end = self.next_sequence = first + len(positions)
            self.is_losing = False
            written += len(positions)
        return written

    def append_alarm(self, sample: int, payload: bytes) -> None:
        self._append(ALARM, sample, [payload])

    @property
    def oldest_sequence(self) -> int:
        """No block in flash is older."""
        if self._oldest_unread is not None:
            return min(self._oldest_unread, self.sendable_end)
        return self._sequences[0] if self._sequences else self.sendable_end

    def read(self, sequence: int) -> bytes | None:
        """What the flash holds now: a copy read ahead is good only while no bit has changed."""
        rewrites = self._flash.rewrites
        if sequence != self._ahead_from or rewrites != self._ahead_rewrites or not self._ahead:
            self._ahead, self._ahead_rewrites = self._read_from(sequence)[::-1], rewrites
        self._ahead_from = sequence + 1
        return self._ahead.pop()

    def _read_from(self, sequence: int) -> list[bytes | None]:
        """This block, and those that follow it closely with no hole between."""
        self._read_back_to(sequence)
        sequences, positions = self._sequences, self._positions
        at = bisect_left(sequences, sequence)
        if at == len(sequences) or sequences[at] != sequence:
            return [None]
        end = bisect_left(positions, positions[at] + _READ_AHEAD_BYTES, at)
        while sequences[end - 1] - sequence != end - 1 - at:
            end -= 1
        return self.ring.read(positions[at:end], self._sizes[at:end])

    def held(self, first: int, end: int) -> Sequence[int]:
        self._read_back_to(first)
        sequences = self._sequences
        return sequences[bisect_left(sequences, first) : bisect_left(sequences, end)]

    def hole_at(self, sequence: int) -> tuple[int, GapCause]:
        """Where the hole ends that an unreadable sequence is in, and what made it."""
        self._read_back_to(sequence)
        at = bisect_left(self._sequences, sequence + 1)
        end = self._sequences[at] if at < len(self._sequences) else self.sendable_end
        if sequence in self._refused:
            return end, "full"
        wrapped = self.ring.start > 0 and sequence < self.oldest_sequence
        return end, "overwritten" if wrapped else "corrupt"
