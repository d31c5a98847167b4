"""Samples as zigzag deltas in bit planes, many blocks in one NumPy pass.

A packed body is each channel's first value (int16), each channel's width in bits (uint8),
then for each channel `width` planes, lowest bit first, of one bit a delta.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int16]
MAX_WIDTH_BITS = 16
_PLANE = np.arange(MAX_WIDTH_BITS, dtype=np.uint8)
_BIT_VALUE = 2 ** np.arange(MAX_WIDTH_BITS, dtype=np.uint16)
# A delta is the XOR of its planes' shares: all ones for the sign, and one bit for each other.
# Row `256 * plane + byte` holds that byte's share of eight deltas.
_BITS_OF_BYTE = np.arange(256)[:, None] >> np.arange(8) & 1
_SHARE_OF_PLANE = np.array([-1, *_BIT_VALUE[:-1].tolist()])
_SHARES = (_SHARE_OF_PLANE[:, None, None] * _BITS_OF_BYTE).astype(np.int16).reshape(-1, 8)
_FIRST_ROW = 256 * np.arange(MAX_WIDTH_BITS)[:, None]


def plane_bytes(samples: int) -> int:
    return (samples + 6) >> 3


def _resized(planes: bytes, from_bytes: int, to_bytes: int) -> bytes:
    """Each plane cut or padded. In the arrays, all planes are as long as the longest."""
    starts = range(0, len(planes), from_bytes or 1)
    return b"".join([planes[at : at + from_bytes][:to_bytes].ljust(to_bytes) for at in starts])


def _layout(cuts: Sequence[int]) -> tuple[list[int], int, NDArray[np.intp]]:
    """The size of each block's planes, the longest of them, and the rows that fill that size."""
    sizes = [plane_bytes(end - first) for first, end in pairwise(cuts)]
    longest, edges = max(sizes) or 1, np.array(cuts)[:, None]
    # Short blocks repeat their last sample, which adds only zero deltas.
    return sizes, longest, np.minimum(edges[:-1] + np.arange(longest * 8 + 1), edges[1:] - 1)


_layout_of_one = lru_cache(128)(_layout)


def pack(counts: Counts, cuts: Sequence[int]) -> list[bytes]:
    """One body for the rows of `counts` (sample, channel) between each two cuts."""
    channels = counts.shape[1]
    sizes, longest, rows = _layout_of_one(tuple(cuts)) if len(cuts) == 2 else _layout(cuts)
    values = counts.T.take(rows, axis=1).transpose(1, 0, 2)
    deltas = np.subtract(values[..., 1:], values[..., :-1], order="C")
    zigzag = ((deltas + deltas) ^ (deltas >> 15)).view(np.uint16)
    all_bits: NDArray[np.uint16] = np.bitwise_or.reduce(zigzag, axis=2, keepdims=True)
    widths = _BIT_VALUE.searchsorted(all_bits, "right").astype(np.uint8)
    all_widths = widths.tobytes()
    planes = max(all_widths)
    bits = (zigzag.ravel() & _BIT_VALUE[:planes, None]).astype(bool)
    padded = np.packbits(bits, bitorder="little").view(f"V{longest}")
    is_sent = _PLANE[:planes] < widths.reshape(-1, 1)
    data = padded.reshape(planes, len(all_widths)).T[is_sent].tobytes()

    firsts = values[..., 0].astype("<i2").tobytes()
    bodies, at, start = [], 0, 0
    for size in sizes:
        block_widths = all_widths[at : at + channels]
        end = start + sum(block_widths) * longest
        sent = data[start:end] if size == longest else _resized(data[start:end], longest, size)
        bodies.append(firsts[2 * at : 2 * (at + channels)] + block_widths + sent)
        at, start = at + channels, end
    return bodies


def unpack(bodies: Sequence[bytes], lengths: Sequence[int], channels: int) -> Counts:
    """The rows of all the bodies, in order. Each body must have exactly its packed size."""
    head_bytes, longest = 3 * channels, plane_bytes(max(lengths)) or 1
    heads = np.frombuffer(b"".join([body[:head_bytes] for body in bodies]), np.uint8)
    heads = heads.reshape(-1, head_bytes)
    widths = heads[:, 2 * channels :]
    planes, shortest_of_that_size = max(widths.tobytes()) or 1, longest * 8 - 6
    data = b"".join(
        [
            body[head_bytes:]
            if samples >= shortest_of_that_size
            else _padded(body, samples, channels, longest)
            for body, samples in zip(bodies, lengths, strict=True)
        ]
    )
    padded = np.zeros((planes, widths.size), f"V{longest}")
    padded.T[_PLANE[:planes] < widths.reshape(-1, 1)] = np.frombuffer(data, padded.dtype)
    shares = _SHARES.take(padded.view(np.uint8) + _FIRST_ROW[:planes], axis=0)
    deltas = np.bitwise_xor.reduce(shares).reshape(len(bodies), channels, -1)

    values = np.concatenate((heads[:, : 2 * channels].view("<i2")[..., None], deltas), axis=2)
    by_sample = np.empty((len(bodies), longest * 8 + 1, channels), np.int16)
    np.add.accumulate(values, axis=2, out=by_sample.transpose(0, 2, 1))
    data, row_bytes = by_sample.tobytes(), 2 * channels
    starts = range(0, len(data), by_sample.strides[0])
    wanted = [data[at : at + rows * row_bytes] for at, rows in zip(starts, lengths, strict=True)]
    return np.frombuffer(b"".join(wanted), np.int16).reshape(-1, channels)


def _padded(body: bytes, samples: int, channels: int, longest: int) -> bytes:
    planes = _resized(body[3 * channels :], plane_bytes(samples), longest)
    # A block of one sample has planes of no bytes, however many its widths promise.
    return planes.ljust(sum(body[2 * channels : 3 * channels]) * longest)
