"""One boot of a device: mount, sample, seal, connect, send live, wait out the jitter, drain."""

import asyncio
from contextlib import suppress

from fleetdrill.broker.transport import BrokerError, Will
from fleetdrill.firmware_sim.block_log import BlockLog
from fleetdrill.firmware_sim.board import Board
from fleetdrill.firmware_sim.config import FirmwareConfig
from fleetdrill.firmware_sim.drain import Drain
from fleetdrill.firmware_sim.live import LiveStream
from fleetdrill.firmware_sim.pace import Pace, PolicyPace
from fleetdrill.firmware_sim.recorder import Recorder
from fleetdrill.firmware_sim.session import Session
from fleetdrill.firmware_sim.timekeeper import Timekeeper
from fleetdrill.wire.messages import (
    Ack,
    Anchor,
    Hello,
    Offline,
    WireError,
    decode_ack,
    decode_tempo,
    encode,
)
from fleetdrill.wire.topics import ACK, STATUS

SYNC_EVERY_S = 3600.0
DARK_WAKE_EVERY_S = 86400.0
# A connection that ends sooner than this does not reset the backoff.
STEADY_AFTER_S = 60.0
_WILL = encode(Offline(1))


class Firmware:
    def __init__(self, board: Board, config: FirmwareConfig) -> None:
        self._board = board
        self._config = config
        self._loop = board.loop
        self._status_topic = config.topics.of(board.device_id, STATUS)
        self._tempo_topic = config.topics.tempo
        self._time = Timekeeper(board)
        self._pace = (PolicyPace if config.drain_policy else Pace)(board.device_id, config)
        self.log = BlockLog(board.flash, board.rng, config.when_full == "drop_newest")
        self.recorder = Recorder(board, config, self.log, self._time)
        self._ring_end_at_boot = self.log.ring.end
        self._online: tuple[Session, Drain, LiveStream] | None = None
        self._backend_epoch: int | None = None
        self._faults_reported = (0, False)
        self._timer = self._loop.call_later(DARK_WAKE_EVERY_S, self.record)

    @property
    def is_online(self) -> bool:
        return self._online is not None

    async def run(self) -> None:
        modem, longest_s = self._board.modem, self._config.reconnect_max_s
        backoff_s = first_backoff_s = longest_s / 4
        try:
            while True:
                dark_from_s = self._loop.time()
                await modem.wait_for_network()
                backoff_s = min(longest_s, backoff_s + self._loop.time() - dark_from_s)
                await asyncio.sleep(self._board.rng.uniform(0, backoff_s))
                dialled_s = self._loop.time()
                with suppress(BrokerError):
                    await self._connect_and_serve()
                steady = self._loop.time() - dialled_s >= STEADY_AFTER_S
                backoff_s = first_backoff_s if steady else 2 * backoff_s
        finally:
            self._timer.cancel()

    async def _connect_and_serve(self) -> None:
        board, config = self._board, self._config
        filters = [self._tempo_topic]
        if config.release_on == "stored":
            filters.append(config.topics.of(board.device_id, ACK))
        self._pace.lose_tempo()
        will = Will(self._status_topic, _WILL)
        client_id = f"{config.topics.prefix}/{board.device_id}"
        session = await board.modem.dial(client_id, filters, self._on_message, will)
        try:
            anchor = await self._time.sync(session)
            self.recorder.add_anchor(anchor)
            # A lone sample goes out live, so a boot with a network costs no extra block.
            self.recorder.catch_up(seal=board.sampler.taken() > 1)
            self._time.set_wall_clock(anchor)
            if self.log.released < self.log.sendable_end:
                self._pace.start_backlog(self._loop.time())

            parts = board, config, self.log, self._time
            drain = Drain(*parts, self._pace, session)
            wait_for_turn = drain.when_idle if config.queue == "single" else None
            live = LiveStream(*parts, self.recorder, session, anchor, wait_for_turn)
            self._online = session, drain, live
            self._say_hello()
            self.record()

            while await session.outlasts(SYNC_EVERY_S):
                live.anchor = await self._time.sync(session)
                self.recorder.add_anchor(live.anchor)
        finally:
            self._go_dark()
            session.end()

    def _go_dark(self) -> None:
        if self._online:
            (_, drain, live), self._online = self._online, None
            drain.close()
            live.close()
            self._set_timer()

    def record(self, seal: bool = False) -> None:
        """Bring the flash up to date, and send what that added."""
        self._time.uptime_ms()
        self.recorder.catch_up(seal)
        self._set_timer()
        if self._online:
            _, drain, live = self._online
            if self._board.sampler.has_stopped:
                live.close()
            if self._faults() != self._faults_reported:
                self._say_hello()
            drain.pump()

    def _set_timer(self) -> None:
        """Only a device that can send a block needs to wake for it."""
        self._timer.cancel()
        sampler, last_of_block = self._board.sampler, self.recorder.full_at - 1
        if self._online and last_of_block < sampler.last_end:
            self._timer = self._loop.call_at(sampler.time_of(last_of_block), self.record)
        else:
            self._timer = self._loop.call_later(DARK_WAKE_EVERY_S, self.record)

    def _faults(self) -> tuple[int, bool]:
        return len(self.log.ring.bad_sectors), self.log.failed_writes > 0

    def _say_hello(self) -> None:
        if self._online:
            session, _, live = self._online
            self._faults_reported = self._faults()
            session.publish(self._status_topic, encode(self._hello(live.anchor)))

    def _hello(self, anchor: Anchor) -> Hello:
        log, ring = self.log, self.log.ring
        recorded_s = self.recorder.sealed * self._board.sampler.period_ms / 1000
        filled_bytes = ring.end - self._ring_end_at_boot
        holds_s = None
        if not ring.capacity_bytes:
            holds_s = 0
        elif filled_bytes and recorded_s >= self._config.block_every_s:
            holds_s = min(2**32 - 1, int(ring.capacity_bytes / filled_bytes * recorded_s))
        return Hello(
            v=1,
            generation=log.generation,
            boot=log.boot,
            anchor=anchor,
            next_sequence=log.sendable_end,
            oldest_sequence=log.oldest_sequence,
            backlog_blocks=max(0, log.sendable_end - log.released),
            holds_s=holds_s,
            bad_sectors=len(ring.bad_sectors),
            failed_writes=log.failed_writes,
        )

    def _on_message(self, topic: str, payload: bytes) -> None:
        if topic == self._tempo_topic:
            self._on_tempo(payload)
        elif self._online:
            try:
                ack = decode_ack(payload)
            except WireError:
                return
            if ack.generation == self.log.generation:
                drain = self._online[1]
                if isinstance(ack, Ack):
                    drain.on_ack(ack.next)
                else:
                    drain.repair(ack.first, ack.end)

    def _on_tempo(self, payload: bytes) -> None:
        known_epoch = self._backend_epoch
        try:
            tempo = decode_tempo(payload)
        except WireError:
            self._pace.lose_tempo()
        else:
            self._pace.obey(tempo)
            self._backend_epoch = tempo.epoch
        if self._online:
            if self._backend_epoch != known_epoch:
                spread_s = self._pace.fraction * self._config.reconnect_max_s
                self._loop.call_later(spread_s, self._greet_new_backend)
            self._online[1].pump()

    def _greet_new_backend(self) -> None:
        self._say_hello()
        if self._online:
            self._online[1].restart()
