"""How near a calibrated prediction of the drain comes to a real drill's.

python benchmarks/calibration.py [messages_per_s=20 | readings_per_s=3000]

A backend that is throttled to that rate is drilled twice over Mosquitto: a small fleet to
calibrate on, and a larger one with other settings to predict. It takes about two minutes.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from fleetdrill.drills.outside.throughput import calibrated_settings

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from their_side import serving

FLEET = {"outside": "{}", "fleet.link": "ethernet", "firmware.reconnect_max": "1s"}
SMALL = {"fleet.devices": 10, "firmware.jitter": "1s", "faults.0.lasts": "8h"}
LARGE = {"fleet.devices": 25, "firmware.jitter": "10s", "faults.0.lasts": "10h"}


def drain_s(folder: Path, settings: dict[str, object], *options: str) -> float:
    command = [sys.executable, "-m", "fleetdrill", "run", "quarterly", "--no-trials", "--json"]
    command += [f"--set={key}={value}" for key, value in (FLEET | settings).items()]
    command += ["--set=faults.0.at=0s", "--out", str(folder), *options]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    return float(json.loads(done.stdout)["metrics"]["history_complete_s"])


def real_drain_s(folder: Path, settings: dict[str, object], throttle: str) -> float:
    folder.mkdir()
    with serving(folder, "plain", throttle) as theirs:
        options = "--broker", theirs.url, "--export-command", theirs.export_command
        return drain_s(folder / "run", settings, *options)


def main(throttle: str = "messages_per_s=20") -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        real_drain_s(folder / "small", SMALL, throttle)
        capacity = calibrated_settings(folder / "small/run")
        predicted_s = drain_s(folder / "predicted", LARGE | capacity, "--virtual")
        real_s = real_drain_s(folder / "large", LARGE, throttle)
    print(f"throttled to {throttle}; calibrated to {capacity}")
    print(f"predicted {predicted_s:.1f} s, real {real_s:.1f} s: {predicted_s / real_s - 1:+.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
