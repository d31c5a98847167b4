"""Samples as zigzag deltas in bit planes, many blocks in one NumPy pass.

A packed body is each channel's first value (int16), each channel's width in bits (uint8),
then for each channel `width` planes, lowest bit first, of one bit a delta.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int16]
MAX_WIDTH_BITS = 16
_BIT = np.arange(MAX_WIDTH_BITS, dtype=np.uint16)
_BIT_VALUE = np.left_shift(np.uint16(1), _BIT)


def plane_bytes(samples: int) -> int:
    return (samples + 6) >> 3


def _used_bytes(widths: NDArray[np.uint8], sizes: Sequence[int], planes: int) -> NDArray[np.bool_]:
    """Which bytes of a padded (block, channel, plane, byte) array are on the wire."""
    used_planes = (_BIT[:planes] < widths[:, :, None])[..., None]
    used: NDArray[np.bool_] = used_planes & (
        np.arange(max(sizes)) < np.array(sizes)[:, None, None, None]
    )
    return used


def pack(counts: Counts, cuts: Sequence[int]) -> list[bytes]:
    """One body for the rows of `counts` (sample, channel) between each two cuts."""
    channels = counts.shape[1]
    sizes = [plane_bytes(end - first) for first, end in pairwise(cuts)]
    edges = np.array(cuts)[:, None]
    # Short blocks repeat their last sample, which adds only zero deltas.
    rows = np.minimum(edges[:-1] + np.arange(max(sizes) * 8 + 1), edges[1:] - 1)
    values = counts.T.take(rows, axis=1).transpose(1, 0, 2)
    deltas = values[..., 1:] - values[..., :-1]
    zigzag = ((deltas << 1) ^ (deltas >> 15)).view(np.uint16)
    widths = _BIT_VALUE.searchsorted(zigzag.max(axis=2, initial=0), "right").astype(np.uint8)
    planes = int(widths.max())
    bits = (zigzag[:, :, None, :] & _BIT_VALUE[:planes, None]).astype(bool)
    padded = np.packbits(bits, bitorder="little").reshape(*bits.shape[:3], max(sizes))
    data = padded[_used_bytes(widths, sizes, planes)].tobytes()

    firsts, all_widths = values[..., 0].astype("<i2").tobytes(), widths.tobytes()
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
    head_bytes = 3 * channels
    heads = np.frombuffer(b"".join([body[:head_bytes] for body in bodies]), np.uint8)
    heads = heads.reshape(-1, head_bytes)
    widths = heads[:, 2 * channels :]
    sizes = [plane_bytes(length) for length in lengths]
    planes = int(widths.max())
    used = _used_bytes(widths, sizes, planes)
    padded = np.zeros(used.shape, np.uint8)
    padded[used] = np.frombuffer(b"".join([body[head_bytes:] for body in bodies]), np.uint8)
    bits = np.unpackbits(padded, bitorder="little").reshape(*used.shape[:3], max(sizes) * 8)
    zigzag = (bits * _BIT_VALUE[:planes, None]).sum(axis=2, dtype=np.uint16)

    values = np.empty((len(bodies), max(sizes) * 8 + 1, channels), np.int16)
    values[:, 0] = heads[:, : 2 * channels].copy().view("<i2")
    values[:, 1:] = ((zigzag >> 1).view(np.int16) ^ -(zigzag & 1).view(np.int16)).transpose(0, 2, 1)
    values.cumsum(axis=1, out=values)
    real = np.arange(values.shape[1]) < np.array(lengths)[:, None]
    return values.reshape(-1, channels).compress(real.ravel(), axis=0)
