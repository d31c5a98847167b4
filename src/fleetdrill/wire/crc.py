"""CRC-32 as in Ethernet and zlib, appended in little-endian order."""

from collections.abc import Callable

from crcmod.predefined import mkPredefinedCrcFun

CRC_BYTES = 4
# The CRC of any data followed by its own CRC.
_RESIDUE = 0x2144DF1C
_crc32: Callable[[bytes], int] = mkPredefinedCrcFun("crc-32")


def with_crc(data: bytes, crc32: Callable[[bytes], int] = _crc32) -> bytes:
    return data + crc32(data).to_bytes(CRC_BYTES, "little")


def is_intact(data: bytes, crc32: Callable[[bytes], int] = _crc32) -> bool:
    return crc32(data) == _RESIDUE
