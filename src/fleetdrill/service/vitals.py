"""What the service knows of its own state. The monitor's threads only read it."""

import asyncio
import time
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf, nan

from fleetdrill.backend.backend import Backend
from fleetdrill.backend.ledger import Acks, Batch
from fleetdrill.backend.presence import Presence
from fleetdrill.backend.upkeep import Upkeep

LATENCY_BOUNDS_S = (0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 15.0, 60.0, inf)
LOOK_EVERY_S = 0.25
STUCK_AFTER_S = 30.0

Commit = Callable[[Batch, float], Acks]


@dataclass
class Vitals:
    pages: int = 0
    committed_blocks: int = 0
    set_aside: int = 0
    shed_messages: int = 0
    lag_s: float = 0.0
    waiting_messages: int = 0
    tempo_per_s: float | None = nan
    speaking_devices: int = 0
    silent_devices: int = 0
    live_by_latency: list[int] = field(default_factory=lambda: [0] * len(LATENCY_BOUNDS_S))
    live_latency_sum_s: float = 0.0
    faults: dict[str, str] = field(default_factory=lambda: {"broker": "not connected yet"})
    looked_at_s: float = field(default_factory=time.monotonic)
    committed_at_s: float = field(default_factory=time.monotonic)

    def note_live(self, latency_s: float) -> None:
        self.live_by_latency[bisect_left(LATENCY_BOUNDS_S, latency_s)] += 1
        self.live_latency_sum_s += max(0.0, latency_s)

    def counting(self, commit: Commit) -> Commit:
        def counted(batch: Batch, now_s: float) -> Acks:
            wanted = commit(batch, now_s)
            self.committed_blocks += sum(map(len, batch.blocks.values()))
            self.set_aside += len(batch.set_aside)
            self.committed_at_s = time.monotonic()
            return wanted

        return counted

    async def watch(
        self,
        backend: Backend,
        upkeep: Upkeep,
        presence: Presence,
        other_problems: Callable[[], dict[str, str]],
    ) -> None:
        while True:
            relay = backend.relay
            self.lag_s = backend.lag_s
            self.waiting_messages = len(backend.arrivals) + (relay.depth if relay else 0)
            self.shed_messages = upkeep.shed_messages
            self.speaking_devices = len(presence.speaking)
            self.silent_devices = presence.silent_count
            not_yet = {} if backend.connected.is_set() else {"broker": "not connected yet"}
            self.faults = not_yet | backend.health.current | other_problems()
            self.looked_at_s = time.monotonic()
            await asyncio.sleep(LOOK_EVERY_S)

    def problems(self) -> dict[str, str]:
        """Empty when healthy. A backend that is behind but still committing is healthy."""
        problems, now_s = dict(self.faults), time.monotonic()
        if now_s - self.looked_at_s > STUCK_AFTER_S:
            problems["backend"] = "it has stopped handling messages"
        if min(self.lag_s, now_s - self.committed_at_s) > STUCK_AFTER_S:
            problems.setdefault("store", "messages are waiting, and nothing is being committed")
        return problems
