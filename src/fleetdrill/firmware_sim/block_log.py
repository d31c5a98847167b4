"""The numbered blocks in flash, and the counters that name them. Mounts from the bytes alone.

No sequence or boot number is ever used for two different things, whatever is torn or rots.
"""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from random import Random

from fleetdrill.firmware_sim.flash import NorFlash
from fleetdrill.firmware_sim.ring import BODY_BYTES, Counters, Record, Ring, Survey, survey
from fleetdrill.wire.messages import FIRST_UNORDERED_BOOT, GapCause

BLOCK, RECOVERED_BLOCK, ALARM, BOOT = 1, 2, 3, 4
# Half the smallest record, so that numbers skipped for damage always outrun numbers used in it.
_DAMAGED_BYTES_PER_NUMBER = 8
_READ_AHEAD_BYTES = 2048


class BlockLog:
    __slots__ = (
        "_ahead", "_ahead_from", "_ahead_rewrites", "_boots", "_flash", "_keep_oldest",
        "_positions", "_refused", "_sequences", "_sizes", "boot", "failed_writes", "generation",
        "is_losing", "next_sequence", "released", "ring", "sendable_end", "unsealed",
    )  # fmt: skip

    def __init__(self, flash: NorFlash, rng: Random, keep_oldest: bool = False) -> None:
        found = survey(flash)
        counters = found.counters or Counters(rng.getrandbits(32), 0, 0, 0)
        self.generation, self._boots, self.next_sequence, self.released = counters
        self.failed_writes = 0
        self._keep_oldest = keep_oldest
        # Whether the last block could not be written.
        self.is_losing = False
        self._flash = flash
        # The blocks from `_ahead_from` on, last first, as they were read with an earlier one.
        self._ahead: list[bytes | None] = []
        self._ahead_from = self._ahead_rewrites = 0
        self.ring = Ring(flash, found, self._counters)
        # One entry for each block in flash, in order of both sequence and position.
        self._sequences, self._positions, self._sizes = array("I"), array("Q"), array("I")
        # The first sequence of each hole that `keep_oldest` left.
        self._refused: set[int] = set()
        # Since the last ordinary block: alarm records, and the blocks already made of them.
        self.unsealed: list[Record] = []
        self._replay(found)
        self._boots += 1
        boot_record = self.next_sequence.to_bytes(4, "little")
        persisted = self._append(BOOT, self._boots, [boot_record])
        self.boot = self._boots if persisted else FIRST_UNORDERED_BOOT + rng.getrandbits(31)
        # A skipped number may be declared a gap only once a later block is in flash.
        self.sendable_end = self._sequences[-1] + 1 if self._sequences else self.released

    def _counters(self) -> Counters:
        return Counters(self.generation, self._boots, self.next_sequence, self.released)

    def _replay(self, found: Survey) -> None:
        head_start = found.head_ordinal * BODY_BYTES
        end, damaged = 0, False
        for record in found.records:
            damaged |= record.position != end
            self._skip_numbers(record.position - max(end, head_start))
            end = record.end
            if record.kind == BOOT:
                self._boots = max(self._boots, record.number)
                self.next_sequence = max(
                    self.next_sequence, int.from_bytes(record.payload, "little")
                )
                continue
            if record.kind == BLOCK:
                self.unsealed.clear()
            else:
                self.unsealed.append(record)
            expected = self._sequences[-1] + 1 if self._sequences else 0
            if record.kind != ALARM and record.number >= expected:
                if record.number > expected and not damaged:
                    self._refused.add(expected)
                self._index(record.number, [record.position], [record.payload])
                self.next_sequence = max(self.next_sequence, record.number + 1)
                damaged = False
        if found.counters:
            self._skip_numbers(found.end - max(end, head_start))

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
            at = bisect_left(self._sequences, self.released)
            keep_from = self._positions[at] if at < len(self._positions) else None
        positions = self.ring.append(kind, first_number, payloads, keep_from)
        self.failed_writes += not positions
        start = self.ring.start
        if self._positions and self._positions[0] < start:
            overwritten = bisect_left(self._positions, start)
            del self._sequences[:overwritten], self._positions[:overwritten]
            del self._sizes[:overwritten]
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
        sequences, positions = self._sequences, self._positions
        at = bisect_left(sequences, sequence)
        if at == len(sequences) or sequences[at] != sequence:
            return [None]
        end = bisect_left(positions, positions[at] + _READ_AHEAD_BYTES, at)
        while sequences[end - 1] - sequence != end - 1 - at:
            end -= 1
        return self.ring.read(positions[at:end], self._sizes[at:end])

    def held(self, first: int, end: int) -> Sequence[int]:
        sequences = self._sequences
        return sequences[bisect_left(sequences, first) : bisect_left(sequences, end)]

    def hole_at(self, sequence: int) -> tuple[int, GapCause]:
        """Where the hole ends that an unreadable sequence is in, and what made it."""
        at = bisect_left(self._sequences, sequence + 1)
        end = self._sequences[at] if at < len(self._sequences) else self.sendable_end
        if sequence in self._refused:
            return end, "full"
        wrapped = self.ring.start > 0 and sequence < self.oldest_sequence
        return end, "overwritten" if wrapped else "corrupt"
