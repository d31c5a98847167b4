"""History messages: binary blocks, and the JSON records of `encoding = "json"`."""

import struct
from collections.abc import Iterator, Sequence
from itertools import groupby, starmap
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct, field
from numpy.typing import NDArray

from fleetdrill.wire.crc import CRC_BYTES, is_intact, with_crc
from fleetdrill.wire.messages import (
    MAX_CHANNELS,
    MAX_MILLISECONDS,
    MAX_PAYLOAD_BYTES,
    U32,
    Anchor,
    Milliseconds,
    PeriodMs,
    WireError,
    encode,
    json_decoder,
    oversized,
)
from fleetdrill.wire.packing import MAX_WIDTH_BITS, plane_bytes, unpack

VERSION: Literal[1] = 1
MAX_READINGS = 8192
MAX_ANCHORS = 8

# Every version starts with these fields and ends in the CRC.
_IDENTITY = struct.Struct("<BII")
_HEADER = struct.Struct("<BIIIIQIQHHBB")
_ANCHOR = struct.Struct("<QQI")
_HEADER_BYTES, _ANCHOR_BYTES, _LEAST_BYTES = _HEADER.size, _ANCHOR.size, _IDENTITY.size + CRC_BYTES
_JSON_START = ord("{")


class Block(Struct, omit_defaults=True, gc=False):
    """Evenly spaced samples of one boot. `mono_ms` and `wall_ms` stamp the first."""

    v: Literal[1]
    generation: U32 = field(name="g")
    sequence: U32 = field(name="q")
    boot: U32 = field(name="b")
    first_sample: U32 = field(name="n")
    mono_ms: Milliseconds = field(name="m")
    period_ms: PeriodMs = field(name="p")
    wall_ms: Milliseconds = field(name="w")
    counts_per_degree: Annotated[int, Meta(ge=1, lt=2**16)] = field(name="k")
    samples: Annotated[int, Meta(ge=1, le=MAX_READINGS)] = field(name="s", default=1)
    channels: Annotated[int, Meta(ge=1)] = field(name="h", default=1)
    first_channel: Annotated[int, Meta(ge=0)] = field(name="c", default=0)
    anchors: Annotated[tuple[Anchor, ...], Meta(max_length=MAX_ANCHORS)] = field(
        name="a", default=()
    )
    # A JSON record has `counts`, sample by sample; a binary block has `packed`.
    counts: tuple[Annotated[int, Meta(ge=-(2**15), lt=2**15)], ...] = field(name="x", default=())
    packed: Annotated[bytes, Meta(max_length=0)] = b""


class UndecodableBlock(WireError):
    """The CRC holds, so these are the bytes that the device meant, but they cannot be read."""

    def __init__(self, reason: str, generation: int, sequence: int) -> None:
        super().__init__(reason)
        self.generation = generation
        self.sequence = sequence


def encode_binary(block: Block, size_bytes: int = 0) -> bytes:
    """The block's bytes, filled up to `size_bytes`."""
    data = _HEADER.pack(
        VERSION,
        block.generation,
        block.sequence,
        block.boot,
        block.first_sample,
        block.mono_ms,
        block.period_ms,
        block.wall_ms,
        block.counts_per_degree,
        block.samples,
        block.channels,
        len(block.anchors),
    )
    for anchor in block.anchors:
        data += _ANCHOR.pack(anchor.mono_ms, anchor.utc_ms, anchor.error_ms)
    return with_crc((data + block.packed).ljust(size_bytes - CRC_BYTES, b"\0"))


def encode_json(block: Block, size_bytes: int = 0) -> bytes:
    return encode(block).ljust(size_bytes)


_decode_json = json_decoder(Block)


def decode_block(payload: bytes) -> Block:
    """Check a history message and read its header. `block_celsius` gives its values."""
    if not payload or payload[0] != _JSON_START:
        return _decode_binary(payload)
    block = _decode_json(payload)
    if not len(block.counts) == block.samples * block.channels <= MAX_READINGS:
        raise WireError("the number of values does not match the record's shape")
    if block.first_channel + block.channels > MAX_CHANNELS:
        raise WireError(f"more than {MAX_CHANNELS} channels")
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
    if payload[0] != VERSION:
        raise WireError(f"unknown version {payload[0]}")
    (
        _, generation, sequence, boot, first_sample, mono_ms, period_ms, wall_ms, counts_per_degree,
        samples, channels, anchor_count,
    ) = _HEADER.unpack_from(payload)  # fmt: skip
    if not (
        0 < channels <= MAX_CHANNELS
        and 0 < samples * channels <= MAX_READINGS
        and counts_per_degree
        and period_ms
        and mono_ms < MAX_MILLISECONDS
        and wall_ms < MAX_MILLISECONDS
    ):
        raise WireError("a header field is out of range")
    body = _HEADER_BYTES + anchor_count * _ANCHOR_BYTES
    anchors = _read_anchors(payload[_HEADER_BYTES:body]) if anchor_count else ()
    planes = body + 3 * channels
    widths = payload[planes - channels : planes]
    bits = sum(widths)
    end = planes + bits * plane_bytes(samples)
    if end > len(payload) - CRC_BYTES or (bits > MAX_WIDTH_BITS and max(widths) > MAX_WIDTH_BITS):
        raise WireError("the values do not fit the block")
    return Block(
        VERSION, generation, sequence, boot, first_sample, mono_ms, period_ms, wall_ms,
        counts_per_degree, samples, channels, 0, anchors, (), payload[body:end],
    )  # fmt: skip


def _read_anchors(data: bytes) -> tuple[Anchor, ...]:
    anchors = tuple(starmap(Anchor, _ANCHOR.iter_unpack(data)))
    if any(anchor.mono_ms | anchor.utc_ms >= MAX_MILLISECONDS for anchor in anchors):
        raise WireError("an anchor is out of range")
    return anchors


def _shape(block: Block) -> tuple[int, int, int]:
    """Blocks of one shape unpack together without padding a short one to a very long one."""
    return block.counts_per_degree, block.channels, block.samples >> 6


def _binary_celsius(blocks: Sequence[Block]) -> Iterator[NDArray[np.float64]]:
    for (counts_per_degree, channels, _), alike in groupby(blocks, _shape):
        run = list(alike)
        counts = unpack([b.packed for b in run], [b.samples for b in run], channels)
        yield counts.ravel() / counts_per_degree


def _json_celsius(blocks: Sequence[Block]) -> list[NDArray[np.float64]]:
    return [np.array([count / b.counts_per_degree for b in blocks for count in b.counts])]


def block_values(blocks: Sequence[Block]) -> NDArray[np.float64]:
    """Every reading of the blocks, in order: block by block, then sample by sample."""
    pieces = [np.empty(0)]
    end = 0
    for is_binary, alike in groupby([not block.counts for block in blocks]):
        first, end = end, end + len(list(alike))
        pieces += (_binary_celsius if is_binary else _json_celsius)(blocks[first:end])
    return pieces[1] if len(pieces) == 2 else np.concatenate(pieces)
