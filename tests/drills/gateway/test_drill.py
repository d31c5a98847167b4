"""Real programs, with a short hold. Nothing here depends on the machine being quick."""

import time

import pytest
from drilling import fault
from gateways import drill_program, python_program, ready_program, scenario_table
from servers import find_program

from fleetdrill.drills.gateway import drain, player
from fleetdrill.drills.trials.playing import NO_TRIALS

OUTAGE = fault("outage", lasts="5m")


def bridge(name, *lines):
    find_program("mosquitto")
    program = ready_program(name)
    program["files"]["bridge.conf"] += "\n".join(("restart_timeout 1", *lines, ""))
    return program


def outbox(*changes):
    """With a short keepalive, or it could take a minute to notice a blackhole's reset."""
    program = ready_program("paho-python-tuned")
    for old, new in (('.1", port)', '.1", port, 5)'), *changes):
        assert old in program["files"]["paho_outbox.py"]
        program["files"]["paho_outbox.py"] = program["files"]["paho_outbox.py"].replace(old, new)
    return program


def test_a_stock_bridge_keeps_a_thousand_messages(tmp_path):
    drill = drill_program(
        tmp_path, bridge("mosquitto"), scenario_table(fault("outage", lasts="30m"))
    )
    # Up to 20 more can be in flight; and until it has dialled again, its queue is still full.
    (truth,), lost = drill.truths, drill.metrics.readings_lost
    after_the_return = sum((boot.times_s >= truth.absences[0][1]).sum() for boot in truth.boots)
    assert 800 - 20 <= lost <= 800 + after_the_return
    assert drill.verdicts["no_loss"] == "fail"
    assert "kept the oldest 1,000 messages and dropped" in drill.clauses["no_loss"].detail
    assert drill.result.caveats[1].startswith("30 min compressed to ")
    assert "expiry" in drill.result.caveats[1]
    assert NO_TRIALS in drill.result.caveats


def test_a_bridge_with_no_limit_loses_nothing_on_the_way_to_your_broker(mosquitto, tmp_path):
    scenario = scenario_table(fault("outage", lasts="30m"), fleet={"devices": 3})
    program = bridge("mosquitto-tuned", "bridge_protocol_version mqttv50")
    drill = drill_program(tmp_path, program, scenario, broker=mosquitto.address, settle_s=30)
    assert drill.verdicts["no_loss"] == drill.verdicts["timestamps"] == "pass"
    assert drill.metrics.readings_stored > 3 * 1800
    assert drill.result.transport == mosquitto.url
    assert " as dev-000003 " in mosquitto.log


def test_pahos_queue_dies_with_it_and_its_backoff_is_not_trusted(tmp_path):
    cut = fault("power_cut", at="30m", lasts="1m")
    scenario = scenario_table(fault("outage", lasts="25m"), cut)
    drill = drill_program(tmp_path, ready_program("paho-python"), scenario)
    assert drill.verdicts["power_cut_loss"] == "fail"
    assert drill.clauses["power_cut_loss"].measured == drill.metrics.readings_lost_to_power_cuts
    assert drill.metrics.readings_lost_to_power_cuts == 1200
    assert drill.verdicts["no_loss"] == "pass"
    assert drill.verdicts["live_within"] == "inconclusive"
    assert "SIGKILL" in drill.notes
    assert "keep its queue on disk" in drill.notes


def test_a_program_that_saves_each_second_is_not_failed_by_the_compression(tmp_path):
    scenario = scenario_table(OUTAGE | {"lasts": "1h"}, fault("power_cut", at="1h", lasts="1m"))
    drill = drill_program(tmp_path, bridge("mosquitto-tuned"), scenario, settle_s=1)
    assert drill.verdicts["power_cut_loss"] == drill.verdicts["no_loss"] == "pass"


def test_a_fault_in_mid_drain_does_not_hide_a_growing_backoff(tmp_path):
    scenario = scenario_table(OUTAGE, fault("outage", lasts="100ms", during="drain"))
    scenario["fleet"]["link"] = {"profile": "ethernet", "up": "200kbit/s"}
    drill = drill_program(tmp_path, ready_program("paho-python"), scenario)
    assert len(drill.truths[0].absences) == 2
    assert drill.verdicts["live_within"] == "inconclusive"
    assert drill.verdicts["no_loss"] == "pass"


