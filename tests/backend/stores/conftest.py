from contextlib import closing

import pytest
from databases import postgres, postgres_url, store_url  # noqa: F401

from fleetdrill.backend.ledger import FleetSettings
from fleetdrill.backend.urls import create_store


@pytest.fixture
def store(store_url):  # noqa: F811
    with closing(create_store(store_url, "fleet", FleetSettings())) as opened:
        yield opened


@pytest.fixture
def postgres_store(postgres_url):  # noqa: F811
    with closing(create_store(postgres_url, "fleet", FleetSettings())) as opened:
        yield opened
