import subprocess
import sys

import pytest
from hypothesis import settings

pytest_plugins = ["servers"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def fleetdrill(tmp_path):
    """Runs the real command in an empty folder."""

    def run(*arguments, **options):
        return subprocess.run(
            [sys.executable, "-P", "-m", "fleetdrill", *map(str, arguments)],
            **{"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 240, **options},
        )

    return run
