"""NOR flash kept in a file, so that it outlives a killed process.

The file holds every bit inverted: blank flash is then zeros, which take no room on disk.
"""

import os
from pathlib import Path
from random import Random

from fleetdrill.errors import BadInput
from fleetdrill.firmware_sim.hardware.flash import BLANK, SECTOR_BYTES, NorFlash

_INVERTED = bytes(reversed(range(256)))
_BLANK_SECTOR = bytes(SECTOR_BYTES)


class FileFlash(NorFlash):
    def __init__(self, size_bytes: int, path: Path) -> None:
        super().__init__(size_bytes)
        self._path = path
        with path.open("a+b") as file:
            if not file.tell():
                file.truncate(self.sectors * SECTOR_BYTES)
            elif file.tell() != self.sectors * SECTOR_BYTES:
                raise BadInput(f"{path} is a flash of another size than firmware.flash_size")
            else:
                file.seek(0)
                for sector in range(self.sectors):
                    if (data := file.read(SECTOR_BYTES)) != _BLANK_SECTOR:
                        super().program(sector, 0, data.translate(_INVERTED).rstrip(BLANK), 0)

    def program(self, sector: int, offset: int, data: bytes, writes: int = 1) -> None:
        try:
            super().program(sector, offset, data, writes)
        finally:
            self._save(sector, offset, len(data))

    def erase(self, sector: int) -> None:
        try:
            super().erase(sector)
        finally:
            self._save(sector)

    def rot(self, rng: Random) -> None:
        super().rot(rng)
        for sector in self.used_sectors():
            self._save(sector)

    def wipe(self) -> None:
        used = self.used_sectors()
        super().wipe()
        for sector in used:
            self._save(sector)

    def _save(self, sector: int, offset: int = 0, size: int = SECTOR_BYTES) -> None:
        # Opened each time, because a large fleet needs its descriptors for sockets.
        descriptor = os.open(self._path, os.O_WRONLY)
        try:
            data = self.read(sector, offset, size).translate(_INVERTED)
            os.pwrite(descriptor, data, sector * SECTOR_BYTES + offset)
        finally:
            os.close(descriptor)
