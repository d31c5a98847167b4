"""Whether a column named like a sequence numbers each probe's samples."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from fleetdrill.tables.arrays import Floats, Indexes
from fleetdrill.tables.sampling import GAP_PERIODS
from fleetdrill.tables.series import Probe

_MOST_SERIES_TESTED = 50
_LARGEST_RISE = 10


def why_no_sample_number(
    numbers: Floats, rows_of: Mapping[Probe, Indexes], measured_s: Floats, received_s: Floats | None
) -> str | None:
    """None if it is one. A row's id in a database, or a message's number, is not."""
    widths = Counter(probe.device for probe in rows_of)
    if (
        len(widths) > 1
        and (np.abs(np.diff(numbers)) == 1).all()
        and np.ptp(numbers) + 1 == numbers.size
    ):
        return "it numbers the rows of the file"
    probes = list(rows_of)[:: -(-len(rows_of) // _MOST_SERIES_TESTED)]
    of_device = {probe.device: numbers[rows_of[probe]] for probe in probes}
    sampled = np.concatenate([np.unique(own[:200]) for own in of_device.values()])
    is_shared = len(of_device) > 1 and np.unique(sampled).size == sampled.size
    steps = counted = in_arrival_order = 0
    for probe in probes:
        rows = rows_of[probe][np.lexsort((numbers[rows_of[probe]], measured_s[rows_of[probe]]))]
        steps_s, rises = np.diff(measured_s[rows]), np.diff(numbers[rows])
        if not (steps_s > 0).any():
            continue
        # Only the shortest steps: over a longer one, a sample number rightly skips.
        is_short = (steps_s > 0) & (steps_s <= GAP_PERIODS * np.quantile(steps_s[steps_s > 0], 0.2))
        steps += int(is_short.sum())
        # A device may give each of its probes a number in turn.
        allowed = [1, widths[probe.device]]
        # Unless devices share one counter, a small even rise may be regular loss.
        if not is_shared and 1 < (usual := np.median(rises[is_short])) <= _LARGEST_RISE:
            allowed.append(int(usual))
        counted += int(np.isin(rises[is_short], allowed).sum())
        # A clock that steps back makes sample numbers fall too, but then its times overlap.
        overlaps = steps_s.min() <= np.median(steps_s) / 2
        if received_s is not None and (rises < 0).any() and not overlaps:
            in_arrival_order += _counts_arrivals(numbers[rows], received_s[rows])
    if counted < 0.7 * steps:
        return "it does not rise by one from a sample to the next"
    return "it counts arrivals" if 2 * in_arrival_order > len(probes) else None


def _counts_arrivals(numbers: Floats, received_s: Floats) -> bool:
    """Whether numbers that fall back in order of time follow the arrivals, a backlog's too."""
    order = np.argsort(numbers, kind="stable")
    return bool(np.diff(numbers[order]).all() and (np.diff(received_s[order]) >= 0).all())
