"""The far end of every link: the broker, behind meters and the limits that a hosted one imposes."""

import asyncio
from bisect import bisect_left
from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fleetdrill.broker.transport import (
    BrokerError,
    Callback,
    Connection,
    OnMessage,
    Transport,
    Will,
)
from fleetdrill.drills.scenario.tables import CloudTable
from fleetdrill.firmware_sim.hardware.link import (
    HANDSHAKE_BYTES,
    MESSAGE_OVERHEAD_BYTES,
    PACKET_BYTES,
)
from fleetdrill.firmware_sim.hardware.session import Late
from fleetdrill.wire.messages import LiveRun

# A message's headers, and its PUBACK.
_BYTES_A_MESSAGE = MESSAGE_OVERHEAD_BYTES + PACKET_BYTES
_RUNS_AT_ONCE = 4096


class Quota:
    """A rate, with a burst of one second's worth."""

    def __init__(self, per_s: float) -> None:
        self._interval_s = 1 / per_s
        self._burst_s = max(0.0, 1 - self._interval_s) + 1e-9
        self._paid_until_s = 0.0

    def wait_s(self, now_s: float) -> float:
        return max(0.0, self._paid_until_s - self._burst_s - now_s)

    def spend(self, now_s: float) -> None:
        self._paid_until_s = max(self._paid_until_s, now_s) + self._interval_s


class Window:
    """So many messages at a time, each of which is unacknowledged for a round trip."""

    def __init__(self, size: int, round_trip_s: float) -> None:
        self._came_s: deque[float] = deque(maxlen=size)
        self._round_trip_s = round_trip_s - 1e-9

    def wait_s(self, now_s: float) -> float:
        came_s = self._came_s
        return (
            max(0.0, came_s[0] + self._round_trip_s - now_s)
            if len(came_s) == came_s.maxlen
            else 0.0
        )

    def spend(self, now_s: float) -> None:
        self._came_s.append(now_s)


