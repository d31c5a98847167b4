from pathlib import Path

import pytest

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.errors import BadInput


@pytest.mark.parametrize(
    ("url", "shown", "is_loopback"),
    [
        ("mqtt://localhost", "mqtt://localhost:1883", True),
        (" MQTTS://Broker.example/ ", "mqtts://broker.example:8883", False),
        ("mqtt://[::1]:9", "mqtt://[::1]:9", True),
        ("ws://127.0.0.2", "ws://127.0.0.2:80/mqtt", True),
        ("wss://127.0.0.1.example/iot?version=5", "wss://127.0.0.1.example:443/iot", False),
        ("mqtt://0.0.0.0", "mqtt://0.0.0.0:1883", False),
    ],
)
def test_a_url_is_read_with_its_defaults(url, shown, is_loopback):
    address = BrokerAddress.parse(url)
    assert (str(address), address.is_loopback) == (shown, is_loopback)


def test_options_come_from_the_query():
    address = BrokerAddress.parse("mqtts://h?version=5&ca_file=a+b%20c&cert_file=c&key_file=k")
    assert address == BrokerAddress(
        "h", 8883, "mqtts", "/mqtt", "5", Path("a+b c"), Path("c"), Path("k")
    )


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("localhost:1883", "starts with mqtt://"),
        ("mqtt://", "needs a host"),
        ("mqtt://[::1", "host"),
        ("mqtt://a..b", "host"),
        ("mqtt://h:0", "port"),
        ("mqtt://h:65536", "port"),
        ("mqtt://user:secret", "port"),
        ("mqtt://user:secret@h", "FLEETDRILL_BROKER_PASSWORD"),
        ("mqtt://user:12/secret@h", "FLEETDRILL_BROKER_PASSWORD"),
        ("mqtt://h?password=secret", "unknown option"),
        ("mqtt://h/topic", "no path"),
        ("mqtt://h?version=4", "3.1.1 or 5"),
        ("mqtt://h?version=5&version=5", "exactly one value"),
        ("mqtt://h?ca_file=ca.pem", "mqtts://"),
        ("mqtts://h?key_file=k", "cert_file"),
    ],
)
def test_a_bad_url_names_its_fault_and_no_secret(url, cause):
    with pytest.raises(BadInput, match=cause) as raised:
        BrokerAddress.parse(url)
    assert "secret" not in str(raised.value)
