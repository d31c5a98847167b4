import json
import re
import subprocess
import sys
import time

import pytest
from drilling import fault
from gateways import scenario_table, write_toml
from paho.mqtt.client import CallbackAPIVersion, Client
from servers import free_port

from fleetdrill.units import iso_time


def client_of(port, on_message=None):
    client = Client(CallbackAPIVersion.VERSION2)
    client.on_connect = lambda *_: on_message and client.subscribe("#", 1)
    client.on_message = on_message
    client.reconnect_delay_set(0.1, 0.1)
    client.connect_async("127.0.0.1", port)
    client.loop_start()
    return client


def test_sla_reads_the_table_of_a_bench(mosquitto, fleetdrill, tmp_path):
    rows = ["device,time,value,received"]
    backend = client_of(
        mosquitto.port,
        lambda _, __, message: rows.append(f"{message.payload.decode()},{iso_time(time.time())}"),
    )
    write_toml(tmp_path / "bench.toml", scenario_table(fault("outage", "2s", "2s")))
    command = "relay", "bench.toml", "--broker", mosquitto.url, "--port=0", "--device=fridge, 1"
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "fleetdrill", *command],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
    ) as relay:
        try:
            port = re.fullmatch(
                r"fridge, 1: listening on 127.0.0.1:(\d+)\n", relay.stderr.readline()
            )
            device, start_s = client_of(int(port[1])), time.time()
            for sample in range(28):
                time.sleep(max(0, (taken_s := start_s + sample / 4) - time.time()))
                sent = device.publish("t", f'"fridge, 1",{iso_time(taken_s)},4', qos=1)
            sent.wait_for_publish(30)
        finally:
            relay.terminate()
    assert relay.returncode == 0
    for client in (device, backend):
        client.loop_stop()
    (tmp_path / "export.csv").write_text("\n".join({row[:40]: row for row in rows}.values()))
    done = fleetdrill("sla", "export.csv", "--outages", "outages.csv", "--json")
    result = json.loads(done.stdout or pytest.fail(done.stderr))
    assert result["metrics"]["longest_outage_s"] == pytest.approx(2, abs=1)
    assert result["metrics"]["history_complete_s"] > 0
    assert result["metrics"]["readings_lost"] == 0


@pytest.mark.parametrize(
    ("arguments", "exit_code", "said"),
    [
        (["--set=faults.0.kind=power_cut"], 2, "not power_cut"),
        (["--device=a", "--device=a"], 2, "2 different names"),
        (["--outages=bench.toml"], 2, "name a new file"),
        (["--broker=mqtt://127.0.0.1:{closed}"], 3, "connection refused"),
    ],
)
def test_a_bench_that_cannot_work_is_refused(
    arguments, exit_code, said, mosquitto, fleetdrill, tmp_path
):
    write_toml(tmp_path / "bench.toml", scenario_table(fault("outage")))
    arguments = [each.format(closed=free_port()) for each in arguments]
    done = fleetdrill("relay", "bench.toml", "--port=0", "--broker", mosquitto.url, *arguments)
    assert (done.returncode, said in done.stderr) == (exit_code, True), done.stderr
    assert not (tmp_path / "outages.csv").exists()