class Arrivals:
    """How many messages came in each second."""

    __slots__ = ("_runs", "counts", "second_ends_s", "seconds")

    def __init__(self) -> None:
        self.seconds: list[int] = []
        self.counts: list[int] = []
        self.second_ends_s = 0.0
        # The last arrival of each run, its spacing and its length.
        self._runs: list[tuple[float, float, int]] = []

    def add(self, now_s: float) -> None:
        if now_s < self.second_ends_s:
            self.counts[-1] += 1
        else:
            self.seconds.append(int(now_s))
            self.counts.append(1)
            self.second_ends_s = int(now_s) + 1.0

    def add_run(self, last_s: float, every_s: float, count: int) -> None:
        self._runs.append((last_s, every_s, count))

    def at_least_between(self, first_s: int, end_s: int) -> int:
        """It leaves out the messages of runs."""
        seconds = self.seconds
        return sum(self.counts[bisect_left(seconds, first_s) : bisect_left(seconds, end_s)])

    def by_second(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each second in which messages came, and how many."""
        parts = [np.array((self.seconds or [0], self.counts or [0]))]
        for at in range(0, len(self._runs), _RUNS_AT_ONCE):
            last_s, every_s, sizes = np.array(self._runs[at : at + _RUNS_AT_ONCE]).T
            sizes = sizes.astype(np.intp)
            before = sizes.cumsum().repeat(sizes) - 1 - np.arange(sizes.sum())
            seconds = (last_s.repeat(sizes) - before * every_s.repeat(sizes)).astype(np.int64)
            parts.append(np.array(np.unique(seconds, return_counts=True)))
        seconds, counts = np.concatenate(parts, axis=1)
        seconds, of_second = np.unique(seconds, return_inverse=True)
        return seconds, np.bincount(of_second, counts).astype(np.int64)


class Cloud:
    def __init__(
        self, transport: Transport, utc_s: Callable[[], float], limits: CloudTable | None = None
    ) -> None:
        self.transport = transport
        self.utc_s = utc_s
        self.limits = limits = limits or CloudTable()
        self.loop = asyncio.get_running_loop()
        self._connects = Quota(limits.connects_per_s) if limits.connects_per_s else None
        self.arrivals = Arrivals()
        self.refused_connects = 0
        self.limited_messages = 0
        # The messages and the readings of all steady live streams.
        self.streams_per_s = 0.0, 0.0
        self.on_streams: Callable[[], object] = lambda: None

    def admit(self) -> None:
        if self._connects:
            if self._connects.wait_s(self.loop.time()):
                self.refused_connects += 1
                raise BrokerError("too many connections at once")
            self._connects.spend(self.loop.time())


class Line:
    """One device's way into the cloud, and its data bill."""

    __slots__ = (
        "_round_trip_s",
        "_stream_per_s",
        "cloud",
        "received_bytes",
        "sent_bytes",
        "synced_s",
        "time_offsets_s",
    )

    def __init__(self, cloud: Cloud, round_trip_s: float) -> None:
        self.cloud = cloud
        self._round_trip_s = round_trip_s
        self.sent_bytes = self.received_bytes = 0
        self._stream_per_s = 0.0, 0.0
        # How wrong each fault now in force makes the time server.
        self.time_offsets_s: tuple[float, ...] = ()
        self.synced_s = 0.0

    @property
    def data_bytes(self) -> int:
        return self.sent_bytes + self.received_bytes

    def utc_s(self) -> float:
        self.sent_bytes += 2 * MESSAGE_OVERHEAD_BYTES
        self.synced_s = self.cloud.loop.time()
        return self.cloud.utc_s() + sum(self.time_offsets_s[-1:])

    def carry_stream(self, messages_per_s: float, readings_per_s: float) -> None:
        cloud, before = self.cloud, self._stream_per_s
        self._stream_per_s = messages_per_s, readings_per_s
        if self._stream_per_s != before:
            messages, readings = cloud.streams_per_s
            cloud.streams_per_s = (
                messages + messages_per_s - before[0],
                readings + readings_per_s - before[1],
            )
            cloud.on_streams()

    async def connect(
        self, client_id: str, on_message: OnMessage, on_lost: Callback, will: Will | None = None
    ) -> Connection:
        cloud, limits = self.cloud, self.cloud.limits
        self.sent_bytes += HANDSHAKE_BYTES
        cloud.admit()
        quotas: list[Quota | Window] = (
            [Quota(limits.messages_per_s)] if limits.messages_per_s else []
        )
        if limits.in_flight:
            quotas.append(Window(limits.in_flight, self._round_trip_s))
        metered = _Metered(self, tuple(quotas), on_message, on_lost)
        metered.broker = await cloud.transport.connect(client_id, metered.receive, on_lost, will)
        return metered


class _Metered:
    __slots__ = (
        "_arrivals",
        "_line",
        "_now_s",
        "_on_lost",
        "_on_message",
        "_paused_until_s",
        "_quotas",
        "broker",
    )

    broker: Connection

    def __init__(
        self,
        line: Line,
        quotas: tuple[Quota | Window, ...],
        on_message: OnMessage,
        on_lost: Callback,
    ) -> None:
        self._line = line
        self._arrivals = line.cloud.arrivals
        self._now_s = line.cloud.loop.time
        self._quotas = quotas
        self._on_message = on_message
        self._on_lost = on_lost
        self._paused_until_s = 0.0

    def publish(
        self, topic: str, payload: bytes, on_puback: Callback | None = None, retain: bool = False
    ) -> None:
        now_s, size_bytes = self._now_s(), len(payload) + _BYTES_A_MESSAGE
        if isinstance(payload, LiveRun):
            size_bytes *= (count := len(payload.earlier) + 1)
            self._arrivals.add_run(now_s - payload.late_s, payload.every_s, count)
        elif isinstance(payload, Late):
            self._arrivals.add_run(now_s - payload.late_s, 0.0, 1)
            payload = bytes(payload)
        else:
            self._arrivals.add(now_s)
        self._line.sent_bytes += size_bytes
        if not self._quotas or (read_s := self._read_at_s(now_s)) == now_s:
            self.broker.publish(topic, payload, on_puback)
        elif read_s:
            self._line.cloud.loop.call_at(read_s, self.broker.publish, topic, payload, on_puback)

    def _read_at_s(self, now_s: float) -> float | None:
        """When the broker takes a message that comes now; None if it never does."""
        cloud, read_s = self._line.cloud, max(now_s, self._paused_until_s)
        read_s += max(quota.wait_s(read_s) for quota in self._quotas)
        if read_s > now_s:
            cloud.limited_messages += 1
            if cloud.limits.over_limit == "disconnect":
                self.abort()
                self._on_lost()
            if cloud.limits.over_limit != "pause":
                return None
        for quota in self._quotas:
            quota.spend(read_s)
        self._paused_until_s = read_s
        return read_s

    def receive(self, topic: str, payload: bytes) -> None:
        self._line.received_bytes += len(payload) + _BYTES_A_MESSAGE
        self._on_message(topic, payload)

    async def subscribe(self, *filters: str) -> None:
        await self.broker.subscribe(*filters)

    def close(self) -> None:
        self.broker.close()

    def abort(self) -> None:
        self.broker.abort()
