"""What users query: a device's readings and excursions, with times recomputed from the ledger."""

import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby, zip_longest
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from fleetdrill.backend.anchors import clock_points
from fleetdrill.backend.boots import Boot, outline_of
from fleetdrill.backend.excursions import StoredExcursion, merge_segments
from fleetdrill.backend.ledger import (
    FleetSettings,
    LiveRow,
    Sighting,
    StoredAnchor,
    StreamLedger,
    first_of_run,
)
from fleetdrill.backend.timestamps import BootClock, BootId, Seconds, covering
from fleetdrill.backend.unsynced import neighbour_points
from fleetdrill.wire.blocks import Block, block_values, decode_block
from fleetdrill.wire.messages import MAX_CHANNELS, WireError

Indices = NDArray[np.int64]
# A message or run: its count of rows; how far apart they are in samples, ms and seconds of arrival;
# and then the columns of its first row. Doubles hold all of these exactly.
_pack_head = struct.Struct("10d").pack


class Readings(NamedTuple):
    """One boot's readings in order of sample and channel. A conflict shows as two readings."""

    generation: int
    boot: int
    sample: Indices
    channel: Indices
    values: NDArray[np.float64]
    time_s: Seconds
    error_s: Seconds
    wall_s: Seconds  # the device's own stamp
    stored_at_s: Seconds  # of the first copy: a live message's arrival, or a block's commit


class Samples(NamedTuple):
    """Readings, with a row for those that share a sample. Rows are one reading wide if need be."""

    generation: int
    boot: int
    sample: Indices
    first_channel: Indices
    values: NDArray[np.float64]  # row, channel
    time_s: Seconds
    error_s: Seconds
    wall_s: Seconds
    stored_at_s: Seconds

    def readings(self) -> Readings:
        width = self.values.shape[1]
        channel = self.first_channel.repeat(width)
        for column in range(1, width):
            channel[column::width] += column
        times_s = self.time_s, self.error_s, self.wall_s, self.stored_at_s
        return Readings(
            self.generation,
            self.boot,
            self.sample.repeat(width),
            channel,
            self.values.ravel(),
            *(column.repeat(width) for column in times_s),
        )


class DeviceHistory(NamedTuple):
    samples: list[Samples]  # of each boot, in order of time
    excursions: list[StoredExcursion]
    ledgers: list[StreamLedger]
    block_bytes: int
    block_readings: int

    @property
    def boots(self) -> list[Readings]:
        return [of_boot.readings() for of_boot in self.samples]


class _Rows(NamedTuple):
    """One row for each sample of each stored message, and all their values end to end."""

    sample: Indices
    mono_ms: Indices
    wall_ms: Indices
    first_channel: Indices
    channels: Indices
    stored_at_s: Seconds
    values: NDArray[np.float64]


class BootMessages(Struct):
    """What is stored of one boot. Each block comes with the time of its storing."""

    blocks: list[tuple[Block, float]] = []
    live: list[LiveRow] = []


def device_history(ledgers: list[StreamLedger], settings: FleetSettings) -> DeviceHistory:
    messages: defaultdict[BootId, BootMessages] = defaultdict(BootMessages)
    block_bytes = block_readings = 0
    for ledger in ledgers:
        generation, boot = ledger.generation, None
        for _, at_s, payload in ledger.blocks:
            try:
                block = decode_block(payload)
            except WireError:
                continue  # kept raw for a later version, and listed among the set-aside messages
            if block.boot != boot:
                boot, of_boot = block.boot, messages[generation, block.boot]
            of_boot.blocks.append((block, at_s))
            block_bytes += len(payload)
            block_readings += block.samples * block.channels
        for boot, live in groupby(ledger.live, itemgetter(0)):
            messages[generation, boot].live.extend(live)

    clocks = _boot_clocks(ledgers, messages, settings.max_drift_ppm)
    boots = [boot_samples(key, messages[key], clocks[key], settings) for key in sorted(messages)]
    boots = sorted((each for each in boots if len(each.sample)), key=lambda each: each.time_s[0])
    segments = [segment for ledger in ledgers for segment in ledger.segments]
    return DeviceHistory(
        boots, merge_segments(segments, clocks), ledgers, block_bytes, block_readings
    )


def _boot_clocks(
    ledgers: Sequence[StreamLedger], messages: Mapping[BootId, BootMessages], max_drift_ppm: float
) -> dict[BootId, BootClock]:
    anchors: defaultdict[BootId, list[StoredAnchor]] = defaultdict(list)
    sightings: defaultdict[BootId, list[Sighting]] = defaultdict(list)
    for ledger in ledgers:
        for (boot, a), at_s in zip_longest(ledger.anchors, ledger.anchors_stored_at_s):
            anchors[ledger.generation, boot].append((boot, a.mono_ms, a.utc_ms, a.error_ms, at_s))
        for sighting in ledger.sightings:
            sightings[ledger.generation, sighting[0]].append(sighting)
    points = {
        key: clock_points(anchors[key], sightings[key], max_drift_ppm)
        for key in {*anchors, *messages}
    }
    if not all(of_boot and sightings[key] for key, of_boot in points.items()):
        boots = {
            key: Boot(
                outline_of(own.blocks, own.live, sightings[key]),
                points[key],
                any(at_s is None for *_, at_s in anchors[key][:1]),
            )
            for key in points
            for own in [messages.get(key, BootMessages())]
        }
        for key, point in neighbour_points(boots, max_drift_ppm).items():
            points[key] = covering(points[key], point)
    return {key: BootClock(of_boot) for key, of_boot in points.items() if of_boot}


