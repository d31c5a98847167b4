"""One step of a job: a fleetdrill command, a wait for a file, or a message."""

import re
import shlex
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from fleetdrill.settings import Duration, Table, suggestion

COMMANDS = ("run", "tune", "sla", "audit", "reconcile", "records")
KINDS = (*COMMANDS, "wait", "notify")
PLACEHOLDERS = ["date", "device", "folder"]
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_PASSWORD_IN_URL = re.compile(r"://[^/]*:.*@|://.*[?&]\w*password=")


Arguments = Annotated[
    list[str], BeforeValidator(lambda given: shlex.split(given) if type(given) is str else given)
]
Text = Annotated[str, Field(min_length=1)]
# Ten years keeps every sum of times inside what a clock and the database can hold.
Span = Annotated[Duration, Field(le=3650 * 86400)]


class Step(Table):
    run: Arguments | None = None
    tune: Arguments | None = None
    sla: Arguments | None = None
    audit: Arguments | None = None
    reconcile: Arguments | None = None
    records: Arguments | None = None
    wait: Text | None = None
    notify: Text | None = None
    on_failure: Literal["stop", "continue"] = "stop"
    deadline: Annotated[Span, Field(gt=0)] | None = None
    settle: Span = 5.0
    accept_old: StrictBool = False
    to: Annotated[list[str], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in KINDS) != 1:
            raise ValueError(f"a step needs exactly one of {', '.join(KINDS)}")
        belongs_to = {
            "deadline": (*COMMANDS, "wait"),
            "settle": ("wait",),
            "accept_old": ("wait",),
            "to": ("notify",),
        }
        for key, kinds in belongs_to.items():
            if key in self.model_fields_set and self.kind not in kinds:
                raise ValueError(f"{key} means nothing in a {self.kind} step")
        if self.wait and self.deadline is None:
            raise ValueError('a wait needs a deadline, as in deadline = "2d"')
        if any("\0" in word for word in self.words):
            raise ValueError("a step cannot hold a NUL character")
        if any(_PASSWORD_IN_URL.search(word) for word in self.words):
            raise ValueError(
                "steps are recorded, so their URLs cannot hold a password; "
                "set FLEETDRILL_STORE_PASSWORD or the like in the scheduler's environment"
            )
        for name in sorted(self.placeholders - set(PLACEHOLDERS)):
            raise ValueError(f"{{{name}}} is not a placeholder; {suggestion(name, PLACEHOLDERS)}")
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind) is not None)

    @property
    def words(self) -> list[str]:
        given: str | list[str] = getattr(self, self.kind)
        return [given] if isinstance(given, str) else given

    @property
    def placeholders(self) -> set[str]:
        return {name for word in self.words for name in _PLACEHOLDER.findall(word)}

    def filled(self, values: Mapping[str, str]) -> list[str]:
        """Words are split first, so a value can never add an argument."""
        return [_PLACEHOLDER.sub(lambda found: values[found[1]], word) for word in self.words]

    def __str__(self) -> str:
        return f"{self.kind} {' '.join(self.words)}"
