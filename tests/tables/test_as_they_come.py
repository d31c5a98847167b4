"""The shapes that loggers and platforms export, each in a small file of our own."""

import gzip
import hashlib
import io
import json
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import openpyxl
import pytest

from fleetdrill.errors import BadInput
from fleetdrill.tables import files
from fleetdrill.tables.options import Needs, TableOptions
from fleetdrill.tables.reader import DataFile
from fleetdrill.tables.readings import read_export

RECORDS = Needs(("value",), ("time", "device", "channel", "unit"), counts_doubles=False)
SLA = Needs(("device", "time", "received"), ("channel", "value", "sequence"))
START = datetime(2026, 4, 5, 23, tzinfo=UTC)
TIMES = [START + timedelta(minutes=20 * n) for n in range(6)]
VALUES = [4.5, 5, 5.5, 6, 5.25, 4]
CLEAN = [(time.timestamp(), value) for time, value in zip(TIMES, VALUES, strict=True)]


def lines(template, minutes=0):
    return "".join(
        template.format(t=time + timedelta(minutes=minutes), v=value, n=n) + "\n"
        for n, (time, value) in enumerate(zip(TIMES, VALUES, strict=True))
    )


@pytest.fixture
def read(tmp_path):
    def export(text, needs=RECORDS, **options):
        (tmp_path / "a").write_text(text)
        return read_export(tmp_path / "a", needs, TableOptions(**options))

    return export


def temperatures(export):
    return {
        str(m.probe): sorted(zip(export.measured_s[m.rows], m.values[m.rows], strict=True))
        for m in export.members
        if m.unit in (None, "C")
    }


def uplink(time, value):
    heard = [
        {"gateway": {"id": name}, "timestamp": 2_400_000_000, "about": {"temp": 40}}
        for name in "ab"
    ]
    message = {"payload": {"temperature": value}, "heard_by": heard, "radio": {"timestamp": 2e9}}
    ids = {"device_id": "a", "dev_eui": "70B3"}
    return {"ids": ids, "received_at": time.isoformat(), "message": message}


