"""The verdict can fail, and never passes what it did not see."""

import pytest
from drilling import drill, fault
from msgspec.structs import replace

from fleetdrill.backend.alarms import AlarmEngine
from fleetdrill.backend.store import Store
from fleetdrill.drills.drill import Options, run_drill
from fleetdrill.drills.judging.evidence import truth_of
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.trials.playing import NO_TRIALS
from fleetdrill.firmware_sim.default.block_log import BlockLog
from fleetdrill.units import iso_time
from fleetdrill.wire.blocks import block_values, decode_block, encode_json

OUTAGE = fault("outage", lasts="8h")


def quarterly(options=None, **settings):
    changes = {key.replace("__", "."): value for key, value in settings.items()}
    source = Source.find("quarterly").with_settings({"fleet.devices": 4, **changes})
    result = run_drill(source, options).result
    return result, {clause.name for clause in result.clauses if clause.verdict == "fail"}


def test_a_small_flash_loses_readings_in_72_hours():
    result, failed = quarterly(firmware__flash_size="16KiB", faults__0__lasts="72h")
    assert {"no_loss", "buffer_holds", "history_within"} <= failed
    assert result.metrics.lost_by_cause == {"overwritten": result.metrics.readings_lost}


@pytest.mark.parametrize(
    "settings",
    [
        {"backend__tempo": 0.001},
        {"backend__tempo": 0},
        {"backend__readings_per_s": 0.9, "fleet__devices": 6},
    ],
)
def test_a_drain_that_cannot_finish_is_late_and_not_lost(settings):
    result, failed = quarterly(**settings)
    assert "history_within" in failed
    assert result.metrics.readings_lost == 0
    assert result.metrics.readings_pending > 0
    assert result.metrics.history_complete_s is None


def test_readings_left_in_flash_are_no_pass_when_the_history_clause_is_off():
    result, _ = quarterly(
        Options(trials=False), backend__tempo=0, sla__history_within="off", faults=[OUTAGE]
    )
    assert result.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("key", "limit", "clause"),
    [
        ("live_within", "10ms", "live_within"),
        ("history_within", "30s", "history_within"),
        ("time_error", "1s", "timestamps"),
        ("peak_messages_per_s", 0.3, "peak_messages_per_s"),
        ("peak_lag", "100ms", "peak_lag"),
        ("live_latency", "300ms", "live_latency"),
    ],
)
def test_each_limit_can_be_broken(key, limit, clause):
    assert clause in drill(OUTAGE, sla={key: limit}).failed


def test_the_optional_clauses_pass_a_sound_design_and_see_held_back_live_data():
    sla = {"peak_messages_per_s": 5, "peak_lag": "5s", "live_latency": "2s"}
    drill(OUTAGE, sla=sla).assert_whole()
    assert "live_latency" in drill(OUTAGE, sla=sla, firmware={"queue": "single"}).failed


def test_power_cuts_add_up_over_the_drill():
    cuts = fault("power_cut", "30m", "1s", every="40m", times=6)
    played = drill(OUTAGE, cuts, sla={"time_error": "off"})
    assert played.failed == {"power_cut_loss"}
    assert played.clauses["timestamps"].verdict == "not_checked"


def test_losing_an_alarm_sample_fails_however_short_the_loss(monkeypatch):
    faults = OUTAGE, fault("excursion", "59m", "1m"), fault("power_cut", "1h", "1m")
    drill(*faults).assert_whole()
    monkeypatch.setattr(BlockLog, "append_alarm", lambda *_: None)
    assert "lost while out of range" in drill(*faults).clauses["power_cut_loss"].detail


def test_a_drill_with_no_outage_has_not_tested_the_return():
    played = drill()
    assert played.result.verdict == "inconclusive"
    assert played.clauses["live_within"].measured is None


def test_a_backend_that_is_down_at_the_return_is_no_excuse():
    played = drill(fault("outage"), fault("backend_crash", "1h", "20m"))
    assert played.failed == {"live_within"}
    assert played.metrics.live_visible_s > 600


