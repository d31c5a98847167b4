"""Whether a short drill vouches for the contract, on random designs.

    python benchmarks/vouching.py [DESIGNS [FIRST_SEED]]

Each design gets a 3-hour drill with its trials. It also gets a long drill with no trials: the whole
fleet dark for 72 h, with a power cut and excursions at random moments. A false pass is a design
that passes the first and fails the second. A denial keeps the contract in the long drill and is
not passed. A denied design gets more long drills, to see if it kept the contract only by luck.

The load clauses are left off, because they speak of a scenario's own faults.
"""

import sys
import tempfile
from collections import Counter
from math import ceil
from pathlib import Path
from random import Random

from fleetdrill.drills.drill import Options, run_drill
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.world.traffic import Traffic
from fleetdrill.units import parse_duration

TERM_S = 72 * 3600
# Fleets are cut down to about this many messages: more, where they share something that is short.
MOST_MESSAGES, MOST_MESSAGES_SHARING = 10_000, 45_000
SECOND_CHANCES = 6
FLAWS = (
    ("firmware", "queue", "single"),
    ("firmware", "release_on", "sent"),
    ("firmware", "storage", "ram"),
    ("firmware", "block_every", "1h"),
    ("firmware", "live_every", "5m"),
    ("firmware", "max_age", "48h"),
    ("backend", "max_drift_ppm", 30),
    ("backend", "timestamps", "arrival"),
    ("backend", "stale_alarms", "page"),
)
MARGINS = ("flash", "tempo", "jitter", "capacity", "capacity", "connects", "live", "time", "age")


def seconds(value):
    return f"{value:.0f}s"


def log_uniform(rng, least, most):
    return least * (most / least) ** rng.random()


def sometimes(rng, share, **settings):
    return {key: value for key, value in settings.items() if rng.random() < share}


def random_group(rng, name):
    period_s = rng.choice([5, 10, 15, 15, 30, 30, 60, 60, 120, 300])
    firmware = sometimes(
        rng,
        0.3,
        jitter=rng.choice(["0s", "1m", "20m"]),
        block_every=rng.choice(["5m", "10m", "15m"]),
        in_flight=rng.choice([1, 2, 16]),
        reconnect_max=rng.choice(["5s", "10s", "30s"]),
        release_on="puback",
        when_full="drop_newest",
    ) | sometimes(rng, 0.15, live_every=rng.choice(["30s", "45s", "2m"]), bytes_per_reading=2)
    if period_s >= 60 and rng.random() < 0.3:
        firmware |= {"encoding": "json", "flash_size": "8MiB"}
        firmware["readings_per_message"] = rng.choice([1, 4, 20])
    return {
        "name": name,
        "devices": round(log_uniform(rng, 1, 150)),
        "sample_every": seconds(period_s),
        "probes": rng.randint(1, 4),
        "link": rng.choice(["gprs", "gprs", "nb-iot", "lte-m", "ethernet"]),
        "drift_ppm": rng.choice([20, 50, 50, 100, 140]),
        "firmware": firmware,
        **sometimes(rng, 0.25, alarm_after=rng.choice(["1m", "5m", "15m"])),
        **sometimes(rng, 0.12, trace="trace.csv"),
    }