POINTS = [{"ts": seconds * 1000, "value": str(value)} for seconds, value in CLEAN]
ONE_SERIES = {
    "year first": "Time,Temp\n" + lines("{t:%y/%m/%d %H:%M},{v}"),
    "month first": "Time,Temp\n" + lines("{t:%m/%d/%Y %H:%M},{v}"),
    "day first": "Time,Temp\n" + lines("{t:%d.%m.%y %H:%M},{v}"),
    "time, then date": "Time,Temp\n" + lines("{t:%I:%M:%S %p %d-%b-%Y},{v}"),
    "the year last": "Time,Temp\n" + lines("{t:%a %b %d %H:%M:%S UTC %Y},{v}"),
    "a browser's dates": "Time,Temp\n" + lines("{t:%a %b %d %Y %X} GMT+0100 (CET),{v}", 60),
    "a zone in the title": "Timezone: UTC-03:30\nTime,Temp\n" + lines("{t:%F %T},{v}", -210),
    "a place in the title": "All times in Asia/Tokyo\nTime,Temp\n" + lines("{t:%F %T},{v}", 540),
    "a zone whose sign is reversed": "Zone (tz): Etc/GMT-2\nTime,Temp\n"
    + lines("{t:%F %T},{v}", 120),
    "a column of places": "Time,Time zone,Temp\n" + lines("{t:%F %T},Asia/Tokyo,{v}", 540),
    "a column of offsets": "Time,utc_offset,Temp\n" + lines("{t:%F %T},-0330,{v}", -210),
    "a place beside times in UTC": "Time,tz,Temp\n" + lines("{t},Asia/Tokyo,{v}"),
    "a place beside a name in UTC": "time_utc,tz,Temp\n" + lines("{t:%F %T},Asia/Tokyo,{v}"),
    "a column for each part": "Year,Month,Day,Hour,Minute,Second,Temp\n"
    + lines("{t.year},{t.month},{t.day},{t.hour},{t.minute},0,{v}"),
    "parts with a point": "Year,Month,Day,Hour,Minute,Temp\n"
    + lines("{t.year}.0,{t.month}.0,{t.day}.0,{t.hour}.0,{t.minute}.0,{v}"),
    "parts in another order": "Temp,Hour,Min,Day,Month,Year\n" + lines("{v},{t:%H,%M,%d,%b,%Y}"),
    "a date in parts": "Year,Month,Day,Time,Temp\n" + lines("{t:%Y,%m,%d,%H:%M},{v}") + "End\n",
    "parts beside a whole time": "Year,Month,Day,Hour,Timestamp,Temp\n"
    + lines("{t:%Y,%m,%d,%H},{t},{v}"),
    "other units below": "Time,ch1,ch2,ch3\n,klx,°C,Bq\n" + lines("{t},900,{v},7"),
    "the time of a maximum": "TIME,T_Max,T_TMx\nTS,Deg C,Deg C\n,Max,TMx\n" + lines("{t},{v},{t}"),
    "such a time as a number": "TIME,T_Max,T_TMx\nTS,C,C\n,Max,TMx\n" + lines("{t},{v},46117.9{n}"),
    "a clock not yet set": "Time,Temp\n9 s since boot,20\n00/00/0000 00:00,21\n" + lines("{t},{v}"),
    "states": "entity_id,state,last_changed\n"
    + lines("sensor.air,{v},{t}")
    + lines("sensor.air,unavailable,{t}", 1)
    + lines("sensor.air_battery,9{n},{t}")
    + lines("weather.home,sunny,{t}"),
    "fields": "#datatype,x\n,table,_time,_value,_field,_measurement\n"
    + lines(",0,{t},5{n},hum,cold")
    + lines(",1,{t},{v},temp,cold"),
    "quantities and events": "Time,What,Data,Unit\n"
    + lines("{t},Temperature,{v},°C\n{t},Supply,3.3,V")
    + f"{START},Upload,a.bin,\n",
    "units in cells alone": "Time,Value,Shown value\n" + lines("{t},{v},{v} °C"),
    "a column that holds units": "time,_value,_measurement\n" + lines("{t},{v},°C\n{t},50,%"),
    "sensors named for their quantity": "time,sensor,value\n"
    + lines("{t},a,{v}\n{t},a humidity,50"),
    "a probe in the door": "time,probe,value\n" + lines("{t},door,{v}"),
    "a quantity typed twice": "time,key,value\n"
    + lines("{t},temp,{v}").replace("temp", "TEMP.", 1),
    "one-letter keys": json.dumps([{"n": "temp", "t": t, "v": v} for t, v in CLEAN]),
    "a bare NaN": json.dumps([*POINTS, {"ts": START.timestamp(), "value": float("nan")}]),
    "a list on each line": "\n".join(json.dumps(POINTS[n : n + 3]) for n in (0, 3)),
    "a status": "Time,Temp,Status\n" + lines("{t},{v},ok").replace("5.5,ok", "5.5,high"),
    "nested lines": "\n".join(map(json.dumps, map(uplink, TIMES, VALUES))),
    "a list for each key": json.dumps({"temperature": POINTS, "humidity": POINTS}, indent=1),
    "lists in lists": json.dumps({"page": 1, "devices": [{"id": "a", "data": POINTS}]}),
    "names, then rows": json.dumps({"series": [{"columns": ["time", "temp"], "values": CLEAN}]}),
}


@pytest.mark.parametrize("text", ONE_SERIES.values(), ids=ONE_SERIES)
def test_reads_one_series_of_temperatures(read, text):
    assert list(temperatures(read(text)).values()) == [CLEAN]


def test_dates_that_are_steady_in_several_orders_are_asked_about(read):
    text = "Time,Temp\n" + lines("{t:%y.%m.%d %H:%M},{v}", -600)
    with pytest.raises(BadInput, match="--date-order dmy or --date-order ymd"):
        read(text)
    assert read(text, date_order="ymd").measured_s[0] == START.timestamp() - 36000


