"""The recorder, with firmware in C that has a binary format of its own, and with ours."""

import pytest
from compiled import Played, built, source_of, starter, starter_source
from drilling import fault

from fleetdrill.drills.plugins import load_plugins
from fleetdrill.drills.scenario.source import Source
from fleetdrill.errors import BadInput

# Its queue is in RAM, and it sends the oldest record until that is acknowledged.
BINARY = r"""
static struct __attribute__((packed)) { uint32_t number; int64_t ms; float values[3]; } queue[999];
static uint32_t oldest, next;
static char topic[80];
static void send(void) { if (oldest < next) fd_publish(fd_device_id(), &queue[oldest], 24, 0); }
void fw_boot(void) { sprintf(topic, "%s/ack", fd_device_id()); fd_connect(); }
void fw_connected(void) { fd_subscribe(topic); }
void fw_disconnected(void) { fd_connect(); }
void fw_sample(const float *values, uint32_t channels) {
    queue[next].number = next;
    queue[next].ms = fd_rtc_ms();
    memcpy(queue[next++].values, values, 12);
    send();
}
void fw_message(const char *on, const uint8_t *payload, uint32_t size) {
    if (!memcmp(payload, &oldest, 4)) oldest++, send();
}
"""
PLUGIN = """
import struct

def decode(topic, payload):
    time_ms, *values = struct.unpack("<q3f", payload[4:])
    for channel, value in enumerate(values):
        yield channel, time_ms, value

def reply(topic, payload):
    yield topic + "/ack", payload[:4]
"""
OUTAGE = fault("outage", lasts="20m")


@pytest.fixture
def binary(tmp_path):
    def play(*faults, change=("", ""), **settings):
        (tmp_path / "mine.py").write_text(PLUGIN.replace(*change))
        settings = {"backend__kind": "recorder", "sla__history_within": "10m"} | settings
        source = source_of(built(BINARY), OUTAGE, *faults, **settings)
        return Played(source, plugins=load_plugins([tmp_path / "mine.py"]))

    return play


def test_resends_fail_nothing_and_alarms_are_not_checked(binary):
    played = binary(fault("message_loss", "30m", "1m", rate=0.2), fault("excursion", celsius=12))
    assert played.clauses["no_loss"].verdict == "pass"
    assert played.result.metrics.readings_stored == played.result.metrics.readings_taken > 700
    assert played.clauses["missed_alarms"].verdict == "not_checked"


def test_a_failed_probe_and_a_crashed_recorder_lose_nothing(binary):
    played = binary(fault("probe_failure", probe=1), fault("backend_crash", "30m", "2m"))
    assert played.clauses["no_loss"].verdict == "pass"


def test_a_queue_in_ram_is_lost_with_the_power(binary):
    assert "power_cut_loss" in binary(fault("power_cut", "28m", "1m")).failed


@pytest.mark.parametrize(
    ("yielded", "figure"),
    [
        ("channel, time_ms, value + (time_ms // 15000 % 50 == 0)", "altered"),
        ("channel, time_ms + 120_000, value", "mistimed"),
        ("channel if channel else 'air', time_ms, value", "lost"),
    ],
)
def test_what_is_decoded_wrong_fails(binary, yielded, figure):
    played = binary(change=("channel, time_ms, value", yielded))
    assert played.result.verdict == "fail"
    assert getattr(played.figures[0], figure)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("<q3f", "<q2f"), r"mine.py, line 5: error: .*, on dev-00000\d b'"),
        (("channel, time_ms, value", "time_ms, value"), r"not \(channel, time_ms, value\)"),
        (("payload[:4]", "7"), r"not \(topic, payload\)"),
        (("enumerate(values)", "()"), "found no reading in any of"),
    ],
)
def test_a_faulty_plugin_gets_one_message(binary, change, message):
    with pytest.raises(BadInput, match=message):
        binary(change=change)


def test_what_the_recorder_cannot_play_is_refused(binary):
    with pytest.raises(BadInput, match=r"faults\.1: .* no backend_restore"):
        binary(fault("backend_restore"))
    with pytest.raises(BadInput, match="for the recorder"):
        binary(backend__kind="fleetdrill")


def test_one_sample_between_a_boot_and_its_sync_is_found_by_its_rtc():
    cut = fault("power_cut", "189m50s", "5s", rtc="reset")
    played = Played(starter_source(starter(), faults__1=cut))
    assert played.clauses["no_loss"].verdict == "pass"
    assert played.failed == {"timestamps"}


def test_our_own_firmware_speaks_the_templates_and_gets_its_trials():
    table = {"fleet": {"devices": 2}, "backend": {"kind": "recorder"}, "faults": [OUTAGE]}
    source = Source("test", table).with_settings({"sla.no_loss_for": "3h"})
    assert Played(source, trials=True).result.verdict == "pass"
    careless = Played(source.with_settings({"firmware.release_on": "sent"}), trials=True)
    assert careless.clauses["no_loss"].tested_by == "blackhole trial"
    assert "no_loss" in careless.failed
