"""A small fleet to search on, and workers that need no process."""

from random import Random

import msgspec

from fleetdrill.drills.scenario.source import Source
from fleetdrill.search.cache import AttemptCache
from fleetdrill.search.job import Job, Method
from fleetdrill.search.parcel import Parcel, PluginFiles
from fleetdrill.search.runner import Runner
from fleetdrill.search.session import Session

# Live messages take 0.53 a second, and about 100 blocks wait.
SMALL = {
    "at_least": "1m",
    "fleet": {"devices": 8},
    "firmware": {"jitter": "10s"},
    "sla": {"no_loss_for": "6h", "history_within": "1h", "peak_messages_per_s": 1.2},
    "faults": [{"kind": "outage", "at": "1m", "lasts": "3h"}],
}


def small(settings=None):
    return Source("small", SMALL).with_settings(settings or {})


def job_of(source, plugins=(), **method):
    return Job(Parcel.of(source, PluginFiles.read(plugins)), Method(**method))


def compute(job):
    return job.compute()


class ShuffledWorkers:
    """Computes in this process, and finishes jobs in an order drawn from a seed."""

    count, lost = 1, 0

    def __init__(self, order_seed=0, compute_job=compute):
        self._rng, self._compute = Random(order_seed), compute_job
        self._waiting = []

    def submit(self, job):
        self._waiting.append(job)

    def next_finished(self):
        job = self._waiting.pop(self._rng.randrange(len(self._waiting)))
        return job, self._compute(job)


def session_of(
    source, cache_folder, order_seed=0, compute_job=compute, on_attempt=lambda _: None, plugins=()
):
    workers = ShuffledWorkers(order_seed, compute_job)
    runner = Runner(AttemptCache(cache_folder), workers, on_attempt, PluginFiles.read(plugins))
    return Session(source, source.scenario(), runner)


def answer(result):
    """A result without what it cost, which may differ from one search to the next."""
    if isinstance(result, msgspec.Struct):
        result = msgspec.json.decode(msgspec.json.encode(result))
    if isinstance(result, dict):
        costs = ("effort", "cpu_s", "reused", "folder")
        return {key: answer(value) for key, value in result.items() if key not in costs}
    return [answer(each) for each in result] if isinstance(result, list) else result
