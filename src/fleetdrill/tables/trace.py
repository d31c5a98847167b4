"""A logger's export as a trace that a simulated probe replays."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fleetdrill.errors import BadInput
from fleetdrill.inputs import Input
from fleetdrill.tables.arrays import Floats
from fleetdrill.tables.options import Needs, TableOptions
from fleetdrill.tables.quantities import UNNAMED_UNIT, is_same_unit
from fleetdrill.tables.reader import reading
from fleetdrill.tables.readings import read_export
from fleetdrill.tables.sampling import refuse_clock_change
from fleetdrill.wire.channels import CELSIUS

_NEEDS = Needs(required=("value",), optional=("time", "device", "channel", "unit"))


@dataclass(frozen=True)
class Trace:
    seconds: Floats | None  # ascending from 0; None if the file has no times
    values: Floats
    input: Input  # the rows that were skipped, and notes for the user


def read_trace(path: Path, options: TableOptions | None = None, unit: str = CELSIUS) -> Trace:
    """The file's first series, by name, in this unit; failing that, the first that states none."""
    export = read_export(
        path, replace(_NEEDS, every_quantity=unit != CELSIUS), options or TableOptions()
    )
    with_readings = [member for member in export.members if member.rows.size]
    members = [each for each in with_readings if is_same_unit(each.unit, unit)]
    for unstated in (None,) if unit == CELSIUS else (UNNAMED_UNIT, None):
        members = members or [each for each in with_readings if each.unit == unstated]
    with reading(path):
        if not members:
            raise BadInput(
                f"holds no {'temperatures' if unit == CELSIUS else f'values in {unit!r}'}"
            )
        probe, rows, values = members[0].probe, members[0].rows, members[0].values
        assert values is not None
        if len(members) > 1:
            export.input.notes.append(f"replaying {probe}, the first of {len(members)} series")
        if export.measured_s is None:
            return Trace(None, values[rows], export.input)
        if export.zone is None:
            refuse_clock_change(export.measured_s[rows])
    rows = rows[np.argsort(export.measured_s[rows], kind="stable")]
    seconds = np.round(export.measured_s[rows] - export.measured_s[rows[0]], 6)
    return Trace(seconds, values[rows], export.input)
