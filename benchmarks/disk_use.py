"""How much a device that is online adds to each store in a day: python benchmarks/disk_use.py"""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

from databases import Postgres

from fleetdrill.backend.store import query
from fleetdrill.backend.urls import create_store
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.world.simulation import Setup, fleet_settings, simulate

DEVICES, HOURS = 5, 12
SQLITE_BYTES = "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()"
POSTGRES_BYTES = "SELECT pg_database_size(current_database())"


def megabytes_a_day(url, size_query):
    table = {"fleet": {"devices": DEVICES}, "faults": [], "at_least": f"{HOURS}h"}
    scenario = Source("online", table).scenario()
    with closing(create_store(url, "fleetdrill", fleet_settings(scenario))) as store:
        empty = query(store.db, size_query)[0][0]
        # The service gets each live message alone.
        simulate(scenario, store, Setup(makes_runs=False))
        return (query(store.db, size_query)[0][0] - empty) / DEVICES * 24 / HOURS / 1e6


def main():
    with tempfile.TemporaryDirectory() as folder:
        print(f"SQLite      {megabytes_a_day(f'sqlite:///{folder}/store', SQLITE_BYTES):.2f} MB")
    postgres = Postgres()
    postgres.start()
    try:
        print(f"PostgreSQL  {megabytes_a_day(postgres.new_database(), POSTGRES_BYTES):.2f} MB")
    finally:
        postgres.remove()


if __name__ == "__main__":
    main()
