"""One boot of a device: mount, sample, seal, connect, send live, wait out the jitter, drain."""

from asyncio import TimerHandle
from collections.abc import Sequence
from typing import Self

from msgspec import UNSET

from fleetdrill.broker.transport import Will
from fleetdrill.firmware_sim.default.block_log import BlockLog
from fleetdrill.firmware_sim.default.config import FirmwareConfig
from fleetdrill.firmware_sim.default.drain import Drain
from fleetdrill.firmware_sim.default.live import LiveStream
from fleetdrill.firmware_sim.default.notes import notes_on
from fleetdrill.firmware_sim.default.pace import Pace, PolicyPace
from fleetdrill.firmware_sim.default.sealing import Sealer
from fleetdrill.firmware_sim.default.timekeeper import Timekeeper
from fleetdrill.firmware_sim.default.uplink import Uplink
from fleetdrill.firmware_sim.hardware.board import Board
from fleetdrill.firmware_sim.hardware.firmware import Firmware
from fleetdrill.firmware_sim.hardware.flash import SECTOR_BYTES, NorFlash
from fleetdrill.firmware_sim.hardware.sampler import NEVER
from fleetdrill.firmware_sim.hardware.signals import thresholds_of
from fleetdrill.wire.channels import are_named
from fleetdrill.wire.messages import (
    Ack,
    ChannelLabel,
    Gap,
    Hello,
    Offline,
    WireError,
    decode_ack,
    decode_tempo,
    encode,
)
from fleetdrill.wire.notes import Note
from fleetdrill.wire.packing import Counts

SYNC_EVERY_S = 3600.0
# With no answer from the time server by then, it goes on without one and asks again.
SYNC_TIMEOUT_S = 10.0
DAY_S = 86400.0
# A connection that ends sooner than this does not reset the backoff.
STEADY_AFTER_S = 60.0
# Once online, it sets its wall clock only if that is this far off.
_STEP_FROM_MS = 30_000
# A backend dates boots by the wall clock, so a step this large must leave a trace in flash.
_NOTED_STEP_MS = 1000

_WILL = encode(Offline(1))


