import pytest

from fleetdrill.broker import credentials
from fleetdrill.broker.embedded import EmbeddedBroker
from fleetdrill.broker.paho_transport import PahoTransport


@pytest.fixture(autouse=True)
def no_credentials_in_the_environment(monkeypatch):
    for name in (credentials.USER, credentials.PASSWORD, credentials.PASSWORD_FILE):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def embedded():
    with EmbeddedBroker() as broker:
        yield broker


@pytest.fixture
async def paho():
    """Makes transports, and closes them after the test."""
    transports = []

    def make(*arguments, **options):
        transports.append(PahoTransport(*arguments, **options))
        return transports[-1]

    yield make
    for transport in transports:
        await transport.aclose()
