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
_PLANE = np.arange(MAX_WIDTH_BITS, dtype=np.uint8)
_BIT_VALUE = 2 ** np.arange(MAX_WIDTH_BITS, dtype=np.uint16)


def plane_bytes(samples: int) -> int:
    return (samples + 6) >> 3


def _resized(planes: bytes, from_bytes: int, to_bytes: int) -> bytes:
    """Each plane cut or padded. In the arrays, all planes are as long as the longest."""
    starts = range(0, len(planes), from_bytes or 1)
    return b"".join([planes[at : at + from_bytes][:to_bytes].ljust(to_bytes) for at in starts])


def pack(counts: Counts, cuts: Sequence[int]) -> list[bytes]:
    """One body for the rows of `counts` (sample, channel) between each two cuts."""
    channels = counts.shape[1]
    sizes = [plane_bytes(end - first) for first, end in pairwise(cuts)]
    longest, edges = max(sizes) or 1, np.array(cuts)[:, None]
    # Short blocks repeat their last sample, which adds only zero deltas.
    rows = np.minimum(edges[:-1] + np.arange(longest * 8 + 1), edges[1:] - 1)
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
    bits = np.unpackbits(padded.view(np.uint8), bitorder="little")

    sign, *magnitude = bits.reshape(planes, -1)
    kind = np.int8 if planes <= 8 else np.int16
    deltas: NDArray[np.int8 | np.int16] = np.zeros(len(sign), kind)
    for next_bit in reversed(magnitude):
        deltas += deltas
        deltas += next_bit.view(np.int8)
    deltas ^= -sign.view(np.int8)

    values = np.empty((len(bodies), channels, longest * 8 + 1), np.int16)
    values[..., 0] = heads[:, : 2 * channels].view("<i2")
    values[..., 1:] = deltas.reshape(len(bodies), channels, -1)
    by_sample = np.empty((len(bodies), longest * 8 + 1, channels), np.int16)
    np.add.accumulate(values, axis=2, out=by_sample.transpose(0, 2, 1))
    wanted = np.arange(longest * 8 + 1) < np.array(lengths)[:, None]
    return by_sample.reshape(-1, channels).compress(wanted.ravel(), axis=0)


def _padded(body: bytes, samples: int, channels: int, longest: int) -> bytes:
    planes = _resized(body[3 * channels :], plane_bytes(samples), longest)
    # A block of one sample has planes of no bytes, however many its widths promise.
    return planes.ljust(sum(body[2 * channels : 3 * channels]) * longest)
