from traffic import block, live

from fleetdrill.backend.live_ingest import MOST_STORED_A_SECOND


def test_a_flood_of_history_waits_behind_other_devices(bench):
    bench.capacity.readings_per_s = 100_000
    bench.send(*(block(number, samples=8192, channels=1) for number in range(300)), device="flood")
    for number in range(5):
        bench.send(block(number), at_s=4 * number)
    bench.wait(10)
    assert [
        (at_s - 4 * number < 1, ack) for number, (at_s, ack) in enumerate(bench.acks["dev-1"])
    ] == [(True, ack) for ack in range(1, 6)]
    at_s, ack = bench.acks["flood"][-1]
    assert (round(at_s), ack) == (25, 300)


def test_a_flood_of_live_messages_is_not_stored_but_can_page(bench):
    bench.send(*(live(sample, [25.0 if sample == 999 else 5.0]) for sample in range(1000)))
    assert len(bench.history().samples[0].sample) == MOST_STORED_A_SECOND
    assert bench.events("page")[0].details["sample"] == 999


def test_commits_fall_on_a_grid_whatever_came_before(bench):
    bench.send(live(0), at_s=10.05)
    bench.send(block(0), at_s=10.4)
    bench.send(block(1), at_s=10.6)
    bench.wait(1)
    assert bench.acks["dev-1"] == [(10.5, 1), (11.0, 2)]
