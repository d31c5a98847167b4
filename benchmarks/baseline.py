"""The yardstick: an outage drill as a first SimPy model would have it.

    python benchmarks/baseline.py DEVICES OUTAGE_HOURS

Each sample is an event, and so is each step of sending a block. There is no flash, codec, live
data, ack, store or audit.
"""

import random
import sys
import zlib

import simpy

PERIOD_S = 15
PROBES = 3
SAMPLES_A_BLOCK = 60
JITTER_WINDOW_S = 300
EXCHANGE_S = 0.5
WRITES_PER_S = 2200


class Backend:
    def __init__(self, env):
        self.writer = simpy.Resource(env)
        self.readings = 0


def logger(env, backend, seed, dark_s):
    rng = random.Random(seed)
    blocks, levels = [], [400] * PROBES
    while env.now < dark_s:
        yield env.timeout(PERIOD_S)
        levels = [level + rng.randint(-2, 2) for level in levels]
        if not blocks or len(blocks[-1]) == SAMPLES_A_BLOCK:
            blocks.append([])
        blocks[-1].append((env.now, levels))

    yield env.timeout(zlib.crc32(str(seed).encode()) % JITTER_WINDOW_S)
    for samples in blocks:
        yield env.timeout(EXCHANGE_S)
        with backend.writer.request() as granted:
            yield granted
            yield env.timeout(1 / WRITES_PER_S)
            backend.readings += PROBES * len(samples)


def main():
    env = simpy.Environment()
    backend = Backend(env)
    for seed in range(int(sys.argv[1])):
        env.process(logger(env, backend, seed, float(sys.argv[2]) * 3600))
    env.run()
    print(backend.readings, "readings")


if __name__ == "__main__":
    main()
