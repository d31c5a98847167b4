"""Drill every ready gateway program, and print the manual's table: python benchmarks/gateways.py

The programs must be installed as their files say. Name some of them to drill only those.
"""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

from measuring import FLEETDRILL, MOSQUITTO

from fleetdrill.drills.gateway.ready_files import ready_texts
from fleetdrill.units import show_duration

OUTAGE = '[fleet]\ndevices = 1\n\n[[faults]]\nkind = "outage"\nlasts = "8h"\n'
# It strikes with 80 messages queued, which is within every program's limit.
POWER_CUT = (
    OUTAGE.replace("8h", "25m") + '\n[[faults]]\nkind = "power_cut"\nat = "30m"\nlasts = "1m"\n'
)


def printed(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def of_npm(package):
    return printed("node", "-p", f"require('{package}/package.json').version").strip()


def of_paho_c():
    library = printed("cc", "-print-file-name=libpaho-mqtt3a.so").strip()
    return Path(library).resolve().name.partition(".so.")[2]


VERSIONS = {
    "mosquitto": lambda: printed(MOSQUITTO, "-h").split()[2],
    "mqttjs": lambda: of_npm("mqtt"),
    "node-red": lambda: of_npm("node-red"),
    "paho-c": of_paho_c,
    "paho-python": lambda: version("paho-mqtt"),
}


def drill(name, scenario):
    """Its metrics and its clauses."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "scenario.toml").write_text(scenario)
        Path(folder, f"{name}.toml").write_text(ready_texts()[name])
        command = "run", "scenario.toml", "--program", f"{name}.toml", "--no-trials", "--json"
        done = subprocess.run([*FLEETDRILL, *command], cwd=folder, stdout=subprocess.PIPE)
    result = json.loads(done.stdout)
    return result["metrics"], {clause["name"]: clause for clause in result["clauses"]}


def row(name, outage, power_cut):
    try:
        (metrics, clauses), (after_the_cut, _) = outage.result(), power_cut.result()
    except json.JSONDecodeError:
        return f"| `{name}` | did not run | | | |"
    live, back_s = clauses["live_within"], metrics["live_visible_s"]
    cells = (
        f"`{name}`",
        VERSIONS[name.removesuffix("-tuned")](),
        "; ".join(f"{count:,}: {why}" for why, count in metrics["lost_by_cause"].items())
        or f"{metrics['readings_missing']:,}",
        f"{after_the_cut['readings_lost_to_power_cuts']:,}",
        f"{show_duration(round(back_s)) if back_s else 'never'}, {live['verdict']}",
    )
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    names = sys.argv[1:] or list(ready_texts())
    if set(names) - set(ready_texts()):
        sys.exit(f"choose from {', '.join(ready_texts())}")
    # The drills mostly wait, so they all run at once.
    with ThreadPoolExecutor(2 * len(names)) as pool:
        drills = [
            (name, pool.submit(drill, name, OUTAGE), pool.submit(drill, name, POWER_CUT))
            for name in names
        ]
        print("| Program file | Version | Lost in 8 h | Lost to a power cut | Live data back |")
        print("|---|---|---|---|---|")
        for each in drills:
            print(row(*each), flush=True)
