import hashlib
import json
import shlex
from datetime import datetime

import pytest
from msgspec.structs import replace

from fleetdrill.checks.clauses import RULES
from fleetdrill.checks.contract import Contract
from fleetdrill.checks.result import TrialResult
from fleetdrill.checks.run_folder import RunFolder
from fleetdrill.checks.verdict import Clause
from fleetdrill.reports.clauses import terms_of
from fleetdrill.reports.page import REPORT
from fleetdrill.units import show_duration


def story(page):
    return next(part for title, part in page["sections"].items() if title.startswith("The worst"))


def test_the_verdict_comes_first_and_the_figures_are_the_results(view, report_of, passing_run):
    result, page = RunFolder(passing_run).result(), view(report_of(passing_run))
    assert page["banners"][0].startswith("PASS")
    rows = page["sections"]["The contract"]["rows"]
    assert [(row[1], row[4]) for row in rows] == [
        (clause.verdict.replace("_", " ").upper(), clause.tested_by) for clause in result.clauses
    ]
    figures = page["sections"]["Figures"]["figures"]
    assert figures["Readings stored"] == f"{result.metrics.readings_stored:,}"
    slowest = show_duration(result.metrics.history_complete_s)
    assert page["sections"]["The recovery"]["rows"][1][-2:] == [slowest, "0 of 5"]
    assert story(page)["figures"]["History whole after"] == slowest


