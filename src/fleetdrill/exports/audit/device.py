"""One device's evidence, from its truth and its series in the export."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fleetdrill.checks.alignment import ChannelRows
from fleetdrill.checks.contract import Contract
from fleetdrill.checks.evidence import Evidence, Floats
from fleetdrill.checks.figures import measure
from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.tables.readings import Export, Member
from fleetdrill.tables.temperatures import parse_unit, to_celsius
from fleetdrill.wire.channels import CELSIUS

_LARGEST_SAMPLE = 2**40


def channel_rows(truth: DeviceTruth, number: int, export: Export, member: Member) -> ChannelRows:
    assert export.measured_s is not None
    rows = member.rows
    values = np.empty(0) if member.values is None else member.values[rows]
    is_own = number < len(truth.channels) and truth.boots
    if is_own and member.values is not None and len(member.failed_rows) + len(member.empty_rows):
        # What looks like an error code is a reading if the sensor really gave that value.
        true = np.concatenate([boot.values[:, number] for boot in truth.boots])
        others = np.append(member.failed_rows, member.empty_rows)
        codes = member.values[others]
        rows = np.append(rows, others)
        values = np.append(values, np.where(np.isin(codes, true), codes, np.nan))
    if is_own and member.unit == CELSIUS and (unit := truth.channels[number].unit) != CELSIUS:
        # The reader has converted what the device gave on another scale.
        zero, one = to_celsius(np.array([0.0, 1.0]), parse_unit(unit) or "°C")
        values = (values - zero) / (one - zero)
    sequence = export.sequence
    return ChannelRows(
        export.measured_s[rows],
        values,
        None if sequence is None else np.minimum(sequence[rows], _LARGEST_SAMPLE).astype(np.int64),
        None if export.error_s is None else export.error_s[rows],
        None if export.received_s is None else export.received_s[rows],
        export.row_numbers[rows],
        None if export.run is None else export.run[rows],
    )


def within_arrival_bounds(
    evidence: Evidence, export: Export, earliest_s: Floats, contract: Contract
) -> Evidence:
    """Given each row's latest arrival, a clause fails only if it does at the earliest too."""
    late = measure(evidence, contract).figures
    figures: Mapping[str, tuple[float | None, float | None]] = {
        "live_within": (late.live_visible_s, contract.live_within),
        "history_within": (late.history_complete_s, contract.history_within),
    }
    doubts = {
        name: f"the exports were too far apart to show that {evidence.device} was in time"
        for name, (figure_s, limit_s) in figures.items()
        if limit_s is not None and (figure_s or 0) > limit_s
    }
    if not doubts:
        return evidence
    soonest = []
    for series in evidence.series:
        rows = series.rows
        if rows.numbers is not None and len(series.taken_s):
            arrived_s = earliest_s[export.row_numbers.searchsorted(rows.numbers)]
            arrived_s = np.maximum(arrived_s, series.taken_s[rows.sample])
            for away_s, back_s in evidence.absences:
                arrived_s[(away_s <= arrived_s) & (arrived_s < back_s)] = back_s
            rows = rows._replace(arrived_s=arrived_s)
        soonest.append(replace(series, rows=rows))
    return replace(evidence, series=soonest, doubts={**evidence.doubts, **doubts})
