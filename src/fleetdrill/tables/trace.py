"""A logger's export as a trace that a simulated probe replays."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fleetdrill.errors import BadInput
from fleetdrill.inputs import Input
from fleetdrill.tables.columns import Floats
from fleetdrill.tables.layout import Needs
from fleetdrill.tables.options import TableOptions
from fleetdrill.tables.reader import reading
from fleetdrill.tables.readings import read_export
from fleetdrill.tables.sampling import refuse_clock_change

_NEEDS = Needs(required=("value",), optional=("time", "device", "channel", "unit"))


@dataclass(frozen=True)
class Trace:
    seconds: Floats | None  # ascending from 0; None if the file has no times
    values: Floats
    input: Input  # the rows that were skipped, and notes for the user


def read_trace(path: Path, options: TableOptions | None = None) -> Trace:
    """The file's first series, by name."""
    export = read_export(path, _NEEDS, options or TableOptions())
    members = [member for member in export.members if member.values is not None]
    with reading(path):
        if not members:
            raise BadInput("holds no temperatures")
        probe, rows, values = members[0]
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
