"""Keeping the rows of readings equal to what `device_history` makes of the ledger.

Each stretch of samples that a transaction added to, or whose times it moved, is worked out again
from the ledger and replaced whole.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from fleetdrill.backend.boots import outline_of
from fleetdrill.backend.database import Row
from fleetdrill.backend.ledger import FleetSettings, Sighting, first_of_run, readable_block
from fleetdrill.backend.postgres.clocks import (
    BootKey,
    note_boots,
    retime_by_neighbours,
    retime_synced,
)
from fleetdrill.backend.postgres.connecting import Connection
from fleetdrill.backend.postgres.rows import Mask, copy_rows
from fleetdrill.backend.postgres.windows import Window, joined, load, select
from fleetdrill.backend.readings import BootMessages, Readings, boot_samples
from fleetdrill.backend.timestamps import BootClock

_DELETE = """
DELETE FROM reading_rows AS r USING {rows} AS w (stream, boot, first, last)
WHERE r.stream = w.stream AND r.boot = w.boot AND sample BETWEEN first AND last"""
_NOTE_NEWEST = """
INSERT INTO newest_readings AS known
SELECT stream, boot, channel, sample FROM {rows} AS w (stream, boot, channel, sample)
ON CONFLICT (stream, boot, channel) DO UPDATE SET sample = excluded.sample
WHERE known.sample < excluded.sample"""


@dataclass
class Additions:
    """The rows that a transaction has added to the ledger."""

    blocks: list[Row] = field(default_factory=list)
    live: list[Row] = field(default_factory=list)
    anchors: list[Row] = field(default_factory=list)
    sightings: list[Row] = field(default_factory=list)


def update_rows(connection: Connection, settings: FleetSettings, added: Additions) -> None:
    news: defaultdict[BootKey, BootMessages] = defaultdict(BootMessages)
    windows = _index_blocks(connection, added.blocks, news)
    for row in added.live:
        (stream, boot, sample), live = row[:3], tuple(row[1:])
        windows.append(Window(stream, boot, first_of_run(live)[1], sample))
        news[stream, boot].live.append(live)
    sightings: defaultdict[BootKey, list[Sighting]] = defaultdict(list)
    for stream, boot, mono_ms, at_s in added.sightings:
        sightings[stream, boot].append((boot, mono_ms, at_s))
    checked = [(row[0], row[1], row[2]) for row in added.anchors + added.sightings]
    outlines = {
        key: outline_of(news[key].blocks, news[key].live, sightings.get(key, ()))
        for key in {*news, *(row[:2] for row in checked)}
    }
    if not outlines:
        return
    note_boots(connection, outlines, joined(windows))
    windows += retime_synced(connection, checked, settings.max_drift_ppm)
    windows += retime_by_neighbours(connection, outlines, settings.max_drift_ppm)
    if windows := joined(windows):
        select(connection, _DELETE, windows)
        chosen = list(_within(connection, windows, settings))
        copy_rows(connection, chosen)
        select(connection, _NOTE_NEWEST, [row for each in chosen for row in _newest(*each[:2])])


def _index_blocks(
    connection: Connection, rows: Sequence[Row], news: defaultdict[BootKey, BootMessages]
) -> list[Window]:
    windows: list[Window] = []
    if not rows:
        return windows
    with connection.cursor().copy("COPY block_spans FROM STDIN") as copy:
        for stream, sequence, at_s, payload in rows:
            if block := readable_block(payload):
                first, steps = block.first_sample, block.samples - 1
                windows.append(Window(stream, block.boot, first, first + steps))
                last_mono_ms = block.mono_ms + steps * block.period_ms
                copy.write_row((*windows[-1], block.mono_ms, last_mono_ms, sequence))
                news[stream, block.boot].blocks.append((block, at_s))
    return windows


def _within(
    connection: Connection, windows: Sequence[Window], settings: FleetSettings
) -> Iterator[tuple[int, Readings, Mask]]:
    by_boot: defaultdict[BootKey, list[Window]] = defaultdict(list)
    for window in windows:
        by_boot[window.stream, window.boot].append(window)
    for key, (messages, points) in load(connection, windows).items():
        # Rows know their stream, and so need no generation.
        readings = boot_samples((0, key[1]), messages, BootClock(points), settings).readings()
        mask = np.zeros(len(readings.sample), bool)
        for window in by_boot[key]:
            first, end = readings.sample.searchsorted((window.first, window.last + 1))
            mask[first:end] = True
        yield key[0], readings, mask


def _newest(stream: int, readings: Readings) -> list[tuple[int, int, int, int]]:
    worked = ~np.isnan(readings.values)
    samples = dict(
        zip(readings.channel[worked].tolist(), readings.sample[worked].tolist(), strict=True)
    )
    return [(stream, readings.boot, channel, sample) for channel, sample in samples.items()]
