"""Time a live excursion from its MQTT message to the webhook, through real processes.

python benchmarks/alarm_latency.py    # needs the dev extra, for the tests' servers
"""

import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from fleetdrill.broker.embedded import EmbeddedBroker

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from scheduling import BackendProcess, Scheduler, Webhook, eventually
from traffic import FIRST_SYNC, block

ALARMS = 20
OLD_EXCURSIONS = 700


def latency_s(backend, webhook, device):
    sent_s = time.time()
    backend.send_warm_reading(device)
    posts = eventually(lambda: [post for post in webhook.posts if f" {device} " in post["title"]])
    return posts[0]["at_s"] - sent_s


def report(phase, latencies_s):
    median_s, worst_s = statistics.median(latencies_s), max(latencies_s)
    print(f"{phase:32} median {median_s:.2f} s, worst {worst_s:.2f} s of {len(latencies_s)}")


def measure(backend, webhook):
    report("quiet", [latency_s(backend, webhook, f"quiet-{n}") for n in range(ALARMS)])

    backend.close()
    backend.start()
    for n in range(ALARMS):
        backend.send_warm_reading(f"quiet-{n}", sample=1)
    report("after SIGKILL", [latency_s(backend, webhook, f"back-{n}") for n in range(ALARMS)])

    warm_block = block(0, celsius=12, channels=1, anchors=[FIRST_SYNC])
    backend.send("history", {f"old-{n}": warm_block for n in range(OLD_EXCURSIONS)})
    latencies_s = [latency_s(backend, webhook, f"drain-{n}") for n in range(ALARMS)]
    report(f"behind {OLD_EXCURSIONS} old excursions", latencies_s)


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        EmbeddedBroker() as broker,
        closing(Webhook()) as webhook,
        closing(BackendProcess(Path(folder), broker.address)) as backend,
    ):
        scheduler = Scheduler(Path(folder))
        scheduler.write(f'backend.store = "{backend.store_url}"\nchannels.hook = "{webhook.url}"')
        try:
            scheduler.serve()
            measure(backend, webhook)
            eventually(scheduler.has_sent_all)
        finally:
            scheduler.kill()
        print(f"{len(webhook.posts)} pages for {3 * ALARMS} live excursions")


if __name__ == "__main__":
    main()
