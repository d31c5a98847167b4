"""Each archive here was written by the release that it is named after, and is never made again.

Both hold a run's folder and that release's two exports of it. 0.1.0 adds a flash of 150 numbered
blocks. 0.1.1 adds a service's SQLite store with its devices' flash files, a dump of a PostgreSQL
store, the export of each, and a scheduler's state with one run finished and one queued.
"""

import json
import tarfile
from contextlib import closing
from pathlib import Path
from random import Random

import pytest
from databases import postgres, postgres_url  # noqa: F401
from traffic import batch, block, hello

from fleetdrill.backend.database import SCHEMA_VERSION
from fleetdrill.backend.ledger import FleetSettings
from fleetdrill.backend.urls import create_store, open_store
from fleetdrill.firmware_sim.default.block_log import BlockLog
from fleetdrill.firmware_sim.hardware.file_flash import FileFlash
from fleetdrill.service.reconcile import reconcile
from fleetdrill.wire.messages import Anchor

each_release = pytest.mark.parametrize("release", ["0.1.0", "0.1.1"])


@pytest.fixture
def release():
    return "0.1.1"


@pytest.fixture(autouse=True)
def unpacked(release, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"{release}.tar.xz")) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())


@each_release
@pytest.mark.parametrize(("options", "name"), [((), "stored.csv"), (("--truth",), "truth.csv")])
def test_a_run_exports_what_it_did_then(fleetdrill, tmp_path, options, name):
    stored = (tmp_path / "run/store.sqlite").read_bytes()
    assert fleetdrill("export", "run", *options).stdout == (tmp_path / name).read_text()
    assert (tmp_path / "run/store.sqlite").read_bytes() == stored


def holds(now, then):
    """Whether the settings are the same, but for keys that have been added since."""
    if isinstance(then, dict):
        return all(holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return all(holds(*pair) for pair in zip(now, then, strict=True))
    return now == then


@pytest.mark.parametrize("release", ["0.1.0"])
def test_a_runs_scenario_plays_again_and_the_results_compare(fleetdrill, tmp_path):
    then = json.loads((tmp_path / "run/result.json").read_text())
    done = fleetdrill("run", "run/scenario.toml", "--virtual", "--json", "--out", "again")
    now = json.loads(done.stdout)
    assert holds(now["scenario"], then["scenario"])
    assert now["verdict"] == then["verdict"] == "pass"
    assert fleetdrill("compare", "run", "again").returncode == 0


@pytest.mark.parametrize("release", ["0.1.0"])
def test_a_flash_mounts_with_its_blocks(tmp_path):
    log = BlockLog(FileFlash(16384, tmp_path / "flash.bin"), Random(2))
    assert (log.boot, log.next_sequence) == (2, 150)
    held = {sequence: log.read(sequence) for sequence in log.held(0, 150)}
    assert held == {sequence: Random(sequence).randbytes(120) for sequence in range(31, 150)}


def test_a_fleets_flash_holds_the_blocks_that_its_store_does(tmp_path):
    with closing(open_store(f"sqlite:///{tmp_path}/service.sqlite", None)) as store:
        for device in "dev-000001", "dev-000002":
            log = BlockLog(FileFlash(65536, tmp_path / f"flash/{device}.flash"), Random(2))
            (ledger,) = store.ledgers(device)
            held = [log.read(sequence) for sequence in log.held(0, log.next_sequence)]
            assert held == [payload for _, _, payload in ledger.blocks] != []


def assert_read_then_migrated(fleetdrill, url, exported):
    for version in 1, SCHEMA_VERSION:
        assert fleetdrill("export", url).stdout == exported
        assert fleetdrill("status", "--store", url).stderr == ""
        with closing(open_store(url, None)) as store:
            assert (store.db.version, store.get_state("heartbeat")) == (version, None)
            assert not any(account.has_faults for account in reconcile(store).devices)
            with closing(create_store(url, store.fleet, store.settings)) as writer:
                writer.put_state("mark", [version], 5.0)
            assert store.get_state("mark") == ([version], 5.0)


def test_a_sqlite_store_is_read_as_it_is_and_migrated_by_a_writer(fleetdrill, tmp_path):
    url = f"sqlite:///{tmp_path}/service.sqlite"
    assert_read_then_migrated(fleetdrill, url, (tmp_path / "service.csv").read_text())
    with closing(create_store(url, "fleetdrill", FleetSettings())) as store:
        assert list(store.commit(batch(hello(), block(0)), 1.0).values()) == [1]


def test_a_postgres_store_is_read_as_it_is_and_migrated_by_a_writer(
    fleetdrill,
    tmp_path,
    postgres_url,  # noqa: F811
):
    views = {
        "readings": "device, boot, sample, channel, time, celsius, error_s",
        "latest_values": "device, channel, time, celsius",
        "excursions": "device, channel, began, ended, highest_celsius",
    }
    with pytest.importorskip("psycopg").connect(postgres_url, autocommit=True) as user:

        def shown():
            queries = [f"SELECT {names} FROM fleetdrill.{view}" for view, names in views.items()]
            return [sorted(user.execute(query)) for query in queries]

        user.execute((tmp_path / "postgres.sql").read_text())
        user.execute("CREATE VIEW public.mine AS SELECT * FROM fleetdrill.readings")
        before = shown()
        assert_read_then_migrated(fleetdrill, postgres_url, (tmp_path / "postgres.csv").read_text())
        assert shown() == before
        assert all(before)

        # A sync in the last boot has its rows, and the unsynced boot's, worked out again.
        with closing(open_store(postgres_url, None)) as store:
            (ledger,) = store.ledgers("dev-000001")
            boot, last = ledger.anchors[-1]
            message = hello(boot=boot, anchor=Anchor(last.mono_ms + 9000, last.utc_ms + 9000, 250))
            message.generation = ledger.generation
            store.commit(batch(message, device="dev-000001"), last.utc_ms / 1000 + 10)
        for now, then in zip(shown()[0], before[0], strict=True):
            assert (now[:4], now[5]) == (then[:4], then[5])
            assert abs((now[4] - then[4]).total_seconds()) < 1


def test_a_scheduler_knows_its_past_and_finishes_what_was_queued(fleetdrill):
    pytest.importorskip("dbos")

    def states():
        listed = json.loads(fleetdrill("schedule", "list", "jobs.toml", "--json").stdout)
        return [run["state"] for run in listed["runs"]]

    assert states() == ["queued", "succeeded"]
    assert fleetdrill("schedule", "serve", "jobs.toml", "--until-idle").returncode == 0
    assert states()[-2:] == ["succeeded", "succeeded"]
