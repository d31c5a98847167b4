"""From samples to flash: a block every `block_every`, and an out-of-range sample at once.

The work is done in arrears, many blocks at a time. `catch_up` leaves the flash exactly as if
each write had been made on time, and is called before anything looks at the flash.
"""

import struct
from array import array
from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

import numpy as np

from fleetdrill.firmware_sim.block_log import ALARM, RECOVERED_BLOCK, BlockLog
from fleetdrill.firmware_sim.board import Board
from fleetdrill.firmware_sim.config import FirmwareConfig, id_fraction
from fleetdrill.firmware_sim.encodings import ENCODINGS, Origin
from fleetdrill.firmware_sim.timekeeper import Timekeeper
from fleetdrill.wire.blocks import MAX_ANCHORS, Block, decode_block
from fleetdrill.wire.excursions import apart_from_s
from fleetdrill.wire.messages import Anchor
from fleetdrill.wire.packing import Counts

_ALARM_STAMPS = struct.Struct("<IQQ")
_BLOCKS_AT_ONCE = 64


class Recorder:
    def __init__(
        self, board: Board, config: FirmwareConfig, log: BlockLog, time: Timekeeper
    ) -> None:
        self._sampler = sampler = board.sampler
        self._limits = config.limits
        self._log = log
        self._time = time
        self._encoding = ENCODINGS[config.encoding](config, sampler.probes, sampler.period_ms)
        self._block_samples = self._encoding.samples_per_block
        self._alarm_bytes = round((config.bytes_per_reading or 0) * sampler.probes)
        self._anchors: list[Anchor] = []
        self._checked = 0
        self._excursions: dict[int, tuple[int, int]] = {}
        # Samples before this have left RAM.
        self.sealed = 0
        # The open block is full at this many samples; the id keeps a fleet from sealing in step.
        self.full_at = 1 + int(id_fraction(f"{board.device_id}/block") * self._block_samples)
        # The first reading and the sequence of each block of this boot, or -1 where it was lost.
        self.firsts, self.sequences = array("I"), array("q")
        self._recover_alarms()

    def add_anchor(self, anchor: Anchor) -> None:
        self._anchors = [*self._anchors[1 - MAX_ANCHORS :], anchor]

    def mono_ms(self, sample: int) -> int:
        return self._time.first_sample_ms + sample * self._sampler.period_ms

    def out_since_ms(self, sample: int) -> dict[int, int]:
        """When the excursion began, for each channel where this newest sample is out of range."""
        self.catch_up()
        return {
            channel: self.mono_ms(first)
            for channel, (first, last) in self._excursions.items()
            if last == sample
        }

    def catch_up(self, seal: bool = False) -> None:
        """Write what is due, and with `seal` the open block too."""
        first, taken = self.sealed, self._sampler.taken()
        if taken == (first if seal else self._checked):
            return
        counts = self._sampler.counts(first, taken)
        cuts = [0, *range(self.full_at - first, taken - first + 1, self._block_samples)]
        self.full_at += (len(cuts) - 1) * self._block_samples
        if seal and cuts[-1] < len(counts):
            cuts.append(len(counts))
        mono_ms, done = self.mono_ms(first), 0
        origin = self._origin(self._log.boot, first, mono_ms, mono_ms + self._time.wall_offset_ms)
        blocks = self._encoding.blocks(origin, counts, cuts)
        for row in self._find_alarms(counts, cuts):
            if (due := bisect(cuts, row) - 1) > done:
                self._write_blocks(islice(blocks, (due - done) * self._encoding.blocks_a_cut))
                done = due
            self._write_alarm(counts, row)
        if done < len(cuts) - 1:
            self._write_blocks(blocks)
        self.sealed, self._checked = first + cuts[-1], taken

    def _origin(self, boot: int, sample: int, mono_ms: int, wall_ms: int) -> Origin:
        period_ms, scale = self._sampler.period_ms, self._sampler.counts_per_degree
        return Origin(self._log.generation, boot, sample, mono_ms, period_ms, wall_ms, scale)

    def _write_blocks(self, blocks: Iterator[Block]) -> None:
        log, probes = self._log, self._sampler.probes
        waiting: list[Block] = []
        while waiting := waiting or list(islice(blocks, _BLOCKS_AT_ONCE)):
            # A loss changes the numbers that follow, so after one, blocks are tried singly.
            run, first = waiting[:1] if log.is_losing else waiting, log.next_sequence
            if self._anchors:
                run[0].anchors = tuple(self._anchors)
            written = log.append_blocks(self._encoding.payloads(run, first))
            tried = run[: written + 1]
            self.firsts.fromlist([b.first_sample * probes + b.first_channel for b in tried])
            self.sequences.fromlist([*range(first, first + written)])
            if written < len(run):
                self.sequences.append(-1)
            if written:
                self._anchors.clear()
            del waiting[: len(tried)]

    def _find_alarms(self, counts: Counts, cuts: Sequence[int]) -> list[int]:
        """Follow excursions through the new samples. Returns the rows to write."""
        if self._limits.contain(*self._sampler.extremes):
            return []
        new_from = self._checked - self.sealed
        outside = self._limits.outside(counts[new_from:] / self._sampler.counts_per_degree)
        if not outside.any():
            return []
        period_s = self._sampler.period_ms / 1000
        apart_samples = apart_from_s(period_s) / period_s
        for row, channel in np.argwhere(outside).tolist():
            sample = self._checked + row
            first, last = self._excursions.get(channel, (sample, sample))
            self._excursions[channel] = (
                sample if sample - last >= apart_samples else first,
                sample,
            )
        closes_a_block = {cut - 1 for cut in cuts}
        rows = (np.flatnonzero(outside.any(axis=1)) + new_from).tolist()
        return [row for row in rows if row not in closes_a_block]

    def _write_alarm(self, counts: Counts, row: int) -> None:
        sample = self.sealed + row
        mono_ms = self.mono_ms(sample)
        stamps = _ALARM_STAMPS.pack(self._log.boot, mono_ms, mono_ms + self._time.wall_offset_ms)
        values = counts[row].astype("<i2").tobytes().ljust(self._alarm_bytes, b"\0")
        self._log.append_alarm(sample, stamps + values)

    def _recover_alarms(self) -> None:
        """Make blocks of the alarm samples whose own block died in RAM. Safe to cut and repeat."""
        alarms = {}
        for record in self._log.unsealed:
            if record.kind == ALARM:
                alarms[_ALARM_STAMPS.unpack_from(record.payload)[0], record.number] = record.payload
                continue
            made = decode_block(record.payload)
            if made.first_channel + made.channels == self._sampler.probes:
                for sample in range(made.first_sample, made.first_sample + made.samples):
                    alarms.pop((made.boot, sample), None)
        self._log.unsealed.clear()

        runs = groupby(enumerate(alarms), lambda entry: (entry[1][0], entry[1][1] - entry[0]))
        for _, run in runs:
            keys = [key for _, key in run]
            boot, mono_ms, wall_ms = _ALARM_STAMPS.unpack_from(alarms[keys[0]])
            probes, offset = self._sampler.probes, _ALARM_STAMPS.size
            counts = np.array([np.frombuffer(alarms[key], "<i2", probes, offset) for key in keys])
            cuts = [*range(0, len(keys), self._block_samples), len(keys)]
            origin = self._origin(boot, keys[0][1], mono_ms, wall_ms)
            for block in self._encoding.blocks(origin, counts, cuts):
                payloads = self._encoding.payloads([block], self._log.next_sequence)
                self._log.append_blocks(payloads, RECOVERED_BLOCK)
