"""NOR flash: erasing sets a sector's bits, programming only clears them, and both can tear."""

from collections import defaultdict
from random import Random

SECTOR_BYTES = 4096
ENDURANCE_ERASES = 100_000
BLANK = b"\xff"


class FlashFailed(Exception):
    """The chip reported that a program or an erase did not take."""


class PowerLost(Exception):
    """Power failed in the middle of a program or an erase."""


class IllegalWrite(Exception):
    """A program needed a 0 to become a 1, which is a bug in the firmware."""


class NorFlash:
    __slots__ = ("_power", "_written", "erases", "rewrites", "sectors", "wipes", "worn", "writes")

    def __init__(self, size_bytes: int) -> None:
        self.sectors = size_bytes // SECTOR_BYTES
        self.erases: dict[int, int] = {}
        self.worn: set[int] = set()
        self.writes = self.wipes = 0
        # Goes up whenever programmed bytes may have changed, so that a reader can drop its copy.
        self.rewrites = 0
        # Each sector up to its last programmed byte; the rest is blank and takes no memory.
        self._written: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._power: tuple[int, Random] | None = None

    def used_sectors(self) -> list[int]:
        """The sectors that a blank check would not pass over."""
        return sorted(self._written)

    def read(self, sector: int, offset: int, size: int) -> bytes:
        """Up to `size` bytes; a read stops at the end of its sector."""
        data = b"" + self._written.get(sector, b"")[offset : offset + size]
        return data if len(data) == size else data.ljust(min(size, SECTOR_BYTES - offset), BLANK)

    def program(self, sector: int, offset: int, data: bytes, writes: int = 1) -> None:
        """Program `data`, which counts as that many writes: 0 when it continues another."""
        if sector in self.worn:
            raise FlashFailed
        cells = self._written[sector]
        end = offset + len(data)
        if end > SECTOR_BYTES:
            raise IllegalWrite(f"past the end of sector {sector}")
        if offset != len(cells):
            present = int.from_bytes(self.read(sector, offset, len(data)))
            if int.from_bytes(data) & ~present:
                raise IllegalWrite(f"a 0 cannot become a 1 in sector {sector} at {offset}")
            cells += BLANK * (offset - len(cells))
            self.rewrites += 1
        if self._power and (torn := self._spend_power(len(data))):
            done, rng = torn
            # The page under way gets any subset of its bits; later pages get none.
            page_end = min(len(data), done + 256 - (offset + done) % 256)
            start = max(0, done - (offset + done) % 256) if rng.random() < 0.5 else done
            half_done = bytes(byte | _some_bits(rng) for byte in data[start:page_end])
            cells[offset : offset + page_end] = data[:start] + half_done
            raise PowerLost
        cells[offset:end] = data
        self.writes += writes

    def erase(self, sector: int) -> None:
        if self.erases.get(sector, 0) >= ENDURANCE_ERASES:
            self.worn.add(sector)
        if sector in self.worn:
            raise FlashFailed
        self.erases[sector] = self.erases.get(sector, 0) + 1
        self.rewrites += 1
        cells = self._written.pop(sector, bytearray())
        if self._power and (torn := self._spend_power(SECTOR_BYTES)):
            done, rng = torn
            # An erase works on all cells at once: early on, most old bytes are still right.
            for at in rng.sample(range(len(cells)), len(cells) * done**3 // SECTOR_BYTES**3):
                cells[at] |= _some_bits(rng)
            self._written[sector] = cells
            raise PowerLost

    def fail_power_after(self, size_bytes: int, rng: Random) -> None:
        """Tear the operation that is under way once this many more bytes have been worked on."""
        self._power = size_bytes, rng

    def _spend_power(self, size_bytes: int) -> tuple[int, Random] | None:
        assert self._power
        left, rng = self._power
        self._power = (left - size_bytes, rng) if left >= size_bytes else None
        return None if self._power else (left, rng)

    def rot(self, rng: Random) -> None:
        """Flip one bit of what has been written."""
        sectors = [self._written[sector] for sector in self.used_sectors() if self._written[sector]]
        if sectors:
            (cells,) = rng.choices(sectors, [len(cells) for cells in sectors])
            cells[rng.randrange(len(cells))] ^= 1 << rng.randrange(8)
            self.rewrites += 1

    def wipe(self) -> None:
        self.wipes += 1
        self.rewrites += 1
        self._written.clear()


def _some_bits(rng: Random) -> int:
    return rng.choice((0, 0xFF, rng.getrandbits(8)))
