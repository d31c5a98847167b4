"""Files as people save them read the same as clean ones, or are refused with the cause."""

import json
from datetime import UTC, datetime, timedelta

import duckdb
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetdrill.errors import BadInput
from fleetdrill.tables import pages
from fleetdrill.tables.options import Needs, TableOptions
from fleetdrill.tables.readings import read_export
from fleetdrill.tables.trace import read_trace

NEEDS = Needs(("time", "value"), ("device", "channel", "unit"))
NOON = datetime(2026, 6, 24, 12, tzinfo=UTC).timestamp()
CLEAN = [(NOON, 4.5), (NOON + 300, -1.0)]


def read(path, **options):
    export = read_export(path, NEEDS, TableOptions(**options))
    series = {
        str(m.probe): list(
            zip(export.measured_s[m.rows].tolist(), m.values[m.rows].tolist(), strict=True)
        )
        for m in export.members
        if m.rows.size and m.unit in (None, "C")
    }
    return series, export.input


@pytest.fixture
def saved(tmp_path):
    def save(text, name="export.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


A, B = "2026-06-24 12:00:00", "2026-06-24 12:05:00"
SAME_AS_CLEAN = {
    "semicolons and decimal commas": f"Zeit;Temperatur [°C]\r\n{A};4,5\r\n{B};-1,0\r\n",
    "quoted decimal commas": f'\ufeffTIME, VALUE\r"{A}", "4,5"\r{B}, "−1"',
    "a number for a name": f"123,Time,Celsius,Serial Number\n1,{A},4.5,123\n2,{B},-1\n",
    "other channels": f"Time,Ch 1 (°C),Ch 2 Light (lux),DPT(℃)\n{A},4.5,900,1\n{B},-1,900,1\n",
    "spaces in names": f"ts\tTemp (F)\tSensor state\n{NOON}\t40.1\ta b c\n{NOON + 300}\t30.2\tok",
    "pipes": f"time|temp\n{A}|4.5\n\n{B}|-1\n|\n",
    "a title, a summary and a trailer": (
        f'Report "A\nStart time,{A}\nFirst time,Temperature\n{A},9\n\n'
        f"No.,Time,Temperature°C,Humidity%RH\n1,{A},4.5,50\n2,{B},-1,50\n\nTotal,,3.5\nSigned\n"
    ),
    "date and time apart": "Date,Time,°C\n6/24/2026,12:00:00 PM,4.5\n6/24/26,12:05 pm,-1",
    "a row of units": f"Time\tProbe 1\n\t°F\n{A}\t40.1\n{B}\t30.2\n",
    "group names": f"Details,,Values\nNo,Time,Temp\n1,{A},4.5\n2,{B},-1\n",
    "units in cells": f"time,temp\n{A},4.5 ℃\n{B},30.2°F\n",
    "a column of units": f"time,value,unit\n{A},40.1,F\n{A},55,%\n{B},-1,degC\n",
    "the unit in the title": f"Temp unit: F\nTime,T\n{A},40.1\n{B},30.2\n",
    "both units": f"Time,Temp (°F),Temp (°C),Dew Point(°C)\n{A},40.1,4.5,1\n{B},30.2,-1,1\n",
    "a unit in words": f"Timestamp (5 min),Temperature_Fahrenheit\n{A},40.1\n{B},30.2",
    "a zone in the header": '"Time, GMT-04:00",Temp\n24.06.2026 08:00,4.5\n24.06.2026 08:05,-1',
    "offsets": "time,value\n2026-06-24T17:30:00+0530,4.5\n2026-06-24 08:05 -04:00,-1",
    "month names": 'time,value\n24-Jun-26 12:00,4.5\n"June 24, 2026 12:05:00 PM",-1',
    "epoch seconds and milliseconds": f"ts,value\n{NOON:.0f},4.5\n{NOON + 300:.0f}000,-1",
    "spreadsheet serials": "time,value\n46197.5,4.5\n46197.50347222,-1",
    "events and an unplugged probe": f"time,temp,note\n{A},4.5\n{A}, ,door\n{A},-999\n{B},-1",
    "a cell of two lines": f'time,temp,note\n{A},4.5,"door\nopen"\n{B},-1,5" gap\n',
    "JSON lines": f'{{"ts":"{A}Z","temp":4.5}}\n\n{{"temp":"-1","ts":"{B}Z","x":[1]}}\n',
    "a JSON array": json.dumps([{"ts": t, "value": v} for t, v in CLEAN], indent=1),
}


@pytest.mark.parametrize("text", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_reads_the_same_as_a_clean_file(saved, text):
    series, _ = read(saved(text))
    assert list(series.values()) == [CLEAN]


REFUSED = {
    "time,temp\n01/02/2026 10:00,4\n01/02/2026 10:05,4": "'01/02/2026' could be day first",
    "time,temp\n13/02/2026 10:00,4\n02/14/2026 10:05,4": "--date-order",
    f"time,temp\n{A},4\n\n{B},about 4": "line 4: 'about 4' in 'temp' is not a temperature",
    f'time,temp,note\n{A},4,"a\nb"\nsoon,4\n{B},4': "line 4: 'soon' in 'time'",
    f"time,temp\n{A},4\n2026-02-30 12:00:00,4": "line 3: '2026-02-30 12:00:00'",
    f"time,temp\n{A},4\n2026-06-24 12:0": "line 3: '2026-06-24 12:0'",
    f"time,temp\n,4\n{A},4\n{B},4": "line 2: 'time' is empty",
    f"time,temp\n{A},4,5\n{B},4,5": "line 2 has more cells",
    f'time,temp,note\n{A},4,"open\n{B},4,\n': "line 2: a quoted cell",
    f"time,temp\n{A}Z,4\n{B},4": "line 3.*no zone.*--timezone",
    f"time,temp\n{A},40 F\n{B},41": "--unit",
    "date,temp\n2026-06-24,4\n2026-06-25,4": "line 2.*not a date with a time",
    f"time,fridge\n{A},4\n{B},4": "no temperature column; line 1 has 'time', 'fridge'.*--column",
    f"time,Time,temp\n{A},{B},4\n{B},{B},4": "could each be the time",
    f"device,time,temp\na,{A},4\n,{B},4": "line 3: 'device' is empty",
    f'{{"ts":"{A}","temp":4}}\n{{"ts":': "line 2 is not one JSON object",
    f"device,time,temp\na,{A},4\nb,,": "line 3: 'time' is empty",
    "time,temp\n": "no rows",
    "": "is empty",
    "PK\x03\x04": "cannot read",
    "PAR1": "cannot read",
}


@pytest.mark.parametrize(("text", "message"), REFUSED.items(), ids=range(len(REFUSED)))
def test_refuses_with_the_cause(saved, text, message):
    with pytest.raises(BadInput, match=message):
        read(saved(text))


def test_every_line_is_a_row_or_is_reported(saved):
    text = f"Title\ntime,temp\n{A},4\n\n# door\ntime,temp\n{B},n/a\n{B},5\nEnd\n"
    _, source = read(saved(text))
    assert source.rows == 3
    assert [(skipped.first, skipped.rows) for skipped in source.skipped] == [
        (f"line {line}", 1) for line in (1, 4, 5, 6, 9, 7)
    ]


def test_options_settle_what_the_file_does_not(saved):
    path = saved("when,Kühlung\n07/06/2026 14:00,41\n07/06/2026 14:05,32", encoding="cp1252")
    with pytest.raises(BadInput, match="--encoding"):
        read(path)
    columns = {"time": ["When"], "value": ["Kühlung"]}
    options = {"date_order": "dmy", "timezone": "europe/berlin", "unit": "f", "columns": columns}
    noon = NOON - 17 * 86400
    assert read(path, encoding="cp1252", **options)[0] == {"Kühlung": [(noon, 5), (noon + 300, 0)]}


def test_the_header_can_state_the_order_of_dates(saved):
    series, _ = read(saved("Date (MM/DD/YYYY),Time,Temp\n06/07/2026,12:00,4\n06/07/2026,13:00,4"))
    assert series["Temp"][0] == (NOON - 17 * 86400, 4)


def test_ids_that_look_the_same_are_one_device(saved):
    series, _ = read(saved(f"device,time,value\nCafe\u0301\xa01,{A},4.5\n Café 1,{B},-1"))
    assert series == {"Café 1": CLEAN}


def test_probes_in_columns_are_series(saved):
    series, source = read(saved(f"Time,Probe 1,Probe 2,Battery\n{A},4.5,7,3\n{B},-1,,3"))
    assert series == {"Probe 1": CLEAN, "Probe 2": [(NOON, 7)]}
    assert source.unused_columns == ["Battery"]


@pytest.mark.parametrize("direction", [1, -1], ids=["oldest first", "newest first"])
def test_the_order_of_rows_tells_a_repeated_hour_apart(saved, direction):
    clock = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"][::direction]
    path = saved("time,temp\n" + "".join(f"2026-10-25 {time},4\n" for time in clock))
    assert read_trace(path, TableOptions("Europe/Berlin")).seconds.tolist() == [
        1800 * step for step in range(6)
    ]
    with pytest.raises(BadInput, match=r"repeat or skip an hour.*--timezone"):
        read_trace(path)


@pytest.mark.parametrize(("day", "cause"), [("10-25", "came twice"), ("03-29", "never came")])
def test_a_time_that_the_zone_cannot_place_is_refused(saved, day, cause):
    path = saved(f"time,temp\n2026-{day} 01:30,4\n2026-{day} 02:30,4")
    with pytest.raises(BadInput, match=f"line 3.*{cause}"):
        read(path, timezone="Europe/Berlin")


def test_workbook_with_date_cells_and_a_notes_sheet(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    midnight = datetime(2026, 6, 24)
    data = workbook.create_sheet("Data")
    for row in ([], ["", "Device", "Time", "°C"], ["", 7, midnight, 4.5]):
        data.append(row)
    data.append(["", "007", midnight + timedelta(hours=12), -1])
    workbook.save(tmp_path / "a.XLSX")
    assert read(tmp_path / "a.XLSX")[0] == {"7": [(NOON - 43200, 4.5)], "007": [(NOON, -1)]}

    data.append(["", 7, midnight, 4.5])
    workbook.copy_worksheet(data)
    workbook.save(tmp_path / "b.xlsx")
    with pytest.raises(BadInput, match="--sheet"):
        read(tmp_path / "b.xlsx")
    assert len(read(tmp_path / "b.xlsx", sheet="data")[0]["7"]) == 2


def test_parquet_names_and_ids_stay_text(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_ROWS", 1)
    folder = tmp_path / "device=x"
    folder.mkdir()
    for name, device in (("a[1]*'.parquet", "007"), ("a1'.parquet", "decoy")):
        duckdb.sql(
            f"""SELECT '{device}' AS device, to_timestamp(t) AS time, v::FLOAT AS "temp"");--"
            FROM (VALUES {CLEAN[0]}, {CLEAN[1]}) readings(t, v)"""
        ).write_parquet(str(folder / name))
    assert read(folder / "a[1]*'.parquet")[0] == {"007": CLEAN}


@settings(max_examples=10)
@given(
    st.lists(st.sampled_from(["", ",x", ',"a\nb,c"', "\n"]), min_size=2, max_size=5),
    st.integers(1, 90),
)
def test_page_breaks_change_nothing(tmp_path_factory, endings, page_characters):
    path = tmp_path_factory.mktemp("pages") / "a.csv"
    rows = [f"d{n % 2},{NOON + n:.0f},{n}{ending}\n" for n, ending in enumerate(endings)]
    path.write_text("device,time,value,note\n" + "".join(rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pages, "PAGE_CHARACTERS", page_characters)
        series, _ = read(path)
    assert series == {f"d{d}": [(NOON + n, n) for n in range(d, len(rows), 2)] for d in (0, 1)}


def test_a_trace_without_times(saved):
    trace = read_trace(
        saved("Reading# Mote Humidity Temperature\n1\t2\t48.1\t27.69\n2\t2\t48\t27.6\n")
    )
    assert (trace.seconds, trace.values.tolist()) == (None, [27.69, 27.6])


def test_a_trace_of_one_column_with_decimal_commas(saved):
    assert read_trace(saved("Temperatur\n4,5\n5,25\n")).values.tolist() == [4.5, 5.25]


def test_a_trace_counts_seconds_from_its_oldest_reading(saved):
    trace = read_trace(saved(f"when,temp\n{B},2\n{A},1\n"))
    assert (trace.seconds.tolist(), trace.values.tolist()) == ([0, 300], [1, 2])
