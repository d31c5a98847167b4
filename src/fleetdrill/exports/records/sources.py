"""Where the series of a record come from."""

from collections.abc import Iterable, Iterator
from datetime import UTC
from pathlib import Path

import numpy as np

from fleetdrill.backend.readings import device_history
from fleetdrill.backend.store import Store
from fleetdrill.checks.run_folder import RunFolder, stored_fleet
from fleetdrill.errors import BadInput
from fleetdrill.exports.records.record import Rules, Series
from fleetdrill.inputs import Input
from fleetdrill.settings import suggestion
from fleetdrill.tables.options import Needs, TableOptions
from fleetdrill.tables.reader import reading
from fleetdrill.tables.readings import read_export
from fleetdrill.tables.sampling import refuse_clock_change
from fleetdrill.tables.zones import parse_zone

_NEEDS = Needs(required=("value",), optional=("time", "device", "channel", "unit"))
# A device's own stamp was replaced if it lies outside the stored time's bound, or this far off.
_MOST_KEPT_ERROR_S = 60.0


def scope_of(
    source: str, group: str | None, low: float | None, high: float | None
) -> tuple[float, float, set[str] | None]:
    """The limits, and which devices to show. Only a run knows limits of its own."""
    limits, devices = {(Rules.low_celsius, Rules.high_celsius)}, None
    if Path(source).is_dir():
        run = RunFolder(Path(source))
        scenario = run.result().scenario
        groups = {each["name"]: each for each in scenario["groups"]} or {"fleet": scenario["fleet"]}
        if group is not None:
            if group not in groups:
                raise BadInput(f"there is no group {group!r}; {suggestion(group, list(groups))}")
            groups = {group: groups[group]}
            devices = {each.device for each in run.details().devices if each.group == group}
        limits = {(each["low"], each["high"]) for each in groups.values()}
    elif group is not None:
        raise BadInput("--group needs a run's folder")
    limits = {
        (own_low if low is None else low, own_high if high is None else high)
        for own_low, own_high in limits
    }
    if len(limits) > 1:
        raise BadInput("the run's groups have different limits; choose one with --group")
    return *limits.pop(), devices


def series_in(
    source: str, options: TableOptions, fleet: str | None = None, devices: set[str] | None = None
) -> tuple[Input, Iterable[Series]]:
    """The series of a file, a run's folder or a store's URL."""
    if "://" not in source and not Path(source).is_dir():
        return _in_file(Path(source), options)
    store = stored_fleet(source, fleet)
    # Named by its fleet, because a URL may hold a password.
    return Input(f"fleet {store.fleet}", None), _in_store(store, options, devices)


def _in_store(store: Store, options: TableOptions, devices: set[str] | None) -> Iterator[Series]:
    zone = parse_zone(options.timezone) if options.timezone else UTC
    for device in store.devices() if devices is None else sorted(devices):
        if not (boots := device_history(store.ledgers(device), store.settings).boots):
            continue
        channels, celsius, times_s, errors_s, walls_s = (
            np.concatenate([getattr(boot, field) for boot in boots])
            for field in ("channel", "values", "time_s", "error_s", "wall_s")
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
        for member in export.members:
            probe, rows, celsius = member.probe, member.rows, member.values
            if celsius is None or not rows.size or member.unit not in (None, "C"):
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
