"""The fleet against MQTT load tools, which are installed into a scratch folder for the run.

Mosquitto counts the messages, so that every tool is measured in the same way.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import psutil
from measuring import HERE, MOSQUITTO, mosquitto, running
from paho.mqtt.client import CallbackAPIVersion, Client

CONNECTIONS, FEW = 1000, 10
WINDOW_S, LONGEST_START_S = 5, 80
RECEIVED, CONNECTED = "$SYS/broker/publish/messages/received", "$SYS/broker/clients/connected"


@contextmanager
def loading(command_for, connections):
    """Yields the tool's process once all are connected, and its (messages, CPU s) every second."""
    with (
        mosquitto("sys_interval 1") as port,
        running(command_for(port, connections), env=os.environ | {"MQTT_PORT": str(port)}) as tool,
    ):
        process, marks, connected = psutil.Process(tool.pid), [], [0]

        def on_message(_client, _data, message):
            if message.topic == CONNECTED:
                connected.append(int(message.payload))
            else:
                marks.append((int(message.payload), sum(process.cpu_times()[:2])))

        watcher = Client(CallbackAPIVersion.VERSION2)
        watcher.on_message = on_message
        watcher.connect("127.0.0.1", port)
        watcher.subscribe([(RECEIVED, 0), (CONNECTED, 0)])
        watcher.loop_start()
        try:
            deadline_s = time.monotonic() + LONGEST_START_S
            while connected[-1] < connections:
                if time.monotonic() > deadline_s or tool.poll() is not None:
                    raise RuntimeError(f"only {connected[-1]} of {connections} connected")
                time.sleep(0.2)
            time.sleep(2)
            marks.clear()
            yield process, marks
        finally:
            watcher.loop_stop()


def messages_a_cpu_second(command_for):
    with loading(command_for, CONNECTIONS) as (_, marks):
        time.sleep(WINDOW_S)
        (first, first_s), *_, (last, last_s) = marks
    return (last - first) / (last_s - first_s)


def kib_a_connection(command_for):
    sizes = []
    for connections in (FEW, CONNECTIONS):
        with loading(command_for, connections) as (process, _):
            sizes.append(process.memory_info().rss)
    return (sizes[1] - sizes[0]) / (CONNECTIONS - FEW) / 1024


def ours(mode):
    return lambda port, connections: [
        sys.executable,
        HERE / "fleet_load.py",
        mode,
        port,
        connections,
    ]


def installed(*commands):
    return not any(subprocess.run(command, capture_output=True).returncode for command in commands)


def locust(folder):
    program = shutil.which("locust") or folder / "locust/bin/locust"
    if not Path(program).exists() and not installed(
        [sys.executable, "-m", "venv", folder / "locust"],
        [folder / "locust/bin/pip", "install", "locust[mqtt]"],
    ):
        return None
    script = "--headless", "--only-summary", "--run-time", "90s", "-f", HERE / "locustfile.py"
    return lambda _, connections: [program, *script, "--users", connections, "--spawn-rate", 500]


def mqttx(folder):
    program = shutil.which("mqttx") or folder / "node_modules/.bin/mqttx"
    if not Path(program).exists() and not (
        shutil.which("npm") and installed(["npm", "install", "--prefix", folder, "mqttx-cli"])
    ):
        return None
    load = "-V", "3.1.1", "-q", 1, "-t", "load/%i", "-m", "x" * 96, "-i", 1, "-im", 20, "-L", 10**7
    return lambda port, connections: [
        *(program, "bench", "pub", "-h", "127.0.0.1", "-p", port, "-c", connections),
        *load,
    ]


def load_tools():
    if not MOSQUITTO:
        return print("Mosquitto is not installed, so nothing was measured.")
    with tempfile.TemporaryDirectory() as folder:
        tools = {"Locust": locust(Path(folder)), "MQTTX CLI": mqttx(Path(folder))}
        tools |= {
            "fleetdrill, client alone": ours("client"),
            "fleetdrill, whole devices": ours("fleet"),
        }
        peers = {}
        for name, command_for in tools.items():
            if command_for is None:
                print(f"{name:28}could not be installed, so it was not measured")
                continue
            rate = median(messages_a_cpu_second(command_for) for _ in range(3))
            kib = kib_a_connection(ours("idle-fleet") if "devices" in name else command_for)
            ratios = "".join(f", {rate / theirs:.2f}× {peer}" for peer, theirs in peers.items())
            print(
                f"{name:28}{rate:8,.0f} a CPU-second, {kib:5.1f} KiB a connection{ratios}",
                flush=True,
            )
            if "fleetdrill" not in name:
                peers[name] = rate
