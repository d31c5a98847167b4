import re
from pathlib import Path

import numpy as np
import pytest

from fleetdrill.wire import messages
from fleetdrill.wire.excursions import split_excursions

SPEC = (Path(__file__).parents[2] / "docs/protocol.md").read_text()
EXAMPLES = re.search(r"```json\n(.*?)```", SPEC, re.S)[1].encode().splitlines()
DECODERS = [
    messages.decode_live,
    *[messages.decode_status] * 3,
    *[messages.decode_ack] * 2,
    messages.decode_tempo,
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
        (example.replace(b'"v":1', b'"v":3'), "unknown version"),
        (example[:-3], "truncated"),
        (example + b" " * 65_000, "oversized"),
        (b"\xff\xfe", "malformed"),
    ):
        with pytest.raises(messages.WireError, match=reason):
            decode(payload)


def test_an_excursion_ends_after_five_minutes_in_range_whatever_the_drift():
    for drift in (0.9998, 1, 1.0002):
        times_s = np.array([0, 20, 41]) * 15.0 * drift  # 19 samples in range, then 20
        assert split_excursions(times_s, 15) == [(0, 1), (2, 2)]


def test_consecutive_samples_are_one_excursion_however_rare():
    assert split_excursions(np.array([0.0, 3600.0]), 3600) == [(0, 1)]
