import json

import pytest

from fleetdrill.drills.outside.message import Message, Sample
from fleetdrill.drills.outside.payload_format import PayloadFormat, StreamFormat
from fleetdrill.drills.outside.receipts import Receipts
from fleetdrill.drills.outside.tables import Outside, Stream
from fleetdrill.wire.messages import Tempo

SAMPLES = [
    Sample(7, 1_790_000_000_123, 105, [4.5, -0.25]),
    Sample(8, 1_790_000_015_123, 120, [5.0, 6.0]),
]
MESSAGE = Message("r1", "d", "history", 3, 99, 2, 15_000, 0, SAMPLES)


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        ('"{celsius}"', [4.5, -0.25, 5.0, 6.0]),
        ('["{celsius}"]', [[4.5, -0.25, 5.0, 6.0]]),
        ('["{sample}", ["{celsius}"]]', [[7, [4.5, -0.25]], [8, [5.0, 6.0]]]),
        ('[["{sample}", ["{celsius}"]]]', [[[7, [4.5, -0.25]], [8, [5.0, 6.0]]]]),
        ('{"t{probe}": "{celsius}"}', [{"t1": 4.5, "t2": -0.25}, {"t1": 5.0, "t2": 6.0}]),
        (
            '{"n": "{message}", "id": "{run}:{generation}:{boot}", "k": [1, null], '
            '"v": ["{celsius}"]}',
            [{"n": 3, "id": "r1:99:2", "k": [1, None], "v": [4.5, -0.25, 5.0, 6.0]}],
        ),
    ],
)
def test_the_shape_of_a_template_decides_what_a_message_holds(payload, expected):
    rendered = StreamFormat(Stream(topic="t", payload=payload), None).render(MESSAGE)
    assert [json.loads(payload) for _, payload in rendered] == expected


def test_times_and_a_topic_for_each_channel():
    payload = '["{time}", "{time_ms}", "{time_s}", "{uptime_ms}", "{period_ms}", "{celsius}"]'
    rendered = StreamFormat(Stream(topic="{device}/{channel}", payload=payload), None).render(
        MESSAGE
    )
    assert rendered[1] == (
        "d/1",
        b'["2026-09-21T14:13:20.123Z",1790000000123,1790000000,105,15000,-0.25]',
    )


def payload_format(**tables):
    return PayloadFormat(Outside.model_validate(tables), "r1", None)


@pytest.mark.parametrize(
    ("means", "payload", "numbers"),
    [
        ("this", b'{"a": {"n": 2}}', [2]),
        ("this", b'{"a": {"n": "2"}}', [2]),
        ("up_to", b'{"a": {"n": 2}}', [0, 1, 2]),
        ("next", b'{"a": {"n": 2}}', [0, 1]),
        *(("up_to", b'{"a": {"n": %s}}' % n, None) for n in (b"true", b"-1", b"1.5", b"null")),
        *(("up_to", payload, None) for payload in (b'{"a": 2}', b"\xff", b"", b"[" * 9999)),
    ],
)
def test_what_an_ack_covers(means, payload, numbers):
    covered = payload_format(
        ack={"topic": "{device}", "field": "a.n", "means": means}
    ).acknowledged(payload)
    assert (covered if covered is None else list(covered)) == numbers


@pytest.mark.parametrize(
    ("payload", "tempo"),
    [
        (b'{"rate": 0.5, "spread": 60}', Tempo(1, 0.5, 60)),
        (b'{"rate": 0}', Tempo(1, 0)),
        # A missing rate must not be taken for no limit.
        *((payload, None) for payload in (b"{}", b'{"rate": null}', b'{"rate": -1}', b"fast")),
    ],
)
def test_what_a_tempo_says(payload, tempo):
    assert payload_format(tempo={"topic": "t", "jitter_field": "spread"}).tempo(payload) == tempo


def test_no_block_is_released_past_one_that_is_unconfirmed():
    receipts, released = Receipts(), []

    def send(first, end, number):
        receipts.expect(first, end, number, lambda: released.append(end))

    send(5, 6, 0)
    send(6, 9, None)
    send(9, 10, 1)
    send(10, 11, 2)
    receipts.confirm(range(1, 2))
    assert released == []
    send(5, 6, 0)
    send(9, 10, 1)
    receipts.confirm(range(1))
    receipts.confirm(range(2))
    assert released == [6, 9, 10]


def test_a_block_lost_while_in_flight_does_not_hold_up_the_rest():
    receipts, released = Receipts(), []
    receipts.expect(0, 1, 0, lambda: released.append("block"))
    receipts.expect(0, 2, None, lambda: released.append("gap"))
    receipts.confirm(range(0))
    assert released == ["gap"]
