"""The CPU time of `sla` and `audit`, against that of DuckDB reading and sorting the same file.

    python benchmarks/export_speed.py [DEVICES]

The default makes 10 million rows.
"""

import sys
import tempfile
from pathlib import Path

from measuring import FLEETDRILL, cost_of

OUTAGE = "--outage", "2026-09-24T08:04:00Z", "2026-09-24T16:04:00Z"
SORTING = "CREATE TEMP TABLE sorted AS FROM read_csv('{}') ORDER BY device, channel, time"
QUOTING = """COPY (FROM read_csv('by-device.csv', all_varchar = true) ORDER BY received_at)
    TO 'quoted-by-arrival.csv' (FORCE_QUOTE *)"""


def write_exports(folder, devices):
    drill = "run", "quarterly", "--virtual", "--no-trials", "--set", f"fleet.devices={devices}"
    cost_of([*FLEETDRILL, *drill, "--out", "drill"], folder)
    with (folder / "by-device.csv").open("wb") as file:
        cost_of([*FLEETDRILL, "export", "drill"], folder, file)
    # In a process of its own, or each later one would inherit its peak memory.
    cost_of([sys.executable, "-c", f"import duckdb; duckdb.sql({QUOTING!r})"], folder)


def main(devices=1690):
    with tempfile.TemporaryDirectory() as folder:
        write_exports(Path(folder), devices)
        for name in "by-device.csv", "quoted-by-arrival.csv":
            script = f"import duckdb; duckdb.sql({SORTING.format(name)!r})"
            baseline = cost_of([sys.executable, "-c", script], folder)
            print(f"{name}\n  DuckDB{baseline}", flush=True)
            for command in ("sla", name, *OUTAGE), ("audit", "drill", name):
                cost = cost_of([*FLEETDRILL, *command], folder)
                assert cost.exit_code == 0, (command, cost.exit_code)
                print(
                    f"  {command[0]:6}{cost} {cost.cpu_s / baseline.cpu_s:5.2f} times", flush=True
                )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
