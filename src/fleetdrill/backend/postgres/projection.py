"""Keeping the rows of readings equal to what `device_history` makes of the ledger.

Each stretch of samples that a transaction added to, or whose times it moved, is worked out again
from the ledger and replaced whole.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fleetdrill.backend.database import Row
from fleetdrill.backend.ledger import FleetSettings, StreamLedger, readable_block
from fleetdrill.backend.postgres.connecting import Connection
from fleetdrill.backend.postgres.rows import Mask, copy_rows
from fleetdrill.backend.postgres.windows import END, START, Window, joined, load, moved_by, select
from fleetdrill.backend.readings import Readings, device_history

_NOTE_BOOTS = f"""
INSERT INTO boots
SELECT stream, boot, min(nullif(first, {START})), max(nullif(last, {START})),
    bool_or(first = {START})
FROM {{rows}} AS w (stream, boot, first, last) GROUP BY stream, boot
ON CONFLICT (stream, boot) DO UPDATE SET
    first_sample = least(boots.first_sample, excluded.first_sample),
    last_sample = greatest(boots.last_sample, excluded.last_sample),
    anchored = boots.anchored OR excluded.anchored"""
_SIBLINGS = """
SELECT DISTINCT other.stream, other.device, other.generation,
    EXISTS (SELECT FROM boots WHERE stream = other.stream AND NOT anchored OFFSET 0)
FROM {rows} AS w (key), LATERAL (SELECT * FROM streams WHERE stream = key OFFSET 0) AS own,
LATERAL (
    SELECT * FROM streams WHERE (fleet, device) = (own.fleet, own.device) OFFSET 0
) AS other
"""
_BOOTS = """
SELECT found.*
FROM {rows} AS w (key), LATERAL (SELECT * FROM boots WHERE stream = key OFFSET 0) AS found
"""
_DELETE = """
DELETE FROM reading_rows AS r USING {rows} AS w (stream, boot, first, last)
WHERE r.stream = w.stream AND r.boot = w.boot AND sample BETWEEN first AND last"""


@dataclass
class Additions:
    """The rows that a transaction has added to the ledger."""

    blocks: list[Row] = field(default_factory=list)
    live: list[Row] = field(default_factory=list)
    anchors: list[tuple[int, int, int]] = field(default_factory=list)


class _Boot(NamedTuple):
    stream: int
    boot: int
    first_sample: int | None
    last_sample: int | None
    anchored: bool
    timing: list[float] | None

    def ends(self) -> list[Window]:
        if self.first_sample is None or self.last_sample is None:
            return [Window(self.stream, self.boot, START, END)]
        return [
            Window(self.stream, self.boot, START, self.first_sample),
            Window(self.stream, self.boot, self.last_sample, END),
        ]


class Projection:
    """One transaction's work."""

    def __init__(self, connection: Connection, settings: FleetSettings) -> None:
        self._connection = connection
        self._settings = settings
        self._devices: dict[int, str] = {}
        self._generations: dict[int, int] = {}

    def update(self, added: Additions) -> None:
        connection = self._connection
        windows = self._index_blocks(added.blocks)
        windows += [
            Window(stream, boot, sample - len(earlier) // len(newest) * stride, sample)
            for stream, boot, sample, _, _, _, newest, stride, _, _, earlier in added.live
        ]
        synced = [Window(stream, boot, START, START) for stream, boot, _ in added.anchors]
        select(connection, _NOTE_BOOTS, windows + synced)
        boots = self._boots_around_dark_ones({window.stream for window in windows + synced})
        # A boot with no anchor is timed by the first and last moments of the device's others.
        outline = [window for boot in boots for window in boot.ends()]
        windows = joined(
            windows + moved_by(connection, added.anchors) + self._retimed(boots, outline)
        )
        select(connection, _DELETE, windows)
        if windows:
            ledgers = load(connection, windows + outline, self._generations)
            copy_rows(connection, self._within(windows, ledgers))

    def _index_blocks(self, rows: Sequence[Row]) -> list[Window]:
        windows: list[Window] = []
        if not rows:
            return windows
        with self._connection.cursor().copy("COPY block_spans FROM STDIN") as copy:
            for stream, sequence, _, payload in rows:
                if block := readable_block(payload):
                    first, steps = block.first_sample, block.samples - 1
                    windows.append(Window(stream, block.boot, first, first + steps))
                    last_mono_ms = block.mono_ms + steps * block.period_ms
                    copy.write_row((*windows[-1], block.mono_ms, last_mono_ms, sequence))
        return windows

    def _boots_around_dark_ones(self, streams: set[int]) -> list[_Boot]:
        """Every boot of those of the streams' devices that have one with no anchor."""
        in_doubt = set()
        for stream, device, generation, has_dark_boot in select(
            self._connection, _SIBLINGS, [(stream,) for stream in streams]
        ):
            self._devices[stream], self._generations[stream] = device, generation
            if has_dark_boot:
                in_doubt.add(device)
        keys = [(stream,) for stream, device in self._devices.items() if device in in_doubt]
        return [_Boot(*row) for row in select(self._connection, _BOOTS, keys)]

    def _retimed(self, boots: Sequence[_Boot], outline: Sequence[Window]) -> list[Window]:
        """The boots with no anchor whose times are no longer those that their rows have."""
        dark = {boot[:2]: boot for boot in boots if not boot.anchored}
        moved = []
        for stream, readings in self._readings(load(self._connection, outline, self._generations)):
            if boot := dark.get((stream, readings.boot)):
                timing = [*readings.time_s[[0, -1]].tolist(), *readings.error_s[[0, -1]].tolist()]
                if timing != boot.timing:
                    moved.append(Window(stream, boot.boot, START, END))
                    self._connection.execute(
                        "UPDATE boots SET timing = %s WHERE stream = %s AND boot = %s",
                        (timing, stream, boot.boot),
                    )
        return moved

    def _readings(self, ledgers: dict[int, StreamLedger]) -> Iterator[tuple[int, Readings]]:
        by_device: defaultdict[str, dict[int, int]] = defaultdict(dict)
        for stream, ledger in ledgers.items():
            by_device[self._devices[stream]][ledger.generation] = stream
        for streams in by_device.values():
            of_device = [ledgers[stream] for stream in streams.values()]
            for readings in device_history(of_device, self._settings).boots:
                yield streams[readings.generation], readings

    def _within(
        self, windows: Sequence[Window], ledgers: dict[int, StreamLedger]
    ) -> Iterator[tuple[int, Readings, Mask]]:
        by_boot: defaultdict[tuple[int, int], list[Window]] = defaultdict(list)
        for window in windows:
            by_boot[window.stream, window.boot].append(window)
        for stream, readings in self._readings(ledgers):
            mask = np.zeros(len(readings.sample), bool)
            for window in by_boot.get((stream, readings.boot), ()):
                first, end = readings.sample.searchsorted((window.first, window.last + 1))
                mask[first:end] = True
            if mask.any():
                yield stream, readings, mask
