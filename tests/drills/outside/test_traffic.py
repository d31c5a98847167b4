"""What a fleet puts on a real broker, and how it takes the backend's answers."""

import json
from itertools import count
from pathlib import Path

import pytest
import trustme
from servers import free_port, write_mosquitto_passwords

from fleetdrill.checks.run_folder import RunFolder
from fleetdrill.drills.outside import play
from fleetdrill.drills.scenario.source import Source
from fleetdrill.errors import CouldNotRun

EXAMPLES = Path(__file__).parents[3] / "examples"
ACKS = {"outside.ack.topic": "acks/{device}", "outside.ack.field": ""}


def verdicts(result):
    return {clause.name: clause.verdict for clause in result.clauses}


def acking(number_for):
    def answer(client, message):
        if message.topic.endswith("/history"):
            body = json.loads(message.payload)
            client.publish(f"acks/{body['device']}", number_for(body["message"]))

    return answer


def test_a_reading_has_one_time_though_the_clock_is_set_between_its_copies(
    drill, mosquitto, spy_on
):
    spy = spy_on(mosquitto)
    drill(mosquitto.url, {"fleet.drift_ppm": 1000})
    live, history = (
        {(m["device"], *row.values()) for m in spy.json(stream) for row in m["readings"]}
        for stream in ("/live", "/history")
    )
    assert len(live) >= 6
    assert live < history
    assert len(spy.messages()) == len(spy.messages("/live")) + len(spy.messages("/history"))


def test_a_template_of_one_reading_makes_a_message_of_each(drill, mosquitto, spy_on):
    spy = spy_on(mosquitto)
    result = drill(
        mosquitto.url,
        {
            "outside.history": {
                "topic": "{device}/{probe}/one",
                "payload": '["{sample}", "{celsius}"]',
            },
            "backend.tempo": "off",
            "firmware.in_flight": 50,
        },
    )
    sent = spy.messages("/one")
    assert len(sent) == len(set(sent)) == result.metrics.readings_taken
    assert result.metrics.messages == len(spy.messages())
    firmware = result.scenario["firmware"]
    assert (firmware["readings_per_message"], firmware["release_on"]) == (1, "puback")


def test_the_link_carries_their_bytes(drill, mosquitto, spy_on):
    spy, worlds = spy_on(mosquitto), []
    drill(mosquitto.url, {"fleet.devices": 1}, prepare=worlds.append)
    payload_bytes = sum(len(payload) for _, payload in spy.messages())
    overhead_bytes = worlds[-1].devices[0].modem.network.data_bytes - payload_bytes
    assert 0 < overhead_bytes < 1000 + 120 * len(spy.messages()) < payload_bytes


def test_spared_devices_start_at_the_return_and_ids_are_fresh(drill, mosquitto, tmp_path):
    settings = {
        "faults.0": {"at": "1m", "lasts": "4m", "devices": ["dev-000002"]},
        "at_least": "0s",
    }
    result = drill(
        mosquitto.url,
        settings | {"fleet.sample_every": "0.2s", "fleet.probes": 1, "sla.no_loss_for": "1m"},
    )
    start_s = result.scenario["start"].timestamp()
    spared, dark = RunFolder(tmp_path / "run").truth()
    assert [spared.device, dark.device] == [f"dev-{result.run_id}-00000{n}" for n in (1, 2)]
    assert (spared.absences, dark.absences) == ([], [(start_s, start_s + 300)])
    assert dark.boots[0].first_s < start_s + 1 < start_s + 300 <= spared.boots[0].first_s
    assert result.metrics.readings_pending == 0


def test_a_past_that_takes_too_long_to_play_is_played_again(drill, mosquitto, spy_on, monkeypatch):
    monkeypatch.setattr(play, "_FIRST_LEAD_S", -1000)
    spy, worlds = spy_on(mosquitto), []
    result = drill(mosquitto.url, prepare=worlds.append)
    assert len(worlds) > 1
    assert result.metrics.messages == len(spy.messages())


