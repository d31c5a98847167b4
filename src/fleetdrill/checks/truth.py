"""What the sensors really gave. It is kept raw, so no fault in the block codec can hide in it."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from fleetdrill.checks.evidence import Evidence, Fact, Floats, Rows, Series, Span
from fleetdrill.errors import BadInput
from fleetdrill.units import parse_duration
from fleetdrill.wire.channels import Channel, Step, numbered_probes, values_of
from fleetdrill.wire.excursions import Limits
from fleetdrill.wire.notes import IN_RAM, Note

FORMAT = 2

_SCHEMA = f"""
PRAGMA page_size = 65536;
PRAGMA user_version = {FORMAT};
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE devices (device TEXT, facts TEXT, counts BLOB);
"""


class BootTruth(Struct):
    # What the firmware calls this boot.
    generation: int
    boot: int
    first_s: float  # UTC
    period_s: float  # in true seconds
    nominal_period_s: float
    steps: tuple[Step, ...]
    counts: Any  # by sample and channel; in the file's JSON, the number of samples
    ends_in_power_cut: bool = False
    ends_in_write: bool = False
    notes: Sequence[Note] = ()

    @property
    def times_s(self) -> Floats:
        return self.first_s + np.arange(len(self.counts), dtype=float) * self.period_s

    @property
    def values(self) -> Floats:
        return values_of(self.counts, self.steps)


class DeviceTruth(Struct):
    """Times are UTC, and mean what they do in `Evidence`."""

    device: str
    group: str
    absences: list[Span]
    boots: list[BootTruth]
    channels: tuple[Channel, ...]
    alarm_after_s: float = 0.0
    interruptions: Sequence[Span] = ()
    erased: Sequence[Span] = ()
    # Set if the sensors went on past the end: what they took after it is not judged.
    cut_off_s: float | None = None

    @property
    def limits(self) -> Limits:
        return Limits(-np.inf, np.inf, self.alarm_after_s, self.channels)

    def evidence(self, rows: Sequence[Rows], known: Fact, **more: Any) -> Evidence:
        """The evidence of a receiver that holds these rows of each boot."""
        names = [channel.name for channel in self.channels]
        labels = [n if name == str(n) else name for n, name in enumerate(names)]
        series = [
            Series(
                labels, boot.nominal_period_s, boot.times_s, boot.values, of_boot,
                boot.ends_in_power_cut, boot.ends_in_write, boot.notes,
            )
            for boot, of_boot in zip(self.boots, rows, strict=True)
        ]  # fmt: skip
        return Evidence(
            self.device, known | Fact.TRUTH, series, self.absences, self.group,
            self.interruptions, self.erased, limits=self.limits, **more,
        )  # fmt: skip


class TruthWriter:
    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path)
        self._db.executescript(_SCHEMA)

    def add(self, truth: DeviceTruth) -> None:
        boots = [replace(boot, counts=len(boot.counts)) for boot in truth.boots]
        facts = msgspec.json.encode(replace(truth, boots=boots)).decode()
        counts = b"".join([boot.counts.astype("<i2").tobytes() for boot in truth.boots])
        self._db.execute("INSERT INTO devices VALUES (?, ?, ?)", (truth.device, facts, counts))

    def close(self) -> None:
        self._db.commit()
        self._db.close()


def read_truth(
    path: Path, group_settings: Callable[[str], dict[str, Any]], device: str | None = None
) -> Iterator[DeviceTruth]:
    """Every device's truth in turn, or one device's."""
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise BadInput(f"{path} was written by a newer fleetdrill")
            devices = "SELECT rowid, * FROM devices WHERE ?1 IS NULL OR device = ?1"
            for row in db.execute(devices, (device,)):
                yield _of_version_1(db, row, group_settings) if version == 1 else _of_row(*row[2:])
    except (sqlite3.Error, msgspec.DecodeError) as error:
        raise BadInput(f"cannot read {path}: {error}") from None


def _of_row(facts: str, data: bytes) -> DeviceTruth:
    truth = msgspec.json.decode(facts, type=DeviceTruth)
    counts, first = np.frombuffer(data, "<i2").reshape(-1, len(truth.channels)), 0
    for boot in truth.boots:
        boot.counts, first = counts[first : first + boot.counts], first + boot.counts
    return truth


def _of_version_1(
    db: sqlite3.Connection, row: Sequence[Any], group_settings: Callable[[str], dict[str, Any]]
) -> DeviceTruth:
    """It kept boots in a table of their own, and left limits and periods to the scenario."""
    key, device, group, absences = row
    settings, boots, step = group_settings(group), [], 1.0
    nominal_s = parse_duration(settings["sample_every"])
    for _, generation, boot, first_s, period_s, scale, in_ram_from, probes, data in db.execute(
        "SELECT * FROM boots WHERE device_row = ? ORDER BY rowid", (key,)
    ):
        counts, step = np.frombuffer(data, "<i2").reshape(-1, probes), 1 / scale
        truth = BootTruth(
            generation, boot, first_s, period_s, nominal_s, ((1, scale),) * probes, counts
        )
        if in_ram_from < len(counts):
            truth.ends_in_power_cut = True
            truth.notes = [Note(in_ram_from * probes, counts.size, IN_RAM)]
        boots.append(truth)
    channels = numbered_probes(settings["probes"], settings["low"], settings["high"], step)
    spans = msgspec.json.decode(absences, type=list[Span])
    return DeviceTruth(
        device, group, spans, boots, channels, parse_duration(settings["alarm_after"])
    )
