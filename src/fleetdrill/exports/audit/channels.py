"""Which of a device's channels each series of an export is: by its name, or else by its values."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fleetdrill.checks.alignment_slots import nearest
from fleetdrill.checks.comparison import are_same
from fleetdrill.checks.evidence import Floats
from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.errors import BadInput
from fleetdrill.tables.quantities import is_same_unit
from fleetdrill.tables.readings import Member
from fleetdrill.tables.temperatures import parse_unit
from fleetdrill.wire.channels import CELSIUS, Channel

_ROWS_COMPARED = 500
_RUN_LENGTH = 4


def could_hold(channel: Channel, member: Member) -> bool:
    """A file's temperatures are read as °C, whatever their scale."""
    is_temperature = parse_unit(channel.unit) is not None
    if member.unit is None or member.unit == CELSIUS:
        return is_temperature or member.unit is None
    return is_same_unit(member.unit, channel.unit) or not (member.unit or is_temperature)


def pair_channels(
    truth: DeviceTruth, members: Sequence[Member], stated_s: Floats, tolerance: float
) -> tuple[dict[int, Member], list[Member]]:
    """The series of each channel number, and those that are left over."""
    names = [channel.name for channel in truth.channels]
    if len(names) > 1 and any(len(m.rows) and not m.probe.channel for m in members):
        raise BadInput(
            f"{truth.device} has {len(names)} probes, but the export has no channel "
            "column; name it with --column channel=NAME"
        )
    named = {names.index(m.probe.channel): m for m in members if m.probe.channel in names}
    rest = [member for member in members if member.probe.channel not in names]
    if rest and len(named) < len(names):
        # A backend that counts probes from 1 has a probe "1" that is not the device's.
        rest += [named.pop(number) for number in list(named) if names[number] == str(number)]
        open_channels = [number for number in range(len(names)) if number not in named]
        found = _by_values(truth, open_channels, rest, stated_s, tolerance)
        named |= {number: rest[at] for number, at in found.items()}
        rest = [member for at, member in enumerate(rest) if at not in found.values()]
    return named, rest


def _by_values(
    truth: DeviceTruth,
    channels: Sequence[int],
    members: Sequence[Member],
    stated_s: Floats,
    tolerance: float,
) -> dict[int, int]:
    """For each channel, the place of its series. The best likenesses are paired first."""
    times_s = np.concatenate([np.empty(0), *(boot.times_s for boot in truth.boots)])
    if not len(times_s):
        return {}
    true = np.concatenate([boot.values for boot in truth.boots])
    likeness = []
    for at, member in enumerate(members):
        if member.values is None or not len(member.rows):
            continue
        rows = member.rows[stated_s[member.rows].argsort(kind="stable")]
        some = rows[:: max(1, len(rows) // _ROWS_COMPARED)]
        then = true[nearest(times_s, stated_s[some])]
        shares = are_same(then, member.values[some, None], tolerance).mean(axis=0)
        distances = np.nan_to_num(np.abs(then - member.values[some, None])).mean(axis=0)
        is_clock_off = shares.max() < 0.95
        for number in channels:
            channel, share = truth.channels[number], shares[number]
            if is_clock_off:
                share += _share_of_runs(member.values[rows], true[:, number], channel.step)
            # A name can suggest a wrong unit, but only values can show a right one.
            if share > 0.5 or could_hold(channel, member):
                likeness.append((-share, distances[number], at, number))
    found: dict[int, int] = {}
    for _, _, at, number in sorted(likeness):
        if number not in found and at not in found.values():
            found[number] = at
    return found


def _share_of_runs(values: Floats, true: Floats, step: float) -> float:
    """How many short runs of these values the channel gave at any time."""
    if min(len(values), len(true)) < _RUN_LENGTH:
        return 0.0
    weights = 8191.0 ** np.arange(_RUN_LENGTH)
    own, given = (
        sliding_window_view(np.round(each / step), _RUN_LENGTH) @ weights for each in (values, true)
    )
    return float(np.isin(own, given).mean())
