import re
import zlib
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from msgspec.structs import replace

from fleetdrill.wire.blocks import (
    MAX_READINGS,
    Block,
    UndecodableBlock,
    block_values,
    decode_block,
    encode_binary,
    encode_json,
)
from fleetdrill.wire.crc import with_crc
from fleetdrill.wire.messages import Anchor, WireError
from fleetdrill.wire.packing import pack, unpack

SPEC = (Path(__file__).parents[2] / "docs/protocol.md").read_text()
EXAMPLE, EXAMPLE_2 = (
    bytes.fromhex("".join(line[:46] for line in text.splitlines()))
    for text in re.findall(r"```text\n(.*?)```", SPEC, re.S)
)


def block_of(counts, anchors=(), size_bytes=0):
    counts = np.array(counts, np.int16)
    (packed,) = pack(counts, [0, len(counts)])
    stamps = 0xA1B2C3D4, 7, 2, 120, 1_800_000, 15_000, 1_790_236_440_000, 16
    block = Block(1, *stamps, *counts.shape, anchors=anchors, packed=packed)
    return encode_binary(block, size_bytes)


def unpack_as_the_spec_says(body, samples, channels):
    """A decoder written from the page alone, one bit at a time."""
    at, size, columns = 3 * channels, -(-(samples - 1) // 8), []
    for channel in range(channels):
        values = [int.from_bytes(body[2 * channel : 2 * channel + 2], "little", signed=True)]
        width = body[2 * channels + channel]
        for i in range(samples - 1):
            zigzag = sum((body[at + b * size + i // 8] >> i % 8 & 1) << b for b in range(width))
            values.append((values[-1] + (zigzag >> 1 ^ -(zigzag & 1)) + 2**15) % 2**16 - 2**15)
        at += width * size
        columns.append(values)
    assert at == len(body)
    return np.array(columns).T


def test_the_worked_example_is_what_the_codec_writes_and_reads():
    counts = [[64, 80], [65, 80], [65, 80], [63, 80], [66, 80]]
    anchor = Anchor(5000, 1_790_234_645_000, 253)
    assert block_of(counts, (anchor,)) == EXAMPLE
    assert zlib.crc32(EXAMPLE[:-4]).to_bytes(4, "little") == EXAMPLE[-4:]
    block = decode_block(EXAMPLE)
    assert block.anchors == (anchor,)
    assert block_values([block]).tolist() == [count / 16 for row in counts for count in row]


def test_version_2_has_a_step_for_each_channel_and_failed_probes():
    binary = decode_block(EXAMPLE_2)
    assert encode_binary(binary) == EXAMPLE_2
    record = encode_json(replace(binary, packed=b"", counts=(64, 455, -32768, 456)))
    assert b'"t":[[1,16],[1,10]]' in record
    values = block_values([binary, decode_block(record)])
    np.testing.assert_array_equal(values, [4, 45.5, np.nan, 45.6] * 2)
    for payload in (
        record.replace(b",[1,10]", b""),
        record.replace(b"[1,10]", b"[0,10]"),
        record.replace(b'"v":2', b'"v":1'),
        with_crc(EXAMPLE_2[:43] + bytes(2) + EXAMPLE_2[45:-4]),
    ):
        with pytest.raises(WireError):
            decode_block(payload)


def test_the_test_vectors_hold():
    vectors = re.findall(r"^\| `([-\d ]+)` \| `([0-9a-f ]+)` \|$", SPEC, re.M)
    assert len(vectors) == 2
    for counts, tail in vectors:
        assert block_of([[int(c)] for c in counts.split()]) == EXAMPLE[:39] + bytes.fromhex(tail)


@given(st.data(), st.lists(st.integers(1, 70), min_size=1, max_size=5), st.integers(1, 4))
def test_any_values_in_blocks_of_any_lengths_come_back(data, lengths, channels):
    counts = data.draw(arrays(np.int16, (sum(lengths), channels)))
    cuts = list(accumulate(lengths, initial=0))
    bodies = pack(counts, cuts)
    assert (unpack(bodies, lengths, channels) == counts).all()
    for body, first, length in zip(bodies, cuts, lengths, strict=False):
        assert (unpack_as_the_spec_says(body, length, channels) == counts[first:][:length]).all()


def test_filler_changes_the_size_and_nothing_else():
    padded = block_of([[1], [5]], size_bytes=500)
    assert len(padded) == 500
    assert block_values([decode_block(padded)]).tolist() == [1 / 16, 5 / 16]


def test_every_flipped_bit_and_every_truncation_is_refused():
    damaged = [EXAMPLE[:size] for size in range(len(EXAMPLE))]
    for bit in range(8 * len(EXAMPLE)):
        damaged.append((int.from_bytes(EXAMPLE) ^ 1 << bit).to_bytes(len(EXAMPLE)))
    for payload in damaged:
        with pytest.raises(WireError) as refusal:
            decode_block(payload)
        assert not isinstance(refusal.value, UndecodableBlock)


def test_an_intact_block_of_a_later_version_keeps_its_identity():
    with pytest.raises(UndecodableBlock, match="unknown version 3") as refusal:
        decode_block(with_crc(b"\3" + EXAMPLE[1:-4]))
    assert (refusal.value.generation, refusal.value.sequence) == (0xA1B2C3D4, 7)


def test_a_few_bytes_cannot_claim_millions_of_readings():
    bomb = EXAMPLE[:39] + b"\xff\xff\x20\0" + bytes(96)
    with pytest.raises(WireError, match="out of range"):
        decode_block(with_crc(bomb))


@given(
    st.lists(st.tuples(st.integers(0, len(EXAMPLE) - 5), st.integers(0, 255))),
    st.binary(),
    st.sampled_from([EXAMPLE, EXAMPLE_2]),
)
def test_whatever_passes_the_crc_decodes_whole_or_is_refused(changes, tail, example):
    data = bytearray(example[:-4] + tail)
    for at, byte in changes:
        data[at] = byte
    with suppress(WireError):
        block = decode_block(with_crc(bytes(data)))
        assert len(block_values([block])) == block.samples * block.channels <= MAX_READINGS


@given(st.binary() | st.text().map(lambda text: b"{" + text.encode()))
def test_garbage_is_refused(payload):
    with pytest.raises(WireError):
        decode_block(payload)


@pytest.mark.parametrize("shape", ['"x":[]', '"x":[1,2]', '"x":[1],"c":32', '"x":[40000]'])
def test_a_json_record_must_match_its_shape(shape):
    record = '{"v":1,"g":1,"q":0,"b":1,"n":0,"m":0,"p":1000,"w":0,"k":16,%s}'
    assert block_values([decode_block((record % '"x":[8]').encode())]).tolist() == [0.5]
    with pytest.raises(WireError):
        decode_block((record % shape).encode())


def test_widths_in_a_block_of_one_sample_do_not_shift_its_neighbours():
    (long,) = pack(np.array([[1], [4], [2]], np.int16), [0, 3])
    assert unpack([b"\7\0\5", long], [1, 3], 1).ravel().tolist() == [7, 1, 4, 2]


def test_records_and_blocks_of_any_scale_read_in_the_order_given():
    record = '{"v":1,"g":1,"q":0,"b":1,"n":0,"m":0,"p":1000,"w":0,"k":%d,"x":[8]}'
    mixed = [(record % 16).encode(), (record % 100).encode(), block_of([[16], [32]])] * 2
    assert block_values(list(map(decode_block, mixed))).tolist() == [0.5, 0.08, 1, 2] * 2