def test_a_sample_that_comes_in_parts_is_waited_for(tmp_path):
    code = """
while not client.is_connected(): time.sleep(0.05)
for line in sys.stdin:
    send(line)
    time.sleep(0.3 * client.is_connected())
"""
    program = python_program(code, payload='["{token}", "{celsius}"]')
    scenario = scenario_table(
        fault("outage", lasts="1m"),
        fleet={"probes": 3, "sample_every": "1m"},
        sla={"fresh_within": "5s"},
    )
    drill = drill_program(tmp_path, program, scenario)
    assert drill.verdicts["live_within"] != "fail"
    assert drill.metrics.readings_stored == drill.metrics.readings_taken == 9


def test_an_outbox_on_disk_passes_the_trials_of_loss(tmp_path):
    scenario = scenario_table(OUTAGE, sla={"no_loss_for": "10m"})
    program = outbox()
    drill = drill_program(tmp_path, program, scenario, trials=True, settle_s=30)
    for name in ("no_loss", "buffer_holds", "power_cut_loss", "history_within"):
        assert drill.verdicts[name] == "pass", drill.clauses[name]
    assert [(trial.name, trial.devices) for trial in drill.result.trials] == [
        ("10 min trial", 4),
        ("blackhole trial", 1),
    ]
    assert drill.metrics.longest_outage_s == 300
    assert "not played" not in drill.notes
    assert drill.verdicts["missed_alarms"] == "not_checked"


def test_a_trial_finds_a_limit_and_does_not_blame_a_power_cut_for_it(tmp_path):
    program = outbox(("VALUES (?)", "SELECT ? WHERE (SELECT count(*) FROM outbox) < 400"))
    scenario = scenario_table(fault("outage", lasts="1m"), sla={"no_loss_for": "10m"})
    drill = drill_program(tmp_path, program, scenario, trials=True)
    assert drill.metrics.readings_lost == 0
    assert drill.verdicts["no_loss"] == drill.verdicts["buffer_holds"] == "fail"
    assert drill.clauses["no_loss"].tested_by == "10 min trial"
    assert drill.verdicts["power_cut_loss"] == "pass"


def test_a_backlog_that_goes_first_holds_live_data_up(tmp_path):
    scenario = scenario_table(
        OUTAGE,
        fleet={"link": {"profile": "ethernet", "up": "40kbit/s"}},
        sla={"live_within": "1s", "fresh_within": "10s"},
    )
    drill = drill_program(tmp_path, python_program(), scenario)
    assert drill.verdicts["live_within"] == "fail"
    assert drill.clauses["live_within"].measured > 3
    assert "send the newest first" in drill.notes or "slow to dial" in drill.notes
    assert drill.verdicts["no_loss"] == "pass"


def test_a_reset_in_mid_drain_loses_what_was_sent_without_an_acknowledgement(tmp_path):
    code = """
held = []
def flush(*_):
    while held and client.is_connected():
        client.publish("up", held.pop(0), qos=0)
client.on_connect = flush
for line in sys.stdin:
    held.append(line.strip())
    flush()
"""
    hole = fault("blackhole", lasts="500ms", during="drain", ending="reset")
    slow = {"link": {"profile": "ethernet", "up": "200kbit/s"}, "devices": 2}
    scenario = scenario_table(OUTAGE, hole | {"devices": ["dev-000002"]}, fleet=slow)
    drill = drill_program(tmp_path, python_program(code), scenario)
    assert [len(truth.absences) for truth in drill.truths] == [1, 2]
    assert drill.verdicts["no_loss"] == "fail"
    assert drill.clauses["no_loss"].worst_device == "dev-000002"


def test_what_is_dropped_after_the_return_while_it_dials_is_lost(tmp_path):
    code = """
while not client.is_connected(): time.sleep(0.05)
client.reconnect_delay_set(4, 4)
dropped = []
client.on_disconnect = lambda *_: dropped.append(time.time() + 2.5)
for line in sys.stdin:
    if client.is_connected() or time.time() < dropped[-1]:
        send(line)
"""
    drill = drill_program(tmp_path, python_program(code), scenario_table(OUTAGE), settle_s=1)
    assert drill.verdicts["no_loss"] == "fail"


