"""Where the series of a record come from."""

from collections.abc import Iterable, Iterator
from datetime import UTC
from pathlib import Path

import numpy as np

from fleetdrill.backend.readings import device_history
from fleetdrill.backend.store import Store
from fleetdrill.drills.exports.readings import read_export
from fleetdrill.drills.exports.records.record import Series
from fleetdrill.drills.exports.sampling import refuse_clock_change
from fleetdrill.drills.exports.table.layout import Needs
from fleetdrill.drills.exports.table.options import TableOptions
from fleetdrill.drills.exports.table.reader import Input, reading
from fleetdrill.drills.exports.table.zones import parse_zone
from fleetdrill.drills.run_folder import stored_fleet
from fleetdrill.errors import BadInput

_NEEDS = Needs(required=("value",), optional=("time", "device", "channel", "unit"))
# A device's own stamp was replaced if it lies outside the stored time's bound, or this far off.
_MOST_KEPT_ERROR_S = 60.0


def series_in(
    source: str, options: TableOptions, fleet: str | None = None
) -> tuple[Input, Iterable[Series]]:
    """The series of a file, a run's folder or a store's URL."""
    if "://" not in source and not Path(source).is_dir():
        return _in_file(Path(source), options)
    store = stored_fleet(source, fleet)
    # Named by its fleet, because a URL may hold a password.
    return Input(f"fleet {store.fleet}", None), _in_store(store, options)


def _in_store(store: Store, options: TableOptions) -> Iterator[Series]:
    zone = parse_zone(options.timezone) if options.timezone else UTC
    for device in store.devices():
        if not (boots := device_history(store.ledgers(device), store.settings).boots):
            continue
        channels, celsius, times_s, errors_s, walls_s = (
            np.concatenate([getattr(boot, field) for boot in boots])
            for field in ("channel", "celsius", "time_s", "error_s", "wall_s")
        )
        recomputed = np.abs(times_s - walls_s) > np.minimum(errors_s, _MOST_KEPT_ERROR_S)
        for channel in np.unique(channels):
            own = channels == channel
            yield Series(f"{device}/{channel}", times_s[own], celsius[own], recomputed[own], zone)


def _in_file(path: Path, options: TableOptions) -> tuple[Input, Iterable[Series]]:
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
            found.append(Series(str(probe), seconds, celsius[rows], zone=zone))
        if not found:
            raise BadInput("holds no temperatures")
    if export.measured_s is None:
        export.input.notes.append("found no times, so no days; name them with --column time=NAME")
    elif zone is None:
        export.input.notes.append("the times name no zone and are shown as written; see --timezone")
    return export.input, found
