"""The rows that fill no slot: each is altered, out of place, a copy, or stands for nothing."""

import numpy as np

from fleetdrill.checks.alignment_slots import NO_READING, Slots, nearest
from fleetdrill.checks.evidence import Flags, Floats, Indices

Pairs = tuple[Indices, Indices]  # rows and readings
# By this share of a period, one live message may take longer to arrive than the next.
_LIVE_JITTER = 1 / 8


def shows_arrival_times(slots: Slots, reading_of: Indices) -> bool:
    """Whether stray rows come in a batch that copies do not explain."""
    is_stray = reading_of == NO_READING
    times_s, values = slots.rows.times_s[is_stray], slots.rows.values[is_stray]
    is_unlike = np.abs(np.diff(values)) > 0
    return bool(slots.in_crowd().any() or (is_unlike & (np.diff(times_s) < slots.half_s)).any())


def place_strays(
    slots: Slots,
    expected_s: Floats,
    reading_of: Indices,
    step: float,
    is_gone: Flags,
    is_later: Flags,
    has_arrival_times: bool,
) -> Flags:
    """Completes `reading_of`, and flags the rows that were found only by their content.

    `is_gone` flags the readings that, by the firmware's word, never left the device, and
    `is_later` the rows whose times say that they were taken after the last reading.
    Where rows were stamped on arrival, one that is late or equal to another may be history.
    """
    is_displaced = np.zeros(len(reading_of), bool)
    (strays,) = (reading_of == NO_READING).nonzero()
    is_free = np.ones(len(expected_s), bool)
    is_free[reading_of[reading_of != NO_READING]] = False
    copies = _in_slots(slots, expected_s, strays, (~is_free).nonzero()[0])
    is_copy = slots.agree(copies[1], copies[0])
    copies = copies[0][is_copy], copies[1][is_copy]
    _, values, samples = slots.rows
    is_settled = is_later & _keep_step(slots) if has_arrival_times else is_later.copy()
    is_settled |= np.isnan(values)
    if samples is not None or not has_arrival_times:
        is_settled |= _are_twins(slots, reading_of)
    strays = strays[~is_settled[strays]]

    def by_content() -> Pairs:
        rows, free = strays[reading_of[strays] == NO_READING], is_free.nonzero()[0]
        found = _by_content(slots, rows, free[~is_gone[free]], step)
        rows = np.setdiff1d(rows, np.concatenate((found[0], copies[0])))
        more = _by_content(slots, rows, free[is_gone[free]], step)
        return np.concatenate((found[0], more[0])), np.concatenate((found[1], more[1]))

    altered = _one_each(_in_slots(slots, expected_s, strays, is_free.nonzero()[0]))
    moved = by_content()
    # A stretch that was shifted lands partly in its own slots, and is not altered for that.
    if not (np.isin(altered[0], moved[0]).all() and np.isin(altered[1], moved[1]).all()):
        reading_of[altered[0]], is_free[altered[1]] = altered[1], False
        moved = by_content()
    reading_of[copies[0]] = np.where(
        reading_of[copies[0]] == NO_READING, copies[1], reading_of[copies[0]]
    )
    reading_of[moved[0]], is_displaced[moved[0]] = moved[1], True
    return is_displaced


def _keep_step(slots: Slots) -> Flags:
    """The rows that come as live ones do: a period after the last, and with none close behind."""
    gaps = np.diff(slots.rows.times_s, prepend=-np.inf, append=np.inf) / (2 * slots.half_s)
    return (np.abs(gaps[:-1] - 1) < _LIVE_JITTER) & (gaps[1:] > 1 - _LIVE_JITTER)


def _in_slots(slots: Slots, expected_s: Floats, rows: Indices, readings: Indices) -> Pairs:
    """The rows that lie in the slot of one of these readings, whatever their values."""
    if not len(readings):
        return readings, readings
    readings, times_s = readings[expected_s[readings].argsort()], slots.rows.times_s[rows]
    readings = readings[nearest(expected_s[readings], times_s)]
    is_inside = np.abs(expected_s[readings] - times_s) <= slots.half_s
    if slots.true.samples is not None and slots.rows.samples is not None:
        is_inside &= slots.true.samples[readings] == slots.rows.samples[rows]
    return rows[is_inside], readings[is_inside]


def _one_each(pairs: Pairs) -> Pairs:
    readings, first = np.unique(pairs[1], return_index=True)
    return pairs[0][first], readings


def _are_twins(slots: Slots, reading_of: Indices) -> Flags:
    """The rows that repeat another in time, value and number."""
    times_s, values, samples = slots.rows
    keys = (values, times_s) if samples is None else (samples, values, times_s)
    order = np.lexsort((reading_of == NO_READING, *keys))
    is_twin = np.zeros(len(order), bool)
    is_twin[order[1:]] = np.all([key[order[1:]] == key[order[:-1]] for key in keys], axis=0)
    return is_twin


def _by_content(slots: Slots, rows: Indices, readings: Indices, step: float) -> Pairs:
    """Rows and readings with the same value: in order of time, or else the nearest."""
    if not len(rows) or not len(readings):
        return rows[:0], readings[:0]
    content = np.round(np.append(slots.rows.values[rows], slots.true.values[readings]) / step)
    keys = np.unique(content, return_inverse=True)[1]
    if slots.true.samples is not None and slots.rows.samples is not None:
        samples = np.append(slots.rows.samples[rows], slots.true.samples[readings])
        keys = np.unique(samples, return_inverse=True)[1] * len(keys) + keys
    row_order, reading_order = (part.argsort(kind="stable") for part in np.split(keys, [len(rows)]))
    row_keys, reading_keys = keys[row_order], keys[len(rows) + reading_order]
    rows, readings = rows[row_order], readings[reading_order]
    first, end = (reading_keys.searchsorted(row_keys, side) for side in ("left", "right"))
    first_alike = row_keys.searchsorted(row_keys)
    place = first + np.arange(len(rows)) - first_alike
    alike = row_keys.searchsorted(row_keys, "right") - first_alike
    for at in ((alike < end - first) & (place == first)).nonzero()[0].tolist():
        own, spare = slice(at, at + alike[at]), readings[first[at] : end[at]]
        wanted = nearest(slots.true.times_s[spare], slots.rows.times_s[rows[own]])
        # Each row takes a later reading than the one before, and leaves enough for the rest.
        rank = np.arange(alike[at])
        skipped = np.maximum.accumulate(wanted - rank).clip(0, len(spare) - alike[at])
        place[own] += skipped
    rows, readings = rows[place < end], readings[place[place < end]]
    is_same = slots.agree(readings, rows)
    return rows[is_same], readings[is_same]
