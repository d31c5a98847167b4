"""Units are as the file states them, and an error code is not a reading."""

import pytest

from fleetdrill.errors import BadInput
from fleetdrill.tables.options import Needs, TableOptions
from fleetdrill.tables.readings import read_export
from fleetdrill.tables.trace import read_trace

NEEDS = Needs(("time", "value"), ("device", "channel", "unit"))
VALUE_OPTIONAL = Needs(("time",), ("device", "channel", "value", "unit"))


@pytest.fixture
def timed(tmp_path):
    def save(header, rows):
        lines = [f"{1_780_000_000 + 60 * n},{row}\n" for n, row in enumerate(rows)]
        (tmp_path / "a.csv").write_text(f"time,{header}\n{''.join(lines)}")
        return tmp_path / "a.csv"

    return save


def series(path, needs=NEEDS, **options):
    members = read_export(path, needs, TableOptions(**options)).members
    return {str(m.probe): (m.unit, m.values[m.rows].tolist()) for m in members}


@pytest.mark.parametrize("needs", [NEEDS, VALUE_OPTIONAL])
@pytest.mark.parametrize("name", ["value", "Temp (°F)"])
def test_error_codes_and_empty_cells_are_told_apart(timed, needs, name):
    codes = [-999, -9999, 9999, 32767, -32768, -127, 3276.7, "ERR", "NaN", "E01", "Probe fault"]
    export = read_export(timed(name, [41, *codes, "", "n/a", 41]), needs, TableOptions())
    [member] = export.members
    assert member.rows.tolist() == [0, 14]
    assert member.failed_rows.tolist() == list(range(1, 12))
    assert member.empty_rows.tolist() == [12, 13]
    assert [(each.rows, each.first) for each in export.input.skipped] == [
        (2, "line 14"),
        (11, "line 3"),
    ]


@pytest.mark.parametrize(
    ("name", "values", "kept"),
    [
        ("Meter (kWh)", [9998, 9999, 10000], [9998, 9999, 10000]),
        ("value", [9997, 9998, 9999, 9999], [9997, 9998, 9999, 9999]),
        ("Meter (kWh)", [500, 9999, 501], [500, 501]),
        ("Power (W)", [-300, -500, -400], [-300, -500, -400]),
        ("value", [-300, -500, -400], [-300, -500, -400]),
        ("rssi", [-90, -127, -91], [-90, -127, -91]),
        ("temp", [-126, -127, -129], [-126, -127, -129]),
        ("Supply (V)", [5, 9.9e37, 5], [5, 5]),
        ("temp", [5, -300, 5], [5, 5]),
        ("temp", [-999, -999], []),
    ],
)
def test_a_number_that_the_series_could_have_reached_is_a_reading(timed, name, values, kept):
    assert series(timed(name, values))[name][1] == kept


def test_each_quantity_keeps_its_unit(timed):
    rows = ["air,41,F", "air,5,°C", "damp,55,%RH", "door,open,", "door,closed,", "x,7,", "x,3 V,"]
    assert series(timed("channel,value,unit", rows)) == {
        "air": ("C", [5, 5]),
        "damp": ("%RH", [55]),
        "door": ("", [1, 0]),
        "x": (None, [7]),
        "x (V)": ("V", [3]),
    }


def test_a_series_of_text_is_never_taken_for_numbers(timed):
    path = timed("device,channel,value", ["a,air,4", "b,air,kaputt", "a,mode,eco"])
    members = read_export(path, VALUE_OPTIONAL, TableOptions()).members
    assert [(str(m.probe), m.rows.size, m.failed_rows.size) for m in members] == [
        ("a/air", 1, 0),
        ("a/mode", 1, 0),
        ("b/air", 0, 1),
    ]
    with pytest.raises(BadInput, match="'19 Ré' in 'value' is not a number"):
        series(timed("device,value", ["a,4", "b,19 Ré"]))


def test_negative_numbers_as_accounts_write_them(timed):
    assert series(timed("temp", ["(19.5)", "18-"])) == {"temp": ("C", [-19.5, -18])}


def test_commas_in_large_values(timed):
    assert series(timed("Meter (kWh)", ['"1,234.5"', '"1.234,5"', "1 235"]))["Meter (kWh)"][1] == [
        1234.5,
        1234.5,
        1235,
    ]
    assert series(timed("Supply (V)", ['"3,300"', '"3,25"']))["Supply (V)"][1] == [3.3, 3.25]
    with pytest.raises(BadInput, match=r"line 3: '1,234'.*decimal comma or a comma for thousands"):
        series(timed("Meter (kWh)", ["999", '"1,234"']))


def test_the_unit_option_overrules_no_stated_unit(timed):
    path = timed("Ch 1 (lx),Ch 2,Ch 3 (°C)", ["900,41,5"])
    assert series(path, unit="f") == {"Ch 2": ("C", [5]), "Ch 3 (°C)": ("C", [5])}
    assert series(path, unit="f", columns={"value": ["Ch 1"]}) == {"Ch 1 (lx)": ("lx", [900])}


def test_a_caller_can_name_the_columns_of_its_channels(timed):
    needs = Needs(("time", "value"), channels=("air", "door"))
    assert series(timed("air,door,rssi", ["5,1,-90"]), needs) == {
        "air": (None, [5]),
        "door": ("", [1]),
    }


def test_a_trace_is_the_first_series_in_its_unit(timed):
    path = timed("Battery (V),Humidity (%RH),Temp", ["3.1,55,4", "3,56,5"])
    assert read_trace(path).values.tolist() == [4, 5]
    assert read_trace(path, unit="%").values.tolist() == [55, 56]
    with pytest.raises(BadInput, match="no values in 'kWh'"):
        read_trace(path, unit="kWh")
