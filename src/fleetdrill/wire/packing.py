"""Samples as zigzag deltas in bit planes, many blocks in one NumPy pass.

A packed body is each channel's first value (int16), each channel's width in bits (uint8),
then for each channel `width` planes, lowest bit first, of one bit a delta.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int16]
MAX_WIDTH_BITS = 16
_PLANE = np.arange(MAX_WIDTH_BITS, dtype=np.uint8)
_BIT_VALUE = 2 ** np.arange(MAX_WIDTH_BITS)
# Eight deltas are handled at once, as the bytes of one word.
_WORD = np.dtype("<u8")
_SHIFT = np.arange(8, dtype=_WORD)[:, None]
_LOW_BITS, _GATHER_LOW_BITS = np.uint64(0x0101010101010101), np.uint64(0x0102040810204080)
_Samples = TypeVar("_Samples", int, NDArray[np.int64])


def plane_bytes(samples: _Samples) -> _Samples:
    return (samples + 6) >> 3


def _used_bytes(widths: NDArray[np.uint8], sizes: Sequence[int], planes: int) -> NDArray[np.bool_]:
    """Which bytes of a padded (block, channel, plane, byte) array are on the wire."""
    used = (_PLANE[:planes] < widths[:, :, None])[..., None].repeat(longest := max(sizes), axis=3)
    for block, size in enumerate(sizes):
        if size < longest:
            used[block, :, :, size:] = False
    return used


def pack(counts: Counts, cuts: Sequence[int]) -> list[bytes]:
    """One body for the rows of `counts` (sample, channel) between each two cuts."""
    channels = counts.shape[1]
    sizes = [plane_bytes(end - first) for first, end in pairwise(cuts)]
    edges = np.array(cuts)[:, None]
    # Short blocks repeat their last sample, which adds only zero deltas.
    rows = np.minimum(edges[:-1] + np.arange(max(sizes) * 8 + 1), edges[1:] - 1)
    values = counts.T.take(rows, axis=1).transpose(1, 0, 2)
    deltas = np.subtract(values[..., 1:], values[..., :-1], order="C")
    zigzag = ((deltas << 1) ^ (deltas >> 15)).view(np.uint16)
    all_bits: NDArray[np.uint16] = np.bitwise_or.reduce(zigzag, axis=2)
    widths = _BIT_VALUE.searchsorted(all_bits, "right").astype(np.uint8)
    all_widths = widths.tobytes()
    planes = max(all_widths)
    padded = np.empty((len(sizes), channels, planes, max(sizes)), np.uint8)
    for low in range(0, planes if padded.size else 0, 8):
        words = (zigzag >> low).astype(np.uint8).view(_WORD)[:, :, None]
        padded[:, :, low : low + 8] = (
            words >> _SHIFT[: planes - low] & _LOW_BITS
        ) * _GATHER_LOW_BITS >> 56
    data = padded[_used_bytes(widths, sizes, planes)].tobytes()

    firsts = values[..., 0].astype("<i2").tobytes()
    bodies, offset = [], 0
    for block, size in enumerate(sizes):
        at = block * channels
        block_widths = all_widths[at : at + channels]
        end = offset + sum(block_widths) * size
        bodies.append(firsts[2 * at : 2 * (at + channels)] + block_widths + data[offset:end])
        offset = end
    return bodies


def unpack(bodies: Sequence[bytes], lengths: Sequence[int], channels: int) -> Counts:
    """The rows of all the bodies, in order. Each body must have exactly its packed size."""
    head_bytes, samples = 3 * channels, np.array(lengths)[:, None]
    heads = np.frombuffer(b"".join([body[:head_bytes] for body in bodies]), np.uint8)
    heads = heads.reshape(-1, head_bytes)
    widths, sizes = heads[:, 2 * channels :], plane_bytes(samples)
    planes, longest = max(widths.tobytes()), plane_bytes(max(lengths))

    # Every plane is read at the longest size. A short one runs on into the next, but only for
    # samples past its block's end. A plane that is not sent is read from the zeros in front.
    data = b"".join([bytes(longest), *[body[head_bytes:] for body in bodies], bytes(longest)])
    stretches = np.ndarray((len(data) - longest + 1,), f"V{longest}", data, strides=(1,))
    channel_bytes = widths * sizes
    starts = channel_bytes.cumsum().reshape(widths.shape) - channel_bytes + longest
    plane = _PLANE[:planes, None, None]
    padded = stretches[(starts + plane * sizes) * (plane < widths)]
    bits = np.unpackbits(np.frombuffer(padded, np.uint8), bitorder="little")

    shape = len(bodies), channels, longest * 8
    deltas = np.zeros(shape, np.int16)
    if bits.size:
        sign, *magnitude = bits.reshape(planes, *shape)
        for next_bit in reversed(magnitude):
            deltas += deltas
            deltas += next_bit
        deltas ^= -sign.view(np.int8)

    values = np.empty((len(bodies), longest * 8 + 1, channels), np.int16)
    by_channel = values.transpose(0, 2, 1)
    by_channel[..., 0] = heads[:, : 2 * channels].view("<i2")
    by_channel[..., 1:] = deltas
    np.add.accumulate(by_channel, axis=2, out=by_channel)
    wanted = np.arange(longest * 8 + 1) < samples
    return values.reshape(-1, channels).compress(wanted.ravel(), axis=0)
