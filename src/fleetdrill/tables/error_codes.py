"""What loggers write in place of a reading when a probe has failed."""

import re

import numpy as np

from fleetdrill.tables.arrays import Flags, Floats

_ANY_QUANTITY = (
    *(-999, -999.9, -999.99, -9999, -9999.9, 9999, 9999.9, -99999, 99999, -999999, 999999),
    *(32767, -32767, -32768, 65535, 2**31 - 1, -(2**31), 2**32 - 1),
)
# The limits of 16 bits in tenths and hundredths, and an unplugged DS18B20 in °C and °F.
_TEMPERATURE = (
    *_ANY_QUANTITY,
    *(3276.7, 327.67, 6553.5, 655.35, 999, 999.9, 999.99, 888.8, 8888, 6999, 7999),
    *(-99, -99.9, -99.99, -127, -128, -196.6),
)
_OVERLOAD = 1e30  # instruments write 9.9e37, or the largest float
_LARGEST_TEMPERATURE_STEP = 10.0
_USUAL_TEMPERATURES_WITHIN = 200
_TEXT = re.compile(
    r"[+-]?(nan|inf(inity)?)|nc|o\.?l|ovf|[ef][ -]?\d{1,3}|#[a-z/0]+[!?]|unavailable|unknown"
    r"|undefined|offline|invalid|bad|missing|disconnected|unplugged|open( circuit)?|short(ed)?"
    r"|(over|under)( ?(range|flow|load))?|no (data|probe|sensor|signal|reading|value)|time ?out"
    r"|(.*[\W_])?(err(or)?|fault|fail(ed|ure)?)([\W_\d].*)?",
    re.IGNORECASE,
)


def is_error_text(text: str) -> bool:
    return _TEXT.fullmatch(text) is not None


def could_be_code(values: Floats) -> Flags:
    """A quick test that misses no code of any quantity."""
    return (values <= -99) | (values > 327)


def look_like_temperatures(values: Floats) -> bool:
    """For a series whose file does not say what it measures."""
    sound = values[~np.isin(values, _TEMPERATURE)]
    return not sound.size or bool(np.median(np.abs(sound)) < _USUAL_TEMPERATURES_WITHIN)


def look_like_readings(values: Floats) -> bool:
    """A logger has a code or two of its own, and no more."""
    return np.setdiff1d(values, _TEMPERATURE).size > 2


def find_codes(values: Floats, is_temperature: bool) -> Flags:
    """The codes among a series' values, which are in order of time.

    A number that the series could have reached from the readings beside it is a reading: a meter
    passes 9999 on its way to 10000, and a cryogenic store -127.
    """
    is_code = np.isin(values, _TEMPERATURE if is_temperature else _ANY_QUANTITY)
    is_code |= np.abs(values) >= _OVERLOAD
    suspects, sound = np.flatnonzero(is_code), np.flatnonzero(~is_code)
    if suspects.size and sound.size:
        reach = np.abs(np.diff(values[sound])).max(initial=1.0)
        reach = min(reach, _LARGEST_TEMPERATURE_STEP) if is_temperature else reach
        after = np.searchsorted(sound, suspects)
        beside = values[sound[np.clip([after - 1, after], 0, sound.size - 1)]]
        code = values[suspects]
        is_code[suspects] = (code < beside.min(0) - reach) | (code > beside.max(0) + reach)
    return is_code
