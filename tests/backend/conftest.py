from contextlib import closing

import pytest
from ingesting import Bench

from fleetdrill.backend.ledger import FleetSettings
from fleetdrill.backend.urls import create_store


@pytest.fixture
def store():
    with closing(create_store(None, "fleet", FleetSettings())) as opened:
        yield opened


@pytest.fixture
def bench(store):
    with Bench(store) as started:
        yield started
