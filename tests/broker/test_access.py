"""Passwords and the ACL, on the shipped Mosquitto configuration and on the embedded broker."""

from dataclasses import replace

import pytest
from mqtt_clients import Recorder, until
from servers import write_mosquitto_passwords

from fleetdrill.broker.access import Users
from fleetdrill.broker.credentials import PASSWORD, USER, Credentials
from fleetdrill.broker.embedded import EmbeddedBroker
from fleetdrill.broker.transport import BrokerError, Will
from fleetdrill.errors import BadInput

USERS = {"backend": "b-secret", "dev-1": "1-secret", "dev-2": "2-secret"}


def own_login(client_id):
    return Credentials(client_id, USERS[client_id])


@pytest.fixture(scope="module")
def guarded_amqtt(tmp_path_factory):
    path = tmp_path_factory.mktemp("users") / "users"
    path.write_text("".join(f"{user}:{password}\n" for user, password in USERS.items()))
    with EmbeddedBroker(path) as broker:
        yield broker


@pytest.fixture(params=["amqtt", "mosquitto"])
def address(request, start_mosquitto):
    if request.param == "amqtt":
        return request.getfixturevalue("guarded_amqtt").address
    return start_mosquitto(users=USERS).address


@pytest.mark.parametrize("prefix", ["fleetdrill", "fleetdrill-runs/run-7"])
async def test_a_device_is_kept_to_its_own_topics(paho, address, prefix):
    transport = paho(address, own_login)
    backend = await Recorder.connect(transport, "backend", f"{prefix}/#")
    neighbour = await Recorder.connect(transport, "dev-2", f"{prefix}/#")
    device = await Recorder.connect(transport, "dev-1", will=Will(f"{prefix}/dev-2/status", b"x"))
    forged = ["dev-2/live", "dev-2/history", "dev-2/status", "dev-2/ack", "dev-1/ack", "tempo"]
    own = ["dev-1/live", "dev-1/history", "dev-1/status"]
    for topic in forged + own:
        await device.publish(f"{prefix}/{topic}")
    device.connection.abort()
    await device.connection.ended
    replies = ["dev-1/ack", "dev-2/ack", "tempo"]
    for topic in ["dev-1/live", *replies]:
        await backend.publish(f"{prefix}/{topic}", b"reply")

    last = (f"{prefix}/tempo", b"reply")
    await until(lambda: last in backend.messages and last in neighbour.messages)
    assert neighbour.messages == [(f"{prefix}/dev-2/ack", b"reply"), last]
    assert backend.messages == [
        *((f"{prefix}/{topic}", b"x") for topic in own),
        *((f"{prefix}/{topic}", b"reply") for topic in replies),
    ]


@pytest.mark.parametrize(
    ("login", "cause"),
    [
        (None, "wants a user and password"),
        (Credentials("dev-1"), "wrong user or password"),
        (Credentials("dev-1", "2-secret"), "wrong user or password"),
        (Credentials("dev-9", "2-secret"), "wrong user or password"),
    ],
)
async def test_a_bad_login_is_named_and_disturbs_nobody(paho, address, monkeypatch, login, cause):
    monkeypatch.setenv(USER, "dev-1")
    monkeypatch.setenv(PASSWORD, USERS["dev-1"])
    rightful = await Recorder.connect(paho(address), "dev-1")
    with pytest.raises(BrokerError, match=cause) as raised:
        await Recorder.connect(paho(address, lambda _: login), "dev-1")
    assert "secret" not in str(raised.value)
    await rightful.publish("fleetdrill/dev-1/live")
    assert rightful.losses == 0


async def test_on_the_embedded_broker_a_user_cannot_take_over_anothers_id(paho, guarded_amqtt):
    backend = await Recorder.connect(
        paho(guarded_amqtt.address, own_login), "backend", "fleetdrill/#"
    )
    device = await Recorder.connect(
        paho(guarded_amqtt.address, lambda _: own_login("dev-1")), "backend"
    )
    await device.publish("fleetdrill/dev-1/live")
    assert await backend.received(1) == [("fleetdrill/dev-1/live", b"x")]


async def test_an_mqtt_5_refusal_is_not_an_acknowledgement(paho, start_mosquitto, caplog):
    address = replace(start_mosquitto(users=USERS).address, version="5")
    device = await Recorder.connect(paho(address, own_login), "dev-1")
    acknowledged = []
    device.connection.publish("fleetdrill/tempo", b"0", lambda: acknowledged.append(True))
    await device.publish("fleetdrill/dev-1/live")
    assert acknowledged == []
    assert "Not authorized" in caplog.text


def test_mosquittos_password_file_serves_the_embedded_broker(tmp_path):
    write_mosquitto_passwords(tmp_path / "passwords", USERS)
    assert "secret" not in (tmp_path / "passwords").read_text()
    users = Users(tmp_path / "passwords")
    assert users.log_in("dev-2", "2-secret")
    assert not users.log_in("dev-2", "b-secret")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nobody\n", "no users"),
        ("a:1\nsecret\n", "line 2: expected user:password"),
        ("a:\n", "expected user:password"),
        ("+:secret\n", "cannot hold"),
        ("a:secret\na:other\n", "twice"),
        ("a:$6$secret$abcd\n", "unknown hash"),
    ],
)
def test_a_bad_users_file_names_the_line_and_no_secret(tmp_path, text, cause):
    (tmp_path / "users").write_text(text)
    with pytest.raises(BadInput, match=cause) as raised:
        Users(tmp_path / "users")
    assert "secret" not in str(raised.value).replace(str(tmp_path), "")
