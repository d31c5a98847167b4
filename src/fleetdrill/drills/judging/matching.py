"""Comparing one boot's stored readings with the truth, by identity, value and time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetdrill.backend.readings import Indices, Readings
from fleetdrill.drills.truth import BootTruth

_NONE: Indices = np.empty(0, np.int64)


class Match(NamedTuple):
    """A cell is `sample * probes + channel`."""

    # For each cell, when it was first stored with its true value; infinite if it never was.
    stored_at_s: NDArray[np.float64]
    missing: Indices
    duplicated: Indices
    altered: Indices
    mistimed: Indices
    # Stored readings whose identity the sensors never gave, as indices into the readings.
    invented: Indices = _NONE
    time_error_s: float | None = None
    time_bound_s: float | None = None


def match(truth: BootTruth, stored: Readings | None) -> Match:
    samples, probes = truth.counts.shape
    cells = samples * probes
    if stored is None:
        return Match(np.full(cells, np.inf), np.arange(cells), _NONE, _NONE, _NONE)

    real = (stored.sample < samples) & (stored.channel < probes)
    invented = _NONE
    if not real.all():
        invented = np.flatnonzero(~real)
        stored = Readings._make((*stored[:2], *(column[real] for column in stored[2:])))
    cell = stored.sample * probes + stored.channel
    copies = np.bincount(cell, minlength=cells)
    right = stored.celsius == truth.celsius.ravel().take(cell)
    error_s = np.abs(stored.time_s - truth.times_s.take(stored.sample))
    in_bound = error_s <= stored.error_s

    stored_at_s = np.full(cells, np.inf)
    np.minimum.at(stored_at_s, cell, np.where(right, stored.stored_at_s, np.inf))
    return Match(
        stored_at_s,
        missing=(copies == 0).nonzero()[0],
        duplicated=(copies > 1).nonzero()[0],
        altered=cell[~right],
        mistimed=cell[~in_bound],
        invented=invented,
        time_error_s=float(error_s.max()) if len(cell) else None,
        time_bound_s=float(stored.error_s.max()) if len(cell) else None,
    )
