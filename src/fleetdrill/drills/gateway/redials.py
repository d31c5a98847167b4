"""What a program's dials in a short outage say of its return from a long one."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from fleetdrill.units import show_duration

# A wait has grown if it is longer than all earlier ones by this factor, and by more than a busy
# machine could add.
_GROWTH = 1.2
_NOISE_S = 0.5


class Redials(NamedTuple):
    """In seconds from when a running program lost its link."""

    failed_s: Sequence[float]
    link_back_s: float
    # The first dial after the link was back, and the first fresh reading after that.
    connected_s: float
    fresh_s: float

    def doubt(self, limit_s: float, was_compressed: bool) -> str | None:
        """Why a prompt return here does not show that every return would be prompt."""
        waits = [
            (to_s, to_s - from_s)
            for from_s, to_s in pairwise([0, *self.failed_s, self.connected_s])
        ]
        longest_s = max(wait_s for _, wait_s in waits)
        if self.failed_s and longest_s + self.fresh_s - self.connected_s > limit_s:
            return (
                f"it waited up to {show_duration(longest_s)} between dials, so a link that came "
                "back just after one would break the limit"
            )
        if not was_compressed:
            return None
        early_s = [wait_s for at_s, wait_s in waits if at_s <= self.link_back_s / 2]
        if not early_s or len(self.failed_s) < 2:
            return "it dialled too seldom to show how far apart its dials get; raise hold"
        if longest_s > max(early_s) * _GROWTH + _NOISE_S:
            return (
                f"its dials were still growing further apart, to {show_duration(longest_s)}, "
                "when the link came back; cap its backoff, or raise hold"
            )
        return None
