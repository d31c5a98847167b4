"""A column of values: each series' unit, and which of its rows hold a reading."""

import re
from collections import defaultdict
from collections.abc import Mapping
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fleetdrill.errors import BadInput
from fleetdrill.tables import error_codes, quantities, temperatures
from fleetdrill.tables.arrays import Flags, Floats, Indexes
from fleetdrill.tables.columns import Form
from fleetdrill.tables.options import TableOptions
from fleetdrill.tables.quantities import UNNAMED_UNIT
from fleetdrill.tables.reader import DataFile
from fleetdrill.tables.series import Probe
from fleetdrill.tables.temperatures import ABSOLUTE_ZERO_CELSIUS, SCALES
from fleetdrill.wire.channels import CELSIUS

# A reading with a unit that is not known here, which must not be skipped as an event.
_ONE_NUMBER = re.compile(r"\W*\d[\d.,]*\D{0,10}")


class _Cell(IntEnum):
    NUMBER = 0
    EMPTY = 1
    ERROR = 2
    TEXT = 3


class Part(NamedTuple):
    """The rows of one probe that hold one quantity."""

    rows: Indexes
    unit: str | None
    failed_rows: Indexes
    empty_rows: Indexes


def no_rows() -> Indexes:
    return np.empty(0, np.int32)


def _kind_of(text: str, number: float) -> _Cell:
    if not np.isnan(number):
        return _Cell.NUMBER
    if temperatures.is_empty(text):
        return _Cell.EMPTY
    return _Cell.ERROR if error_codes.is_error_text(text) else _Cell.TEXT


def _unclear_commas(texts: list[str]) -> Flags | None:
    """The texts such as '1,234', unless others show that a comma is decimal."""
    commas = [re.match(r"[+-]?(\d+),(\d+)(?![\d,.])", text) for text in texts]
    is_unclear = [bool(m and re.fullmatch(r"[1-9]\d{0,2},\d{3}", f"{m[1]},{m[2]}")) for m in commas]
    return np.array(is_unclear) if 0 < sum(is_unclear) == sum(map(bool, commas)) else None


