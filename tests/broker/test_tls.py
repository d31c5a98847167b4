from dataclasses import replace

import pytest
import trustme
from mqtt_clients import Recorder
from servers import free_port

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.credentials import Credentials
from fleetdrill.broker.transport import BrokerError, Will
from fleetdrill.errors import BadInput


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    authority, stranger = trustme.CA(), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca")
    stranger.cert_pem.write_to_path(folder / "stranger-ca")
    stranger.issue_cert("dev-1").private_key_and_cert_chain_pem.write_to_path(folder / "stranger")
    for name in ("127.0.0.1", "dev-1", "backend"):
        issued = authority.issue_cert(name, common_name=name)
        issued.private_key_and_cert_chain_pem.write_to_path(folder / name)
    return folder


@pytest.fixture
def tls_listener(pems):
    return f"cafile {pems}/ca\ncertfile {pems}/127.0.0.1\nkeyfile {pems}/127.0.0.1\n"


@pytest.mark.parametrize(
    ("scheme", "protocol", "size_bytes"),
    [("mqtts", "mqtt", 8_000_000), ("wss", "websockets", 9000)],
)
async def test_a_large_message_and_the_will_cross_tls(
    paho, start_mosquitto, pems, tls_listener, scheme, protocol, size_bytes
):
    port = free_port()
    listener = f"listener {port} 127.0.0.1\nprotocol {protocol}\nsocket_domain ipv4\n"
    start_mosquitto(listener + tls_listener)
    transport = paho(BrokerAddress.parse(f"{scheme}://127.0.0.1:{port}?ca_file={pems}/ca"))
    reader = await Recorder.connect(transport, "reader", "#")
    writer = await Recorder.connect(transport, "writer", will=Will("will", b"gone"))
    writer.connection.publish("large", b"ab" * (size_bytes // 2))
    writer.connection.abort()
    assert await reader.received(2) == [("large", b"ab" * (size_bytes // 2)), ("will", b"gone")]


async def test_each_client_is_known_by_its_own_certificate(
    paho, start_mosquitto, pems, tls_listener
):
    by_certificate = "require_certificate true\nuse_identity_as_username true"
    broker = start_mosquitto(tls_listener + by_certificate, users={"unused": "password"})
    address = replace(broker.address, scheme="mqtts", ca_file=pems / "ca")
    backend = await Recorder.connect(
        paho(replace(address, cert_file=pems / "backend", key_file=pems / "backend")),
        "backend",
        "fleetdrill/#",
    )
    devices = paho(address, lambda client_id: Credentials(cert_file=pems / client_id))
    device = await Recorder.connect(devices, "dev-1")
    await device.publish("fleetdrill/dev-1/live")
    assert await backend.received(1) == [("fleetdrill/dev-1/live", b"x")]
    for transport in (paho(address), devices):
        with pytest.raises(BrokerError, match="client certificate"):
            await Recorder.connect(transport, "stranger")


async def test_tls_faults_are_named(paho, start_mosquitto, mosquitto, pems, tls_listener):
    plain = start_mosquitto(tls_listener).address
    secure = replace(plain, scheme="mqtts", ca_file=pems / "ca")
    for address, cause in [
        (replace(secure, ca_file=pems / "stranger-ca"), "certificate is not trusted"),
        (replace(secure, host="localhost"), "not trusted .*mismatch"),
        (replace(secure, port=mosquitto.port), "TLS"),
        (plain, "wants TLS|not an MQTT server"),
    ]:
        with pytest.raises(BrokerError, match=cause):
            await Recorder.connect(paho(address), "client")
    for address, cause in [
        (replace(secure, ca_file=pems / "absent"), "CA file .*no such file"),
        (replace(secure, cert_file=pems / "ca"), "client certificate"),
    ]:
        with pytest.raises(BadInput, match=cause):
            await Recorder.connect(paho(address), "client")