def test_each_outage_is_judged_apart_and_the_worst_reported():
    slow = {"tempo": 0.01}
    played = drill(fault("outage", lasts="4h"), fault("outage", "6h", "20m"), backend=slow)
    assert played.metrics.history_complete_s > 16 * 100
    assert played.metrics.longest_outage_s == 4 * 3600


@pytest.mark.parametrize(
    ("margin_s", "verdict"),
    [(10, "pass"), (2, "inconclusive"), (-2, "inconclusive"), (-10, "fail")],
)
def test_a_clause_that_the_emulators_slowness_could_tip_is_inconclusive(margin_s, verdict):
    live_s = drill(OUTAGE, devices=5).metrics.live_visible_s
    played = drill(OUTAGE, devices=5, sla={"live_within": f"{live_s + margin_s}s"})
    played.ending.slip_s = 5
    assert played.judge().clauses["live_within"].verdict == verdict


def tampered(change):
    """Rewrite the stored block that holds sample 1000 with one reading changed."""
    played = drill(OUTAGE)
    played.assert_whole()
    db = played.store.db
    stream, *_ = db.execute("SELECT stream FROM streams WHERE device = 'dev-000002'").fetchone()
    for sequence, payload in db.execute(
        "SELECT sequence, payload FROM blocks WHERE stream = ?", (stream,)
    ).fetchall():
        block = decode_block(payload)
        if block.first_sample <= 1000 < block.first_sample + block.samples:
            db.execute("DELETE FROM blocks WHERE stream = ? AND sequence = ?", (stream, sequence))
            records = one_record_a_reading(block)
            change(records, records[(1000 - block.first_sample) * 3 + 1])
            rows = [
                (stream, 10**6 + n, 0.0, encode_json(record)) for n, record in enumerate(records)
            ]
            db.executemany("INSERT INTO blocks VALUES (?, ?, ?, ?)", rows)
    (finding,) = played.judge().result.findings
    true_time = iso_time(truth_of(played.world, 1).boots[0].times_s[1000])
    assert (finding.device, finding.channel, finding.time) == ("dev-000002", 1, true_time)
    assert finding.readings == 1
    return played, finding


def one_record_a_reading(block):
    return [
        replace(
            block,
            first_sample=block.first_sample + at // 3,
            mono_ms=block.mono_ms + at // 3 * block.period_ms,
            first_channel=at % 3,
            samples=1,
            channels=1,
            counts=(round(celsius * 16),),
            packed=b"",
        )
        for at, celsius in enumerate(block_values([block]).tolist())
    ]


def test_the_audit_names_one_deleted_reading():
    played, finding = tampered(lambda records, victim: records.remove(victim))
    assert (finding.kind, finding.cause) == ("lost", "released before it was stored")
    assert "no_loss" in played.failed


def test_the_audit_names_one_altered_reading():
    played, finding = tampered(lambda _, victim: setattr(victim, "counts", (victim.counts[0] + 1,)))
    assert finding.kind == "altered"
    assert "no_loss" in played.failed


def test_the_audit_names_one_retimed_reading():
    played, finding = tampered(lambda _, victim: setattr(victim, "mono_ms", victim.mono_ms + 7000))
    assert finding.kind == "mistimed"
    assert played.failed == {"timestamps"}


def test_the_audit_names_one_doubled_reading():
    played, finding = tampered(
        lambda all, victim: all.append(replace(victim, mono_ms=victim.mono_ms + 1))
    )
    assert finding.kind == "duplicated"
    assert played.failed == {"no_loss"}


def test_a_backend_that_stores_nothing_cannot_pass_on_an_earlier_runs_rows(tmp_path, monkeypatch):
    options = Options(store_url=f"sqlite:///{tmp_path}/shared.sqlite")
    assert quarterly(options, fleet__devices=1)[0].verdict == "pass"

    def only_acknowledge(self, batch, now_s):
        return {stream: blocks[-1][0] + 1 for stream, blocks in batch.blocks.items()}

    monkeypatch.setattr(Store, "commit", only_acknowledge)
    result, failed = quarterly(options, fleet__devices=1)
    assert "no_loss" in failed
    assert result.metrics.readings_lost == result.metrics.readings_taken


