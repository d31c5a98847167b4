"""Channels of any quantity, from the scenario to the export."""

import csv
import io
import json

import pytest
import tomli_w
from drilling import drill, fault

from fleetdrill.drills.scenario.source import Source
from fleetdrill.errors import BadInput

CHANNELS = [
    {"name": "air", "unit": "C", "step": 0.1, "low": 2, "high": 8},
    {"name": "humidity", "unit": "%", "step": 0.5, "high": 80},
    {"name": "door", "unit": "open", "step": 1},
    {"name": "battery", "unit": "V", "step": 0.001, "low": 3.1},
]
OUTAGE = fault("outage", lasts="1h")


def test_a_fleet_with_channels_passes_over_mqtt_into_postgresql(
    fleetdrill, tmp_path, postgres_url, monkeypatch
):
    monkeypatch.setenv("FLEETDRILL_STORE_USER", "postgres")  # a result keeps no login
    damp = fault("excursion", "2m", "3m", probe="humidity", value=95)
    table = {"fleet": {"devices": 3, "channels": CHANNELS}, "faults": [OUTAGE, damp]}
    (tmp_path / "shop.toml").write_text(tomli_w.dumps(table))
    done = fleetdrill("run", "shop.toml", "--store", postgres_url, "--out", "run", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["metrics"]["alarms"] == 3
    export = fleetdrill("export", "run").stdout
    rows = list(csv.DictReader(io.StringIO(export)))
    assert {(row["channel"], row["unit"]) for row in rows} == {
        (c["name"], c["unit"]) for c in CHANNELS
    }
    report = (tmp_path / "run/report.html").read_text()
    assert all(channel["name"] in report for channel in CHANNELS)
    (tmp_path / "export.csv").write_text(export)
    assert fleetdrill("audit", "run", "export.csv").returncode == 0
    assert fleetdrill("run", "run/scenario.toml", "--virtual").returncode == 0


def test_each_channel_has_its_own_limits_and_an_excursion_warms_only_temperatures():
    flat = fault("excursion", "3m", "2m", probe="battery", value=2.9)
    played = drill(
        OUTAGE, fault("excursion", "2m", "2m"), flat, devices=1, fleet={"channels": CHANNELS}
    )
    played.assert_whole()
    assert [page.channel for _, page in played.world.observer.watches["dev-000001"].pages] == [0, 3]


def test_a_groups_channels_and_probes_replace_the_fleets():
    groups = [{"name": "a"}, {"name": "b", "probes": 2}, {"name": "c", "channels": CHANNELS[2:]}]
    scenario = Source("x", {"fleet": {"channels": CHANNELS}, "groups": groups}).scenario()
    names = [[channel.name for channel in group.all_channels] for group in scenario.all_groups]
    assert names == [["air", "humidity", "door", "battery"], ["0", "1"], ["door", "battery"]]


def test_a_channel_replays_a_trace_in_its_own_unit(tmp_path):
    (tmp_path / "damp.csv").write_text("humidity %\n41.5\n55\n62.5\n")
    channels = [CHANNELS[0], CHANNELS[1] | {"trace": str(tmp_path / "damp.csv")}]
    (readings,) = drill(OUTAGE, devices=1, fleet={"channels": channels}).history().boots
    assert readings.values[readings.channel == 1][:6].tolist() == [41.5, 55, 62.5] * 2


@pytest.mark.parametrize(
    ("channels", "faults", "message"),
    [
        ([CHANNELS[0], CHANNELS[0]], [], "'air' is there twice"),
        ([CHANNELS[2] | {"step": 0}], [], "'door' needs a step above 0"),
        ([CHANNELS[3] | {"high": 48}], [], "'battery' cannot hold 48"),
        ([CHANNELS[0] | {"low": 3.01, "high": 3.05}], [], "'air' has no step"),
        ([CHANNELS[0] | {"name": "a\x1b[2J"}], [], "printable name"),
        (CHANNELS, [fault("excursion", probe="battery", value=40)], "'battery' cannot hold 40"),
        (CHANNELS, [fault("probe_failure", probe="dor")], "did you mean 'door'"),
        (CHANNELS[1:], [fault("excursion")], "has no temperature"),
    ],
)
def test_a_bad_channel_is_named(channels, faults, message):
    with pytest.raises(BadInput, match=message):
        Source("x", {"fleet": {"channels": channels}, "faults": faults}).scenario()


def test_rotting_more_bits_than_a_drill_can_hold_is_refused():
    rot = fault("bit_rot", "1m", "1s", bits=10_000, every="2s", times=10_000)
    with pytest.raises(BadInput, match="the limit is 5,000,000"):
        Source("x", {"fleet": {"devices": 1}, "faults": [rot]}).scenario()
