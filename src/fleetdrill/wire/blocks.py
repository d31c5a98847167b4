"""History messages: binary blocks, and the JSON records of `encoding = "json"`."""

import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import cycle, groupby, starmap
from math import nan
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct, field
from msgspec.structs import replace
from numpy.typing import NDArray

from fleetdrill.wire.channels import FAILED_COUNT, Step, values_of
from fleetdrill.wire.crc import CRC_BYTES, is_intact, with_crc
from fleetdrill.wire.messages import (
    MAX_CHANNELS,
    MAX_MILLISECONDS,
    MAX_PAYLOAD_BYTES,
    MAX_PERIOD_MS,
    U32,
    Anchor,
    Milliseconds,
    PeriodMs,
    Version,
    WireError,
    encode,
    json_decoder,
    oversized,
)
from fleetdrill.wire.packing import MAX_WIDTH_BITS, plane_bytes, unpack

MAX_READINGS = 8192
MAX_ANCHORS = 8
# From a block's first sample to its last. A store that is split by time needs a part for each week.
MAX_SPAN_MS = 366 * 86_400_000

# Every version starts with these fields and ends in the CRC.
_IDENTITY = struct.Struct("<BII")
_HEADER = struct.Struct("<BIIIIQIQHHBB")
_ANCHOR = struct.Struct("<QQI")
_STEP = struct.Struct("<HH")
_HEADER_BYTES, _ANCHOR_BYTES, _LEAST_BYTES = _HEADER.size, _ANCHOR.size, _IDENTITY.size + CRC_BYTES
_JSON_START = ord("{")
_TOO_LONG = "the period is over a day, or the samples span more than 366 days"
_Term = Annotated[int, Meta(ge=1, lt=2**16)]


class Block(Struct, omit_defaults=True, gc=False):
    """Evenly spaced samples of one boot. `mono_ms` and `wall_ms` stamp the first."""

    v: Version
    generation: U32 = field(name="g")
    sequence: U32 = field(name="q")
    boot: U32 = field(name="b")
    first_sample: U32 = field(name="n")
    mono_ms: Milliseconds = field(name="m")
    period_ms: PeriodMs = field(name="p")
    wall_ms: Milliseconds = field(name="w")
    # Version 1 has this, and version 2 has `steps`.
    counts_per_degree: _Term = field(name="k", default=0)
    samples: Annotated[int, Meta(ge=1, le=MAX_READINGS)] = field(name="s", default=1)
    channels: Annotated[int, Meta(ge=1)] = field(name="h", default=1)
    first_channel: Annotated[int, Meta(ge=0)] = field(name="c", default=0)
    anchors: Annotated[tuple[Anchor, ...], Meta(max_length=MAX_ANCHORS)] = field(
        name="a", default=()
    )
    # A JSON record has `counts`, sample by sample; a binary block has `packed`.
    counts: tuple[Annotated[int, Meta(ge=-(2**15), lt=2**15)], ...] = field(name="x", default=())
    packed: Annotated[bytes, Meta(max_length=0)] = b""
    steps: tuple[tuple[_Term, _Term], ...] = field(name="t", default=())


class UndecodableBlock(WireError):
    """The CRC holds, so these are the bytes that the device meant, but they cannot be read."""

    def __init__(self, reason: str, generation: int, sequence: int) -> None:
        super().__init__(reason)
        self.generation = generation
        self.sequence = sequence


def encode_binary(block: Block, size_bytes: int = 0) -> bytes:
    """The block's bytes, filled up to `size_bytes`."""
    data = _HEADER.pack(
        block.v,
        block.generation,
        block.sequence,
        block.boot,
        block.first_sample,
        block.mono_ms,
        block.period_ms,
        block.wall_ms,
        block.counts_per_degree if block.v == 1 else 0,
        block.samples,
        block.channels,
        len(block.anchors),
    )
    for anchor in block.anchors:
        data += _ANCHOR.pack(anchor.mono_ms, anchor.utc_ms, anchor.error_ms)
    if block.v > 1:
        data += b"".join(starmap(_STEP.pack, block.steps))
    return with_crc((data + block.packed).ljust(size_bytes - CRC_BYTES, b"\0"))


def encode_json(block: Block, size_bytes: int = 0) -> bytes:
    if block.steps:
        block = replace(block, steps=()) if block.v == 1 else replace(block, counts_per_degree=0)
    return encode(block).ljust(size_bytes)


_decode_json = json_decoder(Block)


def decode_block(payload: bytes) -> Block:
    """Check a history message and read its header. `block_values` gives its values."""
    if not payload or payload[0] != _JSON_START:
        return _decode_binary(payload)
    block = _decode_json(payload)
    if not len(block.counts) == block.samples * block.channels <= MAX_READINGS:
        raise WireError("the number of values does not match the record's shape")
    if block.first_channel + block.channels > MAX_CHANNELS:
        raise WireError(f"more than {MAX_CHANNELS} channels")
    if block.v == 1 and not block.counts_per_degree:
        raise WireError("Object missing required field `k`")
    if len(block.steps) != (0 if block.v == 1 else block.channels):
        raise WireError("version 2 has a step in `t` for each channel, and version 1 has none")
    if (block.samples - 1) * block.period_ms > MAX_SPAN_MS:
        raise UndecodableBlock(_TOO_LONG, block.generation, block.sequence)
    return block


