"""A drain policy: wait out the jitter, then begin gently and speed up to the tempo.

fleetdrill run quarterly --virtual --plugin slow_start.py
"""

from math import inf

from fleetdrill.drills.plugins import Backlog

FIRST_GAP_S = 16.0


def drain_delay_s(backlog: Backlog) -> float:
    if backlog.tempo_per_s == 0:
        return inf  # the backend asks for a pause
    if backlog.sent == 0:
        return backlog.fraction * backlog.jitter_s
    return max(FIRST_GAP_S * 0.5 ** (backlog.sent - 1), 1 / backlog.tempo_per_s)
