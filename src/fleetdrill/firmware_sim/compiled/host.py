"""The module's imports: flash, modem and console. Nothing that a module passes is trusted."""

import re
import struct
from collections.abc import Callable, Iterator
from functools import partial

from fleetdrill.broker.transport import Will
from fleetdrill.firmware_sim.compiled.console import Console
from fleetdrill.firmware_sim.compiled.interface import ANSWER, ANSWER_AT, IMPORT_HAS_FAILED_AT
from fleetdrill.firmware_sim.compiled.sandbox import WATCHDOG, Halted, Instance
from fleetdrill.firmware_sim.hardware.board import Board
from fleetdrill.firmware_sim.hardware.flash import SECTOR_BYTES, FlashFailed, IllegalWrite

SEND_BUFFER_BYTES = 64 * 1024
ILLEGAL_WRITE = "writes would have turned a 0 bit into a 1, and were ANDed in"
OUT_OF_RANGE = "flash addresses were out of range, and were refused"
BAD_TOPIC = "topics were not valid in MQTT, and were refused"
BUFFER_FULL = "publishes met a full send buffer, and were refused"

_MOST_FILTERS = 64
# Finding the place of a mistake is slow, and a console full of one kind tells nothing more.
_SHOWN_OF_A_KIND = 20
_LONGEST_WRITE_BYTES, _MOST_PIECES = 4096, 16
_TOPIC = re.compile(r"[^+#]+")
_FILTER = re.compile(r"(?=.)((\+|[^+#/]*)/)*(#|\+|[^+#/]*)")


