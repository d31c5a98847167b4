"""Timing whole processes, and a Mosquitto to run them against."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from fleetdrill.broker.descriptors import raise_descriptor_limit

HERE = Path(__file__).parent
FLEETDRILL = [sys.executable, "-P", "-m", "fleetdrill"]
MOSQUITTO = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float  # children included
    peak_mib: float  # of the largest process
    exit_code: int

    def __str__(self):
        return f"{self.wall_s:7.2f} s wall {self.cpu_s:7.2f} s CPU {self.peak_mib:6.0f} MiB"


def cost_of(command, folder=None, stdout=subprocess.DEVNULL):
    """Run to the end; in a scratch folder unless given one."""
    with tempfile.TemporaryDirectory() as scratch:
        started_s = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder or scratch, stdout=stdout, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - started_s
    process.returncode = os.waitstatus_to_exitcode(status)
    peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(wall_s, usage.ru_utime + usage.ru_stime, peak_mib, process.returncode)


def median_cost(command, runs=3):
    return sorted((cost_of(command) for _ in range(runs)), key=lambda cost: cost.cpu_s)[runs // 2]


@contextmanager
def running(command, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet | options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def mosquitto(settings=""):
    """A Mosquitto on a free loopback port, which is what this yields."""
    raise_descriptor_limit()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.NamedTemporaryFile("w", suffix=".conf") as config:
        config.write(f"listener {port} 127.0.0.1\nallow_anonymous true\n{settings}\n")
        config.flush()
        with running([MOSQUITTO, "-c", config.name]) as process:
            while process.poll() is None:
                with socket.socket() as visitor:
                    if not visitor.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.05)
            yield port
