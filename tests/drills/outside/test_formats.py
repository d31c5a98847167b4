import json
from math import nan

import pytest

from fleetdrill.drills.outside.message import Message, Sample
from fleetdrill.drills.outside.payload_format import PayloadFormat, StreamFormat
from fleetdrill.drills.outside.receipts import Receipts
from fleetdrill.drills.outside.tables import Outside, Stream, outside_of
from fleetdrill.drills.scenario.source import Source
from fleetdrill.wire.channels import Channel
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


def sent_as(outside, device="d"):
    """A sample of two named channels, of which the second has failed."""
    channels = Channel("air, top"), Channel("rh", "%")
    fleet = {"channels": [{"name": each.name, "unit": each.unit} for each in channels]}
    table = outside_of(Source("t", {"fleet": fleet, "outside": outside}).scenario(), "t")
    message = Message(
        "r1", device, "history", 3, 0, 0, 0, 0, [Sample(7, 1000, 0, [4.5, nan])], channels
    )
    ((_, payload),) = PayloadFormat(table, "r1", None).history.render(message)
    return payload.decode()


def test_presets_name_a_channel_of_any_unit():
    assert json.loads(sent_as({}))["readings"] == [
        {"channel": "air, top", "time": "1970-01-01T00:00:01.000Z", "value": 4.5, "unit": "C"},
        {"channel": "rh", "time": "1970-01-01T00:00:01.000Z", "value": None, "unit": "%"},
    ]
    assert sent_as({"preset": "thingsboard"}) == '[{"ts":1000,"values":{"air, top":4.5}}]'


def test_a_pack_has_its_fixed_record_once():
    pack = '[{"bn": "{device}:"}, {"n": "{channel}", "t": "{time_s}", "v": "{value}"}]'
    assert sent_as({"history": {"payload": pack}}) == '[{"bn":"d:"},{"n":"air, top","t":1,"v":4.5}]'


def test_line_protocol_is_escaped_by_where_a_name_stands():
    line = '{device},c={channel} v={value},by="{device}" {time_ns}'
    assert sent_as({"format": "text", "history": {"payload": line}}, 'a=1 "b"') == (
        r'a=1\ "b",c=air\,\ top v=4.5,by="a=1 \"b\"" 1000000000'
    )


def test_a_block_of_text_is_one_message():
    stream = Stream(topic="t", format="text", payload="{sample};{probe};{value}\n")
    rendered = StreamFormat(stream, None).render(MESSAGE)
    assert rendered == [("t", b"7;1;4.5\n7;2;-0.25\n8;1;5.0\n8;2;6.0\n")]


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
