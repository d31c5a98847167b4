import json
import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from fleetdrill.wire import messages
from fleetdrill.wire.excursions import split_excursions

SPEC = (Path(__file__).parents[2] / "docs/protocol.md").read_text()
EXAMPLES = "".join(re.findall(r"```json\n(.*?)```", SPEC, re.S)).encode().splitlines()
DECODERS = [
    messages.decode_live,
    *[messages.decode_status] * 3,
    *[messages.decode_ack] * 2,
    messages.decode_tempo,
    messages.decode_status,
    messages.decode_live,
]
each_message = pytest.mark.parametrize(
    ("decode", "example"), list(zip(DECODERS, EXAMPLES, strict=True))
)


@each_message
def test_the_documented_messages_are_the_real_ones(decode, example):
    assert messages.encode(decode(example)) == example


@each_message
def test_a_bad_message_is_refused_with_its_reason(decode, example):
    for payload, reason in (
        (re.sub(rb'"v":\d', b'"v":3', example), "unknown version"),
        (example[:-1], "truncated"),
        (example + b" " * 65_000, "oversized"),
        (b"\xff\xfe", "malformed"),
    ):
        with pytest.raises(messages.WireError, match=reason):
            decode(payload)


@pytest.mark.parametrize(
    ("name", "decode", "example"),
    [("live", messages.decode_live, EXAMPLES[0]), ("hello", messages.decode_status, EXAMPLES[1])],
)
def test_exactly_the_fields_that_the_page_calls_required_are(name, decode, example):
    required = re.findall(r"`(\w+)`", re.search(rf"^\| {name} \|(.*?)\|", SPEC, re.M)[1])
    fields = json.loads(example)
    for left_out in fields:
        payload = json.dumps({key: fields[key] for key in fields if key != left_out}).encode()
        with (
            pytest.raises(messages.WireError, match=left_out)
            if left_out in required
            else nullcontext()
        ):
            decode(payload)


def test_two_channels_of_one_name_are_refused_by_that_name():
    with pytest.raises(messages.WireError, match="two channels are named 'air'"):
        messages.decode_status(EXAMPLES[-2].replace(b"humidity", b"air"))


def test_an_excursion_ends_after_five_minutes_in_range_whatever_the_drift():
    for drift in (0.9998, 1, 1.0002):
        times_s = np.array([0, 20, 41]) * 15.0 * drift  # 19 samples in range, then 20
        assert split_excursions(times_s, 15) == [(0, 1), (2, 2)]


def test_consecutive_samples_are_one_excursion_however_rare():
    assert split_excursions(np.array([0.0, 3600.0]), 3600) == [(0, 1)]
