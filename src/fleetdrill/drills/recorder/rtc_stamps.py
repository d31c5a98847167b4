"""Taking the known error of a device's RTC out of the times that it stamped.

From rows alone, a clock can be followed only where there are enough of them: not through one
sample between a boot and its sync. But a drill knows what the RTC read at every sample.
"""

from collections.abc import Sequence

import numpy as np

from fleetdrill.checks.alignment_slots import nearest
from fleetdrill.checks.evidence import Floats
from fleetdrill.checks.truth import DeviceTruth

# From a time since the boot on, what the RTC read less that time. Both are in ms.
RtcSettings = Sequence[tuple[int, int]]

# A stamp may have been rounded to a second.
_SLACK_MS = 1000
# With fewer right values than this, the rows have another clock, which meets the RTC by chance.
_NEARLY_ALL = 0.99


def without_rtc_error(
    truth: DeviceTruth, rtc: Sequence[RtcSettings], channel: int, stated_ms: Floats, values: Floats
) -> Floats:
    """In seconds. A row with a sample's value and RTC reading gets its true time; others stay."""
    times_s = stated_ms / 1000
    for boot, settings in zip(truth.boots, rtc, strict=True):
        if not (len(boot.counts) and settings):
            continue
        period_ms = round(boot.nominal_period_s * 1000)
        since_ms = np.arange(len(boot.counts)) * period_ms
        from_ms, offsets_ms = np.array(settings, float).T
        read_ms = since_ms + offsets_ms[(from_ms.searchsorted(since_ms) - 1).clip(0)]
        order = read_ms.argsort(kind="stable")
        sample = order[nearest(read_ms[order], stated_ms)]
        is_near = np.abs(read_ms[sample] - stated_ms) < min(_SLACK_MS, period_ms / 2)
        true = boot.values[sample, channel]
        is_own = is_near & ((true == values) | np.isnan(true) & np.isnan(values))
        if is_own.sum() >= _NEARLY_ALL * is_near.sum():
            times_s[is_own] = boot.times_s[sample[is_own]]
    return times_s
