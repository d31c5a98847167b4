"""The alarms that a backend raised, each traced to the reading behind it."""

from collections.abc import Mapping, Sequence
from math import inf
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fleetdrill.checks.evidence import Alarm, Evidence, Floats
from fleetdrill.exports.side_tables import side_table
from fleetdrill.inputs import Input
from fleetdrill.tables.files import NoRows
from fleetdrill.tables.options import Needs, TableOptions
from fleetdrill.tables.reader import reading

_NEEDS = Needs(required=("device", "raised"), optional=("channel", "time"))
# An alarm's time may be cut to whole seconds.
_ROUNDING_S = 1.0


class Raised(NamedTuple):
    raised_s: float
    channel: str  # as the export calls it; empty if the table does not say
    stated_s: float | None  # the time of the reading behind it


class Alarms(NamedTuple):
    input: Input
    by_device: Mapping[str, Sequence[Raised]]


def read_alarms(path: Path, options: TableOptions) -> Alarms:
    """A table with no rows is a backend that raised no alarm."""
    try:
        with reading(path):
            table = side_table(path, _NEEDS, options)
            codes, devices = table.labels("device")
            channels: Sequence[str] = [""] * len(codes)
            if table.has("channel"):
                channel_codes, names = table.labels("channel", may_be_empty=True)
                channels = [names[code] for code in channel_codes]
            stated_s = table.times("time")[0].tolist() if table.has("time") else [None] * len(codes)
            raised_s, zone = table.times("raised")
    except NoRows:
        return Alarms(Input(path.name, None, notes=["it has no rows, so no alarm was raised"]), {})
    if zone is None:
        table.input.notes.append("the times name no zone and are read as UTC; see --timezone")
    by_device: dict[str, list[Raised]] = {}
    for code, raised in zip(codes, map(Raised, raised_s.tolist(), channels, stated_s), strict=True):
        by_device.setdefault(devices[code], []).append(raised)
    return Alarms(table.input, by_device)


def pages_of(
    alarms: Sequence[Raised],
    evidence: Evidence,
    number_of: Mapping[str, int],
    fresh_within_s: float,
) -> list[Alarm]:
    """An alarm that names no channel stands for each that had just been out of range."""
    if not alarms or not evidence.series or not evidence.limits:
        return [Alarm(0, -inf, alarm.raised_s) for alarm in alarms]
    taken_s = np.concatenate([series.taken_s for series in evidence.series])
    true = [series.true_values for series in evidence.series if series.true_values is not None]
    out_s = [taken_s[is_out] for is_out in evidence.limits.outside(np.concatenate(true)).T]
    stated_s, true_s = _clock_of(evidence)
    pages = []
    for alarm in alarms:
        until_s = alarm.raised_s + _ROUNDING_S
        if alarm.stated_s is not None:
            at = np.abs(stated_s - alarm.stated_s).argmin() if len(stated_s) else None
            until_s = (
                alarm.stated_s + (0 if at is None else true_s[at] - stated_s[at]) + _ROUNDING_S
            )
        channels = [number_of[alarm.channel]] if alarm.channel in number_of else range(len(out_s))
        behind = sorted(((_latest_s(out_s[n], until_s), n) for n in channels), reverse=True)
        fresh = [each for each in behind if alarm.raised_s - each[0] <= fresh_within_s]
        pages += [Alarm(n, at_s, max(at_s, alarm.raised_s)) for at_s, n in fresh or behind[:1]]
    return pages


def _clock_of(evidence: Evidence) -> tuple[Floats, Floats]:
    """The stated and the true time of each row."""
    parts = [np.empty((2, 0))]
    for series in evidence.series:
        rows = series.rows
        if rows.stated_s is not None:
            is_real = rows.sample >= 0
            parts.append(np.array([rows.stated_s[is_real], series.taken_s[rows.sample[is_real]]]))
    stated_s, true_s = np.concatenate(parts, axis=1)
    return stated_s, true_s


def _latest_s(times_s: Floats, until_s: float) -> float:
    end = times_s.searchsorted(until_s)
    return float(times_s[end - 1]) if end else -inf
