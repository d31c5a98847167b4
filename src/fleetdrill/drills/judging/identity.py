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
    return [rows_of(of_boot, channels) for of_boot in found], never


def _misfit(boot: BootTruth, stored: Samples, channels: int) -> tuple[bool, bool, float]:
    """Values tell boots apart first, then the stored time's bound, then the time itself."""
    rows = rows_of(stored, channels)
    assert rows.values is not None
    off_s = abs(stored.time_s[0] - boot.first_s - stored.sample[0] * boot.period_s)
    is_outside = not off_s <= stored.error_s[0]
    if rows.sample.max() >= len(boot.counts) or rows.first_channel.max() >= channels:
        return True, is_outside, off_s
    columns = rows.first_channel[:, None] + np.arange(rows.values.shape[1])
    true = boot.values[rows.sample[:, None], columns]
    return not np.array_equal(true, rows.values, equal_nan=True), is_outside, off_s
