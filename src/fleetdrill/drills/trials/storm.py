"""How long a cloud that limits connections can keep a device out, when all come back at once."""

import heapq
from random import Random

from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.drills.trials.moments import Moments
from fleetdrill.drills.world.cloud import Quota

_STORMS = 50
_MOST_DIALS = 200_000


def refused_for_s(scenario: Scenario) -> dict[str, float]:
    """For each group, how much later than its longest backoff a device got in, at worst.

    The last device's wait is a matter of luck, which a few devices with a share of the limit do
    not show. So the whole fleet's dials are drawn, many times over.
    """
    groups, per_s = scenario.all_groups, scenario.cloud.connects_per_s
    worst_s = {group.name: 0.0 for group in groups}
    if not per_s or per_s >= scenario.device_count:
        return worst_s
    rng, dials = Random(f"{scenario.seed}/storm"), 0
    timings = [(Moments(group).dial_s, group.firmware.reconnect_max) for group in groups]

    def dial(at: int, after_s: float) -> tuple[float, int]:
        return after_s + timings[at][0] + rng.uniform(0, timings[at][1]), at

    for _ in range(_STORMS):
        quota = Quota(per_s)
        waiting = sorted(dial(at, 0) for at, g in enumerate(groups) for _ in range(g.devices))
        most_dials = dials + len(waiting) + _MOST_DIALS
        while waiting:
            now_s, at = heapq.heappop(waiting)
            dials += 1
            if dials > most_dials:
                # So long a queue moves at the limit, and its end is a few more backoffs.
                now_s += len(waiting) / per_s + 4 * sum(timings[at])
            elif quota.wait_s(now_s):
                heapq.heappush(waiting, dial(at, now_s))
                continue
            quota.spend(now_s)
            name = groups[at].name
            worst_s[name] = max(worst_s[name], now_s - sum(timings[at]))
        if dials > _MOST_DIALS:
            break
    return worst_s
