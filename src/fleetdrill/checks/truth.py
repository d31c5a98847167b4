"""What the sensors really gave. It is kept raw, so no fault in the block codec can hide in it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from fleetdrill.errors import BadInput
from fleetdrill.wire.packing import Counts

FORMAT = 1
_SCHEMA = f"""
PRAGMA page_size = 65536;
PRAGMA user_version = {FORMAT};
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE devices (device TEXT, group_name TEXT, absences TEXT);
CREATE TABLE boots (
    device_row INTEGER, generation INTEGER, boot INTEGER, first_s REAL, period_s REAL,
    counts_per_degree INTEGER, died_in_ram_from INTEGER, probes INTEGER, counts BLOB
);
CREATE INDEX boots_by_device ON boots (device_row);
"""


class BootTruth(NamedTuple):
    generation: int
    boot: int
    first_s: float  # UTC
    period_s: float  # in true seconds
    counts_per_degree: int
    # Samples from this one on were only in RAM when power failed.
    died_in_ram_from: int
    counts: Counts  # sample, channel

    @property
    def times_s(self) -> NDArray[np.float64]:
        return self.first_s + np.arange(len(self.counts), dtype=float) * self.period_s

    @property
    def values(self) -> NDArray[np.float64]:
        return self.counts / self.counts_per_degree


class DeviceTruth(NamedTuple):
    device: str
    group: str
    # When it had no network or no power, in UTC.
    absences: list[tuple[float, float]]
    boots: list[BootTruth]


class TruthWriter:
    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path)
        self._db.executescript(_SCHEMA)

    def add(self, truth: DeviceTruth) -> None:
        fields = truth.device, truth.group, msgspec.json.encode(truth.absences).decode()
        row = self._db.execute("INSERT INTO devices VALUES (?, ?, ?)", fields).lastrowid
        self._db.executemany(
            "INSERT INTO boots VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [
                (row, *boot[:-1], boot.counts.shape[1], boot.counts.astype("<i2").tobytes())
                for boot in truth.boots
            ],
        )

    def close(self) -> None:
        self._db.commit()
        self._db.close()


def read_truth(path: Path, device: str | None = None) -> Iterator[DeviceTruth]:
    """Every device's truth in turn, or one device's."""
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as db:
            if db.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
                raise BadInput(f"{path} was written by a newer fleetdrill")
            devices = "SELECT rowid, * FROM devices WHERE ?1 IS NULL OR device = ?1"
            for row, name, group, absences in db.execute(devices, (device,)):
                boots = [
                    BootTruth._make((*fields, np.frombuffer(counts, "<i2").reshape(-1, probes)))
                    for _, *fields, probes, counts in db.execute(
                        "SELECT * FROM boots WHERE device_row = ? ORDER BY rowid", (row,)
                    )
                ]
                spans = msgspec.json.decode(absences, type=list[tuple[float, float]])
                yield DeviceTruth(name, group, spans, boots)
    except sqlite3.Error as error:
        raise BadInput(f"cannot read {path}: {error}") from None
