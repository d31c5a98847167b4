"""Each archive here was written by the release that it is named after, and is never made again.

It holds a run's folder, that release's two exports of it, and a flash of 150 numbered blocks.
"""

import json
import tarfile
from pathlib import Path
from random import Random

import pytest

from fleetdrill.firmware_sim.block_log import BlockLog
from fleetdrill.firmware_sim.file_flash import FileFlash


@pytest.fixture(autouse=True, params=["0.1.0"])
def unpacked(request, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (tmp_path / member.name).parent.mkdir(exist_ok=True)
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())


@pytest.mark.parametrize(("options", "name"), [((), "stored.csv"), (("--truth",), "truth.csv")])
def test_a_run_exports_what_it_did_then(fleetdrill, tmp_path, options, name):
    assert fleetdrill("export", "run", *options).stdout == (tmp_path / name).read_text()


def test_a_runs_scenario_plays_again_and_the_results_compare(fleetdrill, tmp_path):
    then = json.loads((tmp_path / "run/result.json").read_text())
    done = fleetdrill("run", "run/scenario.toml", "--virtual", "--json", "--out", "again")
    now = json.loads(done.stdout)
    assert now["scenario"].items() >= then["scenario"].items()
    assert now["verdict"] == then["verdict"] == "pass"
    assert fleetdrill("compare", "run", "again").returncode == 0


def test_a_flash_mounts_with_its_blocks(tmp_path):
    log = BlockLog(FileFlash(16384, tmp_path / "flash.bin"), Random(2))
    assert (log.boot, log.next_sequence) == (2, 150)
    held = {sequence: log.read(sequence) for sequence in log.held(0, 150)}
    assert held == {sequence: Random(sequence).randbytes(120) for sequence in range(31, 150)}
