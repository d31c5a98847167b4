"""Sending, with as much room between messages as the broker has shown that it needs.

A broker that hangs up just after a message, while there is coverage, most likely has a rate limit.
Each such hang-up doubles the pause after every message, and each day, or restart upstream,
halves it.
"""

from collections import deque
from math import inf

from fleetdrill.broker.transport import Callback
from fleetdrill.firmware_sim.hardware.board import Board
from fleetdrill.wire.topics import ACK, HISTORY, LIVE, STATUS, Topics

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.15, 20.0
_HANGS_UP_WITHIN_S = 5.0


class Uplink:
    __slots__ = (
        "_board", "_left_at_s", "_modem", "_waiting", "ack_topic", "history_topic", "live_topic",
        "pause_s", "status_topic",
    )  # fmt: skip

    def __init__(self, board: Board, topics: Topics) -> None:
        self.live_topic, self.history_topic, self.status_topic, self.ack_topic = (
            topics.of(board.device_id, stream) for stream in (LIVE, HISTORY, STATUS, ACK)
        )
        self._board = board
        self._modem = board.modem
        self.pause_s = 0.0
        self._left_at_s = -inf
        self._waiting: deque[tuple[str, bytes, Callback | None]] | None = None

    @property
    def free_at_s(self) -> float:
        """When a message would go at once."""
        waiting = len(self._waiting) if self._waiting else 0
        return self._modem.free_at_s + self.pause_s * (1 + waiting)

    def send(self, topic: str, payload: bytes, on_puback: Callback | None = None) -> None:
        if self._waiting:
            self._waiting.append((topic, payload, on_puback))
        elif self.pause_s and self._left_at_s + self.pause_s > self._board.now_s() + 1e-9:
            self._waiting = waiting = deque([(topic, payload, on_puback)])
            self._send_later(waiting)
        else:
            self._modem.publish(topic, payload, on_puback)
            self._left_at_s = self._modem.free_at_s

    def _send_later(self, waiting: deque[tuple[str, bytes, Callback | None]]) -> None:
        def send() -> None:
            if waiting is self._waiting:
                self._modem.publish(*waiting.popleft())
                self._left_at_s = self._modem.free_at_s
                if waiting:
                    self._send_later(waiting)

        self._board.call_at(self._left_at_s + self.pause_s, send)

    def close(self) -> None:
        since_s = self._board.now_s() - self._left_at_s - self._modem.link.round_trip_s
        if self._modem.has_coverage and since_s < _HANGS_UP_WITHIN_S:
            self.pause_s = min(LONGEST_PAUSE_S, max(FIRST_PAUSE_S, 2 * self.pause_s))
        self._waiting, self._left_at_s = None, -inf

    def relax(self) -> None:
        self.pause_s = self.pause_s / 2 if self.pause_s > FIRST_PAUSE_S else 0.0
