"""The embedded broker as a process: the child of a drill, and the `broker` command."""

import os
import signal
import socket
import subprocess
import sys

import pytest
from mqtt_clients import Recorder
from servers import free_port

from fleetdrill.broker import serve
from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.embedded import EmbeddedBroker
from fleetdrill.broker.transport import BrokerError
from fleetdrill.errors import BadInput

PARENT = """
import sys, time
from fleetdrill.broker.embedded import EmbeddedBroker
try:
    with EmbeddedBroker() as broker:
        print(broker.address.port, "amqtt" in sys.modules, flush=True)
        while True:  # a signal that comes just before a sleep does not cut it short
            time.sleep(0.1)
except KeyboardInterrupt:
    pass
"""


@pytest.fixture
def python(tmp_path):
    processes = []

    def start(*arguments):
        processes.append(
            subprocess.Popen(
                [sys.executable, "-P", *arguments],
                cwd=tmp_path,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
                # A test run in the background of a shell inherits an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        )
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_child_ends_quietly_with_its_parent(python, tmp_path, ending):
    (tmp_path / "amqtt.py").write_text("raise SystemExit('imported from the current folder')")
    parent = python("-c", PARENT)
    port, imported_amqtt = parent.stdout.readline().split()
    assert (int(port) > 0, imported_amqtt) == (True, "False")
    os.killpg(parent.pid, ending)
    # The child shares the parent's standard error, which ends only when both are gone.
    assert parent.communicate(timeout=60) == ("", "")


def test_a_child_that_cannot_start_says_why(tmp_path):
    with pytest.raises(BrokerError, match=r"did not start: cannot read .*absent"):
        EmbeddedBroker(tmp_path / "absent").start()


async def test_the_command_serves_until_sigterm(python, paho):
    command = python("-m", "fleetdrill", "broker", "--port", str(free_port()))
    address = BrokerAddress.parse(command.stderr.readline().removeprefix("Listening on "))
    assert address.host == "127.0.0.1"
    with socket.create_connection((address.host, address.port)):  # never says CONNECT
        client = await Recorder.connect(paho(address), "client", "a")
        await client.publish("a")
        assert await client.received(1) == [("a", b"x")]
        command.terminate()
        assert command.communicate(timeout=60) == ("", "")
    assert command.returncode == 0


def test_the_command_names_a_taken_port(fleetdrill):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = fleetdrill("broker", "--port", taken.getsockname()[1])
    assert result.returncode == 3
    assert result.stderr.endswith("the port is taken\n")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "broker.invalid"])
def test_listening_beyond_loopback_needs_users(monkeypatch, host):
    monkeypatch.setattr(serve, "_listen", lambda address: pytest.fail("it tried to listen"))
    with pytest.raises(BadInput, match="without credentials"):
        serve.serve(BrokerAddress(host, 0), None, print)
