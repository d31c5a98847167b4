"""An export as readings grouped into series, whether its probes are in rows or in columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fleetdrill.errors import BadInput
from fleetdrill.inputs import Input
from fleetdrill.tables.columns import Floats, Indexes
from fleetdrill.tables.layout import Needs
from fleetdrill.tables.options import TableOptions
from fleetdrill.tables.reader import DataFile, reading
from fleetdrill.tables.zones import ZONE_ADVICE


class Probe(NamedTuple):
    device: str
    channel: str

    def __str__(self) -> str:
        return "/".join(filter(None, self))


class Member(NamedTuple):
    probe: Probe
    rows: Indexes  # in the file's order; none if the probe's rows hold no value
    values: Floats | None  # by row of the whole export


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
    """Values are read as temperatures only if `needs` requires them."""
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
        return Export(
            table.input,
            sorted(_members(table, series, probes, "value" in needs.required), key=lambda m: m[0]),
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
    table: DataFile, series: Indexes, probes: list[Probe], as_celsius: bool
) -> Iterator[Member]:
    order = np.argsort(series, kind="stable").astype(np.int32)
    rows_of = np.split(order, np.cumsum(np.bincount(series))[:-1])
    indexes = table.layout.roles.get("value", ())
    if not indexes:
        yield from (Member(probe, rows, None) for probe, rows in zip(probes, rows_of, strict=True))
        return
    names = [table.layout.header[index] for index in indexes]
    seen = set()
    for position, (index, name) in enumerate(zip(indexes, names, strict=True)):
        celsius = table.celsius(index) if as_celsius else None
        has_value = table.has_value(index) if celsius is None else ~np.isnan(celsius)
        table.note_skipped(~has_value, f"no {'temperature' if as_celsius else 'value'} in {name!r}")
        column = f"{name} #{position + 1}" if names.count(name) > 1 else name
        for probe, rows in zip(probes, rows_of, strict=True):
            if (with_value := rows[has_value[rows]]).size:
                seen.add(probe)
                is_named_by_column = len(indexes) > 1 or not str(probe)
                channel = (
                    f"{probe.channel} {column}".strip() if is_named_by_column else probe.channel
                )
                yield Member(Probe(probe.device, channel), with_value, celsius)
    yield from (Member(probe, order[:0], None) for probe in probes if probe not in seen)