def test_resends_and_wrapped_batches_fail_nothing(tmp_path):
    code = """
previous = ""
for line in sys.stdin:
    send(repr([previous, previous := line.replace("{", "(")]))
"""
    program = python_program(code, payload='{"id": "{token}", "t": "{time}", "c": "{value}"}')
    drill = drill_program(tmp_path, program, scenario_table(OUTAGE, fleet={"probes": 2}))
    assert drill.verdicts["no_loss"] == "pass"
    assert drill.metrics.readings_stored > 600
    assert "came again" in drill.notes
    assert drill.verdicts["timestamps"] == "not_checked"
    assert any("rewrote its payloads" in caveat for caveat in drill.result.caveats)


def test_a_program_that_subscribes_is_fed_back_dated_readings(tmp_path):
    code = f"""
import json
log = open({str(tmp_path / "times")!r}, "w", buffering=1)
def forward(_, __, message):
    print(json.loads(message.payload)["ts"], file=log)
    send(message.payload.decode())
feed = Client(CallbackAPIVersion.VERSION2)
feed.on_connect = lambda *_: feed.subscribe("sensors/+", 1)
feed.on_message = forward
feed.connect("127.0.0.1", int(os.environ["FEED"]))
feed.loop_forever()
"""
    program = python_program(code, feed="subscribe", env={"FEED": "{feed_port}"})
    twice = fault("outage", lasts="2h", every="1d", times=2)
    began_s = time.time()
    drill = drill_program(tmp_path, program, scenario_table(twice, fleet={"sample_every": "1m"}))
    (truth,), fed_ms = drill.truths, set(map(int, (tmp_path / "times").read_text().split()))
    assert drill.verdicts["no_loss"] == "pass"
    assert len(truth.absences) == 2
    assert began_s < truth.absences[1][1] < time.time()
    assert {round(at_s * 1000) for boot in truth.boots for at_s in boot.times_s} <= fed_ms


def test_real_time_compresses_nothing(tmp_path):
    scenario = scenario_table(fault("outage", "1s", "2s"), at_least="0s")
    drill = drill_program(tmp_path, python_program(hold="100ms"), scenario, real_time=True)
    assert time.time() > drill.truths[0].boots[0].first_s + 3
    assert drill.result.verdict == "pass"
    assert not any("compressed" in caveat for caveat in drill.result.caveats)


@pytest.mark.parametrize(("jitter", "verdict"), [({}, "fail"), ({"jitter": "30s"}, "pass")])
def test_a_backlog_is_waited_for_until_the_scenarios_jitter_is_over(jitter, verdict, tmp_path):
    code = """
import threading
while not client.is_connected(): time.sleep(0.05)
held = []
client.on_connect = lambda *_: held and threading.Timer(4, lambda: list(map(send, held))).start()
for line in sys.stdin:
    (send if client.is_connected() else held.append)(line)
"""
    scenario = scenario_table(fault("outage", lasts="1m"), firmware=jitter)
    drill = drill_program(tmp_path, python_program(code), scenario, settle_s=0.2)
    assert drill.verdicts["no_loss"] == verdict


def test_a_program_that_stops_taking_readings_is_inconclusive(monkeypatch, tmp_path):
    monkeypatch.setattr(player, "STALLED_AFTER_S", 2.0)
    code = """
for _ in range(50): send(sys.stdin.readline())
time.sleep(600)
"""
    drill = drill_program(tmp_path, python_program(code), scenario_table(fault("outage")))
    assert drill.result.verdict == drill.verdicts["no_loss"] == "inconclusive"
    assert "feeding fell behind" in drill.clauses["no_loss"].detail
    assert drill.metrics.readings_lost == 0


def test_a_program_that_never_dials_again_is_not_waited_for(monkeypatch, tmp_path):
    monkeypatch.setattr(drain, "_SHORTEST_PATIENCE_S", 0.0)
    code = "client.reconnect_delay_set(600, 600)\nfor line in sys.stdin: send(line)"
    scenario = scenario_table(OUTAGE, sla={"live_within": "1s", "no_loss_for": "5m"})
    drill = drill_program(tmp_path, python_program(code), scenario, settle_s=0.5)
    assert drill.verdicts["live_within"] == "fail"
    assert drill.verdicts["no_loss"] == drill.verdicts["buffer_holds"] == "inconclusive"
