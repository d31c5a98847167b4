"""The `[sla]` table. A limit of None is a clause that is off."""

from fleetdrill.settings import Count, Duration, OrOff, Rate, Table


class Contract(Table):
    no_loss_for: OrOff[Duration] = 72 * 3600.0
    live_within: OrOff[Duration] = 60.0
    history_within: OrOff[Duration] = 4 * 3600.0
    fresh_within: Duration = 60.0
    time_error: OrOff[Duration] = 60.0
    power_cut_loss: OrOff[Duration] = 15 * 60.0
    stale_alarms: OrOff[Count] = 0
    missed_alarms: OrOff[Count] = 0
    peak_messages_per_s: OrOff[Rate] = None
    peak_lag: OrOff[Duration] = None
    live_latency: OrOff[Duration] = None