class ValueColumn:
    """`values` is final for the rows that `parts` has seen. An error code keeps its number."""

    def __init__(
        self,
        table: DataFile,
        index: int,
        measured_s: Floats | None,
        rows_of: Mapping[Probe, Indexes],
        needs_numbers: bool,
        options: TableOptions,
    ) -> None:
        self._table, self._index, self._name = table, index, table.layout.header[index]
        self._measured_s, self._needs_numbers = measured_s, needs_numbers
        self._given_scale = temperatures.parse_unit(options.unit or "")
        self._title_scale = temperatures.unit_in_titles(table.layout.titles)
        self._header_unit = table.layout.units[index]
        # Beside a channel called "temperature", the other channels are other quantities.
        self._channels_are_quantities = any(
            quantities.words(channel) in ("temperature", "temp")
            for channel in {probe.channel for probe in rows_of}
        )
        self._skipped: defaultdict[str, list[Indexes]] = defaultdict(list)
        self._notes: dict[str, None] = {}

        cells = table.cells(index)
        numbers, units = zip(*map(quantities.parse_figure, cells.texts), strict=True)
        self.values, self._codes = cells.plain, cells.codes
        self._kinds = np.array(list(map(_kind_of, cells.texts, numbers)), np.uint8)
        self._kinds[Form.NUMBER] = _Cell.NUMBER
        if len(table.layout.roles["value"]) > 1:
            # Where probes that sample at different times share rows, this fills the spaces.
            self._kinds[[text.lower() in ("nan", "undefined") for text in cells.texts]] = (
                _Cell.EMPTY
            )
        self._states = np.array(list(map(quantities.parse_state, cells.texts)))
        if len(cells.texts) > len(Form):
            is_text = cells.codes >= len(Form)
            self.values[is_text] = np.array(numbers)[cells.codes[is_text]]
        is_odd = np.isnan(self.values) | error_codes.could_be_code(self.values)
        self._is_odd = is_odd if is_odd.any() else None
        self._rows_of, self._texts = rows_of, cells.texts
        self._is_unclear = _unclear_commas(cells.texts) if needs_numbers else None
        self._units: list[str | None] = [None]
        self._unit_codes = self._stated_units(units)

    def parts(self, probe: Probe, rows: Indexes) -> list[Part]:
        """One probe's rows by quantity, temperatures first. Events make no part."""
        by_unit = self._by_unit(probe, rows)
        found = [part for unit, own in by_unit.items() if (part := self._part(probe, unit, own))]
        scales = [part for part in found if part.unit == CELSIUS]
        if len(scales) > 1:
            sound, failed, empty = (
                np.sort(np.concatenate(each))
                for each in zip(
                    *((p.rows, p.failed_rows, p.empty_rows) for p in scales), strict=True
                )
            )
            scales = [Part(sound, CELSIUS, failed, empty)]
        return scales + [part for part in found if part.unit != CELSIUS]

    def report(self) -> None:
        for reason, rows in self._skipped.items():
            self._table.note_skipped(np.concatenate(rows), f"{reason} in {self._name!r}")
        self._table.input.notes.extend(self._notes)

    @cached_property
    def _numeric_channels(self) -> set[str]:
        is_number = (self._kinds == _Cell.NUMBER)[self._codes]
        return {probe.channel for probe, rows in self._rows_of.items() if is_number[rows].any()}

    def _stated_units(self, in_cells: tuple[str | None, ...]) -> Indexes | None:
        """For each row, the place in `_units` of what its cell or the column of units states."""
        sources = [(self._codes, in_cells)] if any(in_cells) else []
        if self._table.has("unit"):
            codes, texts = self._table.labels("unit", may_be_empty=True)
            sources.append((codes, tuple(map(quantities.stated_unit, texts))))
        place: dict[str | None, int] = {None: 0}
        stated = None
        for codes, units in sources:
            places = [place.setdefault(unit, len(place)) for unit in units]
            own = np.array(places, np.min_scalar_type(len(place)))[codes]
            stated = own if stated is None else np.where(stated, stated, own)
        self._units = list(place)
        return stated

    def _by_unit(self, probe: Probe, rows: Indexes) -> dict[str | None, Indexes]:
        if self._unit_codes is None:
            return {self._implied_unit(probe, rows, []): rows}
        codes = self._unit_codes[rows]
        used = np.flatnonzero(np.bincount(codes))
        stated = [unit for code in used if (unit := self._units[code])]
        if used[0] == 0:
            has_bare_numbers = not np.isnan(self.values[rows[codes == 0]]).all()
            is_implied = has_bare_numbers or not stated
            bare = self._implied_unit(probe, rows, stated) if is_implied else stated[0]
            if bare not in stated:
                return {bare: rows[codes == 0]} | {
                    self._units[code]: rows[codes == code] for code in used[1:]
                }
            codes, used = np.where(codes, codes, self._units.index(bare)), used[1:]
        return {self._units[code]: rows[codes == code] for code in used}

    def _implied_unit(self, probe: Probe, rows: Indexes, stated: list[str]) -> str | None:
        """The unit of cells that state none, from the names of their column and their probe."""
        if self._header_unit:
            return self._header_unit
        labels = self._telling_labels(probe, rows)
        for label in labels:
            if len(label) > 1 and (unit := quantities.unit_in_name(label)):
                return unit
        names = [self._name, *labels]
        is_temperature = any(map(quantities.names_temperature, names))
        if quantities.is_other_quantity(self._name) or (
            not quantities.names_temperature(self._name)
            and any(map(quantities.is_other_quantity, names))
        ):
            return stated[0] if len(stated) == 1 else UNNAMED_UNIT
        if self._given_scale:
            return self._given_scale
        if {"°F", "K"} & set(stated):
            raise BadInput(
                f"only some cells of {self._name!r} have a unit; give the rest with --unit"
            )
        if "°C" in stated:
            return "°C"
        if self._channels_are_quantities and not is_temperature:
            return UNNAMED_UNIT
        if self._title_scale not in (None, "°C"):
            self._notes[f"{self._name!r} is read as {self._title_scale}, as the title says"] = None
        elif is_temperature and not self._title_scale:
            self._notes[f"{self._name!r} names no unit and is read as °C; see --unit"] = None
        return self._title_scale or ("°C" if is_temperature else None)

    def _telling_labels(self, probe: Probe, rows: Indexes) -> list[str]:
        """The names of a probe that may say what it measures."""
        labels = [probe.channel]
        if quantities.words(probe.channel).endswith("door"):
            values = self.values[rows]
            labels = [] if ((values != 0) & (values != 1) & (abs(values) < 99)).any() else labels
        # A device may be called "meter" or "fridge_f"; an entity, "sensor.fridge_humidity".
        device = probe.device
        is_entity = re.fullmatch(r"[a-z_]+\.\w+", device)
        if is_entity or (quantities.is_quantity(device) and not quantities.could_be_place(device)):
            labels.append(device.removesuffix("_f").removesuffix("_c"))
        return labels

    def _part(self, probe: Probe, unit: str | None, rows: Indexes) -> Part | None:
        failed, empty = no_rows(), no_rows()
        if self._is_odd is not None and self._is_odd[rows].any():
            kinds = self._kinds[self._codes[rows]]
            if not self._settle_texts(probe, unit, rows, kinds):
                self._skipped["an event, with no number"].append(rows)
                return None
            numbered = np.flatnonzero((kinds == _Cell.NUMBER) & ~np.isnan(self.values[rows]))
            is_code, unit = self._find_codes(unit, rows[numbered])
            kinds[numbered[is_code]] = _Cell.ERROR
            rows, failed, empty = (
                rows[kinds == kind] for kind in (_Cell.NUMBER, _Cell.ERROR, _Cell.EMPTY)
            )
            self._skipped["no value"].append(empty)
            self._skipped["an error code"].append(failed)
        is_other_quantity = unit is not None and unit not in SCALES
        if is_other_quantity and self._is_unclear is not None:
            self._refuse_unclear(rows[self._is_unclear[self._codes[rows]]])
        if unit in SCALES[1:]:
            self.values[rows] = temperatures.to_celsius(self.values[rows], unit)
        return Part(rows, CELSIUS if unit in SCALES else unit, failed, empty)

    def _refuse_unclear(self, rows: Indexes) -> None:
        if rows.size:
            reason = "could have a decimal comma or a comma for thousands; save it with neither"
            raise self._table.refuse("value", rows[0], reason, self._index)

    def _settle_texts(self, probe: Probe, unit: str | None, rows: Indexes, kinds: Indexes) -> bool:
        """Make each text a reading or an error, in `kinds`. False if the rows are events."""
        has_numbers = (kinds == _Cell.NUMBER).any()
        if unit not in SCALES and (unit is not None or not has_numbers):
            states = self._states[self._codes[rows]]
            is_state = ~np.isnan(states)
            self.values[rows[is_state]], kinds[is_state] = states[is_state], _Cell.NUMBER
            has_numbers |= is_state.any()
        is_text = kinds == _Cell.TEXT
        if not is_text.any():
            return True
        should_be_numbers = has_numbers or unit in SCALES
        if not self._needs_numbers:
            is_broken = should_be_numbers or probe.channel in self._numeric_channels
            kinds[is_text] = _Cell.ERROR if is_broken else _Cell.NUMBER
            return True
        first = self._texts[self._codes[rows[is_text.argmax()]]]
        if self._numeric_channels and not (should_be_numbers or _ONE_NUMBER.fullmatch(first)):
            return False
        kind = "temperature" if unit in SCALES else "number"
        raise self._table.refuse("value", rows[is_text.argmax()], f"is not a {kind}", self._index)

    def _find_codes(self, unit: str | None, rows: Indexes) -> tuple[Flags, str | None]:
        """Which of these numbers are error codes; and the unit, of which they may tell more."""
        values = self.values[rows]
        is_code = np.zeros(rows.size, bool)
        if not error_codes.could_be_code(values).any():
            return is_code, unit
        if unit is None or unit in SCALES:
            is_code = temperatures.to_celsius(values, unit or "°C") <= ABSOLUTE_ZERO_CELSIUS
        is_temperature = unit in SCALES
        if unit is None and error_codes.look_like_readings(values[is_code]):
            is_code[:], unit = False, UNNAMED_UNIT
        elif unit is None:
            is_temperature = error_codes.look_like_temperatures(values[~is_code])
        rest = np.flatnonzero(~is_code)
        if self._measured_s is not None:
            rest = rest[np.argsort(self._measured_s[rows[rest]], kind="stable")]
        is_code[rest] = error_codes.find_codes(values[rest], is_temperature)
        return is_code, unit
