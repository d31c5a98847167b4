import csv
import hashlib
import json
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import msgspec
import pytest

from fleetdrill.exports.records.result import RecordsResult
from fleetdrill.reports.records_report import write_records_report


def at(minutes):
    return (datetime(2026, 6, 24, tzinfo=UTC) + timedelta(minutes=minutes)).isoformat()


def write_csv(path, *rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def outage_of_three_customers(tmp_path, hostile):
    """The arguments of `sla`. The third customer's device never came back."""
    rows = [("milk-1", at(n), at(121 if 60 <= n < 120 else n + 0.01)) for n in range(500)]
    rows += [("cheese-1", at(n), at(151 if 60 <= n < 150 else n + 0.01)) for n in range(500)]
    rows += [(hostile, at(n), at(n + 0.01)) for n in range(60)]
    export = write_csv(tmp_path / "bakery.csv", ("device", "measured_at", "received_at"), *rows)
    outages = write_csv(
        tmp_path / "outages.csv",
        ("device", "start", "end", "customer"),
        ("milk-1", at(60), at(120), "dairy"),
        ("cheese-1", at(60), at(150), "../Dairy"),
        (hostile, at(60), at(120), f"bakery {hostile}"),
    )
    return "sla", export, "--outages", outages


def test_sla_names_the_customer_and_the_device_that_failed(
    fleetdrill, view, hostile, tmp_path, outage_of_three_customers
):
    _, export, _, outages = outage_of_three_customers
    fleetdrill(*outage_of_three_customers, "--out=all")
    page = view(tmp_path / "all")
    sections = page["sections"]
    assert page["banners"][0].startswith("FAIL")
    assert "inferred" in sections["What was tested"]["text"]
    assert [(row[0].splitlines()[0], row[1]) for row in sections["Customers"]["rows"]] == [
        ("../Dairy", "PASS"),
        (f"bakery {hostile}", "FAIL"),
        ("dairy", "PASS"),
    ]
    assert {row[0] for row in sections["Devices that did not pass"]["rows"]} == {hostile}
    assert [row[1] for row in sections["The inputs"]["rows"]] == [*map(sha256, (export, outages))]
    suites = ElementTree.parse(tmp_path / "all/junit.xml").getroot()
    assert [suite.get("failures") != "0" for suite in suites] == [True, False, True, False]


def test_a_customers_document_shows_nothing_of_the_others(
    fleetdrill, view, tmp_path, outage_of_three_customers
):
    fleetdrill(*outage_of_three_customers, "--out=all", "--title=June")
    rows = view(tmp_path / "all")["sections"]["Customers"]["rows"]
    files = dict(row[0].splitlines() for row in rows)
    written = (tmp_path / "all/customers").iterdir()
    assert sorted(tmp_path / "all" / file for file in files.values()) == sorted(written)
    page = view(tmp_path / "all", files["dairy"])
    assert (page["title"], page["banners"][0].split()[0]) == ("June", "PASS")
    assert page["byline"].startswith("Prepared for dairy · ")
    assert page["sections"]["Figures"]["figures"]["Readings stored"] == "500"
    assert [row[0] for row in page["sections"]["The devices"]["rows"]] == ["milk-1"]
    assert len(page["sections"]["The recovery"]["charts"]) == 3
    assert "01:00:00 and 2026-06-24 02:00:00 UTC" in page["sections"]["What was tested"]["text"]
    html = (tmp_path / "all" / files["dairy"]).read_text("utf-8")
    for of_others in ("bakery", "planted", "cheese", "Dairy", "1 h 30 min", "1,060", "3 real"):
        assert of_others not in html


def test_the_page_of_all_customers_is_addressed_to_none(
    fleetdrill, tmp_path, outage_of_three_customers
):
    done = fleetdrill(*outage_of_three_customers, "--customer=dairy", "--out=all")
    assert (done.returncode, "leave out --customer" in done.stderr) == (2, True)
    assert not (tmp_path / "all").exists()


def test_audit_names_the_missing_reading_and_stands_beside_its_run(
    fleetdrill, view, passing_run, tmp_path
):
    lines = fleetdrill("export", passing_run).stdout.splitlines()
    device, channel, _, value, *_ = lines.pop(500).split(",")
    (export := tmp_path / "export.csv").write_text("\n".join(lines))
    done = fleetdrill("audit", passing_run, export, "--out=audit")
    assert f"first on channel {channel}: {float(value):g} °C at " in done.stdout
    sections = view(tmp_path / "audit")["sections"]
    assert [row[:4] for row in sections["Findings"]["rows"]] == [[device, "missing", "1", channel]]
    assert sections["The inputs"]["rows"][0][1] == sha256(export)
    junit = ElementTree.parse(tmp_path / "audit/junit.xml")
    assert junit.find(".//*[@name='no_loss']/failure").text

    compared = json.loads(
        fleetdrill("compare", passing_run, "audit", "--json", "--out=both").stdout
    )
    assert [(side["kind"], side["verdict"]) for side in compared["runs"]] == [
        ("run", "pass"),
        ("audit", "fail"),
    ]
    charts = view(tmp_path / "both")["sections"]["The recovery"]["charts"]
    assert [chart["legend"][:2] for chart in charts] == [["A: depot", "B: export.csv"]] * 3


def test_records_show_the_excursion_and_the_gap(fleetdrill, view, hostile, tmp_path):
    minutes = range(0, 5 * 1440, 10)
    rows = [("a", at(n), 5) for n in minutes]
    rows += [
        (f"z{hostile}", at(n), 11.5 if 600 <= n < 630 else 4 + n % 30 / 10)
        for n in minutes
        if not 2800 < n < 4400
    ]
    export = write_csv(tmp_path / "fridges.csv", ("device", "time", "value"), *rows)
    done = fleetdrill("records", export, "--json")
    write_records_report(msgspec.json.decode(done.stdout, type=RecordsResult), tmp_path)
    page = view(tmp_path)
    assert page["banners"][0].startswith("1 of 2 series had a reading outside 2 to 8 °C")
    name = page["sections"]["Series"]["rows"][0][0]
    assert hostile in name
    series = page["sections"][name]
    first, _, empty, *_, excursion, gap = series["rows"]
    assert (first[3], first[6]) == ("11.50", "30 min")
    assert empty[1:7] == ["0", *"–" * 5]
    assert (excursion[0], gap[0]) == ("Excursion above, peak 11.5 °C", "Gap")
    assert [len(chart["dots"]) for chart in series["charts"]] == [8, 8]
    assert page["sections"]["The input"]["listings"] == [f"SHA-256 {sha256(export)}"]