def test_the_timezone_option_overrules_a_title(read):
    export = read("Time zone,+05:00\nTime,Temp\n" + lines("{t:%F %T},{v}"), timezone="UTC")
    assert temperatures(export) == {"Temp": CLEAN}


IN_TWO_ZONES = (
    "device,time,timezone,temp\n"
    + lines("a,{t:%F %T},Europe/Berlin,{v}", 120)
    + lines("b,{t:%F %T},America/New_York,{v}", -240)
)


def test_each_row_is_read_in_its_own_zone(read):
    export = read(IN_TWO_ZONES)
    assert (temperatures(export), export.zone) == ({"a": CLEAN, "b": CLEAN}, UTC)
    assert "--column zone=none" in export.input.notes[0]


def test_a_column_of_zones_that_the_timezone_option_contradicts_is_asked_about(read):
    with pytest.raises(BadInput, match="--timezone and 'timezone' give different zones"):
        read(IN_TWO_ZONES, timezone="Europe/Berlin")
    chosen = read(IN_TWO_ZONES, timezone="Europe/Berlin", columns={"zone": ["timezone"]})
    ignored = read(IN_TWO_ZONES, timezone="Europe/Berlin", columns={"zone": ["none"]})
    assert temperatures(chosen)["b"] == CLEAN
    assert temperatures(ignored)["b"] == [(time - 6 * 3600, value) for time, value in CLEAN]


@pytest.mark.parametrize("cell", ["CEST", "-300", "120", "(UTC+01:00) Berlin"])
def test_a_cell_that_could_mean_several_offsets_is_no_zone(read, cell):
    export = read("time,timezone,temp\n" + lines(f"{{t:%F %T}},{cell},{{v}}"))
    assert (export.zone, export.input.unused_columns) == (None, ["timezone"])
    with pytest.raises(BadInput, match=r"line 2: .* in 'timezone' is not a time zone"):
        read(IN_TWO_ZONES.replace("Europe/Berlin", cell))


def test_a_minute_does_not_stand_in_for_an_empty_hour(read):
    text = "Year,Month,Day,Hour,Minute,Temp\n" + lines("{t:%Y,%m,%d,%H,%M},{v}")
    with pytest.raises(BadInput, match=r"line 3: '2026 04 05 \? 20' .* is not a date"):
        read(text.replace("23,20", ",20"))


def test_a_lowest_value_is_not_taken_for_a_minute(read):
    text = "Year,Month,Day,Hour,Min,Max,Temp\n2026,4,5,23,3,7,4.5\n2026,4,6,0,2,7,6\n"
    with pytest.raises(BadInput, match="not a date with a time"):
        read(text)
    hourly = read(text, columns={"time": ["Year", "Month", "Day", "Hour"]})
    assert temperatures(hourly) == {"Temp": CLEAN[::3]}


@pytest.mark.parametrize("minutes", [0, 0.1, 10])
def test_a_text_that_splits_rows_into_steady_series_is_used(read, minutes):
    text = "Site,Where,Time,Temp\n" + lines("x,top,{t},{v}") + lines("x,low,{t},-{v}", minutes)
    export = read(text)
    assert (list(temperatures(export)), export.input.unused_columns) == (["low", "top"], ["Site"])
    assert list(temperatures(read(text, columns={"channel": ["none"]}))) == ["Temp"]


def test_several_texts_can_tell_series_apart_together(read):
    places = ["a,top", "a,low", "b,top", "b,low"]
    rows = (lines(f"{place},{{t}},{{v}}", minutes) for minutes, place in enumerate(places))
    export = read("Site,Where,Time,Temp\n" + "".join(rows))
    assert list(temperatures(export)) == ["a/low", "a/top", "b/low", "b/top"]


