"""Where the series of a record come from, and the limits that hold for each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from fleetdrill.backend.readings import device_history
from fleetdrill.backend.store import Store
from fleetdrill.checks.run_folder import RunFolder, stored_fleet
from fleetdrill.errors import BadInput
from fleetdrill.exports.records.record import Series
from fleetdrill.inputs import Input
from fleetdrill.settings import suggestion
from fleetdrill.tables.arrays import Flags, Floats
from fleetdrill.tables.options import Needs, TableOptions
from fleetdrill.tables.reader import reading
from fleetdrill.tables.readings import read_export
from fleetdrill.tables.sampling import refuse_clock_change
from fleetdrill.tables.zones import parse_zone
from fleetdrill.wire.channels import CELSIUS, Channel, are_named

_NEEDS = Needs(
    required=("value",), optional=("time", "device", "channel", "unit"), counts_doubles=False
)
_FRIDGE_CELSIUS = (2.0, 8.0)
# A device's own stamp was replaced if it lies outside the stored time's bound, or this far off.
_MOST_KEPT_ERROR_S = 60.0


@dataclass(frozen=True)
class Scope:
    """What the user and a run say of the series. The user's limits overrule the others."""

    given_low: float | None = None
    given_high: float | None = None
    usual_celsius: tuple[float, float] = _FRIDGE_CELSIUS
    devices: set[str] | None = None
    channels: Mapping[str, Sequence[Channel]] = field(default_factory=dict)  # by device

    @property
    def celsius(self) -> tuple[float, float]:
        low, high = self.usual_celsius
        return (
            low if self.given_low is None else self.given_low,
            high if self.given_high is None else self.given_high,
        )

    def probe(self, name: str) -> Channel:
        """A temperature that has no limits of its own."""
        return Channel(name, low=self.usual_celsius[0], high=self.usual_celsius[1])

    def limited(self, channel: Channel, has_temperatures: bool = True) -> Channel:
        """The user's limits are for temperatures, unless the source has none."""
        if channel.unit != CELSIUS and has_temperatures:
            return channel
        low = channel.low if self.given_low is None else self.given_low
        high = channel.high if self.given_high is None else self.given_high
        if low is not None and high is not None and low > high:
            raise BadInput(f"--low ({low:g}) must not be above --high ({high:g})")
        return replace(channel, low=low, high=high)


def scope_of(source: str, group: str | None, low: float | None, high: float | None) -> Scope:
    if not Path(source).is_dir():
        if group is not None:
            raise BadInput("--group needs a run's folder")
        return Scope(low, high)
    run = RunFolder(Path(source))
    result = run.drill()
    scenario = result.scenario
    groups = {each["name"]: each for each in scenario["groups"]} or {"fleet": scenario["fleet"]}
    if group is not None:
        if group not in groups:
            raise BadInput(f"there is no group {group!r}; {suggestion(group, list(groups))}")
        groups = {group: groups[group]}
    group_of = {each.device: each.group for each in run.details().devices if each.group in groups}
    named = {name: own for name, own in result.channels.items() if are_named(own)}
    limits = {
        Scope(low, high, (each["low"], each["high"])).celsius
        for name, each in groups.items()
        if name not in named
    }
    if len(limits) > 1:
        raise BadInput("the run's groups have different limits; choose one with --group")
    return Scope(
        low,
        high,
        limits.pop() if limits else _FRIDGE_CELSIUS,
        None if group is None else set(group_of),
        {device: named[name] for device, name in group_of.items() if name in named},
    )


def series_in(
    source: str, options: TableOptions, fleet: str | None, scope: Scope
) -> tuple[Input, Iterable[Series]]:
    """The series of a file, a run's folder or a store's URL."""
    if "://" not in source and not Path(source).is_dir():
        return _in_file(Path(source), options, scope)
    store = stored_fleet(source, fleet)
    # Named by its fleet, because a URL may hold a password.
    return Input(f"fleet {store.fleet}", None), _in_store(store, options, scope)


def _in_store(store: Store, options: TableOptions, scope: Scope) -> Iterator[Series]:
    zone = parse_zone(options.timezone) if options.timezone else UTC
    devices = store.devices() if scope.devices is None else sorted(scope.devices)
    named = {**store.named_channels(), **scope.channels}
    has_temperatures = any(
        device not in named or any(each.unit == CELSIUS for each in named[device])
        for device in devices
    )
    for device in devices:
        parts: dict[int, list[tuple[Floats, Floats, Flags]]] = {}
        for boot in device_history(store.ledgers(device), store.settings).samples:
            off_s = np.abs(boot.time_s - boot.wall_s)
            recomputed = off_s > np.minimum(boot.error_s, _MOST_KEPT_ERROR_S)
            for first in np.flatnonzero(np.bincount(boot.first_channel)).tolist():
                own = boot.first_channel == first
                times_s, flags = boot.time_s[own], recomputed[own]
                for number, values in enumerate(boot.values.T, first):
                    parts.setdefault(number, []).append((times_s, values[own], flags))
        channels = named.get(device, ())
        for number in sorted(parts):
            channel = channels[number] if number < len(channels) else scope.probe(str(number))
            channel = replace(channel, name=f"{device}/{channel.name}")
            times_s, values, flags = map(np.concatenate, zip(*parts[number], strict=True))
            yield Series(scope.limited(channel, has_temperatures), times_s, values, flags, zone)


def _in_file(path: Path, options: TableOptions, scope: Scope) -> tuple[Input, Iterable[Series]]:
    export = read_export(path, _NEEDS, options)
    zone = parse_zone(options.timezone) if options.timezone else export.zone
    notes = export.input.notes
    members = [each for each in export.members if each.rows.size or each.failed_rows.size]
    has_temperatures = any(member.unit in (None, CELSIUS) for member in members)
    found = []
    with reading(path):
        if not any(member.rows.size for member in members):
            raise BadInput("holds no readings")
        for member in members:
            assert member.values is not None
            rows = np.append(member.rows, member.failed_rows)
            values = member.values[rows]
            values[member.rows.size :] = np.nan
            seconds = None if export.measured_s is None else export.measured_s[rows]
            if seconds is not None and zone is None:
                refuse_clock_change(seconds[: member.rows.size])
            name = str(member.probe)
            channel = (
                scope.probe(name)
                if member.unit in (None, CELSIUS)
                else Channel(name, member.unit or "")
            )
            found.append(
                Series(scope.limited(channel, has_temperatures), seconds, values, zone=zone)
            )
    notes += [f"{m.probe} has no readings" for m in export.members if not m.rows.size]
    if unstated := [member for member in members if member.unit is None]:
        others = f" and {len(unstated) - 1:,} more" * (len(unstated) > 1)
        notes.append(f"no unit is given for {unstated[0].probe}{others}, so it is °C; see --unit")
    if export.measured_s is None:
        notes.append("found no times, so no days; name them with --column time=NAME")
    elif zone is None:
        notes.append("the times name no zone and are shown as written; see --timezone")
    return export.input, found
