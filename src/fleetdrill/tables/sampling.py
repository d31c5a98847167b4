"""How often a series samples, and what its steps say about clock changes."""

import numpy as np

from fleetdrill.errors import BadInput
from fleetdrill.tables.columns import Floats
from fleetdrill.tables.zones import (
    HOUR_S,
    ZONE_ADVICE,
    clocks_change_between,
    show_time,
)

# A step this many periods long has room for a reading that is not there.
GAP_PERIODS = 1.5


def usual_step_s(steps_s: Floats) -> float | None:
    """The lower median of the steps that move forward."""
    forward = steps_s[steps_s > 0]
    middle = (forward.size - 1) // 2
    return float(np.partition(forward, middle)[middle]) if forward.size else None


def is_regular(steps_s: Floats, period_s: float) -> bool:
    """Whether four steps in five are a whole number of periods, give or take a fifth."""
    periods = steps_s[steps_s > 0] / period_s
    on_beat = np.abs(periods - np.maximum(np.round(periods), 1)) <= 0.2
    return bool(on_beat.sum() >= 0.8 * periods.size)


def refuse_clock_change(wall_s: Floats) -> None:
    """Stop if times without a zone repeat or skip an hour just when some zone's clocks do."""
    steps_s = np.diff(wall_s)
    if np.sign(steps_s).sum() < 0:
        wall_s, steps_s = wall_s[::-1], -steps_s[::-1]
    period_s = usual_step_s(steps_s) or 0
    repeats = (steps_s <= 0) & (steps_s >= -HOUR_S)
    skips = (np.abs(steps_s - period_s - HOUR_S) <= period_s / 2) & (period_s <= HOUR_S)
    suspects_s = wall_s[:-1][repeats | skips]
    _, first_of_hour = np.unique(suspects_s // HOUR_S, return_index=True)
    for suspect_s in suspects_s[first_of_hour]:
        if clocks_change_between(suspect_s, suspect_s + period_s):
            raise BadInput(
                f"the times have no zone, and after {show_time(suspect_s, None)} they repeat or "
                f"skip an hour, as when clocks change; {ZONE_ADVICE}"
            )
