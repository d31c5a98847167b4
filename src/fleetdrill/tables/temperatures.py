"""The scales of temperature, as loggers write them."""

import re
import unicodedata

import numpy as np

from fleetdrill.tables.arrays import Floats

ABSOLUTE_ZERO_CELSIUS = -273.15
SCALES = ("°C", "°F", "K")
_SCALE_OF = dict(zip("cfk", SCALES, strict=True))
_UNIT = r"(?:°|\*|deg(?:rees?)?\.?)? ?(c|f|k)(?:elsius|el|entigrade|ahrenheit|elvin)?"
_UNIT_IN_NAME = re.compile(
    r"(?:°|\*|(?<![a-z])deg(?:rees?)?)[ _]?([cfk])(?![a-z])|[(\[] ?[\Wo]?([cfk]) ?[)\]]"
    r"|(c)elsius|(f)ahrenheit|(k)elvin|(?:temp|temperature|value|^t)\d?[ _,-]*([cfk])$"
    r"|_([cf])$"
)
_EMPTY = re.compile(r"[-–—.*? ]*|#?n/?a|null|none|\\n")


def plain_signs(text: str) -> str:
    degrees = text.translate({ord("º"): "°", ord("˚"): "°", ord("−"): "-"})
    return unicodedata.normalize("NFKC", degrees).strip()


def _tidy(text: str) -> str:
    return plain_signs(text).lower()


def is_empty(text: str) -> bool:
    return _EMPTY.fullmatch(_tidy(text)) is not None


def parse_unit(text: str) -> str | None:
    """One of `SCALES`, if the whole text is a unit of temperature."""
    match = re.fullmatch(_UNIT, _tidy(text).strip("()[]").replace("_", " "))
    return _SCALE_OF[match[1]] if match else None


def unit_in_name(column_name: str) -> str | None:
    match = _UNIT_IN_NAME.search(_tidy(column_name))
    return _SCALE_OF[match[match.lastindex or 0]] if match else parse_unit(column_name)


def without_unit(column_name: str) -> str:
    return re.sub(r"[\W_]+", "", _UNIT_IN_NAME.sub("", _tidy(column_name)))


def unit_in_titles(lines: list[str]) -> str | None:
    """The unit of the lines above a table: 'Temp unit: F', or limits given in one unit only."""
    text = _tidy("\n".join(lines))
    stated = re.findall(rf"\b(?:units?|scale)[ \t:=]+{_UNIT}\b", text)
    units = set(stated or re.findall(r"° ?([cf])\b", text))
    return _SCALE_OF[units.pop()] if len(units) == 1 else None


def to_celsius(values: Floats, unit: str) -> Floats:
    # Rounded so that 46.4 °F is exactly 8 °C, which is in range.
    if unit == "°C":
        return values
    return np.round((values - 32) / 1.8 if unit == "°F" else values + ABSOLUTE_ZERO_CELSIUS, 9)
