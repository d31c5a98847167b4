import gc
import subprocess
import sys
import threading

import pytest
from hypothesis import settings
from preloaded import preloaded_command

pytest_plugins = ["servers"]

gc.set_threshold(100_000)  # as the command does

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# These mostly wait for real time. Each row has a worker to itself, and the others fill the cores.
WAITING = (
    ("tests/drills/gateway/", "tests/drills/outside/"),
    ("tests/schedule/",),
    ("tests/service/", "tests/end_to_end/", "tests/broker/"),
)


@pytest.hookimpl(tryfirst=True)  # before xdist reads the marks
def pytest_collection_modifyitems(items):
    for item in items:
        file = item.nodeid.partition("::")[0]
        group = next((row[0] for row in WAITING if file.startswith(row)), file)
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session", autouse=True)
def state_home(tmp_path_factory):
    """A backend keeps what it could not store under this folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def forked_command(tmp_path_factory):
    with preloaded_command(tmp_path_factory.mktemp("command")) as run:
        yield run


@pytest.fixture
def fleetdrill(tmp_path, forked_command):
    """Runs the real command in an empty folder: afresh, if with options or from a thread."""

    def run(*arguments, **options):
        if not options and threading.current_thread() is threading.main_thread():
            return forked_command(list(map(str, arguments)), tmp_path, timeout=240)
        return subprocess.run(
            [sys.executable, "-P", "-m", "fleetdrill", *map(str, arguments)],
            **{"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 240, **options},
        )

    return run
