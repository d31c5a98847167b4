"""The backend: alarms on arrival, then batches into the store, then acks, and a tempo to match."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from math import inf
from sys import intern

from msgspec import Struct

from fleetdrill.backend.alarms import AlarmEngine, AlarmOutlets, OutOfRange, Pager
from fleetdrill.backend.capacity import Capacity
from fleetdrill.backend.channels import FleetChannels
from fleetdrill.backend.events import Notice
from fleetdrill.backend.excursions import LimitsOf
from fleetdrill.backend.faults import DeviceFaults
from fleetdrill.backend.freshness import Freshness
from fleetdrill.backend.inbox import Inbox
from fleetdrill.backend.ledger import Acks, ExcursionSegment, Followed, Page
from fleetdrill.backend.live_ingest import LiveIngest
from fleetdrill.backend.refusals import set_aside
from fleetdrill.backend.relay import RETRY_EVERY_S, Relay
from fleetdrill.backend.server_health import ServerHealth
from fleetdrill.backend.store import Store
from fleetdrill.backend.tempo import TempoController
from fleetdrill.backend.tempo_override import SignedTempo, read_signed
from fleetdrill.backend.timestamps import worst_drift
from fleetdrill.backend.writer import NOTABLE_LAG_S, Storage, Writer
from fleetdrill.broker.transport import BrokerError, Connection, Transport
from fleetdrill.wire.channels import Channel, described
from fleetdrill.wire.messages import (
    MAX_PAYLOAD_BYTES,
    Ack,
    Hello,
    Live,
    Tempo,
    WireError,
    decode_live,
    decode_status,
    encode,
    oversized,
)
from fleetdrill.wire.topics import ACK, DEVICE_ID, LIVE, STATUS, Topics

TEMPO_CHECK_EVERY_S = 2.0
# Three topics for each device of the largest fleet. Past that, the cache starts afresh.
MOST_ROUTES = 650_000
_LAST_SEQUENCE = 2**32 - 1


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
    takes_orders: bool = False
    # Names an extra writer, which hears no device and sets no tempo: it only empties the queue.
    writer_name: str | None = None
    client_id: str | None = None


def _ignore(*_: object) -> None:
    pass


@dataclass(frozen=True)
class Listeners:
    on_page: Pager = _ignore
    on_live: Callable[[str, Live], None] = _ignore
    on_commit: Callable[[float], None] = _ignore  # with the lag of the batch
    on_tempo: Callable[[Tempo], None] = _ignore
    # An event that a live message causes, before it is stored.
    on_notice: Callable[[Notice], None] = _ignore


class _Route(Struct):
    """All that a message on one topic needs, in one place."""

    device: str  # empty if the topic holds no valid id
    stream: str
    live: LiveIngest | None = None


class Backend:
    def __init__(
        self,
        config: BackendConfig,
        transport: Transport,
        store: Store | Storage,
        utc_s: Callable[[], float],
        listeners: Listeners,
    ) -> None:
        self._config = config
        self._transport = transport
        self._storage = storage = store if isinstance(store, Storage) else Storage.of(store)
        self._utc_s = utc_s
        self._listeners = listeners
        self._loop = asyncio.get_running_loop()
        recalled, outlets = storage.recalled, AlarmOutlets(self._on_page, self._tell, self._follow)
        self._alarms = config.alarm_engine(
            config.fresh_within_s, storage.earlier_pages, recalled.followed, outlets
        )
        self._faults = DeviceFaults(config.fresh_within_s, recalled.unended_faults, self._tell)
        self.health = health = ServerHealth()
        self._channels = FleetChannels(config.limits_of, storage.recalled.channels)
        self.inbox = inbox = Inbox(self._channels.__getitem__, self._on_history_segment)
        self.relay = relay = (
            Relay(storage.queue, inbox, utc_s, health, self.request_hellos)
            if storage.queue
            else None
        )
        # Where history and status messages go from the broker.
        self.arrivals = relay.arrivals if relay else inbox.queue
        self._has_arrivals = relay.has_work if relay else inbox.has_work
        self.writer = Writer(storage, inbox, relay, config.capacity, utc_s, health)
        self.tempo = TempoController(config.tempo_per_s, config.tempo_busy_per_s)
        self._order: SignedTempo | None = None
        self._epoch = 0
        self._connection: Connection | None = None
        self._routes: dict[str, _Route] = {}
        self._ack_topic = lru_cache(MOST_ROUTES // 3)(partial(config.topics.of, stream=ACK))
        self._is_listening = not config.writer_name
        self.connected = asyncio.Event()

    @property
    def oldest_arrival_s(self) -> float:
        """When the oldest uncommitted message arrived; infinite if there is none."""
        own_s = self.writer.oldest_own_arrival_s
        return min(own_s, self.relay.oldest_arrival_s) if self.relay else own_s

    @property
    def lag_s(self) -> float:
        """One device's flood is no lag, so it slows no other device's tempo."""
        queued_s = self.relay.oldest_arrival_s if self.relay else inf
        return max(0.0, self._loop.time() - min(self.writer.oldest_in_turn_s, queued_s))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._stay_connected())
            tasks.create_task(self.writer.run(self._on_commit))
            tasks.create_task(self._keep_tempo())
            if self.relay:
                tasks.create_task(self.relay.run())

    def request_hellos(self) -> None:
        """Ask every device to say hello, and to resend what it has in flight."""
        self._epoch = max(round(self._utc_s() * 1000), self._epoch + 1)
        self._publish_tempo()

    def stop_listening(self) -> None:
        """Take nothing new, but go on storing and acknowledging what has come."""
        self._is_listening = False
        self._routes.clear()
        if self.relay:
            self.relay.is_taking = False

    async def _stay_connected(self) -> None:
        config, topics = self._config, self._config.topics
        client_id = config.client_id or f"{topics.prefix}/{config.writer_name or 'backend'}"
        while True:
            lost = asyncio.Event()
            try:
                self._connection = await self._transport.connect(
                    client_id, self._on_message, lost.set
                )
                if self._is_listening:
                    if config.takes_orders:
                        # First, so that a retained order has come before it is overwritten.
                        await self._connection.subscribe(topics.tempo)
                    await self._connection.subscribe(*topics.from_devices())
                self.connected.set()
                self.health.clear("broker")
                # A restarted broker has forgotten the tempo, and devices may have gone unheard.
                self.request_hellos()
                await lost.wait()
                self.health.report("broker", "lost the broker")
            except BrokerError as error:
                self.health.report("broker", error)
            finally:
                self.connected.clear()
                if self._connection:
                    self._connection.close()
                self._connection = None
            await asyncio.sleep(RETRY_EVERY_S)

    def _on_message(self, topic: str, payload: bytes) -> None:
        inbox, route = self.inbox, self._routes.get(topic)
        if not route and not (route := self._route(topic, payload)):
            return
        try:
            if not route.device:
                raise WireError("the topic holds no valid device id")
            if route.live:
                live, limits = decode_live(payload), self._channels[route.device]
                self._listeners.on_live(route.device, live)
                route.live.take(
                    live, payload, limits, inbox.open_batch, self._loop.time(), self._utc_s()
                )
            elif len(payload) > MAX_PAYLOAD_BYTES:
                raise oversized(payload)
            else:
                if route.stream == STATUS:
                    self._on_status(route.device, payload)
                if not self.arrivals:
                    self._has_arrivals.set()
                self.arrivals.append((self._loop.time(), route.device, route.stream, payload))
                return
        except WireError as error:
            rejected = set_aside(route.device or topic, route.stream, error, payload)
            inbox.open_batch.set_aside.append(rejected)
        if inbox.opened_at_s == inf:
            self.open_batch()

    def open_batch(self) -> None:
        """Have the writer commit soon, even if nothing else arrives."""
        self.inbox.opened_at_s = min(self.inbox.opened_at_s, self._loop.time())
        self.inbox.has_work.set()

    def _route(self, topic: str, payload: bytes) -> _Route | None:
        """None if the message needs nothing more."""
        if not self._is_listening:
            return None
        if topic == self._config.topics.tempo:
            self._on_order(read_signed(payload))
            return None
        device, stream = self._config.topics.split(topic)
        route = _Route(device, intern(stream))
        if DEVICE_ID.fullmatch(device):
            if len(self._routes) >= MOST_ROUTES:
                self._routes.clear()
            self._routes[topic] = route
            if stream == LIVE:
                drift = worst_drift(self._storage.settings.max_drift_ppm)
                freshness = Freshness(self._config.fresh_within_s, drift)
                route.live = LiveIngest(device, freshness, self._alarms, self._faults)
            self._keep_channels(device, self._channels.configured(device))
        else:
            route.device = ""
        return route

    def _on_status(self, device: str, payload: bytes) -> None:
        """A hello's units count from the next live message, however long history waits."""
        if isinstance(status := decode_status(payload), Hello):
            self._keep_channels(device, self._channels.declare(device, status))

    def _keep_channels(self, device: str, channels: tuple[Channel, ...] | None) -> None:
        if channels is not None:
            self.inbox.open_batch.channels[device] = channels
            self.open_batch()

    def _on_history_segment(self, device: str, segment: ExcursionSegment) -> None:
        channel = described(self._channels[device].channels, segment.channel)
        out = OutOfRange(device, segment, segment.first_mono_ms, channel)
        self._alarms.on_history(out, self._utc_s())

    def _follow(self, followed: Followed) -> None:
        self.inbox.open_batch.followed[followed[:5]] = followed

    def _tell(self, notice: Notice) -> None:
        self.inbox.open_batch.notices.append(notice)
        self._listeners.on_notice(notice)

    def _on_page(self, page: Page) -> None:
        if self._storage.keep_page:
            self._storage.keep_page(page)
        else:
            self.inbox.open_batch.pages.append(page)
            self.open_batch()
        self._listeners.on_page(page)

    def _on_commit(self, wanted: Acks, lag_s: float) -> None:
        self._listeners.on_commit(lag_s)
        if wanted and self._connection:
            publish, topic_of = self._connection.publish, self._ack_topic
            for (device, generation), sequence in wanted.items():
                sequence = sequence if sequence < _LAST_SEQUENCE else _LAST_SEQUENCE
                publish(topic_of(device), encode(Ack(1, generation, sequence)))

    async def _keep_tempo(self) -> None:
        # A real server can stall at any moment; a modelled one says so beforehand.
        may_sleep = not (self._storage.run or self.relay)
        while True:
            if may_sleep and self.tempo.is_normal and self.lag_s < NOTABLE_LAG_S:
                self.writer.may_be_busy.clear()
                await self.writer.may_be_busy.wait()
            await asyncio.sleep(TEMPO_CHECK_EVERY_S)
            if self.tempo.observe(self.lag_s, self._loop.time()) and not self._order:
                self._publish_tempo()

    def _on_order(self, tempo: SignedTempo | None) -> None:
        """Its own messages come back too; only one from before it started is news."""
        if tempo and (tempo.by == "operator" or not self._epoch):
            self._order = tempo if tempo.manual else None
            self._publish_tempo()

    def _publish_tempo(self) -> None:
        if self._connection and self._is_listening and self.connected.is_set():
            jitter_s, order = self._config.jitter_s, self._order
            tempo = (
                SignedTempo(1, order.rate, jitter_s, self._epoch, manual=True)
                if order
                else Tempo(1, self.tempo.rate_per_s, jitter_s, self._epoch)
            )
            self._connection.publish(self._config.topics.tempo, encode(tempo), retain=True)
            self._listeners.on_tempo(tempo)
