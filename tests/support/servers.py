"""Real servers for tests, each on a free loopback port."""

import getpass
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

import fleetdrill.broker
from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.descriptors import raise_descriptor_limit

MOSQUITTO_FILES = Path(fleetdrill.broker.__file__).parent / "mosquitto"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def find_program(name):
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin:/usr/local/sbin")
    if path is None:
        pytest.skip(f"{name} is not installed")
    return path


def write_mosquitto_passwords(path, users):
    path.write_text("".join(f"{user}:{password}\n" for user, password in users.items()))
    path.chmod(0o600)
    subprocess.run([find_program("mosquitto_passwd"), "-U", path], check=True)


class Mosquitto:
    """Stock and anonymous; or, given `users`, on the configuration and ACL that we ship."""

    def __init__(self, folder, extra_config="", users=None):
        self._program = find_program("mosquitto")
        self._folder = folder
        self._process = None
        self._settings = f"allow_anonymous true\n{extra_config}"
        if users is not None:
            shutil.copy(MOSQUITTO_FILES / "acl", folder)
            write_mosquitto_passwords(folder / "passwords", users)
            self._settings = f"{extra_config}\ninclude_dir {MOSQUITTO_FILES / 'conf.d'}"
        self.port = None

    @property
    def url(self):
        return f"mqtt://127.0.0.1:{self.port}"

    @property
    def address(self):
        return BrokerAddress.parse(self.url)

    @property
    def pid(self):
        return self._process.pid

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def start(self):
        """Listen, on the same port as before."""
        if self._process:
            return
        raise_descriptor_limit()  # Mosquitto inherits it
        # Another test may take a free port before Mosquitto does.
        for port in [self.port] if self.port else (free_port() for _ in range(5)):
            self.port = port
            if self._launch():
                return
            if "Websockets support not available" in self.log:
                pytest.skip("this Mosquitto was built without WebSockets")
        raise RuntimeError(f"Mosquitto did not start:\n{self.log}")

    def stop(self):
        """Kill it, as a crash would."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def _launch(self):
        # Started as root, Mosquitto would become a user who cannot read the test's folder.
        user = f"user {getpass.getuser()}\n" if os.geteuid() == 0 else ""
        config = f"{user}listener {self.port} 127.0.0.1\n{self._settings}\n"
        (self._folder / "mosquitto.conf").write_text(config)
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                [self._program, "-c", "mosquitto.conf"], cwd=self._folder, stdout=log, stderr=log
            )
        deadline_s = time.monotonic() + 30
        while self._process.poll() is None and time.monotonic() < deadline_s:
            if " running\n" in self.log:
                return True
            time.sleep(0.005)
        self.stop()
        return False


@pytest.fixture
def start_mosquitto(tmp_path_factory):
    servers = []

    def start(extra_config="", users=None):
        servers.append(Mosquitto(tmp_path_factory.mktemp("mosquitto"), extra_config, users))
        servers[-1].start()
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def mosquitto(start_mosquitto):
    return start_mosquitto()
