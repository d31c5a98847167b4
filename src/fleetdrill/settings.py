"""The building blocks of settings files: typed tables, TOML, and errors that name the key."""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    WrapSerializer,
    model_validator,
)

from fleetdrill.errors import BadInput
from fleetdrill.units import parse_bit_rate, parse_duration, parse_size, spell_duration

MAX_FILE_BYTES = 2**20

Duration = Annotated[float, BeforeValidator(parse_duration), PlainSerializer(spell_duration)]
Size = Annotated[int, BeforeValidator(parse_size), PlainSerializer(lambda size: f"{size}B")]
BitRate = Annotated[
    float,
    BeforeValidator(parse_bit_rate),
    PlainSerializer(lambda rate: f"{rate:f}bit/s"),
    Field(gt=0),
]
Count = Annotated[int, Field(ge=0, strict=True)]
Number = Annotated[float, Field(strict=True)]
Rate = Annotated[Number, Field(gt=0)]

_Value = TypeVar("_Value")
# A setting that may be "off", which is None in the program.
OrOff = Annotated[
    _Value | None,
    BeforeValidator(lambda value: None if str(value).lower() == "off" else value),
    WrapSerializer(lambda value, dump: "off" if value is None else dump(value)),
]


class Table(BaseModel):
    """A TOML table that refuses keys which it does not know."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                raise ValueError(f"unknown key {key!r}; {suggestion(key, known)}")
        return given


_Table = TypeVar("_Table", bound=Table)


def suggestion(given: str, known: list[str]) -> str:
    nearest = difflib.get_close_matches(given.lower(), known, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}"


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"{path} is larger than 1 MiB, the limit for a settings file")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}") from None


def validated(table: type[_Table], given: object, source: str) -> _Table:
    """The table, or a BadInput that names the first wrong key."""
    try:
        return table.model_validate(given)
    except ValidationError as errors:
        error = errors.errors()[0]
        if error["type"] == "value_error":
            reason = str(error["ctx"]["error"])
        elif error["type"] == "missing":
            reason = "is required"
        elif error["type"] == "model_type":
            reason = f"should be a table, not {error['input']!r}"
        else:
            reason = f"{error['msg'].removeprefix('Input ')}, not {error['input']!r}"
        key = ".".join(map(str, error["loc"]))
        raise BadInput(": ".join(filter(None, (source, key, reason)))) from None
