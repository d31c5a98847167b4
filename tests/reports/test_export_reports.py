import csv
import hashlib
from datetime import UTC, datetime, timedelta

import msgspec

from fleetdrill.exports.records.result import RecordsResult
from fleetdrill.reports.records_report import write_records_report


def at(minutes):
    return (datetime(2026, 6, 24, tzinfo=UTC) + timedelta(minutes=minutes)).isoformat()


def write_csv(path, *rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def fingerprint(path):
    return [f"SHA-256 {hashlib.sha256(path.read_bytes()).hexdigest()}"]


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
