"""Real PostgreSQL and Redis servers for tests, each on a free loopback port.

With FLEETDRILL_TEST_TIMESCALE=1, PostgreSQL loads TimescaleDB.
"""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
from servers import find_program, free_port

DEPLOY = Path(__file__).parents[2] / "deploy"
WITH_TIMESCALE = bool(os.environ.get("FLEETDRILL_TEST_TIMESCALE"))


def wait_for(condition, what="the condition", seconds=90):
    """Its value, once it is true. The limit only ends a test that would hang."""
    deadline_s = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"gave up waiting for {what}"
        time.sleep(0.03)
    return value


def postgres_program(name):
    debian = Path("/usr/lib/postgresql").glob(f"*/bin/{name}")
    newest = max(debian, key=lambda path: float(path.parents[1].name), default=None)
    return newest or find_program(name)


class _Server:
    """It keeps its port across restarts."""

    ready = ""
    _process = None
    port = None

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        # Another test may take a free port first; a killed server's children may linger.
        for port in [self.port] * 20 if self.port else (free_port() for _ in range(5)):
            self.port = port
            if self._process or self._launch():
                return
            time.sleep(0.1)
        raise RuntimeError(f"the server did not start:\n{(self.folder / 'log').read_text()}")

    def _launch(self):
        log_path = self.folder / "log"
        with log_path.open("w") as log:
            self._process = process = self._spawn(stdout=log, stderr=log, cwd=self.folder)
        wait_for(lambda: process.poll() is not None or self.ready in log_path.read_text())
        if process.poll() is not None:
            self._process = None
        return self._process

    def stop(self):
        """Kill it, as a crash would."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None


class Redis(_Server):
    """On the configuration that we ship, so a restart finds it empty."""

    ready = "Ready to accept connections"

    def __init__(self, folder, *arguments, tls=None):
        pytest.importorskip("redis")
        self._program = find_program("redis-server")
        self.folder, self._arguments, self._tls = folder, arguments, tls

    @property
    def url(self):
        return f"redis{'s' if self._tls else ''}://127.0.0.1:{self.port}"

    def client(self):
        return pytest.importorskip("redis").Redis("127.0.0.1", self.port)

    def _spawn(self, **options):
        listening = ["--port", self.port]
        if self._tls:
            listening = ["--port", 0, "--tls-port", self.port, "--tls-auth-clients", "no"]
            listening += ["--tls-cert-file", self._tls, "--tls-key-file", self._tls]
        command = [self._program, DEPLOY / "redis.conf", "--bind", "127.0.0.1", *listening]
        return subprocess.Popen(list(map(str, [*command, *self._arguments])), **options)


class Postgres(_Server):
    """Its superuser needs no password. Every other role does."""

    ready = "ready to accept connections"

    def __init__(self, tls=None):
        self._psycopg = pytest.importorskip("psycopg")
        initdb = postgres_program("initdb")
        # It refuses to run as root, and another user cannot enter pytest's folders.
        self._user = {"user": "nobody"} if os.geteuid() == 0 else {}
        self.folder = Path(tempfile.mkdtemp(prefix="fleetdrill-postgres-"))
        self._settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        if WITH_TIMESCALE:
            self._settings["shared_preload_libraries"] = "timescaledb"
            self._settings["timescaledb.max_background_workers"] = "0"
        if tls:
            key = Path(shutil.copy(tls, self.folder / "server.pem"))
            key.chmod(0o600)
            self._settings |= {"ssl": "on", "ssl_cert_file": key, "ssl_key_file": key}
        for path in [self.folder, *self.folder.iterdir()] if self._user else []:
            shutil.chown(path, **self._user)
        command = [initdb, "--no-sync", "-U", "postgres", "-E", "UTF8", "--no-locale", "data"]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **self._user)
        (self.folder / "data/pg_hba.conf").write_text(
            "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        with self._psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _spawn(self, **options):
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        command = [postgres_program("postgres"), "-D", "data", "-p", str(self.port), *settings]
        return subprocess.Popen(command, **options, **self._user)

    def stop(self):
        if self._process:
            os.kill(self.pid, signal.SIGSTOP)  # so that it starts no more children
            children = subprocess.run(["pgrep", "-P", str(self.pid)], capture_output=True).stdout
            for child in children.split():
                with suppress(ProcessLookupError):
                    os.kill(int(child), signal.SIGKILL)
        super().stop()

    def remove(self):
        if self._process:
            self._process.send_signal(signal.SIGQUIT)  # unlike a kill, this frees shared memory
            self._process.wait()
        shutil.rmtree(self.folder)


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    server.start()
    yield server
    server.remove()


@pytest.fixture
def postgres_url(postgres):
    postgres.start()
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'store.sqlite'}"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def start_redis(tmp_path_factory):
    servers = []

    def start(*arguments, tls=None):
        servers.append(Redis(tmp_path_factory.mktemp("redis"), *arguments, tls=tls))
        servers[-1].start()
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def redis(start_redis):
    return start_redis()
