import re
import tomllib
from importlib import resources
from pathlib import Path

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from fleetdrill.checks.contract import Contract
from fleetdrill.drills.scenario import tables
from fleetdrill.drills.scenario.faults import FAULT_KINDS
from fleetdrill.drills.scenario.source import Source, parse_settings
from fleetdrill.errors import BadInput
from fleetdrill.search.chaos.scenarios import random_scenario
from fleetdrill.units import parse_duration, spell_duration


def scenario(*assignments):
    return Source.find("quarterly").with_settings(parse_settings(assignments)).scenario()


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("6h12m", 22320),
        ("6h 12min", 22320),
        ("90s", 90),
        ("1.5 Hours", 5400),
        ("10ms", 0.01),
        (0, 0),
    ],
)
def test_durations_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds


@given(st.integers(0, 10**11))
def test_a_spelled_duration_reads_back(milliseconds):
    assert parse_duration(spell_duration(milliseconds / 1000)) == pytest.approx(milliseconds / 1000)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("fleet.devcies=3", "fleet: unknown key 'devcies'; did you mean 'devices'?"),
        ("flet.devices=3", "did you mean 'fleet'?"),
        ("faults.0.last=3h", "faults.0: unknown key 'last'; did you mean 'lasts'?"),
        ("faults.0.celsius=3", "unknown key 'celsius'"),
        ("faults.0.kind=outtage", "did you mean 'outage'?"),
        ("faults.0.lasts=8", "faults.0.lasts: 8 is not a duration with a unit"),
        ("faults.0.lasts=8MiB", "'mib' in '8MiB' is not a unit of duration"),
        ("faults.0.lasts=-1h", "is negative"),
        ("faults.0.lasts=400d", "the limit is 366"),
        ("faults.0.every=1h", "needs both every and times"),
        ("faults.0.devices=51", "faults.0.devices: 51 is more than the fleet of 50"),
        ("faults.0.devices=150%", "should be a count above 0"),
        ('faults.0.devices=["dev-000099"]', "'dev-000099' is not in the fleet"),
        ("faults.0.group=freezers", "there is no group 'freezers'"),
        ("faults.1.probe=3", "has probes 0 to 2"),
        ("faults.7.at=1h", "faults has 3 entries"),
        ("firmware.flash_size=1h", "not a unit of size"),
        ("firmware.flash_size=1KiB", "from 8KiB to 1GiB"),
        ("firmware.queue=both", "should be 'split' or 'single'"),
        ("fleet.devices=-5", "fleet.devices: should be greater than or equal to"),
        ("fleet.devices=true", "should be a valid integer"),
        ("fleet.devices=1000000000", "less than or equal to 200000"),
        ("fleet.devices.x=1", "fleet.devices is a value"),
        ("fleet.low=9", "low (9) must be well below high (8)"),
        ("fleet.link=gprs2", "did you mean 'gprs'?"),
        ("backend.tempo=nan", "finite"),
        ("start=2026-01-01T00:00:00", "timezone"),
        ("format=2", "format: should be 1"),
        ("fleet", "write KEY=VALUE"),
    ],
)
def test_bad_input_names_its_cause(assignment, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        scenario(assignment)


def test_too_many_readings_are_refused():
    with pytest.raises(BadInput, match="the fleet could take"):
        scenario("fleet.devices=200000", "faults.0.lasts=72h")


def test_set_indexes_lists_adds_to_them_and_reaches_into_a_link():
    changed = scenario(
        "faults.0.lasts=9h", "faults.3.kind=power_cut", "fleet.link=lte-m", "fleet.link.up=1Mbit/s"
    )
    assert (changed.faults[0].lasts, changed.faults[3].rtc) == (9 * 3600, "kept")
    assert (changed.fleet.link.round_trip, changed.fleet.link.up) == (0.1, 1e6)


@pytest.mark.parametrize("seed", range(20))
def test_a_saved_scenario_means_the_same(seed):
    original = Source("chaos", random_scenario(seed)).scenario()
    assert Source("saved", tomllib.loads(tomli_w.dumps(original.as_table()))).scenario() == original


def test_the_template_holds_the_defaults():
    text = (resources.files("fleetdrill.drills.scenario") / "template.toml").read_text()
    assert (
        Source("t", tomllib.loads(text)).scenario().as_table()
        == Source("d", {"faults": [{}]}).scenario().as_table()
    )


def test_the_reference_lists_every_key_and_kind():
    page = (Path(__file__).parents[2] / "docs/scenarios.md").read_text()
    models = [
        tables.Fleet,
        tables.Firmware,
        tables.BackendTable,
        tables.CloudTable,
        tables.LinkTable,
        Contract,
    ]
    names = {key for model in (*models, *FAULT_KINDS.values()) for key in model.model_fields}
    assert {name for name in {*names, *FAULT_KINDS} if f"`{name}`" not in page} == set()
