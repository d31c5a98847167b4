from contextlib import closing

from scheduling import BackendProcess, eventually
from traffic import FIRST_SYNC, block

from fleetdrill.backend.urls import open_store
from fleetdrill.broker.embedded import EmbeddedBroker

OLD_EXCURSIONS = 700


def test_a_live_excursion_pages_once_across_a_restart_and_old_ones_never(scheduler, webhook):
    with (
        EmbeddedBroker() as broker,
        closing(BackendProcess(scheduler.folder, broker.address)) as backend,
        closing(open_store(backend.store_url, None)) as store,
    ):
        scheduler.write(f'backend.store = "{backend.store_url}"\nchannels.hook = "{webhook.url}"')
        scheduler.serve()
        backend.send_warm_reading("fridge")
        eventually(lambda: webhook.posts)

        backend.close()
        backend.start()
        backend.send_warm_reading("fridge", sample=1)
        warm_block = block(0, celsius=12, channels=1, anchors=[FIRST_SYNC])
        backend.send("history", {f"old-{n}": warm_block for n in range(OLD_EXCURSIONS)})
        warm_streams = "SELECT count(DISTINCT stream) FROM spells"
        eventually(lambda: store.query(warm_streams) == [(OLD_EXCURSIONS + 1,)])
        assert store.query("SELECT max(sample) FROM live") == [(1,)]

        # Events are handled in order, so any wrong page would be posted before this one.
        backend.send_warm_reading("last")
        eventually(lambda: len(webhook.posts) >= 2 and scheduler.has_sent_all())
        scheduler.kill()
        scheduler.drain()
    assert sorted(webhook.titles) == [
        "Late notice: an excursion in the history: 700 devices",
        "Temperature alarm: fridge channel 0 is at 12 °C",
        "Temperature alarm: last channel 0 is at 12 °C",
    ]
    (summary,) = [post["message"] for post in webhook.posts if "700" in post["title"]]
    named = summary.rpartition("Devices: ")[2].split(", ")
    assert sorted(named) == sorted(f"old-{n}" for n in range(OLD_EXCURSIONS))
