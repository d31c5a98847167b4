"""Telling a broker that will never take what devices send from one that only faltered. No I/O."""

from collections import Counter
from typing import NamedTuple

_MOST_DROPS, _MOST_SHORT_STAYS, _MOST_REFUSALS = 3, 5, 5
_SHORT_STAY_S, _LONGEST_FULL_S = 10.0, 30.0


class Publish(NamedTuple):
    topic: str
    size_bytes: int


class HangUps:
    def __init__(self) -> None:
        # Why the drill cannot go on.
        self.diagnosis: str | None = None
        self._open = 0
        self._last_opened_s = 0.0
        # By client: the largest message that its last hang-up left unacknowledged.
        self._suspects: dict[str, Publish] = {}
        self._drops: Counter[str] = Counter()
        self._short_stays: Counter[str] = Counter()
        # By client, since the broker last let anyone in.
        self._refusals: Counter[str] = Counter()

    def on_open(self, now_s: float) -> None:
        self._open += 1
        self._last_opened_s = now_s
        self._refusals.clear()

    def on_close(self) -> None:
        self._open -= 1

    def on_refusal(self, client: str, reason: str, now_s: float) -> None:
        """A broker that holds no connection is down, and may come back."""
        if not self._open:
            return
        self._refusals[client] += 1
        is_full = now_s - self._last_opened_s > _LONGEST_FULL_S
        if is_full and self._refusals[client] >= _MOST_REFUSALS:
            self.diagnosis = (
                f"the broker holds {self._open:,} devices and keeps refusing {client} ({reason}); "
                "raise its limit on connections, or lower fleet.devices"
            )

    def on_puback(self, client: str, taken: Publish) -> None:
        suspect = self._suspects.get(client)
        if suspect and 2 * taken.size_bytes >= suspect.size_bytes and taken.topic == suspect.topic:
            del self._suspects[client], self._drops[client]

    def on_hang_up(self, client: str, stayed_s: float, unacknowledged: list[Publish]) -> None:
        if not unacknowledged:
            self._short_stays[client] = (self._short_stays[client] + 1) * (stayed_s < _SHORT_STAY_S)
            if self._short_stays[client] >= _MOST_SHORT_STAYS:
                self.diagnosis = (
                    f"the broker hung up on {client} {_MOST_SHORT_STAYS} times, each soon after it "
                    "connected; is another client using that id?"
                )
            return
        self._suspects[client] = largest = max(unacknowledged, key=lambda each: each.size_bytes)
        self._drops[client] += 1
        if self._drops[client] >= _MOST_DROPS:
            topics = " and ".join(list(dict.fromkeys(each.topic for each in unacknowledged))[:3])
            self.diagnosis = (
                f"the broker hung up on {client} {_MOST_DROPS} times, each time it published up to "
                f"{largest.size_bytes:,} bytes on {topics}. If the topic is not allowed, change it "
                "in [outside]; if the message is too large, lower firmware.readings_per_message"
            )
