"""The recorder. It stands between devices and their broker, and keeps what it can read."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

from fleetdrill.backend.capacity import Capacity
from fleetdrill.backend.readings import DeviceHistory
from fleetdrill.broker.transport import (
    BrokerError,
    Callback,
    Connection,
    OnMessage,
    Transport,
    Will,
)
from fleetdrill.checks.evidence import Evidence, Fact
from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.drills.outside.payload_format import Encoded, PayloadFormat
from fleetdrill.drills.outside.translating_modem import OWN_TOPICS, TranslatingModem, Translation
from fleetdrill.drills.plugins import Plugins
from fleetdrill.drills.recorder.recording import Recording
from fleetdrill.drills.recorder.store_queue import StoreQueue
from fleetdrill.drills.recorder.template_reading import Read, StreamReader
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.drills.world.observer import Observer, Watch
from fleetdrill.errors import BadInput
from fleetdrill.firmware_sim.hardware.device import Device
from fleetdrill.wire.messages import Tempo, encode

_SHOWN_BYTES = 100
# Sooner than any device can dial and publish, once the broker is back.
_RECONNECT_EVERY_S = 0.05


@dataclass
class _Sender:
    watch: Watch
    recording: Recording
    # The `{message}` numbers that have come, and the first that has not.
    numbers: set[int]
    wanted: int | None = None


class Recorder:
    topics = OWN_TOPICS

    def __init__(
        self,
        scenario: Scenario,
        payload_format: PayloadFormat,
        plugins: Plugins,
        transport: Transport,
        utc_s: Callable[[], float],
        capacity: Capacity | None = None,
    ) -> None:
        """With a capacity it stands in for the user's backend, and stores no faster than that."""
        self._queue = capacity and StoreQueue(capacity)
        self._only_listens = False
        self._scenario = scenario
        self._format = payload_format
        self._plugins = plugins
        self._transport = transport
        self._utc_s = utc_s
        table = payload_format.table
        self._streams = StreamReader(table.history), StreamReader(table.live)
        self._senders: dict[str, _Sender] = {}
        self._own: Connection | None = None
        self._on_drain: defaultdict[str, list[Callable[[], object]]] = defaultdict(list)
        self._unread, self._first_unread = 0, ""

    def fit(self, observer: Observer, tasks: asyncio.TaskGroup) -> None:
        """Our own firmware is given a modem that speaks the format."""
        backend = self._scenario.backend
        tempo = Tempo(1, backend.tempo, backend.jitter)
        translation = Translation(self._format, tempo, observer.listeners.on_live, self._utc_s)
        self._meet(observer)
        for watch in observer.watches.values():
            if not watch.group.firmware.binary:
                watch.device.modem = TranslatingModem(watch.device, watch.group, translation, tasks)
        if self._queue:
            self._queue.on_lag = observer.listeners.on_commit
            observer.listeners.on_tempo(tempo)

    def listen(self, observer: Observer) -> None:
        """In place of `fit` and `run`: keep what is sent, and leave the answers to a backend."""
        self._only_listens = True
        self._meet(observer)

    def _meet(self, observer: Observer) -> None:
        for watch in observer.watches.values():
            sender = _Sender(watch, Recording(watch.device.signals.channels), set())
            self._senders[self._format.client_id(watch.device.id)] = sender

    @property
    def oldest_arrival_s(self) -> float:
        return self._queue.oldest_arrival_s if self._queue else inf

    async def connect(
        self, client_id: str, on_message: OnMessage, on_lost: Callback, will: Will | None = None
    ) -> Connection:
        connection = await self._transport.connect(client_id, on_message, on_lost, will)
        return _Tapped(connection, self._senders[client_id], self._receive)

    # Its own connection, on which it answers. Without it, it hears nothing.

    async def run(self) -> None:
        while True:
            lost = asyncio.Event()
            self._own = own = await self._connect(lost.set)
            try:
                self._publish_tempo(own)
                await lost.wait()
            finally:
                self._own = None if self._own is own else self._own
                own.close()
                if self._queue:
                    self._queue.clear()

    async def _connect(self, on_lost: Callback) -> Connection:
        while True:
            try:
                return await self._transport.connect("fleetdrill/recorder", _ignore, on_lost)
            except BrokerError:
                await asyncio.sleep(_RECONNECT_EVERY_S)

    def _publish_tempo(self, own: Connection) -> None:
        if table := self._format.table.tempo:
            payload = encode(_nested(table.field, self._scenario.backend.tempo))
            devices = (sender.watch.device.id for sender in self._senders.values())
            for topic in dict.fromkeys(self._format.for_device(table.topic, d) for d in devices):
                own.publish(topic, payload, retain=True)

    # Messages.

    def _receive(self, sender: _Sender, topic: str, payload: bytes) -> None:
        if not self._own and not self._only_listens:
            return
        read = self._read(sender, topic, payload)
        if self._queue:
            readings = len(read.readings) if read else 0
            self._queue.add(readings, partial(self._store, sender, topic, payload, read))
        else:
            self._store(sender, topic, payload, read)

    def _store(self, sender: _Sender, topic: str, payload: bytes, read: Read | None) -> None:
        if read and read.readings:
            sender.recording.add(read.readings, self._utc_s())
            sender.recording.payload_bytes += len(payload)
            self._note_a_drain(sender.watch, read)
        elif not (isinstance(payload, Encoded) and payload.message.stream == "connect"):
            self._unread += 1
            self._first_unread = self._first_unread or f"{topic} {payload[:_SHOWN_BYTES]!r}"
        if not (own := self._own):
            return
        if self._plugins.replier:
            for answer in self._plugins.replier(topic, payload):
                own.publish(*answer)
        elif read and read.number is not None:
            self._acknowledge(own, sender, read.number)

    def _read(self, sender: _Sender, topic: str, payload: bytes) -> Read | None:
        if isinstance(payload, Encoded):
            if payload.message.stream == "connect":
                return None
            if self._queue or self._only_listens:
                return Read(payload.message.readings, payload.message.number)
        if self._plugins.decoder:
            return Read(list(self._plugins.decoder(topic, payload)))
        channels = len(sender.watch.device.signals.channels)
        return next(filter(None, (s.read(topic, payload, channels) for s in self._streams)), None)

    def _acknowledge(self, own: Connection, sender: _Sender, number: int) -> None:
        if not (table := self._format.table.ack):
            return
        if table.means != "this":
            sender.numbers.add(number)
            # Messages are numbered from 0 or from 1.
            wanted = min(number, 1) if sender.wanted is None else sender.wanted
            while wanted in sender.numbers:
                sender.numbers.remove(wanted)
                wanted += 1
            sender.wanted, number = wanted, wanted - (table.means == "up_to")
        topic = self._format.for_device(table.topic, sender.watch.device.id)
        own.publish(topic, encode(_nested(table.field, number)))

    def when_draining(self, device: Device, action: Callable[[], object]) -> None:
        if not isinstance(device.modem, TranslatingModem):
            self._on_drain[device.id].append(action)

    def _note_a_drain(self, watch: Watch, read: Read) -> None:
        if watch.device.id in self._on_drain:
            oldest_ms = min(inf if time_ms is None else time_ms for _, time_ms, _ in read.readings)
            age_s = self._utc_s() - oldest_ms / 1000
            if age_s > self._scenario.sla.fresh_within + watch.group.sample_every:
                for action in self._on_drain.pop(watch.device.id):
                    action()

    # What it kept.

    def evidence(self, truth: DeviceTruth) -> tuple[Evidence, DeviceHistory]:
        sender = self._senders[self._format.client_id(truth.device)]
        recording, boots = sender.recording, sender.watch.device.boots
        rtc = [getattr(boot.firmware, "rtc_settings", ()) for boot in boots]
        history = DeviceHistory([], [], [], recording.payload_bytes, len(recording))
        evidence = recording.evidence(truth, rtc, self._scenario.sla.time_error)
        evidence.known |= Fact.LAG if self._queue else Fact(0)
        return evidence, history

    def notes(self) -> list[str]:
        self.refuse_if_unreadable()
        backend = self._scenario.backend
        note = (
            f"The recorder kept every reading that it could read by {self._by}; it is no backend."
        )
        if self._queue:
            note = (
                "Your backend was modelled as a store that loses nothing, and takes messages in "
                f"turn at {backend.messages_per_s:,g} messages/s or {backend.readings_per_s:,g} "
                "readings/s, whichever is slower."
            )
        return [note, f"It found no reading in {self._unread_ones}."] if self._unread else [note]

    def refuse_if_unreadable(self) -> None:
        if self._unread and not any(len(sender.recording) for sender in self._senders.values()):
            raise BadInput(
                f"by {self._by}, the recorder found no reading in any of {self._unread_ones}"
            )

    @property
    def _by(self) -> str:
        return "your plugin's decode" if self._plugins.decoder else "the [outside] templates"

    @property
    def _unread_ones(self) -> str:
        return f"{self._unread:,} messages; the first was {self._first_unread}"


@dataclass(slots=True)
class _Tapped:
    """A device's connection. The recorder hears what the broker does."""

    _connection: Connection
    _sender: _Sender
    _receive: Callable[[_Sender, str, bytes], None]
    _is_open: bool = True

    def publish(
        self, topic: str, payload: bytes, on_puback: Callback | None = None, retain: bool = False
    ) -> None:
        if self._is_open:
            self._connection.publish(topic, payload, on_puback, retain)
            self._receive(self._sender, topic, payload)

    async def subscribe(self, *filters: str) -> None:
        await self._connection.subscribe(*filters)

    def close(self) -> None:
        self._is_open = False
        self._connection.close()

    def abort(self) -> None:
        self._is_open = False
        self._connection.abort()


def _ignore(*_: object) -> None:
    pass


def _nested(path: str, value: Any) -> Any:
    for key in reversed([key for key in path.split(".") if key]):
        value = {key: value}
    return value
