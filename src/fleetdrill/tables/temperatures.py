"""Temperatures as loggers write them: decimal commas, units, and marks for no value."""

import re
import unicodedata

import numpy as np

from fleetdrill.tables.columns import Floats

ABSOLUTE_ZERO_CELSIUS = -273.15
_UNIT = r"(?:°|\*|deg(?:rees?)?\.?)? ?(c|f|k)(?:elsius|el|entigrade|ahrenheit|elvin)?"
_TEMPERATURE = re.compile(rf"([+-]?) ?(\d+(?:[.,]\d*)?|[.,]\d+)(e[+-]?\d\d?)? ?(?:{_UNIT})?")
_UNIT_IN_NAME = re.compile(
    r"(?:°|\*|(?<![a-z])deg(?:rees?)?)[ _]?([cfk])(?![a-z])|[(\[] ?\W?([cfk]) ?[)\]]"
    r"|(c)elsius|(f)ahrenheit|(k)elvin|(?:temp|temperature|value|^t)\d?[ _,-]*([cfk])$"
    r"|_([cf])$"
)
_NO_VALUE = re.compile(r"[-–—.*? ]*|nan|#?n/?a|null|none|nc|err(or)?|#[a-z/0]+[!?]|\\n")


def _tidy(text: str) -> str:
    degrees = text.translate({ord("º"): "°", ord("˚"): "°", ord("−"): "-"})
    return unicodedata.normalize("NFKC", degrees).strip().lower()


def is_no_value(text: str) -> bool:
    return _NO_VALUE.fullmatch(_tidy(text)) is not None


def parse_unit(text: str) -> str | None:
    """'c', 'f' or 'k', if the whole text is a unit of temperature."""
    match = re.fullmatch(_UNIT, _tidy(text).strip("()[]"))
    return match[1] if match else None


def unit_in_name(column_name: str) -> str | None:
    match = _UNIT_IN_NAME.search(_tidy(column_name))
    return match[match.lastindex or 0] if match else parse_unit(column_name)


def without_unit(column_name: str) -> str:
    return re.sub(r"[\W_]+", "", _UNIT_IN_NAME.sub("", _tidy(column_name)))


def unit_in_titles(lines: list[str]) -> str | None:
    """The unit of the lines above a table: 'Temp unit: F', or limits given in one unit only."""
    text = _tidy("\n".join(lines))
    stated = re.findall(rf"\b(?:units?|scale)[ \t:=]+{_UNIT}\b", text)
    units = set(stated or re.findall(r"° ?([cf])\b", text))
    return units.pop() if len(units) == 1 else None


def parse_temperature(text: str) -> tuple[float, str | None]:
    """The number, or NaN, and its unit. No temperature needs thousands, so a comma is decimal."""
    match = _TEMPERATURE.fullmatch(_tidy(text))
    if match is None:
        return np.nan, None
    return float(match[1] + match[2].replace(",", ".") + (match[3] or "")), match[4]


def to_celsius(values: Floats, unit: str) -> Floats:
    # Rounded so that 46.4 °F is exactly 8 °C, which is in range.
    if unit == "c":
        return values
    return np.round((values - 32) / 1.8 if unit == "f" else values + ABSOLUTE_ZERO_CELSIUS, 9)
