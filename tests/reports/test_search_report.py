import shlex

import msgspec
import pytest

from fleetdrill.drills.scenario.source import parse_settings
from fleetdrill.reports.search_report import write_search_report
from fleetdrill.search.result import LimitsResult, SweepResult, TuneResult
from fleetdrill.units import show_duration

SCENARIO = """
fleet.devices = 3
sla.no_loss_for = "1h"
faults = [{ kind = "outage", lasts = "30m" }]
"""


@pytest.fixture
def search(fleetdrill, view, tmp_path):
    """Runs a real search, and gives its result and its page."""

    def run(shape, command, *options):
        (tmp_path / "depot.toml").write_text(SCENARIO)
        done = fleetdrill(command, "depot.toml", *options, "--workers=1", "--cache=cache", "--json")
        assert done.stdout, done.stderr
        result = msgspec.json.decode(done.stdout, type=shape)
        write_search_report(result, tmp_path)
        return result, view(tmp_path)

    return run


def test_tune_shows_settings_to_paste_margins_and_the_trade_off(search):
    result, page = search(TuneResult, "tune", "--trials=4", "--set=sla.stale_alarms=off")
    sections = page["sections"]
    assert page["banners"][0].startswith("PASS")
    assert page["banners"][0].endswith("not checked: stale_alarms.")
    pasted = shlex.split(sections["The settings"]["listings"][0])
    assert parse_settings(pasted[1::2]) == result.best
    for row, margin in zip(sections["Margins"]["rows"], result.margins, strict=True):
        if margin.spare is not None:
            assert float(row[-1].rstrip("%")) == pytest.approx(margin.spare * 100, abs=0.11)
    chart = sections["Peak against drain time"]["charts"][0]
    assert "chosen" in chart["legend"]
    assert len(chart["dots"]) == 1 + sum(t.history_complete_s is not None for t in result.trials)


def test_tune_with_no_answer_names_the_clause_that_binds(search):
    _, page = search(TuneResult, "tune", "--trials=2", "--set=sla.live_within=1s")
    assert page["banners"][0].startswith("FAIL")
    assert "binds is live_within" in page["banners"][0]
    assert "The settings" not in page["sections"]


def test_limits_show_both_sides_of_the_limit(search):
    options = ("--only=outage", "--outage=30m..8h", "--precision=100", "--set=firmware.max_age=2h")
    result, page = search(LimitsResult, "limits", *options)
    (limit,), (row,) = result.limits, page["sections"]["Limits"]["rows"]
    assert row[1:3] == [show_duration(limit.holds_at), show_duration(limit.fails_at)]
    probes = page["sections"]["The longest outage"]
    assert len(probes["charts"][1]["dots"]) == len(probes["rows"]) == len(limit.probes)


def test_a_sweep_lists_its_failures_first(search):
    options = ("--vary=firmware.jitter=0s,2h", "--seeds=1..2", "--set=sla.history_within=5m")
    _, page = search(SweepResult, "sweep", *options)
    assert page["banners"][0].split("\n")[-1] == "4 drills on 2 seeds: 2 fail, 2 pass."
    rows = page["sections"]["All attempts"]["rows"]
    assert [row[1] for row in rows] == ["FAIL", "FAIL", "PASS", "PASS"]
    drain = page["sections"]["What each setting does"]["charts"][0]
    assert len(drain["dots"]) == 2
    assert "2 attempts without a figure not drawn" in drain["caption"]
