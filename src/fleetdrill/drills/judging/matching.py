"""Comparing one boot's stored readings with the truth, by identity, value and time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetdrill.backend.readings import Indices, Readings, Samples
from fleetdrill.checks.truth import BootTruth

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


def flawless_match(truth: BootTruth, stored: Samples) -> Match | None:
    """None if anything is amiss. It works on whole samples, and `stored_at_s` has one for each."""
    if (
        stored.values.shape != truth.counts.shape
        or stored.first_channel.any()
        or (stored.sample != np.arange(len(stored.sample))).any()
        or (stored.values != truth.values).any()
    ):
        return None
    error_s = np.abs(stored.time_s - truth.times_s)
    if not (error_s <= stored.error_s).all():
        return None
    worst_s = float(error_s.max()), float(stored.error_s.max())
    return Match(stored.stored_at_s, _NONE, _NONE, _NONE, _NONE, _NONE, *worst_s)


def match(truth: BootTruth, stored: Readings | None) -> Match:
    samples, probes = truth.counts.shape
    cells = samples * probes
    if stored is None:
        return Match(np.full(cells, np.inf), np.arange(cells), _NONE, _NONE, _NONE)

    real = (stored.sample < samples) & (stored.channel < probes)
    invented = np.flatnonzero(~real)
    if len(invented):
        stored = Readings._make((*stored[:2], *(column[real] for column in stored[2:])))
    cell = stored.sample * probes + stored.channel
    copies = np.bincount(cell, minlength=cells)
    missing, duplicated = np.flatnonzero(copies == 0), np.flatnonzero(copies > 1)
    wrong = stored.values != truth.values.take(cell)
    stored_at_s = np.full(cells, np.inf)
    np.minimum.at(stored_at_s, cell, np.where(wrong, np.inf, stored.stored_at_s))
    error_s = np.abs(stored.time_s - truth.times_s.take(stored.sample))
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
