"""What C code sees of the board."""

import pytest
from compiled import Played, built, source_of, starter, starter_source
from drilling import fault

# It says what happens to it. With no contract to wait for, its drill ends soon after the faults.
WITNESS = r"""
static int samples;
static void say(const char *what) { printf("%s %u %lld\n", what, fd_uptime_ms(), fd_rtc_ms()); }
void fw_boot(void) {
    const char *keys[] = {"device_id", "jitter", "flash_size", "channels.1.high",
        "retry", "loud", "no"};
    for (int i = 0; i < 7; i++) printf("%s=%s\n", keys[i], fd_setting(keys[i]));
    fd_set_timer(100000);
    fd_connect();
}
void fw_sample(const float *values, uint32_t channels) {
    if (samples++ % 40 == 0) say(isnan(values[channels - 1]) ? "failed" : "sample");
}
void fw_timer(void) { say("timer"); fd_set_timer(100000); fd_connect(); }
void fw_connected(void) {
    say("connected");
    fd_subscribe("echo/+");
    fd_request_time();
    printf("packet %d\n", fd_publish("echo/a", "x\0y", 3, 1));
}
void fw_disconnected(void) { say("disconnected"); }
void fw_puback(uint32_t id) { printf("puback %u\n", id); }
void fw_message(const char *topic, const uint8_t *payload, uint32_t size) {
    printf("%s %u %c\n", topic, size, payload[2]);
}
void fw_time(int64_t utc_ms, uint32_t error_ms) { fd_rtc_set(1000); say("time"); }
"""


def witnessed(*faults, makes_runs=True, **settings):
    source = source_of(
        built(WITNESS), *faults, fleet__devices=1, sla__history_within="1m", **settings
    )
    return Played(source, makes_runs=makes_runs)


def test_settings_come_from_the_scenario():
    played = witnessed(firmware__jitter="2m", firmware__settings={"retry": "30s", "loud": True})
    assert played.printed()[:7] == [
        *("device_id=dev-000001", "jitter=120", "flash_size=1048576", "channels.1.high=8"),
        *("retry=30s", "loud=true", "no=(null)"),
    ]


def test_a_connection_carries_messages_both_ways():
    printed = witnessed().printed()
    assert {"packet 1", "puback 1", "echo/a 3 y"} <= set(printed)


def test_each_event_of_a_dark_run_has_its_own_uptime_and_rtc():
    wraps_after_ms = 1_000_000
    played = witnessed(fault("outage", "5m", "1h"), fleet__uptime=f"{2**32 - wraps_after_ms}ms")
    events = [line.split() for line in played.printed() if line.count(" ") == 2]

    def since_boot_ms(kind):
        return [(int(ms) + wraps_after_ms) % 2**32 for what, ms, _ in events if what == kind]

    assert since_boot_ms("timer")[:39] == list(range(100_000, 4_000_000, 100_000))
    assert since_boot_ms("sample")[:7] == list(range(0, 4_200_000, 600_000))
    # Attaching takes 3 s on GPRS, and logging in two round trips.
    assert since_boot_ms("disconnected")[2:30] == [ms + 4000 for ms in since_boot_ms("timer")[3:31]]
    rtc_ms = [int(rtc) for what, _, rtc in events if what == "timer"]
    assert rtc_ms[30] == 3_100_000 - since_boot_ms("time")[0] + 1000


def test_sleeping_changes_nothing_that_the_firmware_sees():
    faults = (
        fault("outage", "5m", "2h"),
        fault("power_cut", "1h", "1m"),
        fault("probe_failure", "80m", "20m", probe=2),
    )
    asleep, awake = (witnessed(*faults, makes_runs=runs).console() for runs in (True, False))
    assert [line for _, line in asleep] == [line for _, line in awake]
    assert [at_s for at_s, _ in asleep] == pytest.approx([at_s for at_s, _ in awake], abs=0.002)
    assert any(line.startswith("failed") for _, line in asleep)


def test_a_torn_write_and_a_rotted_bit_are_the_same_asleep_and_awake():
    source = starter_source(starter(), faults__2=fault("bit_rot", "30m", "1h", bits=20))
    asleep, awake = (Played(source, makes_runs=runs) for runs in (True, False))
    assert asleep.figures == awake.figures
    assert "no_loss" in asleep.failed
    for one, other in zip(asleep.world.devices, awake.world.devices, strict=True):
        assert one.boots[0].ends_in_write
        assert all(one.flash.read(at, 0, 4096) == other.flash.read(at, 0, 4096) for at in range(20))


def test_each_device_has_its_own_globals_and_a_power_cut_drops_them():
    code = """
    static int boots;
    void fw_boot(void) { printf("%d\\n", ++boots); }
    void fw_sample(const float *values, uint32_t channels) {}
    """
    played = Played(
        source_of(built(code), fault("power_cut", "2m", "1m"), sla__history_within="1m")
    )
    assert played.printed(0) == played.printed(1) == ["1", "1"]