@pytest.mark.parametrize("minutes", [0, 0.001, 0.5])
@pytest.mark.parametrize("value", ["{v}", "{v} °C", ""])
def test_a_label_on_second_copies_hides_no_doubles(read, minutes, value):
    rows = lines(f"a,live,{{t}},{{t}},{value}") + lines(f"a,old,{{t}},{{t}},{value}", minutes)
    export = read(f"device,via,time,received,{value and 'temp'}\n{rows}", SLA)
    assert [each.rows.size for each in export.members] == [12]


def test_the_filler_between_probes_in_columns_is_no_failure(read):
    export = read("Time,Temp 1,Temp 2\n" + lines("{t},{v},NaN") + lines("{t},NaN,{v}", 1))
    assert [(m.rows.size, m.failed_rows.size) for m in export.members] == [(6, 0), (6, 0)]


def test_labels_that_name_a_quantity_are_believed(read):
    export = read("Time,Kind,Value\n" + lines("{t},Humidity,5{n}"))
    assert [(str(each.probe), each.unit) for each in export.members] == [("Humidity", "")]


def test_a_device_whose_clock_was_never_set_does_not_vanish(read):
    export = read(f"device,time,received\nb,not set,{START}\n" + lines("a,{t},{t}"), SLA)
    assert [(str(each.probe), each.rows.size) for each in export.members] == [("a", 6), ("b", 0)]
    assert export.input.skipped[0].reason == "the clock was not set"


@pytest.mark.parametrize("name", ["message.payload.x", "payload.x", "x"])
def test_a_column_is_named_by_its_path(read, name):
    text = ONE_SERIES["nested lines"].replace("temperature", "x")
    assert temperatures(read(text, columns={"value": [name]})) == {"a": CLEAN}


def test_columns_of_one_name_are_chosen_by_their_place(read):
    text = "Time,Time,Temp\n" + lines("{t},{t},{v}")
    with pytest.raises(BadInput, match="--column time=#1"):
        read(text)
    assert temperatures(read(text, columns={"time": ["#1"]})) == {"Temp": CLEAN}


def test_a_file_without_a_header_is_read_by_the_places_of_its_columns(read):
    with pytest.raises(BadInput, match="--column time=#1 --column value=#2"):
        read(lines("{t},{v}"))
    export = read(lines("{t},{v}"), columns={"time": ["#1"], "value": ["#2"]})
    assert temperatures(export) == {"#2": CLEAN}


def numbered(number_of, arrival_of=lambda sample: sample):
    rows = [
        f"{device},{1_780_000_000 + 60 * n},{1_780_000_000 + 60 * arrival_of(n)},{number_of(d, n)}"
        for d, device in enumerate("ab")
        for n in range(40)
        if n not in (7, 8)
    ]
    return "device,time,received,seq\n" + "\n".join(rows)


def live_first(sample):
    return sample + 10 if 10 <= sample < 20 else sample - 10 * (20 <= sample < 30)