class Host:
    __slots__ = (
        "_board", "_busy_step", "_client_id", "_console", "_filters", "_instance", "_on_puback",
        "_will", "calls_left", "most_calls",
    )  # fmt: skip

    def __init__(
        self,
        board: Board,
        instance: Instance,
        console: Console,
        client_id: str,
        on_puback: Callable[[int], None],
    ) -> None:
        self._board = board
        self._instance = instance
        self._console = console
        self._client_id = client_id
        self._on_puback = on_puback
        self._will: Will | None = None
        self._filters: set[str] = set()
        self._busy_step = -1
        self.most_calls = self.calls_left = 0

    def __call__(self, name: str, arguments: list[int]) -> None:
        """An import that can fail gives whether it worked."""
        self.calls_left -= 1
        if self.calls_left < 0:
            self._check_for_a_loop()
        self._instance.shared[IMPORT_HAS_FAILED_AT] = getattr(self, name)(*arguments) is False

    def _check_for_a_loop(self) -> None:
        """A loop around an import would take hours to use up its fuel."""
        step = ANSWER.unpack_from(self._instance.shared, ANSWER_AT)[3]
        if step == self._busy_step:
            raise Halted(WATCHDOG + self._instance.place())
        self._busy_step, self.calls_left = step, self.most_calls

    @property
    def now_s(self) -> float:
        """The drill's time of what the module is playing, which may be in the past."""
        counter, now_ms = (
            self._board.counter,
            ANSWER.unpack_from(self._instance.shared, ANSWER_AT)[0],
        )
        return min(self._board.now_s(), float(counter.started_s + now_ms / counter.ms_per_s))

    def _report(self, kind: str, what: str) -> None:
        console = self._console
        console.mistakes[kind] += 1
        if console.mistakes[kind] <= _SHOWN_OF_A_KIND:
            what += self._instance.place()
            console.firsts.setdefault(kind, (self.now_s, what))
            console.remark(self.now_s, what)

    # Flash.

    def _is_in_flash(self, address: int, size: int) -> bool:
        end = self._board.flash.sectors * SECTOR_BYTES
        if address + size > end:
            what = (
                f"address {address:#x} (size {size:,}) is out of range of {end:#x} bytes of flash"
            )
            self._report(OUT_OF_RANGE, what)
        return address + size <= end

    def flash_read(self, address: int, to: int, size: int) -> bool:
        if not self._is_in_flash(address, size):
            return False
        memory = self._instance.bytes_at(to, size)
        for sector, offset, part in _by_sector(address, size):
            memory[part] = self._board.flash.read(sector, offset, part.stop - part.start)
        return True

    def flash_program(self, address: int, pointer: int, size: int) -> bool:
        if not self._is_in_flash(address, size):
            return False
        data = bytes(self._instance.bytes_at(pointer, size))
        try:
            for sector, offset, part in _by_sector(address, size):
                self._program(sector, offset, data[part], writes=int(not part.start))
        except FlashFailed:
            return False
        return True

    def _program(self, sector: int, offset: int, data: bytes, writes: int) -> None:
        flash = self._board.flash
        try:
            flash.program(sector, offset, data, writes)
        except IllegalWrite:
            present = flash.read(sector, offset, len(data))
            kept = (int.from_bytes(present) & int.from_bytes(data)).to_bytes(len(data))
            at = next(at for at, byte in enumerate(data) if byte != kept[at])
            address = sector * SECTOR_BYTES + offset + at
            what = f"illegal write of {data[at]:#04x} over {present[at]:#04x} at {address:#x}"
            self._report(ILLEGAL_WRITE, what)
            flash.program(sector, offset, kept, writes)

    def flash_erase(self, address: int) -> bool:
        if not self._is_in_flash(address, 1):
            return False
        try:
            self._board.flash.erase(address // SECTOR_BYTES)
        except FlashFailed:
            return False
        return True

    # Modem.

    def _topic_at(self, pointer: int, form: re.Pattern[str]) -> str | None:
        text = self._instance.text_at(pointer)
        topic = (text or b"").decode(errors="surrogateescape")
        if topic.isprintable() and form.fullmatch(topic):
            return topic
        self._report(BAD_TOPIC, "a topic is too long" if text is None else f"bad topic {topic!a}")
        return None

    def set_will(self, topic_pointer: int, pointer: int, size: int) -> bool:
        payload = self._instance.bytes_at(pointer, size)
        if not (topic := self._topic_at(topic_pointer, _TOPIC)) or size >= SEND_BUFFER_BYTES:
            return False
        self._will = Will(topic, bytes(payload))
        return True

    def attach(self) -> None:
        self._filters.clear()
        self._board.modem.connect(self._client_id, (), self._will, has_waited=True)

    def disconnect(self) -> None:
        self._board.modem.disconnect()

    def subscribe(self, pointer: int) -> bool:
        topic_filter = self._topic_at(pointer, _FILTER)
        if not topic_filter or len(self._filters) >= _MOST_FILTERS:
            return False
        if topic_filter not in self._filters:
            self._filters.add(topic_filter)
            self._board.modem.subscribe(topic_filter)
        return True

    def publish(self, topic_pointer: int, pointer: int, size: int, packet_id: int) -> bool:
        modem, payload = self._board.modem, self._instance.bytes_at(pointer, size)
        if not (topic := self._topic_at(topic_pointer, _TOPIC)):
            return False
        unsent_bytes = (
            max(0.0, modem.free_at_s - self._board.now_s()) * modem.link.up_bits_per_s / 8
        )
        if unsent_bytes + size > SEND_BUFFER_BYTES:
            self._report(BUFFER_FULL, f"no room in the send buffer for {size:,} bytes")
            return False
        on_puback = partial(self._on_puback, packet_id) if packet_id else None
        modem.publish(topic, bytes(payload), on_puback)
        return True

    def request_time(self) -> None:
        self._board.modem.request_time()

    # The C library.

    def fd_write(self, _file: int, pieces: int, count: int, written: int) -> None:
        bytes_at = self._instance.bytes_at
        spans = struct.iter_unpack("<II", bytes_at(pieces, 8 * min(count, _MOST_PIECES)))
        text = b"".join([bytes_at(*span)[:_LONGEST_WRITE_BYTES] for span in spans])
        self._console.write(self.now_s, text := text[:_LONGEST_WRITE_BYTES])
        bytes_at(written, 4)[:] = len(text).to_bytes(4, "little")

    def proc_exit(self, code: int) -> None:
        raise Halted(f"exit({code}){self._instance.place()}")


def _by_sector(address: int, size: int) -> Iterator[tuple[int, int, slice]]:
    done = 0
    while done < size:
        sector, offset = divmod(address + done, SECTOR_BYTES)
        part = slice(done, min(size, done + SECTOR_BYTES - offset))
        yield sector, offset, part
        done = part.stop
