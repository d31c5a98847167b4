"""How old a live reading is. What the device claims is checked against how its messages arrive.

A reading that looks old may be late, or may come from a clock that is behind. One message cannot
tell which. Messages that arrive in step with their counter are not late, whatever the clock says.
"""

from fleetdrill.backend.anchors import WILDEST_DRIFT
from fleetdrill.wire.messages import Live

# How long messages must keep in step to count as on time: at first, and after they were seen late.
_IN_STEP_AT_FIRST_S, _IN_STEP_AGAIN_S = 5.0, 120.0
_JITTER_S = 1.0
# Messages further apart than this, and than their period, are not one stream.
_MOST_APART_S = 1200.0


class Freshness:
    """One device's live stream."""

    __slots__ = (
        "_age_s", "_apart_s", "_arrived_s", "_boot", "_drift", "_fresh_within_s", "_in_step_from",
        "_mono_s", "_slip_s", "ahead_s",
    )  # fmt: skip

    def __init__(self, fresh_within_s: float, drift: float) -> None:
        self._fresh_within_s = fresh_within_s
        self._drift = drift
        # Of the last message. Its age is None if nothing bears out or refutes what it claimed.
        self._boot = -1, -1
        self._mono_s = self._arrived_s = 0.0
        self._age_s: float | None = None
        # How far it was from the message before, and how much later than its counter had it.
        self._apart_s = self._slip_s = 0.0
        self._in_step_from: tuple[float, float] | None = None
        # At least how far the device's clock is ahead of the backend's; None if unknown.
        self.ahead_s: float | None = None

    def age_s(self, live: Live, arrived_s: float, utc_s: float) -> float:
        """`arrived_s` is on a clock that never steps, and `utc_s` is the same moment."""
        anchor, mono_s, boot = live.anchor, live.mono_ms / 1000, (live.generation, live.boot)
        apart_s = mono_s - self._mono_s if boot == self._boot else 0.0
        slip_s = arrived_s - self._arrived_s - apart_s if apart_s > 0 else 0.0
        since_sync_s = claimed_s = error_s = 0.0
        if anchor:
            since_sync_s = mono_s - anchor.mono_ms / 1000
            claimed_s = utc_s - anchor.utc_ms / 1000 - since_sync_s
            error_s = anchor.error_ms / 1000 + abs(since_sync_s) * self._drift
        age_s: float | None
        if anchor and abs(claimed_s) + error_s <= self._fresh_within_s:
            age_s, self._in_step_from = claimed_s if claimed_s > 0 else 0.0, None
        else:
            age_s = self._age_by_counter_s(apart_s, slip_s)
            # A sync with a wider error than this could never show a reading to be fresh.
            half_s = self._fresh_within_s / 2
            doubt_s = error_s if error_s <= half_s else 0.0
            if age_s is None and claimed_s + doubt_s <= self._fresh_within_s:
                age_s = 0.0
            if age_s is not None and anchor and abs(claimed_s - age_s) <= half_s:
                age_s = max(age_s, claimed_s + doubt_s)
            is_late = age_s is None or age_s > self._fresh_within_s
            if not (is_late and 0 < apart_s <= max(_MOST_APART_S, live.period_ms / 500)):
                self._in_step_from = None
            if is_late and since_sync_s >= 0 and self._is_in_step(mono_s, arrived_s, age_s):
                age_s, self._in_step_from = 0.0, None
            if age_s is not None:
                # A sample from before the sync waited for it, and then crossed the link.
                age_s = max(age_s, 3 * doubt_s - since_sync_s if since_sync_s < 0 else 0.0)
        self._boot, self._mono_s, self._arrived_s = boot, mono_s, arrived_s
        self._age_s, self._apart_s, self._slip_s = age_s, max(apart_s, 0.0), slip_s
        if age_s is None or not anchor:
            self.ahead_s = None
        else:
            self.ahead_s = age_s - claimed_s if abs(age_s - claimed_s) > error_s else 0.0
        return claimed_s + error_s if age_s is None else age_s

    def _age_by_counter_s(self, apart_s: float, slip_s: float) -> float | None:
        """Going by the last message. None if the counter has run ahead of time itself."""
        if apart_s <= 0 or self._age_s is None:
            return None
        if self._age_s + slip_s < -_IN_STEP_AT_FIRST_S - WILDEST_DRIFT * apart_s:
            return None
        # A counter that was slow between the last two messages is as slow now.
        slow = min(max(self._slip_s, 0.0) / (self._apart_s or 1), WILDEST_DRIFT)
        return self._age_s + slip_s - slow * min(apart_s, self._apart_s)

    def _is_in_step(self, mono_s: float, arrived_s: float, age_s: float | None) -> bool:
        from_mono_s, from_arrived_s = self._in_step_from or (mono_s, arrived_s)
        counted_s = mono_s - from_mono_s
        if abs(arrived_s - from_arrived_s - counted_s) > _JITTER_S + WILDEST_DRIFT * counted_s:
            from_mono_s, from_arrived_s, counted_s = mono_s, arrived_s, 0.0
        self._in_step_from = from_mono_s, from_arrived_s
        return counted_s >= (_IN_STEP_AT_FIRST_S if age_s is None else _IN_STEP_AGAIN_S)
