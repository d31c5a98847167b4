"""NOR flash: erasing sets a sector's bits, programming only clears them, and both can tear."""

from collections import defaultdict
from collections.abc import Callable
from random import Random

SECTOR_BYTES = 4096
ENDURANCE_ERASES = 100_000
BLANK = b"\xff"
# Typical of a W25Q64JV.
PROGRAM_S_PER_BYTE, ERASE_S = 0.0004 / 256, 0.045


class FlashFailed(Exception):
    """The chip reported that a program or an erase did not take."""


class PowerLost(Exception):
    """Power failed in the middle of a program or an erase."""


class IllegalWrite(Exception):
    """A program needed a 0 to become a 1, which is a bug in the firmware."""


class NorFlash:
    __slots__ = (
        "_power",
        "_rng",
        "_written",
        "erases",
        "rewrites",
        "sectors",
        "wipes",
        "worn",
        "writes",
    )

    def __init__(self, size_bytes: int) -> None:
        self.sectors = size_bytes // SECTOR_BYTES
        self.erases: dict[int, int] = {}
        self.worn: set[int] = set()
        self.writes = self.wipes = 0
        # Goes up whenever programmed bytes may have changed, so that a reader can drop its copy.
        self.rewrites = 0
        # Each sector up to its last programmed byte; the rest is blank and takes no memory.
        self._written: defaultdict[int, bytearray] = defaultdict(bytearray)
        # Given how long an operation takes: the share of it that power lasts for, if not all.
        self._power: Callable[[float], float | None] | None = None
        self._rng: Random | None = None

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
        if self._power and (torn := self._spend_power(len(data) * PROGRAM_S_PER_BYTE)):
            share, rng = torn
            done = int(share * len(data))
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
        if self._power and (torn := self._spend_power(ERASE_S)):
            share, rng = torn
            # An erase works on all cells at once: early on, most old bytes are still right.
            for at in rng.sample(range(len(cells)), int(len(cells) * share**3)):
                cells[at] |= _some_bits(rng)
            self._written[sector] = cells
            raise PowerLost

    def fail_power_at(self, at_s: float, now_s: Callable[[], float], rng: Random) -> None:
        """Tear the operation that is under way at that moment. Each waits for the one before."""
        free_at_s = 0.0

        def share_done(takes_s: float) -> float | None:
            nonlocal free_at_s
            start_s = max(now_s(), free_at_s)
            free_at_s = start_s + takes_s
            return max(0.0, at_s - start_s) / takes_s if takes_s and free_at_s > at_s else None

        self._power, self._rng = share_done, rng

    def fail_power_in_a_write(self, share: float, rng: Random) -> None:
        """Tear the next operation, when that share of it is done."""
        self._power, self._rng = lambda _: share, rng

    def keep_power(self) -> None:
        self._power = None

    def _spend_power(self, takes_s: float) -> tuple[float, Random] | None:
        assert self._power
        assert self._rng
        if (share := self._power(takes_s)) is None:
            return None
        self._power = None
        return share, self._rng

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
