"""A payload encoder: a 17-byte header, then 8 bytes a sample and 2 a reading, big-endian.

fleetdrill run SCENARIO --broker URL --plugin binary_encoder.py
"""

import struct

from fleetdrill.drills.plugins import Message

# Format version, message number, generation, boot, first channel, channels, samples.
HEADER = struct.Struct(">BIIIBBH")
LIVE = 0xFFFF_FFFF
# A probe's steps are 1/16 °C, and a replayed trace's 1/100; both are whole in 1/400, up to ±81 °C.
STEPS_A_DEGREE = 400


def encode(message: Message) -> bytes:
    number = LIVE if message.number is None else message.number
    shape = message.first_channel, len(message.samples[0].celsius), len(message.samples)
    payload = HEADER.pack(1, number, message.generation, message.boot, *shape)
    for sample in message.samples:
        steps = [round(celsius * STEPS_A_DEGREE) for celsius in sample.celsius]
        payload += struct.pack(f">Q{len(steps)}h", sample.time_ms, *steps)
    return payload
