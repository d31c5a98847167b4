"""A random scenario from a seed: faults, on the user's fleet or on a design that should be safe."""

from math import pow
from random import Random
from typing import Any

from fleetdrill.drills.scenario.faults import FAULT_KINDS, Absence, DeviceFault
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.scenario.tables import Group
from fleetdrill.units import spell_duration

MOST_DEVICES = 10
LONGEST_S = 12 * 3600
# Live messages cost the most and find the least, so long runs send them more rarely.
_LIVE_MESSAGES_A_RUN = 1200
_SAMPLES_A_RUN = 8000
_COUNTER_WRAP_S = 2**32 / 1000
_KINDS = [*FAULT_KINDS, "outage", "outage", "power_cut", "power_cut", "excursion"]
HARMS_FLASH = {"flash_wipe", "bit_rot", "flash_wear"}
CAN_CAUSE_LOSS = {*HARMS_FLASH, "backend_restore"}
_CHANNELS = [
    {"name": "air", "unit": "C", "step": 0.1},
    {"name": "humidity", "unit": "%", "step": 0.5, "high": 80},
    {"name": "door", "unit": "open", "step": 1},
    {"name": "battery", "unit": "V", "step": 0.01, "low": 3.1},
]

Table = dict[str, Any]


def random_scenario(seed: int) -> Table:
    rng = Random(f"chaos/{seed}")
    length_s = _log_uniform(rng, 1200, LONGEST_S)
    devices = rng.randint(1, MOST_DEVICES)
    first = rng.randint(1, devices)
    sizes = [first, devices - first] if first < devices and rng.random() < 0.3 else [devices]
    return {
        "seed": seed,
        "groups": [
            _group(rng, f"group-{number}", size, devices * length_s)
            for number, size in enumerate(sizes)
        ],
        "backend": {
            "tempo": rng.choice([10, 10, 1, 0.2, "off"]),
            "messages_per_s": rng.choice([2200, 2200, 20]),
        },
        "cloud": _sometimes(
            rng,
            0.1,
            connects_per_s=0.2,
            messages_per_s=rng.choice([1, 2, 5]),
            in_flight=rng.choice([2, 10]),
            over_limit=rng.choice(["pause", "drop", "disconnect"]),
        ),
        # The longest wait between resends is an hour, and progress may need several.
        "sla": {"no_loss_for": "off", "history_within": "12h"},
        "faults": [
            _fault(rng, rng.choice(_KINDS), length_s, devices) for _ in range(rng.randint(1, 8))
        ],
    }


