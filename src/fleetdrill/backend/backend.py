"""The backend: alarms on arrival, then batches into the store, then acks, and a tempo to match."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from sys import intern

from msgspec import Struct

from fleetdrill.backend.alarms import AlarmEngine, Pager
from fleetdrill.backend.capacity import Capacity
from fleetdrill.backend.excursions import LimitsOf, spells_in_live
from fleetdrill.backend.inbox import Inbox, set_aside
from fleetdrill.backend.ledger import Batch, Page, Spell, StoreError, StreamId
from fleetdrill.backend.store import Store
from fleetdrill.backend.tempo import TempoController
from fleetdrill.broker.transport import BrokerError, Connection, Transport
from fleetdrill.wire.excursions import Limits
from fleetdrill.wire.messages import (
    MAX_PAYLOAD_BYTES,
    Ack,
    Anchor,
    Live,
    Tempo,
    WireError,
    decode_live,
    encode,
    oversized,
)
from fleetdrill.wire.topics import ACK, DEVICE_ID, LIVE, Topics

BATCH_EVERY_S = 0.5
# A writer that is behind takes larger batches, of up to this share of its lag.
BATCH_SHARE_OF_LAG = 0.02
RETRY_EVERY_S = 1.0
TEMPO_CHECK_EVERY_S = 2.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BackendConfig:
    topics: Topics
    limits_of: LimitsOf
    tempo_per_s: float | None = 10.0
    tempo_busy_per_s: float = 1.0
    jitter_s: float | None = None
    fresh_within_s: float = 60.0
    alarm_engine: type[AlarmEngine] = AlarmEngine
    capacity: Capacity = field(default_factory=Capacity)


def _ignore(*_: object) -> None:
    pass


@dataclass(frozen=True)
class Listeners:
    on_page: Pager = _ignore
    on_live: Callable[[str, Live], None] = _ignore
    on_commit: Callable[[float], None] = _ignore  # with the lag of the batch
    on_tempo: Callable[[Tempo], None] = _ignore


class _Route(Struct, gc=False):
    """All that a message on one topic needs, in one place."""

    device: str  # empty if the topic holds no valid id
    stream: str
    limits: Limits
    last_anchor: Anchor | None = None


class Backend:
    def __init__(
        self,
        config: BackendConfig,
        transport: Transport,
        store: Store,
        utc_s: Callable[[], float],
        listeners: Listeners,
    ) -> None:
        self._config = config
        self._transport = transport
        self._store = store
        self._utc_s = utc_s
        self._listeners = listeners
        self._loop = asyncio.get_running_loop()
        self._alarms = config.alarm_engine(
            config.fresh_within_s, store.settings.max_drift_ppm, store.pages(), self._on_page
        )
        self._inbox = Inbox(config.limits_of, self._on_history_spell)
        self._tempo = TempoController(config.tempo_per_s, config.tempo_busy_per_s)
        self._connection: Connection | None = None
        self._epoch = 0
        self._routes: dict[str, _Route] = {}
        self._writing_since_s = inf
        self._has_work, self._may_be_busy = asyncio.Event(), asyncio.Event()
        self.connected = asyncio.Event()

    @property
    def oldest_arrival_s(self) -> float:
        """When the oldest uncommitted message arrived; infinite if there is none."""
        return min(self._writing_since_s, self._inbox.oldest_arrival_s)

    @property
    def lag_s(self) -> float:
        return max(0.0, self._loop.time() - self.oldest_arrival_s)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._stay_connected())
            tasks.create_task(self._write())
            tasks.create_task(self._keep_tempo())

    async def _stay_connected(self) -> None:
        topics = self._config.topics
        while True:
            lost = asyncio.Event()
            try:
                self._connection = await self._transport.connect(
                    f"{topics.prefix}/backend", self._on_message, lost.set
                )
                await self._connection.subscribe(*topics.from_devices())
                # A restarted broker has forgotten the tempo, and devices may have gone unheard.
                self._epoch = round(self._utc_s() * 1000)
                self._publish_tempo()
                self.connected.set()
                await lost.wait()
                log.warning("lost the broker")
            except BrokerError as error:
                log.warning("%s", error)
            finally:
                self.connected.clear()
                if self._connection:
                    self._connection.close()
                self._connection = None
            await asyncio.sleep(RETRY_EVERY_S)

    def _on_message(self, topic: str, payload: bytes) -> None:
        inbox, route = self._inbox, self._routes.get(topic) or self._route(topic)
        try:
            if not route.device:
                raise WireError("the topic holds no valid device id")
            if route.stream == LIVE:
                self._on_live(route, decode_live(payload))
            elif len(payload) > MAX_PAYLOAD_BYTES:
                raise oversized(payload)
            else:
                if not inbox.queue:
                    self._has_work.set()
                inbox.queue.append((self._loop.time(), route.device, route.stream, payload))
                return
        except WireError as error:
            rejected = set_aside(route.device or topic, route.stream, error, payload)
            inbox.open_batch.set_aside.append(rejected)
        if inbox.opened_at_s == inf:
            self._open_batch()

    def _open_batch(self) -> None:
        self._inbox.opened_at_s = min(self._inbox.opened_at_s, self._loop.time())
        self._has_work.set()

    def _route(self, topic: str) -> _Route:
        device, stream = self._config.topics.split(topic)
        route = _Route(device, intern(stream), self._config.limits_of(device))
        if DEVICE_ID.fullmatch(device):
            self._routes[topic] = route
        else:
            route.device = ""
        return route

    def _on_live(self, route: _Route, live: Live) -> None:
        batch, device, limits = self._inbox.open_batch, route.device, route.limits
        self._listeners.on_live(device, live)
        batch.live.append((device, live))
        if route.last_anchor != live.anchor:
            route.last_anchor = live.anchor
            batch.anchors.append(((device, live.generation), live.boot, live.anchor))
        for celsius in live.celsius:
            if not limits.low <= celsius <= limits.high:
                for spell in spells_in_live(live, limits):
                    batch.spells.append((device, spell))
                    self._alarms.on_live(device, live, spell, self._utc_s())
                break

    def _on_history_spell(self, device: str, spell: Spell) -> None:
        self._alarms.on_history(device, spell, self._utc_s())

    def _on_page(self, page: Page) -> None:
        self._inbox.open_batch.pages.append(page)
        self._open_batch()
        self._listeners.on_page(page)

    async def _write(self) -> None:
        inbox, capacity, loop = self._inbox, self._config.capacity, self._loop
        while True:
            if inbox.oldest_arrival_s == inf:
                self._has_work.clear()
                await self._has_work.wait()
            if (gather_s := inbox.oldest_arrival_s + BATCH_EVERY_S - loop.time()) > 0:
                await asyncio.sleep(gather_s)
            lag_s = self.lag_s
            self._writing_since_s = inbox.oldest_arrival_s
            batch, *size = inbox.take(
                *capacity.room(max(BATCH_EVERY_S, lag_s * BATCH_SHARE_OF_LAG))
            )
            wanted = await self._commit(batch, *size)
            self._listeners.on_commit(self.lag_s)
            self._writing_since_s = inf
            if self._connection:
                publish, topics = self._connection.publish, self._config.topics
                for (device, generation), sequence in wanted.items():
                    publish(topics.of(device, ACK), encode(Ack(1, generation, sequence)))

    async def _commit(self, batch: Batch, messages: int, readings: int) -> dict[StreamId, int]:
        """Keeps trying: nothing is acknowledged before it is stored."""
        capacity = self._config.capacity
        while True:
            write_s = capacity.write_s(messages, readings)
            if self.lag_s + write_s > TEMPO_CHECK_EVERY_S:
                self._may_be_busy.set()
            await asyncio.sleep(write_s)
            try:
                if capacity.write_fails():
                    raise StoreError("the store failed: a modelled write failure")
                return self._store.commit(batch, self._utc_s())
            except StoreError as error:
                log.warning("%s", error)
            await asyncio.sleep(RETRY_EVERY_S)

    async def _keep_tempo(self) -> None:
        while True:
            if self._tempo.is_normal and self.lag_s < TEMPO_CHECK_EVERY_S:
                self._may_be_busy.clear()
                await self._may_be_busy.wait()
            await asyncio.sleep(TEMPO_CHECK_EVERY_S)
            if self._tempo.observe(self.lag_s, self._loop.time()):
                self._publish_tempo()

    def _publish_tempo(self) -> None:
        if self._connection:
            tempo = Tempo(1, self._tempo.rate_per_s, self._config.jitter_s, self._epoch)
            self._connection.publish(self._config.topics.tempo, encode(tempo), retain=True)
            self._listeners.on_tempo(tempo)