@pytest.mark.parametrize(
    ("text", "is_used"),
    [
        (numbered(lambda d, n: n), True),
        (numbered(lambda d, n: (n + 250) % 256), True),
        (numbered(lambda d, n: n, lambda n: 25 if 10 <= n < 20 else n), True),
        (numbered(lambda d, n: 2 * n), True),
        (numbered(lambda d, n: 60 * n), False),
        (numbered(lambda d, n: 2 * n + d), False),
        (numbered(lambda d, n: n // 5), False),
        (numbered(lambda d, n: 38 * d + n - 2 * (n > 8)), False),
        (numbered(lambda d, n: f"m-{n}"), False),
        (numbered(lambda d, n: live_first(n), lambda n: live_first(n) + 10), False),
    ],
    ids=[
        "samples",
        "wraps",
        "backlog",
        "halved",
        "seconds",
        "row ids",
        "messages",
        "rows",
        "text",
        "arrivals",
    ],
)
def test_seq_is_used_only_if_it_numbers_samples(read, text, is_used):
    export = read(text, SLA)
    assert (export.sequence is not None) == is_used
    assert ("seq" in export.input.unused_columns) != is_used


def test_a_clock_that_steps_back_leaves_seq_in_use(read):
    rows = (f"a,{1.78e9 + 60 * n - 200 * (n > 20)},{1.78e9 + 60 * n},{n}\n" for n in range(80))
    assert read("device,time,received,seq\n" + "".join(rows), SLA).sequence is not None


def test_a_sequence_that_the_user_names_is_used(read):
    export = read(numbered(lambda d, n: 60 * n), SLA, columns={"sequence": ["seq"]})
    assert export.sequence[:3].tolist() == [0, 60, 120]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_standard_input_packed_or_not(monkeypatch, pack):
    piped = pack(ONE_SERIES["day first"].encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped)))
    export = read_export(Path("-"), RECORDS, TableOptions())
    assert temperatures(export) == {"Temp": CLEAN}
    assert (export.input.name, export.input.sha256) == (
        "standard input",
        hashlib.sha256(piped).hexdigest(),
    )


def test_a_gzip_file_that_is_cut_short_or_too_large_is_refused(tmp_path, monkeypatch):
    packed, path = gzip.compress(ONE_SERIES["day first"].encode()), tmp_path / "a.csv.gz"
    path.write_bytes(packed[:-12])
    with pytest.raises(BadInput, match="damaged gzip"):
        read_export(path, RECORDS, TableOptions())
    path.write_bytes(packed)
    monkeypatch.setattr(files, "MOST_COPIED_BYTES", 10)
    with pytest.raises(BadInput, match="give it as a plain file"):
        read_export(path, RECORDS, TableOptions())


@pytest.mark.parametrize("name", ["file_row_number", "FILE_ROW_NUMBER"])
def test_a_parquet_column_does_not_hide_the_rows_own_numbers(tmp_path, name):
    rows = f"SELECT t AS time, v AS temp, -7 AS {name} FROM (VALUES {str(CLEAN)[1:-1]}) r(t, v)"
    duckdb.sql(rows).write_parquet(str(tmp_path / "a"))
    assert temperatures(read_export(tmp_path / "a", RECORDS, TableOptions())) == {"temp": CLEAN}


@pytest.mark.parametrize("number_format", ["[h]:mm:ss", "[mm]:ss"])
def test_an_endless_duration_in_a_spreadsheet_is_ignored(tmp_path, number_format):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Time", "Temp", "Uptime"])
    for row, (time, value) in enumerate(zip(TIMES, VALUES, strict=True), 2):
        workbook.active.append([time.replace(tzinfo=None), value, 1e15])
        workbook.active.cell(row, 3).number_format = number_format
    workbook.save(tmp_path / "a.xlsx")
    export = read_export(tmp_path / "a.xlsx", RECORDS, TableOptions())
    assert temperatures(export) == {"Temp": CLEAN}


def test_a_quote_left_open_in_the_last_line_is_refused(read):
    with pytest.raises(BadInput, match="line 8: a quoted cell"):
        read("Time,Temp\n" + lines("{t},{v}") + f'{START},"4')


ALARMS = Needs(("device", "raised"), ("channel", "time"))


@pytest.mark.parametrize("names", ["time,paged_at", "x,timestamp", "measured_at,created_at"])
def test_finds_when_an_alarm_was_raised(tmp_path, names):
    (tmp_path / "a").write_text(f"device,{names}\na,{TIMES[0]},{TIMES[1]}")
    raised_s, _ = DataFile(tmp_path / "a", ALARMS, TableOptions()).times("raised")
    assert raised_s.tolist() == [TIMES[1].timestamp()]


@pytest.mark.parametrize("text", ["", "\n", "[]\n", '{"data": []}', "device,raised_at\n"])
def test_no_rows_is_an_error_of_its_own(read, text):
    with pytest.raises(files.NoRows):
        read(text, ALARMS)
