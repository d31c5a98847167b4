"""The judge needs nothing from a firmware but what arrives."""

from drilling import drill, fault
from tiny_firmware import TinyFirmware, tiny_firmware

from fleetdrill.drills.drill import Options, run_drill
from fleetdrill.drills.scenario.source import Source

OUTAGE = fault("outage", lasts="1h")


def test_a_firmware_of_fifty_lines_passes_a_drill_and_is_judged_up_to_a_cut_off():
    played = drill(OUTAGE, fault("excursion", "2m", "3m"), firmware_of=tiny_firmware)
    played.assert_whole()
    assert played.metrics.alarms == 6
    assert played.world.devices[0].boots[0].sampler.end > played.details.devices[0].taken / 3


def test_the_trials_find_that_its_queue_is_in_ram():
    source = Source("tiny", {"fleet": {"devices": 2}, "sla": {"no_loss_for": "2h"}})
    result = run_drill(source, Options(firmware_of=tiny_firmware)).result
    failed = {
        clause.name: clause.tested_by for clause in result.clauses if clause.verdict == "fail"
    }
    assert failed["power_cut_loss"] == "2 h trial"
    assert "no_loss" not in failed


def test_the_stretch_that_ends_at_a_power_cut_counts_against_that_clause_alone():
    played = drill(OUTAGE, fault("power_cut", "50m", "1m"), firmware_of=tiny_firmware)
    assert played.failed == {"power_cut_loss"}
    assert played.metrics.readings_lost == 0
    assert 39 * 60 <= played.clauses["power_cut_loss"].measured <= 41 * 60


def test_a_reading_that_it_skips_is_lost_once_it_is_overdue(monkeypatch):
    send = TinyFirmware.send

    def without_one(firmware, stream, message):
        send(firmware, stream, message | {"n": 99} if message.get("n") == 100 else message)

    monkeypatch.setattr(TinyFirmware, "send", without_one)
    played = drill(OUTAGE, devices=1, sla={"history_within": "20m"}, firmware_of=tiny_firmware)
    assert played.metrics.lost_by_cause == {"unknown": 3}
    assert {"no_loss", "history_within"} <= played.failed