def _decode_binary(payload: bytes) -> Block:
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise oversized(payload)
    if len(payload) < _LEAST_BYTES:
        raise WireError(f"truncated: {len(payload)} bytes")
    if not is_intact(payload):
        raise WireError("bad CRC: the block is damaged or truncated")
    try:
        return _read_intact(payload)
    except (WireError, struct.error) as error:
        reason = str(error) if isinstance(error, WireError) else "shorter than its header"
        raise UndecodableBlock(reason, *_IDENTITY.unpack_from(payload)[1:]) from None


def _read_intact(payload: bytes) -> Block:
    if payload[0] not in (1, 2):
        raise WireError(f"unknown version {payload[0]}")
    (
        v, generation, sequence, boot, first_sample, mono_ms, period_ms, wall_ms, counts_per_degree,
        samples, channels, anchor_count,
    ) = _HEADER.unpack_from(payload)  # fmt: skip
    if not (
        0 < channels <= MAX_CHANNELS
        and 0 < samples * channels <= MAX_READINGS
        and (counts_per_degree or v > 1)
        and period_ms
        and mono_ms < MAX_MILLISECONDS
        and wall_ms < MAX_MILLISECONDS
    ):
        raise WireError("a header field is out of range")
    if period_ms > MAX_PERIOD_MS or (samples - 1) * period_ms > MAX_SPAN_MS:
        raise WireError(_TOO_LONG)
    body = _HEADER_BYTES + anchor_count * _ANCHOR_BYTES
    anchors = _read_anchors(payload[_HEADER_BYTES:body]) if anchor_count else ()
    steps: tuple[Step, ...] = ()
    if v > 1:
        steps = _read_steps(bytes(payload[body : body + channels * _STEP.size]))
        body += channels * _STEP.size
    planes = body + 3 * channels
    widths = payload[planes - channels : planes]
    bits = sum(widths)
    end = planes + bits * plane_bytes(samples)
    if end > len(payload) - CRC_BYTES or (bits > MAX_WIDTH_BITS and max(widths) > MAX_WIDTH_BITS):
        raise WireError("the values do not fit the block")
    return Block(
        v, generation, sequence, boot, first_sample, mono_ms, period_ms, wall_ms,
        counts_per_degree, samples, channels, 0, anchors, (), payload[body:end], steps,
    )  # fmt: skip


def _read_anchors(data: bytes) -> tuple[Anchor, ...]:
    anchors = tuple(starmap(Anchor, _ANCHOR.iter_unpack(data)))
    if any(anchor.mono_ms | anchor.utc_ms >= MAX_MILLISECONDS for anchor in anchors):
        raise WireError("an anchor is out of range")
    return anchors


@lru_cache(256)
def _read_steps(data: bytes) -> tuple[Step, ...]:
    steps = tuple(_STEP.iter_unpack(data))
    for channel, step in enumerate(steps):
        if not all(step):
            raise WireError(f"the step of channel {channel} has a 0 in it")
    return steps


def _shape(block: Block) -> tuple[int, tuple[Step, ...], int, int]:
    """Blocks of one shape unpack together without padding a short one to a very long one."""
    return block.counts_per_degree, block.steps, block.channels, block.samples >> 6


def _binary_values(blocks: Sequence[Block]) -> Iterator[NDArray[np.float64]]:
    for (counts_per_degree, steps, channels, _), alike in groupby(blocks, _shape):
        run = list(alike)
        counts = unpack([b.packed for b in run], [b.samples for b in run], channels)
        yield (values_of(counts, steps) if steps else counts / counts_per_degree).ravel()


def _json_values(blocks: Sequence[Block]) -> list[NDArray[np.float64]]:
    values: list[float] = []
    for block in blocks:
        if block.v == 1:
            values += [count / block.counts_per_degree for count in block.counts]
        else:
            values += [
                nan if count == FAILED_COUNT else count * numerator / denominator
                for count, (numerator, denominator) in zip(block.counts, cycle(block.steps))
            ]
    return [np.array(values)]


def block_values(blocks: Sequence[Block]) -> NDArray[np.float64]:
    """Every reading of the blocks, in order: by block, then by sample. A failed probe is NaN."""
    pieces = [np.empty(0)]
    end = 0
    for is_binary, alike in groupby([not block.counts for block in blocks]):
        first, end = end, end + len(list(alike))
        pieces += (_binary_values if is_binary else _json_values)(blocks[first:end])
    return pieces[1] if len(pieces) == 2 else np.concatenate(pieces)
