import csv
import hashlib
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import msgspec

from fleetdrill.exports.audit.fleet import AuditResult
from fleetdrill.exports.records.result import RecordsResult
from fleetdrill.exports.sla.fleet import SlaResult
from fleetdrill.reports.export_reports import write_audit_report, write_sla_report
from fleetdrill.reports.records_report import write_records_report


def at(minutes):
    return (datetime(2026, 6, 24, tzinfo=UTC) + timedelta(minutes=minutes)).isoformat()


def write_csv(path, *rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def fingerprint(path):
    return [f"SHA-256 {hashlib.sha256(path.read_bytes()).hexdigest()}"]


def test_sla_names_the_customer_and_the_device_that_failed(fleetdrill, view, hostile, tmp_path):
    rows = [("good", at(n), at(121 if 60 <= n < 120 else n + 0.01)) for n in range(500)]
    rows += [(hostile, at(n), at(n + 0.01)) for n in range(60)]
    export = write_csv(tmp_path / "<b>&.csv", ("device", "measured_at", "received_at"), *rows)
    outages = write_csv(
        tmp_path / "outages.csv",
        ("device", "start", "end", "customer"),
        ("good", at(60), at(120), "dairy"),
        (hostile, at(60), at(120), hostile),
    )
    done = fleetdrill("sla", export, "--outages", outages, "--json")
    write_sla_report(msgspec.json.decode(done.stdout, type=SlaResult), tmp_path)
    page = view(tmp_path)
    sections = page["sections"]
    assert page["title"] == export.name
    assert page["banners"][0].startswith("FAIL")
    assert "inferred" in sections["The contract"]["text"]
    assert [row[:2] for row in sections["Customers"]["rows"]] == [
        [hostile, "FAIL"],
        ["dairy", "PASS"],
    ]
    assert {row[0] for row in sections["Devices that did not pass"]["rows"]} == {hostile}
    assert sections["The input"]["listings"] == fingerprint(export)
    assert sections["The list of outages"]["listings"] == fingerprint(outages)
    suites = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert [suite.get("failures") != "0" for suite in suites] == [True, True, False]


def test_audit_names_the_missing_reading(fleetdrill, view, passing_run, tmp_path):
    lines = fleetdrill("export", passing_run).stdout.splitlines()
    device, channel, *_ = lines.pop(500).split(",")
    (export := tmp_path / "export.csv").write_text("\n".join(lines))
    done = fleetdrill("audit", passing_run, export, "--json")
    write_audit_report(msgspec.json.decode(done.stdout, type=AuditResult), tmp_path)
    page = view(tmp_path)
    assert page["banners"][0].startswith("FAIL")
    assert [row[:2] for row in page["sections"]["Findings"]["rows"]] == [
        [f"{device}/{channel}", "missing"]
    ]
    assert page["sections"]["The input"]["listings"] == fingerprint(export)
    assert ElementTree.parse(tmp_path / "junit.xml").find(".//*[@name='no_loss']/failure").text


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
    assert page["sections"]["The input"]["listings"] == fingerprint(export)
