"""CRC-32 as in Ethernet and zlib, appended in little-endian order."""

from zlib import crc32

CRC_BYTES = 4
# The CRC of any data followed by its own CRC.
_RESIDUE = 0x2144DF1C


def with_crc(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(CRC_BYTES, "little")


def is_intact(data: bytes) -> bool:
    return crc32(data) == _RESIDUE
