"""An export as readings grouped into series, whether its probes are in rows or in columns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fleetdrill.errors import BadInput
from fleetdrill.inputs import Input
from fleetdrill.tables.columns import Floats, Indexes
from fleetdrill.tables.layout import Needs
from fleetdrill.tables.options import TableOptions
from fleetdrill.tables.reader import DataFile, reading
from fleetdrill.tables.values import ValueColumn, no_rows
from fleetdrill.tables.zones import ZONE_ADVICE


class Probe(NamedTuple):
    device: str
    channel: str

    def __str__(self) -> str:
        return "/".join(filter(None, self))


@dataclass(frozen=True)
class Member:
    """One series. Rows index the export's arrays, and are in the file's order."""

    probe: Probe
    rows: Indexes  # those that hold a reading
    values: Floats | None  # by row of the whole export; None if it has no column of values
    # "C" for a temperature, "" for another quantity with no unit, None if the file does not say
    unit: str | None = None
    failed_rows: Indexes = field(default_factory=no_rows)  # those that hold an error code
    empty_rows: Indexes = field(default_factory=no_rows)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.probe, self.rows, self.values))


@dataclass
class Export:
    """Arrays with an entry for each row, None where the file has no such column."""

    input: Input
    members: list[Member]
    zone: tzinfo | None  # None: the times are a wall clock's, in an unknown zone
    measured_s: Floats | None
    received_s: Floats | None
    sequence: Floats | None
    run: Indexes | None  # one code for each generation and boot
    error_s: Floats | None
    row_word: str
    row_numbers: Indexes


def read_export(path: Path, needs: Needs, options: TableOptions) -> Export:
    with reading(path):
        table = DataFile(path, needs, options)

        def has(role: str) -> bool:
            return role in needs.required or table.has(role)

        series, probes = _series(table, [role for role in ("device", "channel") if has(role)])
        measured_s, zone = table.times("time", series) if has("time") else (None, None)
        received_s, received_zone = table.times("received") if has("received") else (None, zone)
        if (zone is None) != (received_zone is None):
            raise BadInput(f"one column of times has a zone and the other has none; {ZONE_ADVICE}")
        run_roles = [role for role in ("generation", "boot") if has(role)]
        members = _members(table, series, probes, measured_s, needs, options)
        return Export(
            table.input,
            sorted(members, key=lambda member: member.probe),
            zone,
            measured_s,
            received_s,
            table.numbers("sequence", whole=True) if has("sequence") else None,
            _combined(table, run_roles)[0] if run_roles else None,
            table.numbers("error") if has("error") else None,
            table.layout.sheet.row_word,
            table.row_numbers().astype(np.int32),
        )


def _combined(table: DataFile, roles: list[str]) -> tuple[Indexes, list[dict[str, str]]]:
    """A code for each row's combination of labels, and the labels of each code."""
    codes: Indexes = np.zeros(table.input.rows, np.int32)
    combinations: list[dict[str, str]] = [{}]
    for role in roles:
        label_codes, texts = table.labels(role)
        pairs = codes.astype(np.int64) * len(texts) + label_codes
        used = np.unique(pairs)
        codes = np.searchsorted(used, pairs).astype(np.int32)
        combinations = [
            {**combinations[pair // len(texts)], role: texts[pair % len(texts)]} for pair in used
        ]
    return codes, combinations


def _series(table: DataFile, roles: list[str]) -> tuple[Indexes, list[Probe]]:
    codes, labels = _combined(table, roles)
    probes = [Probe(label.get("device", ""), label.get("channel", "")) for label in labels]
    spellings: dict[str, Probe] = {}
    for probe in probes:
        if (other := spellings.setdefault(str(probe).casefold(), probe)) != probe:
            table.input.notes.append(f"{other} and {probe} differ in letter case and stay apart")
    return codes, probes


def _members(
    table: DataFile,
    series: Indexes,
    probes: list[Probe],
    measured_s: Floats | None,
    needs: Needs,
    options: TableOptions,
) -> Iterator[Member]:
    order = np.argsort(series, kind="stable").astype(np.int32)
    rows_of = dict(zip(probes, np.split(order, np.cumsum(np.bincount(series))[:-1]), strict=True))
    indexes = table.layout.roles.get("value", ())
    if not indexes:
        yield from (Member(probe, rows, None) for probe, rows in rows_of.items())
        return
    names = [table.layout.header[index] for index in indexes]
    channels = {probe.channel for probe in probes}
    unseen = dict(rows_of)
    for position, (index, name) in enumerate(zip(indexes, names, strict=True)):
        column = ValueColumn(table, index, measured_s, channels, "value" in needs.required, options)
        title = f"{name} #{position + 1}" if names.count(name) > 1 else name
        for probe, rows in rows_of.items():
            is_named_by_column = len(indexes) > 1 or not str(probe)
            channel = f"{probe.channel} {title}".strip() if is_named_by_column else probe.channel
            parts = column.parts(probe.channel or probe.device, bool(probe.channel), rows)
            for part in parts:
                if part.rows.size or part.failed_rows.size:
                    unseen.pop(probe, None)
                    own = f"{channel} ({part.unit})".strip() if part is not parts[0] else channel
                    yield Member(Probe(probe.device, own), part.rows, column.values, *part[1:])
            if not parts:
                unseen.pop(probe, None)
        column.report()
    for probe, rows in unseen.items():
        yield Member(probe, no_rows(), column.values, empty_rows=rows)