def write_trace(rng, folder):
    """Five days of a fridge, one of them restless."""
    restless = rng.randrange(5)
    values = (5 + rng.uniform(-1, 1) * (2 if n // 1440 == restless else 0.1) for n in range(7200))
    rows = (f"{1_750_000_000 + 60 * n},{value:.2f}\n" for n, value in enumerate(values))
    (folder / "trace.csv").write_text("time,temp C\n" + "".join(rows))


def traffic_of(design):
    return [(g, Traffic.of(g)) for g in Source("design", design).scenario().all_groups]


def random_design(rng):
    groups = [random_group(rng, f"group-{n}") for n in range(rng.choice([1, 1, 1, 2, 2, 3]))]
    slowest_s = max(int(group["sample_every"][:-1]) for group in groups)
    sla = sometimes(rng, 0.3, history_within=rng.choice(["30m", "1h", "2h"]), time_error="2m")
    sla |= sometimes(rng, 0.1, live_latency=rng.choice(["5s", "30s"]))
    if rng.random() < (0.85 if slowest_s >= 60 else 0.3):
        sla["live_within"] = seconds(max(120, slowest_s + 60))
    backend = sometimes(
        rng, 0.3, tempo=rng.choice([0.5, 2, 50, "off"]), tempo_busy=rng.choice([0.05, 0.3, 5])
    ) | sometimes(rng, 0.1, timestamps="device")
    cloud = sometimes(rng, 0.1, messages_per_s=rng.choice([1, 5, 100]), in_flight=10)
    cloud["over_limit"] = rng.choice(["pause", "pause", "drop", "disconnect"])
    design = {"groups": groups, "sla": sla, "backend": backend, "cloud": cloud}
    messages = sum(
        group.devices * (each.backlog(TERM_S) + 7200 * each.live_per_s)
        for group, each in traffic_of(design)
    )
    margins = rng.sample(MARGINS, rng.choice([0, 1, 1, 1, 2]))
    most = MOST_MESSAGES_SHARING if {"capacity", "connects"} & set(margins) else MOST_MESSAGES
    for group in groups:
        group["devices"] = ceil(group["devices"] * min(1, most / messages))
    for margin in margins:
        move_near_a_limit(rng, design, margin)
    if rng.random() < 0.15:
        table, key, value = rng.choice(FLAWS)
        (backend if table == "backend" else rng.choice(groups)["firmware"])[key] = value
    return design


def move_near_a_limit(rng, design, margin):
    """By rough arithmetic, so that the design lands on either side."""
    traffic, factor = traffic_of(design), log_uniform(rng, 0.7, 1.6)
    at = rng.randrange(len(traffic))
    (group, own), firmware = traffic[at], design["groups"][at]["firmware"]
    contract, backend = Source("design", design).scenario().sla, design["backend"]
    within_s = contract.history_within
    if margin == "flash":
        header, reading = (190, 4) if group.firmware.encoding == "json" else (70, 0.4)
        reading = group.firmware.bytes_per_reading or reading
        size = TERM_S * (own.history_per_s * header + own.readings_per_s * reading)
        firmware["flash_size"] = f"{4 * (ceil(factor * size / 4096) + 2)}KiB"
    elif margin == "tempo":
        backlog = max(each.backlog(TERM_S) for _, each in traffic)
        backend["tempo"] = round(factor * backlog / within_s, 4)
    elif margin == "jitter":
        firmware["jitter"] = seconds(within_s / factor)
    elif margin == "capacity":
        messages = readings = 0
        for group, each in traffic:
            messages += group.devices * (each.backlog(TERM_S) / within_s + each.live_per_s)
            readings += group.devices * each.readings_per_s * (TERM_S / within_s + 1)
        key, rate = rng.choice([("messages_per_s", messages), ("readings_per_s", readings)])
        backend[key] = round(factor * rate, 3)
    elif margin == "connects":
        devices = sum(group.devices for group, _ in traffic)
        design["cloud"]["connects_per_s"] = round(2 * factor**2 * devices / contract.live_within, 3)
    elif margin == "live":
        firmware["reconnect_max"] = seconds(0.9 * contract.live_within / factor)
    elif margin == "time":
        design["sla"]["time_error"] = seconds(factor * rng.choice([15, 50]))
    else:
        rng.choice([firmware, backend])["max_age"] = seconds(TERM_S + 3600 * (factor - 0.7))


def on_half(group, kind, at_s, lasts_s):
    moment = {"at": seconds(at_s), "lasts": seconds(lasts_s)}
    return {"kind": kind, "group": group["name"], "devices": "50%", **moment}


def excursion(rng, group, from_s, to_s):
    lasts_s = parse_duration(group.get("alarm_after", "0s")) + rng.uniform(300, 900)
    return on_half(group, "excursion", rng.uniform(from_s, to_s), lasts_s)


def short_faults(rng, groups):
    outage = {"lasts": "3h"} | sometimes(rng, 0.25, devices="30%")
    return [
        outage,
        *(excursion(rng, group, 600, 3 * 3600) for group in groups if rng.random() < 0.5),
    ]


def long_faults(rng, groups):
    from_s = rng.randint(600, 7200)
    back_s = from_s + TERM_S
    faults = [{"at": seconds(from_s), "lasts": seconds(TERM_S)}]
    for group in groups:
        faults += [
            on_half(group, "power_cut", rng.uniform(from_s, back_s - 600), rng.uniform(1, 600)),
            excursion(rng, group, 60, from_s),
            excursion(rng, group, from_s, back_s),
            excursion(rng, group, back_s - 1800, back_s + 1800),
        ]
    return faults


def drill(seed, folder, long=None):
    """The short drill of a design, or its long drill of that number."""
    design = random_design(Random(f"design/{seed}"))
    write_trace(Random(f"trace/{seed}"), folder)
    rng = Random(f"faults/{seed}/{long}")
    faults = (short_faults if long is None else long_faults)(rng, design["groups"])
    source = Source("design", design | {"faults": faults, "seed": rng.randrange(10**6)}, folder)
    return run_drill(source, Options(trials=long is None)).result


def unkept(result):
    return "; ".join(
        f"{clause.name} {clause.measured} of {clause.limit} ({clause.tested_by})"
        for clause in result.clauses
        if clause.verdict in ("fail", "inconclusive")
    )


def compare(seed, folder, chances=SECOND_CHANCES):
    """What became of a design, and why."""
    short, long = drill(seed, folder), drill(seed, folder, 0)
    if long.verdict != "pass":
        return ("false pass", unkept(long)) if short.verdict == "pass" else ("rightly failed", "")
    if short.verdict == "pass":
        return "rightly passed", ""
    was_lucky = any(drill(seed, folder, 1 + n).verdict == "fail" for n in range(chances))
    return "denied, and failed another long drill" if was_lucky else "denied", unkept(short)


def main(designs=300, first_seed=1):
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first_seed, first_seed + designs):
            outcome, why = compare(seed, Path(folder))
            counts[outcome] += 1
            if why:
                print(f"{seed}: {outcome}: {why}", flush=True)
    for outcome, count in counts.most_common():
        print(f"{count:4} {outcome}")
    denied = sum(count for outcome, count in counts.items() if outcome.startswith("denied"))
    print(f"{denied / max(1, denied + counts['rightly passed']):.1%} of those that kept it denied")
    return bool(counts["false pass"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