def with_random_faults(fleet: Source, seed: int) -> Table:
    """The user's design and contract, on a few devices of each group."""
    rng, scenario = Random(f"chaos/{seed}"), fleet.scenario()
    groups = scenario.all_groups
    most = max(1, MOST_DEVICES // 2 // len(groups))
    sizes = [rng.randint(1, min(group.devices, most)) for group in groups]
    per_s = sum(size / group.sample_every for size, group in zip(sizes, groups, strict=True))
    length_s = _log_uniform(rng, 1200, min(LONGEST_S, max(1200, _SAMPLES_A_RUN / per_s)))
    # A fault that can cause a loss hides the firmware's own, so half the runs have none.
    kinds = [kind for kind in _KINDS if kind not in CAN_CAUSE_LOSS] if seed % 2 else _KINDS
    # The recorder takes a device's times as they are, so the device must be able to know them.
    if is_recorded := scenario.backend.kind == "recorder":
        kinds = [kind for kind in kinds if not kind.startswith(("backend_", "bad_time_sync"))]
    chosen = ["outage", *rng.choices(kinds, k=rng.randint(1, 5))]
    faults = [_fault(rng, kind, length_s, sum(sizes)) for kind in chosen]
    cuts = [fault for fault in faults if fault["kind"] == "power_cut"]
    if is_recorded and sum(cut.get("times", 1) for cut in cuts) > 1:
        for cut in cuts:  # a boot between two may never sync
            cut["rtc"] = "kept"
    for fault in faults:
        if fault["kind"] == "excursion":
            fault |= _out_of_range(rng.choice(groups))
            fault.pop("devices", None)
    settings = {"seed": seed, "faults": faults, "at_least": "10m", "sla.history_within": "12h"}
    tables = [f"groups.{number}" for number in range(len(scenario.groups))] or ["fleet"]
    for table, size in zip(tables, sizes, strict=True):
        settings[f"{table}.devices"] = size
        if rng.random() < 0.3:
            uptime_s = round(_COUNTER_WRAP_S) - rng.randint(0, length_s)
            settings[f"{table}.uptime"] = spell_duration(uptime_s)
    drawn = fleet.with_settings(settings).table
    drawn.get("outside", {}).pop("devices", None)
    return drawn


def _out_of_range(group: Group) -> Table:
    """A step past a limit of one channel. If none has a limit, any value that it can hold."""
    where = {"group": group.name, "probe": 0, "value": 0}
    for probe, channel in enumerate(group.all_channels):
        if channel.high is not None:
            return where | {"probe": probe, "value": channel.high + channel.step}
        if channel.low is not None:
            return where | {"probe": probe, "value": channel.low - channel.step}
    return where


def _log_uniform(rng: Random, least: float, most: float) -> int:
    return round(least * pow(most / least, rng.random()))


def _sometimes(rng: Random, share: float, **settings: object) -> Table:
    return {key: value for key, value in settings.items() if rng.random() < share}


def _group(rng: Random, name: str, devices: int, device_seconds: float) -> Table:
    live_every_s = round(device_seconds / _LIVE_MESSAGES_A_RUN)
    period_s = rng.choice([1, 5, 15, 15, 15, 60])
    firmware = _sometimes(
        rng,
        0.25,
        flash_size=rng.choice(["8KiB", "16KiB", "32KiB"]),
        when_full="drop_newest",
        jitter=rng.choice(["0s", "30s", "20m"]),
        block_every=rng.choice(["2m", "7m", "1h"]),
        in_flight=rng.choice([1, 2, 16]),
        reconnect_max=rng.choice(["2s", "2m"]),
        keepalive=rng.choice(["10s", "10m"]),
    ) | _sometimes(rng, 0.06, max_age="90m", bytes_per_reading=14, encoding="json")
    if "encoding" in firmware:
        period_s = max(period_s, 3 * live_every_s, 30)
        firmware["readings_per_message"] = rng.choice([1, 2, 7])
    if live_every_s > period_s:
        firmware["live_every"] = f"{live_every_s}s"
    return {
        "name": name,
        "devices": devices,
        "sample_every": f"{period_s}s",
        **({"channels": _CHANNELS} if rng.random() < 0.15 else {"probes": rng.randint(1, 4)}),
        "link": rng.choice(["gprs", "nb-iot", "lte-m", "ethernet"]),
        "drift_ppm": rng.choice([0, 50, 150]),
        "firmware": firmware,
        **_sometimes(
            rng,
            0.2,
            alarm_after="5m",
            uptime=spell_duration(round(_COUNTER_WRAP_S) - rng.randint(0, 7200)),
        ),
    }


def _fault(rng: Random, kind: str, length_s: int, devices: int) -> Table:
    at_s = rng.randint(0, length_s - 60)
    room_s = length_s - at_s
    # Long outages build the backlogs that the other faults then strike.
    lasts_s = rng.randint(1, room_s) if kind == "outage" else _log_uniform(rng, 1, room_s)
    fault: Table = {"kind": kind, "at": spell_duration(at_s), "lasts": spell_duration(lasts_s)}
    if issubclass(FAULT_KINDS[kind], DeviceFault):
        fault |= _sometimes(rng, 0.5, devices=rng.randint(1, devices))
    if 4 * lasts_s < room_s and rng.random() < 0.3:
        every_s = rng.randint(lasts_s + 1, min(room_s // 2, 10 * lasts_s + 600))
        fault |= {"every": spell_duration(every_s), "times": min(12, room_s // every_s)}
    elif issubclass(FAULT_KINDS[kind], Absence):
        fault |= _sometimes(rng, 0.2, returns_over=spell_duration(min(300, room_s - lasts_s)))
    particulars: dict[str, Table] = {
        "excursion": {"celsius": rng.choice([-5, 8.1, 25])},
        "power_cut": {
            "rtc": rng.choice(["kept", "reset", "stale", "2042-01-01T00:00:00Z"]),
            **_sometimes(rng, 0.5, during="write"),
        },
        "blackhole": _sometimes(rng, 0.3, during="drain", ending="reset"),
        "probe_failure": _sometimes(rng, 0.5, probe=0),
        "bad_time_sync": {"offset": rng.choice(["3650d", "-3650d", "90s", "-10m"])},
        "message_loss": {"rate": rng.choice([0.05, 0.3, 0.9])},
        "bit_rot": {"bits": rng.choice([1, 3, 20])},
        "flash_wear": {"share": rng.choice([0.3, 0.7, 1])},
        "backend_restore": {"backup_age": spell_duration(_log_uniform(rng, 10, LONGEST_S))},
        "backend_slow": {
            "factor": rng.choice([1, 10, 1000]),
            "delay": rng.choice(["0s", "5s", "5m"]),
            "fail_rate": rng.choice([0, 0.3, 1]),
        },
    }
    return fault | particulars.get(kind, {})