def test_a_backend_that_pages_nobody_misses_alarms(monkeypatch):
    monkeypatch.setattr(AlarmEngine, "on_live", lambda *_: None)
    result, failed = quarterly()
    assert failed == {"missed_alarms"}
    assert result.metrics.missed_alarms == 3


def test_an_excursion_that_was_not_recorded_is_missed():
    played = drill(OUTAGE, fault("excursion", "1h", "10m", devices=1, probe=2))
    assert (played.metrics.excursions, played.metrics.alarms, played.failed) == (1, 0, set())
    played.store.db.execute("DELETE FROM spells")
    assert played.judge().failed == {"missed_alarms"}


def test_a_page_that_comes_late_is_a_missed_alarm():
    warm, down = fault("excursion", "2h", "1h", probe=0), fault("backend_crash", "119m", "10m")
    played = drill(fault("outage"), warm, down, devices=1)
    assert (played.metrics.alarms, played.failed) == (1, {"missed_alarms"})
    assert played.clauses["missed_alarms"].detail == "1 paged too late"
    drill(fault("outage"), warm, down | {"lasts": "90s"}, devices=1).assert_whole()


def test_a_page_is_not_due_while_the_device_has_no_network():
    played = drill(fault("outage", lasts="2h"), fault("excursion", "1h", "3h", probe=0), devices=1)
    played.assert_whole()
    assert played.metrics.alarms == 1


def test_one_excursion_pages_once_across_a_reboot_and_a_backend_restart():
    faults = fault("power_cut", "30m", "10s"), fault("backend_crash", "1h", "10s")
    assert drill(fault("excursion", lasts="2h", probe=0), *faults, devices=1).metrics.alarms == 1


def test_with_no_trials_what_nothing_tested_is_not_checked_and_the_headline_says_so():
    result, _ = quarterly(Options(trials=False), faults=[OUTAGE])
    unchecked = {clause.name for clause in result.clauses if clause.verdict == "not_checked"}
    assert unchecked == {"buffer_holds", "power_cut_loss", "stale_alarms", "missed_alarms"}
    assert result.caveats == ["4 of 8 clauses", NO_TRIALS]


def test_a_group_that_the_faults_spare_leaves_the_fleet_inconclusive():
    played = drill(OUTAGE | {"group": "cut"}, groups=[{"name": "cut"}, {"name": "spared"}])
    assert [group.verdict for group in played.result.groups] == ["pass", "inconclusive"]
    assert played.result.verdict == "inconclusive"
    assert played.clauses["live_within"].detail.startswith("in spared, ")


def test_a_failure_on_a_bound_says_that_no_time_was_that_wrong():
    clause = drill(OUTAGE, sla={"time_error": "2s"}).clauses["timestamps"]
    assert clause.verdict == "fail"
    assert "error bound" in clause.detail


def test_a_kept_clock_dates_a_boot_that_never_synced():
    cuts = fault("power_cut", "1h", "5s", every="2h", times=2)
    drill(OUTAGE, cuts, sla={"power_cut_loss": "30m"}).assert_whole()


def test_the_data_bill_is_the_same_while_the_backend_is_down():
    usual, down = drill(OUTAGE), drill(fault("backend_crash", lasts="24h"))
    assert down.metrics.data_bytes_per_month == pytest.approx(
        usual.metrics.data_bytes_per_month, rel=0.1
    )


def test_a_blip_that_misses_no_sample_owes_nothing_before_the_next():
    blip = fault("outage", "10m", "1s")
    assert drill(blip, fleet={"sample_every": "5m"}).clauses["live_within"].verdict == "pass"


def test_a_restore_that_erases_a_return_does_not_fail_it():
    drill(fault("outage"), fault("backend_restore", "90m", "1m")).assert_whole()


def test_an_excursion_of_one_sample_whose_write_was_torn_is_not_missed():
    faults = fault("excursion", "30m", "15s"), fault("power_cut", "30m", "1m", during="write")
    played = drill(OUTAGE, *faults, devices=1)
    played.assert_whole()
    assert (played.metrics.excursions, played.world.devices[0].boots[0].ends_in_write) == (0, True)