def test_the_document_says_for_whom_and_from_which_files(fleetdrill, view, hostile, tmp_path):
    files = {
        "depot.toml": 'fleet = {devices = 1, trace = "air.csv"}\nsla.no_loss_for = "1h"\n'
        'faults = [{kind = "outage", lasts = "20m"}]',
        "air.csv": "celsius\n4\n5\n",
        "policy.py": "def drain_delay_s(backlog):\n    return 1\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    options = "--plugin=policy.py", "--title", hostile, "--customer", hostile, "--out=run"
    result = json.loads(fleetdrill("run", "depot.toml", "--virtual", "--json", *options).stdout)
    page, day = view(tmp_path / "run"), datetime.fromisoformat(result["made_at"])
    assert page["title"] == hostile
    assert page["byline"] == f"Prepared for {hostile} · {day.day} {day:%B %Y}"
    hashes = {name.split("\n")[1]: sha for name, sha in page["sections"]["The inputs"]["rows"]}
    paths = [tmp_path / name for name in (*files, "run/scenario.toml")]
    assert hashes == {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}
    assert "an outage of up to 1 h" in page["sections"]["The contract"]["rows"][0][0]
    assert "After 10 min: outage of 20 min." in page["sections"]["What was tested"]["text"]
    assert "--plugin policy.py" in page["sections"]["Reproduce this drill"]["listings"][0]


@pytest.mark.parametrize("name", sorted(RULES.keys() - {"no_crash"}))  # it has no figure
def test_each_clause_is_a_sentence_with_its_own_figures(name):
    loose = {"peak_messages_per_s": 9, "peak_lag": "9s", "live_latency": "9s"}
    contract = Contract.model_validate(loose).model_dump()
    other = {key: "77s" if isinstance(value, str) else 77 for key, value in contract.items()}
    assert "77" in terms_of(name, other)
    assert "77" not in terms_of(name, contract)
    assert " 0 " not in terms_of(name, contract)


def test_the_story_does_not_pass_for_a_trials_failure(view, report_of, passing_run):
    result, details = RunFolder(passing_run).outcome()
    slowest = max(details.devices, key=lambda device: device.history_complete_s)
    namesake = next(device.device for device in details.devices if device is not slowest)
    failed = Clause("no_loss", "fail", 0, 7, namesake, "count", tested_by="72 h trial")
    result.clauses[0], result.verdict, result.caveats = failed, "fail", ["not vouched for"]
    result.trials = [TrialResult("dark for 72 h", 3, [failed], {})]
    page = view(report_of(passing_run, result=result))
    assert "not vouched for" in page["banners"][0]
    assert page["sections"]["The contract"]["rows"][0][4:] == ["72 h trial", namesake]
    assert page["sections"]["Trials"]["rows"][0][:3] == ["Dark for 72 h", "FAIL", "3"]
    told = page["sections"][f"The worst device: {slowest.device}"]["text"]
    assert "from the 72 h trial, which is not shown here" in told


def test_every_series_is_drawn_with_the_outage_where_it_was(view, report_of, passing_run):
    ran_s = RunFolder(passing_run).result().metrics.duration_s
    page = view(report_of(passing_run))
    charts = page["sections"]["Over time"]["charts"]
    assert len(charts) == 10
    for whole, recovery in zip(charts[::2], charts[1::2], strict=True):
        (outage,) = whole["bands"]
        assert outage["from"] == pytest.approx(600 / ran_s, abs=0.01)
        assert outage["to"] == pytest.approx(4200 / ran_s, abs=0.01)
        assert recovery["bands"][0]["to"] < 0.1
        for chart in (whole, recovery):
            assert chart["lines"][0]["to"] - chart["lines"][0]["from"] > 0.95
            assert chart["lines"][0]["top"] > 0.4
    true, stored, *_limits = story(page)["charts"][0]["lines"]
    assert stored == pytest.approx(true, abs=0.01)


def test_what_was_not_decided_or_checked_does_not_look_like_a_pass(view, report_of, drill):
    page = view(report_of(drill({"faults": [], "sla.stale_alarms": "off"}, trials=False)))
    assert page["banners"][0].startswith("INCONCLUSIVE")
    assert "stale_alarms" in page["banners"][0]
    assert set(page["colours"]) == {"PASS", "INCONCLUSIVE", "NOT CHECKED"}
    assert len(set(page["colours"].values())) == 3
    assert "no recovery to show" in page["sections"]["The recovery"]["text"]


def test_lost_readings_are_a_hole_in_the_stored_temperature(view, report_of, drill):
    wipe = {"kind": "flash_wipe", "at": "50m", "lasts": "1m", "devices": ["dev-000003"]}
    page = view(report_of(drill({"faults.1": wipe})))
    assert page["banners"][0].startswith("FAIL")
    assert page["sections"]["Findings"]["rows"][0][0] == "dev-000003"
    chart = page["sections"]["The worst device: dev-000003"]["charts"][0]
    hole = chart["bands"][chart["legend"].index("not stored as taken")]
    middle = (hole["from"] + hole["to"]) / 2
    assert hole["to"] - hole["from"] > 0.3
    # Only the true line and the two limits cross it.
    assert sum(line["from"] < middle < line["to"] for line in chart["lines"]) == 3


def test_readings_stamped_in_another_year_are_counted(view, report_of, drill):
    cut = {"kind": "power_cut", "at": "20m", "lasts": "1m", "devices": 1, "rtc": "reset"}
    run = drill({"faults.1": cut, "backend.timestamps": "device"})
    mistimed = RunFolder(run).result().metrics.readings_mistimed
    caption = story(view(report_of(run)))["charts"][0]["caption"]
    assert caption.startswith(f"{mistimed // 3:,} readings stored with a time outside")


def test_the_backlog_has_all_arrived_when_history_is_whole(view, report_of, passing_run):
    _, history, backlog = view(report_of(passing_run))["sections"]["The recovery"]["charts"]
    assert backlog["title"] == "The backlog arrives"
    assert backlog["lines"][0] == pytest.approx(history["lines"][0], abs=0.01)
    assert backlog["lines"][0]["top"] == pytest.approx(1, abs=0.01)


def test_devices_that_never_recover_keep_the_curve_down(view, report_of, drill):
    run = drill({"backend.tempo": 0, "sla.history_within": "10m"})
    spread = view(report_of(run))["sections"]["The recovery"]
    assert spread["rows"][1][-2:] == ["not seen", "5 of 5"]
    assert spread["charts"][1]["lines"][0]["top"] == pytest.approx(0, abs=0.01)


def test_a_channel_is_drawn_in_its_own_unit_with_a_hole_where_it_failed(view, drill, hostile):
    channels = [{"name": "air"}, {"name": hostile, "unit": "%RH", "step": 0.5, "high": 90}]
    failure = {"kind": "probe_failure", "at": "20m", "lasts": "30m", "probe": 1}
    page = view(drill({"fleet.channels": channels, "faults.1": failure}))
    listed = f"air (°C, allowed 2 to 8); {hostile} (%RH, allowed up to 90)"
    assert listed in page["sections"]["What was tested"]["text"]
    chart = story(page)["charts"][0]
    assert chart["title"] == f"Channel {hostile}, in %RH: true against stored"
    assert "not stored as taken" not in chart["legend"]
    hole = chart["bands"][chart["legend"].index("probe failed")]
    middle = (hole["from"] + hole["to"]) / 2
    (limit,) = [line for line in chart["lines"] if line["from"] < middle < line["to"]]
    low, high = (float(chart["y_ticks"][end]) for end in (0, -1))
    assert low + limit["top"] * (high - low) == pytest.approx(90, abs=1)


def test_a_probe_that_never_worked_still_gives_a_page(view, drill):
    failure = {"kind": "probe_failure", "at": "0s", "lasts": "2h"}
    chart = story(view(drill({"fleet.probes": 1, "faults.1": failure})))["charts"][0]
    assert "probe failed" in chart["legend"]


def test_names_stay_text(view, report_of, drill, hostile):
    page = view(report_of(drill({"groups": [{"name": hostile}, {"name": "vans"}]}, hostile)))
    assert page["title"] == hostile
    assert [row[0].splitlines()[0] for row in page["sections"]["Groups"]["rows"]] == [
        hostile,
        "vans",
    ]


def test_the_page_holds_all_that_reproduces_the_run(view, report_of, drill, fleetdrill, tmp_path):
    run = drill({"seed": 77, "groups": [{"name": "vans", "link": "lte-m", "probes": 1}]})
    command, settings = view(report_of(run))["sections"]["Reproduce this drill"]["listings"]
    (tmp_path / "scenario.toml").write_text(settings)
    again = json.loads(fleetdrill(*shlex.split(command)[1:], "--json").stdout)
    assert again["metrics"] == json.loads((run / "result.json").read_text())["metrics"]


def test_it_prints_on_a_few_pages(browser, report_of, passing_run):
    url = (report_of(passing_run) / REPORT).as_uri()

    def printed(chromium):
        with chromium.new_page() as page:
            page.goto(url)
            return page.pdf(format="A4")

    assert 2 <= browser(printed).count(b"/Type /Page\n") <= 6


def test_its_size_does_not_follow_the_fleets(report_of, passing_run):
    details = RunFolder(passing_run).details()
    like = details.devices[0]
    details.devices += [
        replace(like, device=f"more-{n}", live_visible_s=n / 5000, history_complete_s=n / 400)
        for n in range(100_000)
    ]
    assert (report_of(passing_run, details) / REPORT).stat().st_size < 300_000
