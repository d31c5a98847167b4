"""Sparkplug B's births, deaths and data, as protocol buffers. It goes with sparkplug.toml."""

import struct
from itertools import count
from math import isnan

from fleetdrill.drills.plugins import Message

INT64, DOUBLE, BOOLEAN = 4, 10, 11
# Each node numbers its messages from its birth on.
SEQUENCES: dict[str, count] = {}


def varint(number: int) -> bytes:
    rest, low = divmod(number, 128)
    return bytes([low | 128]) + varint(rest) if rest else bytes([low])


def field(number: int, value: int | float | bytes) -> bytes:
    if isinstance(value, bytes):
        return varint(number << 3 | 2) + varint(len(value)) + value
    if isinstance(value, float):
        return varint(number << 3 | 1) + struct.pack("<d", value)
    return varint(number << 3) + varint(value)


def metric(name: str, time_ms: int, datatype: int, value: bytes) -> bytes:
    return field(2, field(1, name.encode()) + field(3, time_ms) + field(4, datatype) + value)


def encode(message: Message) -> bytes:
    time_ms = message.samples[-1].time_ms
    payload = field(1, time_ms)
    if message.stream in ("will", "connect"):
        # A host pairs a death with its birth by this number.
        payload += metric("bdSeq", time_ms, INT64, field(11, message.connection % 256))
    if message.stream == "will":
        return payload
    if message.stream == "connect":
        SEQUENCES[message.device] = count()
        payload += metric("Node Control/Rebirth", time_ms, BOOLEAN, field(14, False))
    is_historical = field(5, message.stream == "history")
    for sample in message.samples:
        for number, value in enumerate(sample.values, message.first_channel):
            reading = field(7, True) if isnan(value) else field(13, value)
            name = message.channels[number].name
            payload += metric(name, sample.time_ms, DOUBLE, is_historical + reading)
    return payload + field(3, next(SEQUENCES[message.device]) % 256)
