"""A slice of each of the seeded checks in benchmarks/."""

import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.mark.parametrize(
    ("script", "count", "summary"),
    [
        ("export_agreement.py", 8, "0 of 8 seeds disagree"),
        ("export_damages.py", 70, "0 of 70 damages pass"),
    ],
)
def test_a_slice(script, count, summary):
    command = [sys.executable, BENCHMARKS / script, str(count)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, [summary]), done
