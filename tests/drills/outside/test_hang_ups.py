import pytest

from fleetdrill.drills.outside.hang_ups import HangUps, Publish
from fleetdrill.errors import CouldNotRun

BLOCK, LIVE = Publish("data", 9000), Publish("data", 200)


def test_a_broker_that_drops_every_block_stops_the_drill(drill, start_mosquitto):
    broker = start_mosquitto("max_packet_size 2000")
    with pytest.raises(CouldNotRun, match=r"3 times.* bytes on .*telemetry/dev-\S+/history"):
        drill(broker.url)


@pytest.mark.parametrize(("taken", "is_stopped"), [(BLOCK, False), (LIVE, True)])
def test_hang_ups_are_borne_while_such_messages_get_through(taken, is_stopped):
    hang_ups = HangUps()
    for _ in range(5):
        hang_ups.on_hang_up("A", 1, [LIVE, BLOCK])
        hang_ups.on_puback("A", taken)
    assert bool(hang_ups.diagnosis) == is_stopped


@pytest.mark.parametrize(("stayed_s", "is_stopped"), [(1, True), (60, False)])
def test_an_id_that_is_taken_over_again_and_again(stayed_s, is_stopped):
    hang_ups = HangUps()
    for _ in range(5):
        hang_ups.on_hang_up("A", stayed_s, [])
    assert bool(hang_ups.diagnosis) == is_stopped


def test_a_full_broker_stops_the_drill_and_one_that_is_down_does_not():
    down, full = HangUps(), HangUps()
    full.on_open(0)
    for now_s in range(0, 60, 10):
        down.on_refusal("B", "refused", now_s)
        full.on_refusal("B", "refused", now_s)
    assert down.diagnosis is None
    assert "holds 1 devices and keeps refusing B" in full.diagnosis