def test_a_backend_that_never_acks_fails_and_the_notes_say_why(drill, mosquitto):
    limits = {"sla.history_within": "0.5s", "sla.live_within": "off", "firmware.in_flight": 1}
    result = drill(mosquitto.url, ACKS | limits)
    assert verdicts(result)["history_within"] == result.verdict == "fail"
    assert result.metrics.readings_pending > 0
    assert "No acks came on acks/{device}." in result.notes


def test_lost_blocks_fail_the_run_and_leave_no_hole_in_the_numbers(drill, mosquitto, spy_on):
    spy = spy_on(mosquitto, acking(lambda number: number + 1))
    small = {"firmware.flash_size": "8KiB", "firmware.bytes_per_reading": 14, "fleet.devices": 1}
    result = drill(
        mosquitto.url, ACKS | small | {"outside.ack.means": "next", "faults.0.lasts": "2h"}
    )
    numbers = [message["message"] for message in spy.json("/history")]
    assert numbers == list(range(len(numbers)))
    assert verdicts(result)["no_loss"] == "fail"
    sent = sum(len(message["readings"]) for message in spy.json("/history"))
    assert result.metrics.lost_by_cause == {"overwritten": result.metrics.readings_taken - sent}
    assert not any("unacknowledged" in note for note in result.notes)


def test_their_tempo_pauses_history_but_not_live_data(drill, mosquitto, spy_on):
    lives = count(1)

    def resume_after_three_lives(client, message):
        if message.topic.endswith("/live") and next(lives) == 3:
            client.publish("pace", '{"rate": 100}')

    spy = spy_on(mosquitto, resume_after_three_lives)
    spy.client.publish("pace", '{"rate": 0}', qos=1, retain=True).wait_for_publish()
    quick = {"fleet.sample_every": "0.3s", "faults.0.lasts": "1m", "sla.no_loss_for": "1m"}
    settings = {"outside.tempo.topic": "pace", "fleet.devices": 1, "at_least": "0s"}
    drill(mosquitto.url, quick | settings)
    heard = spy.messages()
    resumed = heard.index(("pace", b'{"rate": 100}'))
    assert not any(topic.endswith("/history") for topic, _ in heard[:resumed])
    assert any(topic.endswith("/history") for topic, _ in heard[resumed:])


def test_a_written_tempo_is_a_ceiling_on_theirs(drill, mosquitto, spy_on):
    spy = spy_on(mosquitto)
    spy.client.publish("pace", '{"rate": 100}', qos=1, retain=True).wait_for_publish()
    settings = {"outside.tempo.topic": "pace", "backend.tempo": 2, "fleet.devices": 1}
    result = drill(mosquitto.url, settings | {"faults.0.lasts": "1h"})
    assert result.metrics.burst_messages_per_s <= 4 < result.metrics.messages


def test_each_connection_is_announced_and_leaves_its_will(drill, mosquitto, spy_on):
    spy = spy_on(mosquitto)
    settings = {
        "fleet.devices": 1,
        "outside.on_connect": [{"topic": "state", "payload": '{"up": "{connection}"}'}],
        "outside.will": {"topic": "state", "format": "text", "payload": "down {connection}"},
        "faults.1": {"at": "1803s", "lasts": "1s"},
    }
    drill(mosquitto.url, settings)
    states = [payload for _, payload in spy.messages("state")]
    assert states[:3] == [b'{"up":0}', b"down 0", b'{"up":1}']
    assert spy.messages()[0][0] == "state"


def test_listed_ids_stay_text(drill, mosquitto, spy_on):
    spy, ids = spy_on(mosquitto), ['a","x":"{celsius}', "Kühl\\raum %s"]
    drill(mosquitto.url, {"outside.devices": ids, "faults.0.devices": ids})
    for topic, payload in spy.messages("/live"):
        body = json.loads(payload)
        assert list(body) == ["device", "readings"]
        assert topic == f"telemetry/{body['device']}/live"
    assert {body["device"] for body in spy.json("/history")} == set(ids)