def boot_samples(
    boot: BootId, messages: BootMessages, clock: BootClock, settings: FleetSettings
) -> Samples:
    return _samples(boot, _rows(messages), clock, settings)


def _rows(messages: BootMessages) -> _Rows:
    blocks = [block for block, _ in messages.blocks]
    heads = [
        _pack_head(
            b.samples, 1, b.period_ms, 0, b.first_sample, b.mono_ms, b.wall_ms, b.first_channel,
            b.channels, at_s,
        )
        for b, at_s in messages.blocks
    ]  # fmt: skip
    live_values: list[bytes] = []
    for row in messages.live:
        count, sample, mono_ms, wall_ms, at_s = first_of_run(row)
        newest, stride, apart_ms, every_s, rest = row[5:]
        first = sample, mono_ms, wall_ms, 0, len(newest) >> 3, at_s
        heads.append(_pack_head(count, stride, apart_ms, every_s, *first))
        live_values += rest, newest
    columns = np.frombuffer(b"".join(heads)).reshape(len(heads), -1).T
    sizes, strides, period_ms, _, samples, monos_ms, walls_ms, first_channel, channels, _ = (
        columns.astype(np.int64)
    )
    step = _count_within(sizes)
    elapsed_ms = step * period_ms.repeat(sizes)
    stored_at_s = columns[9].repeat(sizes)
    # A block's samples follow each other, and are stored at once.
    runs, in_runs = slice(len(blocks), None), slice(int(sizes[: len(blocks)].sum()), None)
    stored_at_s[in_runs] += step[in_runs] * columns[3, runs].repeat(sizes[runs])
    step[in_runs] *= strides[runs].repeat(sizes[runs])
    return _Rows(
        samples.repeat(sizes) + step,
        monos_ms.repeat(sizes) + elapsed_ms,
        walls_ms.repeat(sizes) + elapsed_ms,
        first_channel.repeat(sizes),
        channels.repeat(sizes),
        stored_at_s,
        np.concatenate((block_values(blocks), np.frombuffer(b"".join(live_values), "<f8"))),
    )


def _count_within(sizes: Indices) -> Indices:
    """0, 1, 2… starting again for each size: (2, 3) gives 0, 1, 0, 1, 2."""
    ends = sizes.cumsum()
    counts: Indices = np.arange(ends[-1]) - (ends - sizes).repeat(sizes)
    return counts


def _one_reading_a_row(rows: _Rows) -> _Rows:
    widths = rows.channels
    channel = rows.first_channel.repeat(widths) + _count_within(widths)
    return _Rows(
        rows.sample.repeat(widths),
        rows.mono_ms.repeat(widths),
        rows.wall_ms.repeat(widths),
        channel,
        np.ones_like(channel),
        rows.stored_at_s.repeat(widths),
        rows.values,
    )


def _samples(boot: BootId, rows: _Rows, clock: BootClock, settings: FleetSettings) -> Samples:
    width = int(rows.channels[0])
    if (rows.channels != width).any() or (width > 1 and rows.first_channel.any()):
        return _samples(boot, _one_reading_a_row(rows), clock, settings)
    values = rows.values.reshape(-1, width)
    key = rows.sample * MAX_CHANNELS + rows.first_channel
    order = key.argsort(kind="stable")
    key, stored_at_s = key.take(order), rows.stored_at_s.take(order)

    # A reading comes both live and in a block. Equal copies are one reading.
    copy = (key[1:] == key[:-1]).nonzero()[0] + 1
    if len(copy):
        first = key.searchsorted(key[copy])
        ours, theirs = order[copy], order[first]
        one, other = values.take(ours, axis=0), values.take(theirs, axis=0)
        equal = rows.mono_ms.take(ours) == rows.mono_ms.take(theirs)
        if len(unlike := (one != other).ravel().nonzero()[0]):
            both_failed = np.isnan(one.take(unlike)) & np.isnan(other.take(unlike))
            equal[unlike[~both_failed] // width] = False
        if width > 1 and not equal.all():  # a conflict doubles a reading, not its whole sample
            return _samples(boot, _one_reading_a_row(rows), clock, settings)
        np.minimum.at(stored_at_s, first[equal], stored_at_s[copy[equal]])
        keep = np.ones(len(key), bool)
        keep[copy[equal]] = False
        order, stored_at_s = order[keep], stored_at_s[keep]

    wall_s = rows.wall_ms.take(order) / 1000
    time_s, error_s = clock.times(rows.mono_ms.take(order) / 1000)
    if settings.max_age_s is not None:
        young = stored_at_s - time_s <= settings.max_age_s
        order, stored_at_s, wall_s = order[young], stored_at_s[young], wall_s[young]
        time_s, error_s = time_s[young], error_s[young]
    if settings.timestamps != "recomputed":
        time_s = wall_s if settings.timestamps == "device" else stored_at_s
        error_s = np.full(len(time_s), settings.device_error_s)
    sample, first_channel = rows.sample.take(order), rows.first_channel.take(order)
    values = values.take(order, axis=0)
    return Samples(*boot, sample, first_channel, values, time_s, error_s, wall_s, stored_at_s)
