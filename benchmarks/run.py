"""Run every benchmark, or those named: python benchmarks/run.py headline load_tools"""

import os
import platform
import subprocess
import sys

import drills
import export_speed
import peers
from measuring import HERE


def files():
    export_speed.main()


def service():
    for script in ("backend_throughput.py", "alarm_latency.py"):
        subprocess.run([sys.executable, HERE / script], check=True)


SECTIONS = {
    section.__name__: section
    for section in (
        drills.headline,
        drills.shapes,
        drills.firmware,
        drills.tuning,
        drills.over_mqtt,
        drills.commands,
        files,
        peers.load_tools,
        service,
        drills.legacy,
        drills.scale,
    )
}

if __name__ == "__main__":
    if set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(f"choose from {', '.join(SECTIONS)}")
    print(f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}")
    for name in sys.argv[1:] or SECTIONS:
        print(f"\n{name}", flush=True)
        SECTIONS[name]()
