"""From samples to flash: a block every `block_every`, and an out-of-range sample at once.

The work is done in arrears, many blocks at a time. `catch_up` leaves the flash exactly as if
each write had been made on time, and is called before anything looks at the flash.
"""

import struct
from array import array
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from fleetdrill.firmware_sim.block_log import ALARM, BLOCK, RECOVERED_BLOCK, BlockLog
from fleetdrill.firmware_sim.board import Board
from fleetdrill.firmware_sim.config import FirmwareConfig, id_fraction
from fleetdrill.firmware_sim.encodings import ENCODINGS
from fleetdrill.firmware_sim.timekeeper import Timekeeper
from fleetdrill.wire.blocks import MAX_ANCHORS, VERSION, Block, decode_block
from fleetdrill.wire.excursions import apart_from_s
from fleetdrill.wire.messages import Anchor
from fleetdrill.wire.packing import Counts

_ALARM_STAMPS = struct.Struct("<IQQ")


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
        alarms = self._find_alarms(counts, cuts)
        if len(cuts) > 1:
            block = self._header(self._log.boot, tuple(self._anchors))
            stamps = first, self.mono_ms(first), self.mono_ms(first) + self._time.wall_offset_ms
            log = self._log
            for row in self._blocks(block, stamps, counts, cuts):
                while alarms and alarms[-1] < row + block.samples:
                    self._write_alarm(counts, alarms.pop())
                written = log.append_block(self._encoding.payload(block), BLOCK)
                self.firsts.append(block.first_sample * counts.shape[1] + block.first_channel)
                self.sequences.append(block.sequence if written else -1)
                if written and block.anchors:
                    block.anchors, self._anchors = (), []
        while alarms:
            self._write_alarm(counts, alarms.pop())
        self.sealed, self._checked = first + cuts[-1], taken

    def _header(self, boot: int, anchors: tuple[Anchor, ...]) -> Block:
        sampler = self._sampler
        return Block(
            VERSION,
            self._log.generation,
            sequence=0,
            boot=boot,
            first_sample=0,
            mono_ms=0,
            period_ms=sampler.period_ms,
            wall_ms=0,
            counts_per_degree=sampler.counts_per_degree,
            channels=sampler.probes,
            anchors=anchors,
        )

    def _blocks(
        self, block: Block, stamps: Sequence[int], counts: Counts, cuts: Sequence[int]
    ) -> Iterator[int]:
        """Make `block` each block in turn, from the (sample, mono, wall) stamps of row 0."""
        sample, mono_ms, wall_ms = stamps
        for row in self._encoding.fill(block, counts, cuts):
            block.sequence = self._log.next_sequence
            block.first_sample = sample + row
            block.mono_ms = mono_ms + row * block.period_ms
            block.wall_ms = wall_ms + row * block.period_ms
            yield row

    def _find_alarms(self, counts: Counts, cuts: Sequence[int]) -> list[int]:
        """Follow excursions through the new samples. Returns the rows to write, last first."""
        new_from = self._checked - self.sealed
        celsius = counts[new_from:] / self._sampler.counts_per_degree
        if not self._limits.any_outside(celsius):
            return []
        outside = self._limits.outside(celsius)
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
        return [row for row in reversed(rows) if row not in closes_a_block]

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
            block = self._header(boot, ())
            for _ in self._blocks(block, (keys[0][1], mono_ms, wall_ms), counts, cuts):
                self._log.append_block(self._encoding.payload(block), RECOVERED_BLOCK)
