"""What a name or a cell says of the quantity measured: a temperature, another one, or nothing."""

import math
import re
import unicodedata
from functools import lru_cache

from fleetdrill.tables import temperatures

# The unit of a quantity that is plainly no temperature, where the file gives none.
UNNAMED_UNIT = ""
_OTHER_UNIT = (
    r"% ?(?:rh|r\.?f\.?|vol)?|rh ?\(?%?\)?|percent|pct|pp[mb]|lx|lux|dbm?|dba|ph|rpm|psi[ag]?|ntu"
    r"|counts?|pulses|mmhg|inhg|mph|km/h|m/s[2²]?|[mkμu]?(?:v|w|wh|va|var|hz|ohms?|ω)|[mμu]a|m?ah"
    r"|volts?|amps?|watts?|[hkm]?pa|m?bar|[mck]m|kg|m3|ml|[mμu]s/cm|[mμuk]?[wgl]/[a-z]{1,3}[23]?"
)
_UNIT_IN_NAME = re.compile(
    rf"[(\[] ?({_OTHER_UNIT}|a|g|m|l) ?[)\]]|(?:, ?|[ _])({_OTHER_UNIT})$|(% ?(?:rh)?)", re.I
)
_OTHER_QUANTITY = re.compile(
    r"\b(humidity|humid|hum|rh|\w*feuchte?(igkeit)?|humedad|humidite|moisture|battery|batt?|vbatt?"
    r"|battv|voltage|volts?|vcc|current$|power|energy|meter|pressure|(luft)?druck|light|lux"
    r"|illuminance|luminosity|co2|t?voc|pm|rssi|snr|signal|linkquality|door|contact|motion"
    r"|occupancy|shock|acceleration|noise|level$|flow|speed|wind|rain|count|counter|uptime)\d*\b"
)
_TEMPERATURE = re.compile(r"\b(\w*temperat\w+|temp[cf]?|tmp)\d*\b")
_NUMBER = r"[+-]? ?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d\d?)?"
_GROUPED = r"[+-]?\d{1,3}(?P<mark>[,.' ])\d{3}(?:(?P=mark)\d{3})*(?:(?!(?P=mark))[.,]\d+)?"
_FIGURE = re.compile(
    rf"(?:(?P<plain>{_NUMBER})|(?P<grouped>{_GROUPED})) ?(?P<unit>[^\d.,' ].*)?", re.IGNORECASE
)
_NEGATIVE = re.compile(r"\((\d+[.,]\d+)\)|(\d[\d.,]*)-")  # as accounts write them
_STATES = {
    **dict.fromkeys(("true", "on", "open", "yes"), 1.0),
    **dict.fromkeys(("false", "off", "closed", "no"), 0.0),
}


@lru_cache(maxsize=4096)
def words(name: str) -> str:
    """'measuredAt', 'Measured At ' and 'MEASURED_AT' are all 'measured at'."""
    letters = unicodedata.normalize("NFKD", name)
    letters = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", letters).lower()))


def is_unit(text: str) -> bool:
    """Whether the whole text is a well-known unit."""
    bare = unicodedata.normalize("NFKC", text).strip(" ()[]")
    return bool(temperatures.parse_unit(text) or re.fullmatch(_OTHER_UNIT, bare, re.IGNORECASE))


def is_same_unit(stated: str | None, wanted: str) -> bool:
    """'%', '%RH' and '% rh' are one unit. 'mW' and 'MW' are two."""

    def spelling(unit: str) -> str:
        return re.sub(r"(?i)%?\(?rh\(?%?\)?", "%", unit.replace(" ", ""))

    return stated is not None and spelling(stated) == spelling(wanted)


def stated_unit(text: str) -> str | None:
    """A cell that holds a unit: one of `temperatures.SCALES`, or else its own text."""
    return temperatures.parse_unit(text) or (None if temperatures.is_empty(text) else text)


@lru_cache(maxsize=4096)
def unit_in_name(name: str) -> str | None:
    """The unit that a name such as 'Temp (°F)' or 'Light, lx' states."""
    if match := _UNIT_IN_NAME.search(unicodedata.normalize("NFKC", name)):
        # "Probe (A)" is a probe's letter, and "Current (A)" a unit.
        unit = match[match.lastindex or 0].strip()
        if not (len(unit) == 1 and unit.isalpha()) or unit in "VW" or is_other_quantity(name):
            return None if names_temperature(name) and unit in "VW" else unit
    scale = temperatures.unit_in_name(name)
    return None if is_other_quantity(name) and name[-2:-1] == "_" else scale


@lru_cache(maxsize=4096)
def names_temperature(name: str) -> bool:
    return _TEMPERATURE.search(words(name)) is not None


@lru_cache(maxsize=4096)
def is_other_quantity(name: str) -> bool:
    """The later word decides: 'battery temperature' is one, and 'temp sensor battery' is not."""
    spelled = words(name)
    other, temperature = (
        max((match.start() for match in pattern.finditer(spelled)), default=-1)
        for pattern in (_OTHER_QUANTITY, _TEMPERATURE)
    )
    return other > temperature


def names_quantity(name: str) -> bool:
    return names_temperature(name) or is_other_quantity(name) or unit_in_name(name) is not None


def is_quantity(label: str) -> bool:
    """Whether a label ends in a quantity: 'Air humidity (%)' does, and 'Low battery alarm' not."""
    last = words(re.sub(r"[(\[].*", "", label)).rpartition(" ")[2]
    return names_temperature(last) or is_other_quantity(last) or unit_in_name(label) is not None


def could_be_place(name: str) -> bool:
    """Whether a name that looks like another quantity may be where a probe hangs, or a device."""
    return re.search(r"\b(door|meter|light|level|counter)\d*$", words(name)) is not None


@lru_cache(maxsize=4096)
def parse_figure(text: str) -> tuple[float, str | None]:
    """The number in a cell, or NaN, and its unit. A lone comma is a decimal one."""
    text = temperatures.plain_signs(text)
    if negative := _NEGATIVE.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    match = _FIGURE.fullmatch(text)
    if match is None or (match["unit"] and not is_unit(match["unit"])):
        return math.nan, None
    digits = match["plain"] or match["grouped"].replace(match["mark"], "")
    return float(digits.replace(" ", "").replace(",", ".")), stated_unit(match["unit"] or "")


def parse_state(text: str) -> float:
    """A door or a switch as 1 or 0; NaN for any other text."""
    return _STATES.get(text.lower(), math.nan)
