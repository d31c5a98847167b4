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

    invented, cell = _NONE, stored.sample * probes + stored.channel
    celsius, times_s = truth.celsius.ravel(), truth.times_s.repeat(probes)
    if len(cell) == cells and (cell == np.arange(cells)).all() and stored.channel.max() < probes:
        missing = duplicated = _NONE
        wrong = stored.celsius != celsius
        stored_at_s = stored.stored_at_s.copy()
        stored_at_s[wrong] = np.inf
    else:
        real = (stored.sample < samples) & (stored.channel < probes)
        invented, cell = np.flatnonzero(~real), cell[real]
        stored = Readings._make((*stored[:2], *(column[real] for column in stored[2:])))
        copies = np.bincount(cell, minlength=cells)
        missing, duplicated = np.flatnonzero(copies == 0), np.flatnonzero(copies > 1)
        wrong, times_s = stored.celsius != celsius[cell], times_s[cell]
        stored_at_s = np.full(cells, np.inf)
        np.minimum.at(stored_at_s, cell[~wrong], stored.stored_at_s[~wrong])
    error_s = np.abs(np.subtract(stored.time_s, times_s, out=times_s), out=times_s)
    return Match(
        stored_at_s,
        missing,
        duplicated,
        altered=cell[wrong],
        mistimed=cell[~(error_s <= stored.error_s)],
        invented=invented,
        time_error_s=float(error_s.max()) if len(cell) else None,
        time_bound_s=float(stored.error_s.max()) if len(cell) else None,
    )