class DefaultFirmware(Firmware):
    __slots__ = (
        "_backend_epoch", "_backoff_s", "_board", "_config", "_dialled_s", "_drain",
        "_faults_reported", "_live", "_newest", "_pace", "_ring_end_at_boot", "_sync_timer",
        "_tempo_topic", "_time", "_uplink", "_waits_for_coverage_since_s", "gaps", "log", "sealer",
    )  # fmt: skip

    log: BlockLog

    def __init__(self, config: FirmwareConfig, board: Board) -> None:
        self._board = board
        self._config = config
        self._tempo_topic = config.topics.tempo
        self._time = Timekeeper(board)
        self._pace = (PolicyPace if config.drain_policy else Pace)(board.device_id, config)
        self._uplink = Uplink(board, config.topics)
        self.sealer = Sealer(board, config, self._time)
        # The number and the counts of the newest sample.
        self._newest: tuple[int, list[int]] = (-1, [])
        self._backoff_s = config.reconnect_max_s / 4
        self._dialled_s = 0.0
        self._waits_for_coverage_since_s: float | None = None
        self._sync_timer: TimerHandle | None = None
        # These two exist while it is online.
        self._drain: Drain | None = None
        self._live: LiveStream | None = None
        self._backend_epoch: int | None = None
        self._faults_reported = (0, False)
        self.gaps: list[Gap] = []

    # Mount.

    def on_boot(self) -> None:
        board, config = self._board, self._config
        in_ram = config.storage == "ram"
        memory = NorFlash(board.flash.sectors * SECTOR_BYTES) if in_ram else board.flash
        self.log = BlockLog(memory, board.rng, config.when_full == "drop_newest", self.sealer.mount)
        self._ring_end_at_boot = self.log.ring.end
        board.set_thresholds(thresholds_of(board.channels))
        board.sleep_until(NEVER)
        board.call_later(DAY_S, self._every_day)
        self._plan_dial()

    def _every_day(self) -> None:
        self._time.uptime_ms()
        self._uplink.relax()
        self._board.call_later(DAY_S, self._every_day)

    # Sample and seal.

    def on_samples(self, first: int, counts: Counts, has_alert: bool) -> None:
        self._newest = first + len(counts) - 1, counts[-1].tolist()
        has_written = self.sealer.add(counts, has_alert)
        if self._live:
            self._live.send_due(first, counts, self._newest)
            if has_written:
                self._send_what_was_written()
            self._sleep()

    def _send_what_was_written(self) -> None:
        if self._drain:
            if self._faults() != self._faults_reported:
                self._say_hello()
            self._drain.pump()

    def _sleep(self) -> None:
        """Until the next live message, or the sample that fills a block."""
        assert self._live
        last_of_block, live = self.sealer.full_at - 1, self._live
        due = live.next_sample if live.next_sample < last_of_block else last_of_block
        self._board.sleep_until(due, last_of_block if live.is_steady else due)

    def on_shutdown(self) -> None:
        self.sealer.seal()
        self._send_what_was_written()

    # Connect.

    def _plan_dial(self) -> None:
        board = self._board
        if board.modem.has_coverage:
            board.call_later(board.rng.uniform(0, self._backoff_s), self._dial)
        else:
            self._waits_for_coverage_since_s = board.now_s()

    def on_coverage(self) -> None:
        """The backoff is what all the dials that would have failed would have made it."""
        if (since_s := self._waits_for_coverage_since_s) is not None:
            waited_s, self._waits_for_coverage_since_s = self._board.now_s() - since_s, None
            self._backoff_s = min(self._config.reconnect_max_s, self._backoff_s + waited_s)
            self._plan_dial()

    def _dial(self) -> None:
        board, topics = self._board, self._config.topics
        filters = [self._tempo_topic]
        if self._config.release_on == "stored":
            filters.append(self._uplink.ack_topic)
        self._dialled_s = board.now_s()
        self._pace.lose_tempo()
        will = Will(self._uplink.status_topic, _WILL)
        board.modem.connect(f"{topics.prefix}/{board.device_id}", filters, will)

    def on_connected(self) -> None:
        self._ask_the_time()

    def on_disconnected(self) -> None:
        if self._sync_timer:
            self._sync_timer.cancel()
        if self._drain:
            self._drain.close()
        self._drain = self._live = self._sync_timer = None
        self._uplink.close()
        self._board.sleep_until(NEVER)
        longest_s = self._config.reconnect_max_s
        was_steady = self._board.now_s() - self._dialled_s >= STEADY_AFTER_S
        self._backoff_s = longest_s / 4 if was_steady else min(longest_s, 2 * self._backoff_s)
        self._plan_dial()

    # Sync.

    def _ask_the_time(self) -> None:
        modem = self._board.modem
        modem.request_time()
        timeout_s = SYNC_TIMEOUT_S + modem.link.round_trip_s
        self._sync_timer = self._board.call_later(timeout_s, self._go_on_unsynced)

    def _go_on_unsynced(self) -> None:
        if not self._drain:
            self.sealer.seal()
            self._go_online()
        self._ask_the_time()

    def on_time(self, utc_ms: int, error_ms: int) -> None:
        if self._sync_timer:
            self._sync_timer.cancel()
        self._sync_timer = self._board.call_later(SYNC_EVERY_S, self._ask_the_time)
        self.sealer.add_anchor(self._time.note_sync(utc_ms, error_ms))
        if self._drain and abs(self._time.wall_error_ms) < _STEP_FROM_MS:
            return
        # Before the wall clock is set, so that the block shows how wrong it was. A new flash has
        # no earlier boot to date by that, and its lone first sample goes out live.
        if self._newest[0] or self.log.boot > 1:
            self.sealer.seal()
        if self.sealer.has_anchor_alone and abs(self._time.wall_error_ms) >= _NOTED_STEP_MS:
            self.log.take_boot_number()
        self._time.set_wall_clock()
        if self._drain:
            self._send_what_was_written()
        else:
            self._go_online()

    # Send live, wait out the jitter, and drain.

    def _go_online(self) -> None:
        board, config, log = self._board, self._config, self.log
        if log.sendable_end > log.released:
            self._pace.start_backlog(board.now_s())
        parts = board, config, log, self._time, self._uplink
        self._drain = drain = Drain(*parts, self._pace, self.gaps)
        # A backend needs a channel's unit before its first reading. Otherwise live data goes first.
        if is_named := are_named(board.channels):
            self._say_hello()
        self._live = LiveStream(*parts, self.sealer, drain if config.queue == "single" else None)
        self._live.start(self._newest)
        if not is_named:
            self._say_hello()
        drain.pump()
        self._sleep()

    def _faults(self) -> tuple[int, bool]:
        return len(self.log.ring.bad_sectors), self.log.failed_writes > 0

    def _say_hello(self) -> None:
        board, log, ring = self._board, self.log, self.log.ring
        recorded_s = self.sealer.sealed * board.period_ms / 1000
        filled_bytes = ring.end - self._ring_end_at_boot
        holds_s = None
        if not ring.capacity_bytes:
            holds_s = 0
        elif filled_bytes and recorded_s >= self._config.block_every_s:
            holds_s = min(2**32 - 1, int(ring.capacity_bytes / filled_bytes * recorded_s))
        is_named = are_named(board.channels)
        hello = Hello(
            v=2 if is_named else 1,
            generation=log.generation,
            boot=log.boot,
            anchor=self._time.anchor,
            next_sequence=log.sendable_end,
            oldest_sequence=log.oldest_sequence,
            backlog_blocks=max(0, log.sendable_end - log.released),
            holds_s=holds_s,
            bad_sectors=len(ring.bad_sectors),
            failed_writes=log.failed_writes,
            channels=tuple(ChannelLabel(c.name, c.unit) for c in board.channels)
            if is_named
            else UNSET,
        )
        self._faults_reported = self._faults()
        self._uplink.send(self._uplink.status_topic, encode(hello))

    def on_message(self, topic: str, payload: bytes) -> None:
        if topic == self._tempo_topic:
            self._on_tempo(payload)
        elif self._drain:
            try:
                ack = decode_ack(payload)
            except WireError:
                return
            if ack.generation != self.log.generation:
                return
            if isinstance(ack, Ack):
                self._drain.on_ack(ack.next)
            else:
                self._drain.repair(ack.first, ack.end)

    def _on_tempo(self, payload: bytes) -> None:
        known_epoch = self._backend_epoch
        try:
            tempo = decode_tempo(payload)
        except WireError:
            self._pace.lose_tempo()
        else:
            self._pace.obey(tempo, self._board.now_s())
            self._backend_epoch = tempo.epoch
            if known_epoch not in (None, tempo.epoch):
                self._uplink.relax()  # a restart, and no rate limit, explains the last hang-up
        if self._drain:
            if self._backend_epoch != known_epoch:
                spread_s = self._pace.fraction * self._config.reconnect_max_s
                self._board.call_later(spread_s, self._greet_new_backend)
            self._drain.pump()

    def _greet_new_backend(self) -> None:
        if self._drain:
            self._say_hello()
            self._drain.restart()

    # Its word to the drill.

    @property
    def boot_name(self) -> tuple[int, int] | None:
        return (self.log.generation, self.log.boot) if hasattr(self, "log") else None

    def has_sent(self, samples: int) -> bool:
        if not hasattr(self, "log") or self.sealer.sealed < samples:
            return False
        return self.log.released >= self.sealer.sequence_after(samples)

    @classmethod
    def notes_on(cls, boots: Sequence[Self], wanted: Sequence[int]) -> list[list[Note]]:
        gaps = [gap for boot in boots for gap in boot.gaps]
        sealers, last = [boot.sealer for boot in boots], boots[-1]
        return notes_on(sealers, wanted, gaps, last._board.flash, last._config.storage == "ram")
