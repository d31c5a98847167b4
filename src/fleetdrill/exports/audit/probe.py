"""One probe's true readings against its rows in the export."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.exports.audit.alignment import NO_READING, Keys, Side, align
from fleetdrill.tables.columns import Flags, Floats, Indexes
from fleetdrill.tables.readings import Export, Member
from fleetdrill.tables.zones import show_time

Kind = Literal[
    "missing", "doubled", "altered", "mistimed", "displaced", "unmatched", "lost_to_power_cut"
]
# Coarser than the rounding of a float32 column, and finer than any sensor.
_STEPS_A_DEGREE = 10_000
_KEYS_A_SAMPLE = 2**26


class Discrepancy(Struct):
    kind: Kind
    device: str
    channel: int | str
    time: str | None  # the true time
    celsius: float | None  # the true value
    row: str | None = None  # where in the export, such as "line 12"
    exported_time: str | None = None
    exported_celsius: float | None = None


class Limits(NamedTuple):
    low_celsius: float
    high_celsius: float
    time_error_s: float | None


def _keys(celsius: Floats, samples: Floats | Indexes | None) -> Keys:
    most = _KEYS_A_SAMPLE // 2
    keys: Keys = np.clip(np.round(celsius * _STEPS_A_DEGREE), -most, most).astype(np.int64)
    if samples is not None:
        keys += np.minimum(samples, 2**36).astype(np.int64) * _KEYS_A_SAMPLE
    return keys


def stray_row(export: Export, member: Member, row: int) -> Discrepancy:
    """A row of the export, before anything true is known of it."""
    assert export.measured_s is not None
    assert member.values is not None
    return Discrepancy(
        "unmatched",
        *member.probe,
        None,
        None,
        f"{export.row_word} {export.row_numbers[row]}",
        show_time(export.measured_s[row]),
        float(member.values[row]),
    )


class ProbeAudit:
    def __init__(
        self, truth: DeviceTruth, channel: int, export: Export, member: Member, limits: Limits
    ) -> None:
        assert export.measured_s is not None
        self._device, self._channel = truth.device, channel
        self._export, self._member = export, member
        boots = truth.boots
        self.period_s = boots[0].period_s
        self.times_s = np.concatenate([boot.times_s for boot in boots])
        self._celsius = np.concatenate([boot.values[:, channel] for boot in boots])
        samples = np.concatenate([np.arange(len(boot.counts)) for boot in boots])
        in_ram_from = np.repeat(
            [
                min(
                    [n.first_cell // b.counts.shape[1] for n in b.notes if n.cause == "in RAM"],
                    default=len(b.counts),
                )
                for b in boots
            ],
            [len(b.counts) for b in boots],
        )

        self._rows = rows = member.rows[np.argsort(export.measured_s[member.rows], kind="stable")]
        celsius = np.empty(0) if member.values is None else member.values[rows]
        sequence = None if export.sequence is None else export.sequence[rows]
        true = Side(self.times_s, _keys(self._celsius, None if sequence is None else samples))
        found = align(true, Side(export.measured_s[rows], _keys(celsius, sequence)), self.period_s)
        self._reading = found.reading

        stands = (found.reading != NO_READING) & ~found.is_copy
        errors_s = np.abs(export.measured_s[rows] - self.times_s[found.reading]) * stands
        self.time_error_s = float(errors_s.max()) if stands.any() else None
        is_mistimed = errors_s > (np.inf if limits.time_error_s is None else limits.time_error_s)
        is_absent = np.ones(self.times_s.size, bool)
        is_absent[found.reading[stands]] = False
        # An out-of-range sample goes to flash at once, so no power cut excuses its loss.
        in_range = (self._celsius >= limits.low_celsius) & (self._celsius <= limits.high_celsius)
        is_excused = is_absent & in_range & (samples >= in_ram_from)
        self._readings_by_kind: dict[Kind, Flags] = {
            "missing": is_absent & ~is_excused,
            "lost_to_power_cut": is_excused,
        }
        self._rows_by_kind: dict[Kind, Flags] = {
            "doubled": found.is_copy,
            "altered": found.is_altered,
            "mistimed": is_mistimed,
            # Without a number it could as well be a stray copy that hides a loss.
            "displaced": found.is_displaced & ~is_mistimed & (sequence is None),
            "unmatched": found.reading == NO_READING,
        }
        self.stored = int(stands.sum())
        # When each reading first arrived intact. History does not wait for the excused.
        self.arrivals_s = np.where(is_excused, -np.inf, np.inf)
        if export.received_s is not None:
            intact = (found.reading != NO_READING) & ~found.is_altered
            np.minimum.at(self.arrivals_s, found.reading[intact], export.received_s[rows[intact]])

    def counts(self) -> dict[Kind, int]:
        every = self._readings_by_kind | self._rows_by_kind
        return {kind: int(flags.sum()) for kind, flags in every.items()}

    def discrepancies(self, kind: Kind) -> Iterator[Discrepancy]:
        if kind in self._readings_by_kind:
            for reading in np.flatnonzero(self._readings_by_kind[kind]).tolist():
                yield Discrepancy(kind, self._device, self._channel, *self._true(reading))
            return
        for position in np.flatnonzero(self._rows_by_kind[kind]):
            named = stray_row(self._export, self._member, self._rows[position])
            named.kind, named.channel = kind, self._channel
            if self._reading[position] != NO_READING:
                named.time, named.celsius = self._true(self._reading[position])
            yield named

    def _true(self, reading: int) -> tuple[str, float]:
        return show_time(self.times_s[reading]), float(self._celsius[reading])
