"""Where the series of a record come from."""

from collections.abc import Iterable
from pathlib import Path

from fleetdrill.drills.exports.readings import read_export
from fleetdrill.drills.exports.records.record import Series
from fleetdrill.drills.exports.sampling import refuse_clock_change
from fleetdrill.drills.exports.table.layout import Needs
from fleetdrill.drills.exports.table.options import TableOptions
from fleetdrill.drills.exports.table.reader import Input, reading
from fleetdrill.drills.exports.table.zones import parse_zone
from fleetdrill.errors import BadInput

_NEEDS = Needs(required=("value",), optional=("time", "device", "channel", "unit", "recomputed"))


def series_in_file(path: Path, options: TableOptions) -> tuple[Input, Iterable[Series]]:
    export = read_export(path, _NEEDS, options)
    zone = parse_zone(options.timezone) if options.timezone else export.zone
    found = []
    with reading(path):
        for probe, rows, celsius in export.members:
            if celsius is None:
                export.input.notes.append(f"{probe} has no temperatures")
                continue
            seconds = None if export.measured_s is None else export.measured_s[rows]
            if seconds is not None and zone is None:
                refuse_clock_change(seconds)
            recomputed = None if export.recomputed is None else export.recomputed[rows]
            found.append(Series(str(probe), seconds, celsius[rows], recomputed, zone))
        if not found:
            raise BadInput("holds no temperatures")
    if export.measured_s is None:
        export.input.notes.append("found no times, so no days; name them with --column time=NAME")
    elif zone is None:
        export.input.notes.append("the times name no zone and are shown as written; see --timezone")
    return export.input, found