def test_listed_ids_get_new_readings_in_each_run(drill, mosquitto, tmp_path):
    def readings_of_a_run(name):
        drill(mosquitto.url, {"outside.devices": ["A"], "fleet.devices": 1})
        (truth,) = RunFolder((tmp_path / "run").rename(tmp_path / name)).truth()
        return truth.boots[0].counts[:100].tolist()

    assert readings_of_a_run("first") != readings_of_a_run("second")


@pytest.fixture
def guarded(start_mosquitto, tmp_path):
    write_mosquitto_passwords(
        tmp_path / "users", {"spy": "x", "one": "s3cret-1", "two": "s3cret-2"}
    )
    return start_mosquitto(f"allow_anonymous false\npassword_file {tmp_path / 'users'}")


def test_each_device_logs_in_as_itself_and_no_secret_is_kept(drill, guarded, tmp_path):
    (tmp_path / "logins.csv").write_text("device,user,password\nA,one,s3cret-1\nB,two,s3cret-2\n")
    drill(f"{guarded.url}?version=5", {"outside.credentials": "logins.csv"})
    for device, user in (("A", "one"), ("B", "two")):
        assert guarded.log.count(f" as {device} (p5, c1, k60, u'{user}')") == 2
    assert not any(b"s3cret" in file.read_bytes() for file in (tmp_path / "run").iterdir())


def test_one_wrong_password_stops_the_drill_before_it_sends(drill, guarded, spy_on, tmp_path):
    spy = spy_on(guarded, login=("spy", "x"))
    (tmp_path / "logins.csv").write_text("device,user,password\nA,one,s3cret-1\nB,two,s3cret-9\n")
    with pytest.raises(CouldNotRun, match=r"^B: .*wrong user or password$"):
        drill(guarded.url, {"outside.credentials": "logins.csv"})
    assert not spy.messages()
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("scheme", "protocol"), [("mqtts", "mqtt"), ("wss", "websockets")])
def test_each_device_shows_its_own_certificate(
    drill, start_mosquitto, spy_on, tmp_path, scheme, protocol
):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    for name in ("127.0.0.1", "a", "b"):
        issued = authority.issue_cert(name, common_name=name)
        issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / name)
    broker = start_mosquitto(
        f"listener {port} 127.0.0.1\nprotocol {protocol}\nsocket_domain ipv4\n"
        f"cafile {tmp_path}/ca\ncertfile {tmp_path}/127.0.0.1\nkeyfile {tmp_path}/127.0.0.1\n"
        "require_certificate true\nuse_identity_as_username true"
    )
    spy = spy_on(broker)
    (tmp_path / "logins.csv").write_text("device,cert_file\nA,a\nB,b\n")
    url = f"{scheme}://127.0.0.1:{port}?ca_file={tmp_path}/ca"
    result = drill(url, {"outside.credentials": "logins.csv"})
    assert sum(len(m["readings"]) for m in spy.json("/history")) == result.metrics.readings_taken
    assert all(f"u'{user}'" in broker.log for user in "ab")


def test_the_thingsboard_example_sends_tokens_and_timestamped_values(
    drill, mosquitto, spy_on, tmp_path
):
    spy = spy_on(mosquitto)
    (tmp_path / "devices.csv").write_text("device,token\nFridge A,tokenA\nFridge/B,tokenB\n")
    example = Source.find(str(EXAMPLES / "thingsboard.toml"))
    result = drill(mosquitto.url, {"outside": example.table["outside"]})
    assert {topic for topic, _ in spy.messages()} == {"v1/devices/me/telemetry"}
    assert all(f"u'token{letter}'" in mosquitto.log for letter in "AB")
    batches = [body for body in spy.json("") if isinstance(body, list)]
    singles = [body for body in spy.json("") if isinstance(body, dict)]
    entries = [entry for batch in batches for entry in batch]
    assert len(entries) * 3 == result.metrics.readings_taken
    assert singles
    assert all(single in entries for single in singles)
    for entry in entries:
        assert list(entry) == ["ts", "values"]
        assert list(entry["values"]) == ["temperature0", "temperature1", "temperature2"]
        assert type(entry["ts"]) is int
        assert 0 < entry["ts"] / 1000 - result.scenario["start"].timestamp() < 3600
