"""Bugs from the field, planted in a copy of the C code. The default scenarios must catch each."""

import pytest
from compiled import Played, reference, source_of, starter, starter_source
from drilling import fault

# A short term keeps the trials quick.
CONTRACT = {"sla__no_loss_for": "12h", "sla__history_within": "1h", "fleet__devices": 4}
OUTAGE = fault("outage")


def test_the_loggers_pass_without_a_bug():
    assert Played(source_of(reference(), OUTAGE, **CONTRACT), trials=True).result.verdict == "pass"
    assert _starter_with().result.verdict == "pass"


def _starter_with(*changes, **settings):
    binary = starter(*changes)
    return Played(
        starter_source(binary, firmware__flash_size="256KiB", **CONTRACT, **settings), True
    )


def _without_other_trials_than_for(name):
    """Each of these clauses has a trial of its own, on many devices."""
    others = {"live_within", "power_cut_loss", "missed_alarms"} - {name}
    return {f"sla__{other}": "off" for other in others}


HOLDING_IN_RAM = r"""
    static Slot held[65];
    static int holding;
    held[holding++] = newest;
    fd_flash_program(address_of(next), "\xff", 1);
    if (is_online || values[0] > 8 || holding == 65) {
        for (int at = 0; at < holding; at++) store(held + at);
        holding = 0;
    }
"""

STARTER_BUGS = {
    "release on send": (
        "no_loss",
        "blackhole trial",
        ("    fd_set_timer(ACK_TIMEOUT_MS);\n", "    oldest = batch_end;\n"),
    ),
    "no erase before a second lap": (
        "no_loss",
        "second lap trial",
        ("    if (next % SLOTS_A_SECTOR == 0) fd_flash_erase(address_of(next));\n", ""),
    ),
    "writing over a torn slot": (
        "no_loss",
        "",
        ("    while (next % SLOTS_A_SECTOR && !is_blank(next)) next++;\n", ""),
    ),
    "no CRC check": ("no_loss", "", (" && slot->crc == crc_of(slot)", "")),
    "a fixed wait between dials that leaves no time to connect": (
        "live_within",
        "reconnect trial",
        ("fd_random() % REDIAL_WITHIN_MS", "57000"),
    ),
    "16 minutes in RAM, behind a write for every sample": (
        "power_cut_loss",
        "power cut trial",
        ("    store(&newest);\n", HOLDING_IN_RAM),
    ),
    "history before live data": (
        "live_within",
        "",
        ("    send_live();\n    send_batch();", "    send_batch();"),
        ("        send_live(); /*", "        /*"),
    ),
}

REFERENCE_BUGS = {
    "a 32-bit counter wrap": (
        "main.c",
        ("extended_ms += (uint32_t)(fd_uptime_ms() - (uint32_t)extended_ms)", "fd_uptime_ms()"),
        "no_loss",
    ),
    "trusting the RTC": (
        "main.c",
        (
            "(Anchor){now_ms(), (uint64_t)utc_ms, error_ms}",
            "(Anchor){now_ms(), fd_rtc_ms(), error_ms}",
        ),
        "timestamps",
    ),
    "backoff without a cap": (
        "main.c",
        ("MIN(2 * backoff_ms, longest_backoff_ms)", "2 * backoff_ms"),
        "live_within",
    ),
    "live data every 75 s": (
        "main.c",
        ("newest.number + live_stride", "newest.number + 5"),
        "missed_alarms",
    ),
    "a hang": (
        "drain.c",
        ("memmove(sent, sent + 1, --in_flight * sizeof *sent)", "sent[0] = sent[in_flight - 1]"),
        "no_crash",
    ),
    "alarm samples kept in RAM": (
        "record.c",
        ("} else if (is_out_of_range) {", "} else if (0) {"),
        "power_cut_loss",
    ),
}


@pytest.mark.parametrize("bug", STARTER_BUGS)
def test_a_drill_on_the_recorder_catches(bug):
    name, trial, *changes = STARTER_BUGS[bug]
    played = _starter_with(*changes, **_without_other_trials_than_for(name))
    assert name in played.failed
    assert played.clauses[name].tested_by.endswith(trial)


@pytest.mark.parametrize("bug", REFERENCE_BUGS)
def test_a_drill_on_our_backend_catches(bug):
    file, change, name = REFERENCE_BUGS[bug]
    settings = CONTRACT | _without_other_trials_than_for(name)
    assert name in Played(source_of(reference(file, change), OUTAGE, **settings), True).failed


@pytest.mark.parametrize("every_ms", ["14400000", "4000000000u"], ids=["4 h", "on connecting"])
def test_an_outage_that_begins_long_after_a_sync_adds_to_its_drift(every_ms):
    """At 1,000 ppm, 12 dark hours alone come to 43 s."""
    binary = starter(("SYNC_EVERY_MS 3600000", f"SYNC_EVERY_MS {every_ms}"))
    settings = {"fleet__drift_ppm": 1000, "sla__time_error": "50s", "fleet__sample_every": "1m"}
    settings |= CONTRACT | _without_other_trials_than_for("timestamps")
    source = starter_source(binary, firmware__flash_size="64KiB", **settings)
    played = Played(source, True)
    assert (played.failed, played.clauses["timestamps"].tested_by) == (
        {"timestamps"},
        "clock trial",
    )
