"""From samples to flash: a block every `block_every`, and an out-of-range sample at once.

However samples are split into runs, the flash ends up as if each had come alone.
"""

import struct
from array import array
from bisect import bisect, bisect_left
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

import numpy as np

from fleetdrill.firmware_sim.default.block_log import ALARM, RECOVERED_BLOCK, BlockLog
from fleetdrill.firmware_sim.default.config import FirmwareConfig, first_block_samples
from fleetdrill.firmware_sim.default.encodings import Origin, encoding_for
from fleetdrill.firmware_sim.default.timekeeper import Timekeeper
from fleetdrill.firmware_sim.hardware.board import Board
from fleetdrill.firmware_sim.hardware.signals import thresholds_of
from fleetdrill.wire.blocks import MAX_ANCHORS, Block, decode_block
from fleetdrill.wire.channels import FAILED_COUNT
from fleetdrill.wire.excursions import apart_from_s
from fleetdrill.wire.messages import Anchor
from fleetdrill.wire.packing import Counts

_ALARM_STAMPS = struct.Struct("<IQQ")
_BLOCKS_AT_ONCE = 64


class Sealer:
    __slots__ = (
        "_alarm_bytes", "_anchors", "_board", "_encoding", "_excursions", "_has_failure", "_open",
        "_taken", "_time", "channels", "ends", "firsts", "full_at", "log", "recovered", "sealed",
    )  # fmt: skip

    log: BlockLog

    def __init__(self, board: Board, config: FirmwareConfig, time: Timekeeper) -> None:
        self._board = board
        self._time = time
        self.channels = len(board.channels)
        self._encoding = encoding_for(config, board.channels, board.period_ms)
        self._alarm_bytes = round((config.bytes_per_reading or 0) * self.channels)
        self._anchors: list[Anchor] = []
        # The counts of the samples from `sealed` up to `_taken`, which are only in RAM.
        self._open = b""
        self.sealed = self._taken = 0
        self._has_failure = False
        # The first and the last sample of each channel's newest excursion.
        self._excursions: dict[int, tuple[int, int]] = {}
        # The open block is full at this many samples.
        self.full_at = first_block_samples(board.device_id, self._encoding.samples_per_block)
        # For each block of this boot: its first reading, and one past its sequence, or 0 if lost.
        self.firsts, self.ends = array("I"), array("I")
        # The blocks that it made of earlier boots' alarm records.
        self.recovered: list[Block] = []

    def add_anchor(self, anchor: Anchor) -> None:
        self._anchors = [*self._anchors[1 - MAX_ANCHORS :], anchor]

    @property
    def has_anchor_alone(self) -> bool:
        """Whether an anchor is only in RAM, with no sample that could take it to flash."""
        return bool(self._anchors) and not self._open

    def out_since_ms(self, sample: int) -> dict[int, int] | None:
        """When the excursion began, for each channel where this newest sample is out of range."""
        if not self._excursions:
            return None
        excursions, of_sample_ms = self._excursions.items(), self._time.of_sample_ms
        return {
            at: of_sample_ms(first) for at, (first, last) in excursions if last == sample
        } or None

    def sequence_after(self, samples: int) -> int:
        """One past the last block that holds any of these first samples, or an earlier boot's."""
        at = bisect_left(self.firsts, samples * self.channels)
        while at and not self.ends[at - 1]:
            at -= 1
        return self.ends[at - 1] if at else self.log.end_at_boot

    def add(self, counts: Counts, has_alert: bool) -> bool:
        """Whether anything was written."""
        self._open += counts.tobytes()
        self._taken += len(counts)
        alarms = self._follow_excursions(counts) if has_alert else ()
        if alarms or self._taken >= self.full_at:
            self._write(alarms, seal=False)
            return True
        return False

    def seal(self) -> None:
        if self._open:
            self._write((), seal=True)

    def _follow_excursions(self, counts: Counts) -> Sequence[int]:
        """The new samples that are out of range."""
        low, high = thresholds_of(self._board.channels)
        has_failed = counts == FAILED_COUNT
        self._has_failure |= bool(has_failed.any())
        outside = ((counts < low) | (counts > high)) & ~has_failed
        period_s, new_from = self._board.period_ms / 1000, self._taken - len(counts)
        apart_samples = apart_from_s(period_s) / period_s
        samples, channels = outside.nonzero()
        alarms = (samples + new_from).tolist()
        for sample, channel in zip(alarms, channels.tolist(), strict=True):
            first, last = self._excursions.get(channel, (sample, sample))
            self._excursions[channel] = sample if sample - last >= apart_samples else first, sample
        return list(dict.fromkeys(alarms))

    def _write(self, alarms: Sequence[int], seal: bool) -> None:
        """Write the blocks that are full, with the alarm records that came between them."""
        first, encoding = self.sealed, self._encoding
        counts = np.frombuffer(self._open, np.int16).reshape(-1, self.channels)
        cuts = [0, *range(self.full_at - first, len(counts) + 1, encoding.samples_per_block)]
        self.full_at += (len(cuts) - 1) * encoding.samples_per_block
        if seal and cuts[-1] < len(counts):
            cuts.append(len(counts))
        mono_ms, done = self._time.of_sample_ms(first), 0
        origin = self._origin(self.log.boot, first, mono_ms, mono_ms + self._time.wall_offset_ms)
        blocks = encoding.blocks(origin, counts, cuts, self._has_failure)
        for sample in alarms:
            row = sample - first
            if (due := bisect(cuts, row) - 1) > done:
                self._write_blocks(islice(blocks, (due - done) * encoding.blocks_a_cut))
                done = due
            # The sample that fills a block goes to flash with it.
            if due + 1 == len(cuts) or row + 1 < cuts[due + 1]:
                self._write_alarm(sample, counts[row])
        if done < len(cuts) - 1:
            self._write_blocks(blocks)
        self.sealed, self._open = first + cuts[-1], self._open[cuts[-1] * 2 * self.channels :]

    def _origin(self, boot: int, sample: int, mono_ms: int, wall_ms: int) -> Origin:
        return Origin(self.log.generation, boot, sample, mono_ms, self._board.period_ms, wall_ms)

    def _write_blocks(self, blocks: Iterator[Block]) -> None:
        log, channels = self.log, self.channels
        waiting: list[Block] = []
        while waiting := waiting or list(islice(blocks, _BLOCKS_AT_ONCE)):
            # A loss changes the numbers that follow, so after one, blocks are tried singly.
            run, first = waiting[:1] if log.is_losing else waiting, log.next_sequence
            if self._anchors:
                run[0].anchors = tuple(self._anchors)
            written = log.append_blocks(self._encoding.payloads(run, first))
            tried = run[: written + 1]
            self.firsts.fromlist([b.first_sample * channels + b.first_channel for b in tried])
            self.ends.fromlist([*range(first + 1, first + written + 1)])
            if written < len(run):
                self.ends.append(0)
            if written:
                self._anchors.clear()
            del waiting[: len(tried)]
            if tried[-1].first_channel + tried[-1].channels == channels:
                self.sealed = tried[-1].first_sample + tried[-1].samples

    def _write_alarm(self, sample: int, counts: Counts) -> None:
        mono_ms = self._time.of_sample_ms(sample)
        stamps = _ALARM_STAMPS.pack(self.log.boot, mono_ms, mono_ms + self._time.wall_offset_ms)
        values = counts.astype("<i2").tobytes().ljust(self._alarm_bytes, b"\0")
        self.log.append_alarm(sample, stamps + values)

    def mount(self, log: BlockLog) -> None:
        """Make blocks of the alarm samples whose own block died in RAM. Safe to cut and repeat."""
        self.log, alarms, channels = log, {}, self.channels
        for record in log.unsealed:
            if record.kind == ALARM:
                alarms[_ALARM_STAMPS.unpack_from(record.payload)[0], record.number] = record.payload
                continue
            made = decode_block(record.payload)
            if made.first_channel + made.channels == channels:
                for sample in range(made.first_sample, made.first_sample + made.samples):
                    alarms.pop((made.boot, sample), None)
        runs = groupby(enumerate(alarms), lambda entry: (entry[1][0], entry[1][1] - entry[0]))
        for _, run in runs:
            keys = [key for _, key in run]
            boot, mono_ms, wall_ms = _ALARM_STAMPS.unpack_from(alarms[keys[0]])
            offset = _ALARM_STAMPS.size
            counts = np.array([np.frombuffer(alarms[key], "<i2", channels, offset) for key in keys])
            cuts = [*range(0, len(keys), self._encoding.samples_per_block), len(keys)]
            origin = self._origin(boot, keys[0][1], mono_ms, wall_ms)
            for block in self._encoding.blocks(origin, counts, cuts, may_have_failed=True):
                payloads = self._encoding.payloads([block], log.next_sequence)
                if log.append_blocks(payloads, RECOVERED_BLOCK):
                    self.recovered.append(block)
