"""Drills and commands against the SimPy baseline."""

import sys
import tempfile
from pathlib import Path

from measuring import FLEETDRILL, HERE, MOSQUITTO, cost_of, median_cost, mosquitto

VERDICTS = {0: "pass", 1: "fail", 2: "BAD INPUT", 3: "inconclusive"}


def baseline(devices, hours):
    return cost_of([sys.executable, HERE / "baseline.py", devices, hours]).cpu_s


def run(scenario, *settings, route=("--virtual",)):
    return [*FLEETDRILL, "run", scenario, *route, *(f"--set={setting}" for setting in settings)]


def show(name, cost, baseline_s=None):
    ratio = f"  baseline {baseline_s:6.1f} s, {baseline_s / cost.cpu_s:5.2f}×" if baseline_s else ""
    print(f"{name:44}{cost}  {VERDICTS[cost.exit_code]:5}{ratio}", flush=True)


def headline():
    show("september", median_cost(run("september")), baseline(1800, 6.2))
    show("september, with no trials", median_cost([*run("september"), "--no-trials"]))
    show("contract-72h", cost_of(run("contract-72h")), 10 * baseline(180, 72))
    show("quarterly", median_cost(run("quarterly")))
    show("quarterly, with no trials", median_cost([*run("quarterly"), "--no-trials"]))


def legacy():
    show("september-legacy", cost_of(run("september-legacy")))


def scale():
    share = 10_000 / 1800
    capacity = f"backend.messages_per_s={2200 * share}", f"backend.readings_per_s={50_000 * share}"
    show("10,000 devices, 8 h", cost_of(run("quarterly", "fleet.devices=10000", *capacity)))


def shapes():
    """600 devices for 8 hours, in ways that nothing was tuned to."""
    groups = '[{name="a", devices=300}, {name="b", devices=200, probes=1, link="nb-iot"},'
    groups += ' {name="c", devices=100, probes=8, sample_every="1m", low=-25, high=-15}]'
    flapping = '{at="8h12m", lasts="8m", every="10m", times=12}'
    baseline_s = baseline(600, 8)
    for name, *settings in (
        ("plain",),
        ("a sample every 5 s", "fleet.sample_every=5s"),
        ("a sample every minute", "fleet.sample_every=1m", "sla.live_within=2m"),
        ("three groups", f"groups={groups}"),
        ("a tenth out of range throughout", "faults.2.lasts=8h"),
        ("then up 2 min in 10, for 2 h", f"faults.3={flapping}"),
    ):
        show(name, cost_of(run("quarterly", "fleet.devices=600", *settings)), baseline_s)
    cost = cost_of(run("quarterly", "fleet.devices=1800", "faults.0.devices=50"))
    show("50 of 1,800 cut; 3.4 million live messages", cost, baseline(1800, 8))


def firmware():
    """The reference firmware in C."""
    with tempfile.TemporaryDirectory() as folder:
        module = Path(folder, "logger.wasm")
        sources = sorted((HERE.parent / "examples/firmware").glob("*.c"))
        show("build", cost_of([*FLEETDRILL, "build", *sources, "-o", module]))
        binary = f"firmware.binary={module}"
        show("quarterly", median_cost(run("quarterly", binary)))
        show("quarterly, embedded amqtt", cost_of(run("quarterly", binary, route=())))
        show("september", cost_of(run("september", binary)), baseline(1800, 6.2))


def tuning():
    tune = "tune", "september", "--set=sla.peak_messages_per_s=250", "--cache=attempts"
    with tempfile.TemporaryDirectory() as folder:
        show("tune september", cost_of([*FLEETDRILL, *tune], folder), baseline(1800, 6.2))
        show("again, from its cache", cost_of([*FLEETDRILL, *tune], folder))


def over_mqtt():
    show("quarterly, embedded amqtt", median_cost(run("quarterly", route=())))
    show("september, embedded amqtt", cost_of(run("september", route=())))
    if not MOSQUITTO:
        return print("Mosquitto is not installed, so nothing was measured on it.")
    with mosquitto() as port:
        route = "--broker", f"mqtt://127.0.0.1:{port}"
        show("quarterly, Mosquitto", median_cost(run("quarterly", route=route)))
        large = (
            "fleet.devices=10000",
            "backend.readings_per_s=280000",
            "backend.messages_per_s=12000",
        )
        show("10,000 devices, Mosquitto", cost_of(run("quarterly", *large, route=route)))


def commands():
    show("--help", median_cost([*FLEETDRILL, "--help"], runs=5))
    show("chaos --runs 200", cost_of([*FLEETDRILL, "chaos", "--runs", 200]))
    outage = "--outage", "2026-09-24T08:04:00Z", "2026-09-24T16:04:00Z"
    for devices in (50, 1700):
        with tempfile.TemporaryDirectory() as folder:
            size = f"{devices * 5950 / 1e6:.1f} million readings"
            cost_of([*run("quarterly", f"fleet.devices={devices}"), "--out", "a"], folder)
            with Path(folder, "a.csv").open("wb") as file:
                show(f"export, {size}", cost_of([*FLEETDRILL, "export", "a"], folder, file))
            for command in (
                ("sla", "a.csv", *outage),
                ("audit", "a", "a.csv"),
                ("records", "a"),
                ("records", "a.csv"),
                ("compare", "a", "a"),
            ):
                show(f"{' '.join(command[:2])}, {size}", cost_of([*FLEETDRILL, *command], folder))
    script = (
        "from fleetdrill.drills.drill import run_drill, Source; run_drill(Source.find('quarterly'))"
    )
    show("Python API, quarterly", median_cost([sys.executable, "-c", script]))
