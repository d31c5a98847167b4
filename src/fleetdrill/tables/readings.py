"""An export as readings grouped into series, whether its probes are in rows or in columns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path

import numpy as np

from fleetdrill.errors import BadInput
from fleetdrill.inputs import Input
from fleetdrill.tables.arrays import Floats, Indexes
from fleetdrill.tables.options import Needs, TableOptions
from fleetdrill.tables.reader import DataFile, reading
from fleetdrill.tables.sequences import why_no_sample_number
from fleetdrill.tables.series import Probe as Probe
from fleetdrill.tables.series import find_series, grouped_by
from fleetdrill.tables.values import ValueColumn, no_rows
from fleetdrill.tables.zones import ZONE_ADVICE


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
    """`path` may be `-`, for standard input."""
    with reading(path):
        table = DataFile(path, needs, options)

        def has(role: str) -> bool:
            return role in needs.required or table.has(role)

        series, probes = find_series(table, [role for role in ("device", "channel") if has(role)])
        rows_of = dict(zip(probes, series.rows(), strict=True))
        measured_s, zone = table.times("time", series.codes) if has("time") else (None, None)
        received_s, received_zone = table.times("received") if has("received") else (None, zone)
        if (zone is None) != (received_zone is None):
            raise BadInput(f"one column of times has a zone and the other has none; {ZONE_ADVICE}")
        members = list(_members(table, rows_of, measured_s, needs, options))
        silent = table.devices_without_time - {probe.device for probe in probes}
        members += [Member(Probe(device, ""), no_rows(), None) for device in silent]
        run_roles = [role for role in ("generation", "boot") if has(role)]
        return Export(
            table.input,
            sorted(members, key=lambda member: member.probe),
            zone,
            measured_s,
            received_s,
            _sequence(table, rows_of, measured_s, received_s, options) if has("sequence") else None,
            grouped_by(table, run_roles).codes.astype(np.int32) if run_roles else None,
            table.numbers("error") if has("error") else None,
            table.layout.sheet.row_word,
            table.row_numbers,
        )


def _sequence(
    table: DataFile,
    rows_of: Mapping[Probe, Indexes],
    measured_s: Floats | None,
    received_s: Floats | None,
    options: TableOptions,
) -> Floats | None:
    if "sequence" in options.columns or measured_s is None:
        return table.numbers("sequence", whole=True)
    name = table.name("sequence")
    try:
        numbers = table.numbers("sequence", whole=True)
    except BadInput as error:
        note = f"{name!r} is not used as a sample number; {error}"
    else:
        if not (reason := why_no_sample_number(numbers, rows_of, measured_s, received_s)):
            return numbers
        note = f"{name!r} is not used, because {reason}; to use it, add --column sequence=NAME"
    table.input.notes.append(note)
    table.input.unused_columns += table.input.columns.pop("sequence")
    return None


def _members(
    table: DataFile,
    rows_of: Mapping[Probe, Indexes],
    measured_s: Floats | None,
    needs: Needs,
    options: TableOptions,
) -> Iterator[Member]:
    indexes = table.layout.roles.get("value", ())
    if not indexes:
        yield from (Member(probe, rows, None) for probe, rows in rows_of.items())
        return
    names = [table.layout.header[index] for index in indexes]
    unseen = dict(rows_of)
    for position, (index, name) in enumerate(zip(indexes, names, strict=True)):
        column = ValueColumn(table, index, measured_s, rows_of, "value" in needs.required, options)
        title = f"{name} #{position + 1}" if names.count(name) > 1 else name
        for probe, rows in rows_of.items():
            is_named_by_column = len(indexes) > 1 or not str(probe)
            channel = f"{probe.channel} {title}".strip() if is_named_by_column else probe.channel
            parts = column.parts(probe, rows)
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
