"""Finding, by identity, the stored rows that stand for each boot's true samples."""

from collections.abc import Sequence

import numpy as np

from fleetdrill.backend.readings import Samples
from fleetdrill.checks.evidence import NO_ROWS, Rows, Series
from fleetdrill.checks.truth import BootTruth, DeviceTruth

# The generation of a boot that neither its firmware nor any stored row has named.
UNNAMED = -1


def rows_of(stored: Samples | None, channels: int) -> Rows:
    if stored is None:
        return NO_ROWS
    if stored.values.shape[1] == channels and (channels == 1 or not stored.first_channel.any()):
        return Rows(*stored[2:7], stored.stored_at_s)
    each = stored.readings()
    return Rows(each.sample, each.channel, each.values[:, None], *each[5:7], each.stored_at_s)


def pair_boots(truth: DeviceTruth, stored: Sequence[Samples]) -> tuple[list[Rows], list[Series]]:
    """The rows of each true boot, and a series with no samples for each boot that never was.

    A true boot that its firmware did not name gets the name of the stored boot that fits it.
    """
    channels = len(truth.channels)
    left = {(of_boot.generation, of_boot.boot): of_boot for of_boot in stored}
    found = [left.pop((boot.generation, boot.boot), None) for boot in truth.boots]
    unnamed = [at for at, boot in enumerate(truth.boots) if boot.generation == UNNAMED]
    for name, of_boot in list(left.items()):
        if unnamed:
            at = min(unnamed, key=lambda at: _misfit(truth.boots[at], of_boot, channels))
            unnamed.remove(at)
            found[at] = left.pop(name)
            truth.boots[at].generation, truth.boots[at].boot = name
    never = [
        Series(range(channels), 1.0, np.empty(0), None, rows_of(of_boot, channels))
        for of_boot in left.values()
    ]
    rows = [rows_of(of_boot, channels) for of_boot in found]
    if truth.cut_off_s is not None:
        rows = [
            _before_the_cut_off(*pair, truth.cut_off_s)
            for pair in zip(rows, truth.boots, strict=True)
        ]
    return rows, never


def _before_the_cut_off(rows: Rows, boot: BootTruth, cut_off_s: float) -> Rows:
    """A boot that went on sampling is not judged on what it took later."""
    if boot.first_s + len(boot.counts) * boot.period_s < cut_off_s:
        return rows
    is_judged = rows.sample < len(boot.counts)
    return Rows._make(None if column is None else column[is_judged] for column in rows)


def _misfit(boot: BootTruth, stored: Samples, channels: int) -> tuple[bool, bool, bool, float]:
    """Boots are told apart by their values, their lengths, and then their times."""
    rows = rows_of(stored, channels)
    assert rows.values is not None
    off_s = abs(stored.time_s[0] - boot.first_s - stored.sample[0] * boot.period_s)
    is_outside = not off_s <= stored.error_s[0]
    is_real = (rows.sample < len(boot.counts)) & (rows.first_channel < channels)
    columns = rows.first_channel[is_real, None] + np.arange(rows.values.shape[1])
    true = boot.values[rows.sample[is_real, None], columns]
    is_alike = is_real.any() and np.array_equal(true, rows.values[is_real], equal_nan=True)
    return not is_alike, not is_real.all(), is_outside, off_s
