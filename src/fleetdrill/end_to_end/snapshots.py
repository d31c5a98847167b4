"""Exporting the user's store again and again, which also bounds when each row arrived."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleetdrill.checks.evidence import Floats, Indices
from fleetdrill.end_to_end.table_command import CommandFailed, TableCommand
from fleetdrill.errors import BadInput
from fleetdrill.tables.files import NoRows
from fleetdrill.tables.options import Needs, TableOptions
from fleetdrill.tables.readings import Export, Member, Probe, read_export


@dataclass
class Snapshot:
    """One export. Times are UTC."""

    began_s: float
    ended_s: float
    # None if the store was empty.
    export: Export | None
    # Of the run's devices: their readings, and all their rows.
    readings: int = 0
    rows: int = 0
    # Of each row, if the store keeps no times of arrival.
    arrived_between_s: tuple[Floats, Floats] | None = None


@dataclass
class Exports:
    command: TableCommand
    # Holds the last export that could be read.
    path: Path
    needs: Needs
    options: TableOptions
    run_id: str
    devices: Collection[str]
    # Nothing was sent before then.
    from_s: float
    last: Snapshot | None = None
    # When the run's rows last changed in number.
    grew_at_s: float = 0.0
    has_printed: bool = False
    _counts: list[tuple[float, int]] = field(default_factory=list)
    # Each series' rows in order of their keys, and the bounds on their arrival.
    _seen: dict[Probe, tuple[NDArray[Any], Floats]] = field(default_factory=dict)

    def take(self, cancelled: Event) -> Snapshot:
        began_s, fresh = time.time(), self.path.with_stem(f"{self.path.stem}-new")
        try:
            self.command.print_to(fresh, self.run_id, cancelled)
            snapshot = Snapshot(began_s, time.time(), self._read(fresh))
            self.has_printed |= fresh.stat().st_size > 0
            fresh.replace(self.path)
        finally:
            fresh.unlink(missing_ok=True)
        if export := snapshot.export:
            export.input.name = self.path.name
            own = self._own(export)
            snapshot.readings = sum(len(member.rows) for member in own)
            snapshot.rows = sum(len(_all_rows(member)) for member in own)
            if export.received_s is None:
                snapshot.arrived_between_s = self._bounds(export, snapshot.ended_s)
        if snapshot.rows != (self.last.rows if self.last else 0):
            self.grew_at_s = snapshot.ended_s
        self._counts.append(((began_s + snapshot.ended_s) / 2, snapshot.readings))
        self.last = snapshot
        return snapshot

    def _read(self, path: Path) -> Export | None:
        try:
            return read_export(path, self.needs, self.options)
        except NoRows:
            return None
        except BadInput as error:
            why = str(error).replace(str(path), "it").replace(path.name, "it")
            raise CommandFailed(f"what {self.command.name} printed cannot be read", why) from None

    def _own(self, export: Export) -> list[Member]:
        return [member for member in export.members if member.probe.device in self.devices]

    def _bounds(self, export: Export, ended_s: float) -> tuple[Floats, Floats]:
        """A row came after the last export without it began, and before the first with it ended."""
        assert export.measured_s is not None
        of_a_new_row = np.array([[self.last.began_s if self.last else self.from_s], [ended_s]])
        bounds_s, seen = np.full((2, len(export.measured_s)), self.from_s), {}
        for member in self._own(export):
            rows = _all_rows(member)
            # A clock that was reset states the same time twice, so the value is part of the key.
            values = 0 if member.values is None else np.nan_to_num(member.values[rows])
            keys = export.measured_s[rows] + 1j * values
            own_s = of_a_new_row.repeat(len(rows), axis=1)
            earlier, earlier_s = self._seen.get(member.probe, (keys[:0], own_s))
            if len(earlier):
                at = earlier.searchsorted(keys).clip(max=len(earlier) - 1)
                own_s = np.where(earlier[at] == keys, earlier_s[:, at], own_s)
            order = keys.argsort()
            seen[member.probe] = keys[order], own_s[:, order]
            # With probes in columns, a row is whole when its last cell is.
            bounds_s[:, rows] = np.maximum(bounds_s[:, rows], own_s)
        self._seen = seen
        return bounds_s[0], bounds_s[1]

    def growth(self) -> tuple[Floats, Indices]:
        """Some moments, and how many of the run's readings the store held at each."""
        export = self.last.export if self.last else None
        if export and export.received_s is not None:
            arrived_s = [export.received_s[member.rows] for member in self._own(export)]
            at_s, counts = np.unique(np.concatenate([np.empty(0), *arrived_s]), return_counts=True)
            return at_s, counts.cumsum()
        at_s, stored = np.array(self._counts).reshape(-1, 2).T
        return at_s, stored.astype(np.intp)


def _all_rows(member: Member) -> Indices:
    return np.concatenate([member.rows, member.failed_rows, member.empty_rows]).astype(np.intp)
