"""The jobs file."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from datetime import tzinfo
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fleetdrill.backend.events import EventKind
from fleetdrill.backend.urls import lasting_url
from fleetdrill.errors import BadInput
from fleetdrill.schedule.conditions import FIELDS, check_conditions
from fleetdrill.schedule.steps import COMMANDS, Span, Step, Text
from fleetdrill.schedule.timing import check_cron, last_cron_s, next_cron_s
from fleetdrill.settings import Count, Table, read_toml, suggestion, validated
from fleetdrill.tables.zones import parse_zone

TOP_PRIORITY = 1000
ALARM_TRIGGER = "temperature alarm"


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}", name):
        raise ValueError("a name has up to 48 letters, digits, - and _")
    return name


def _url_from_environment(given: object) -> str:
    if not isinstance(given, str):
        raise ValueError("should be one URL, in quotes")
    try:
        return re.sub(r"\$\{(\w+)\}", lambda found: os.environ[found[1]], given).strip()
    except KeyError as name:
        raise ValueError(f"the environment variable {name} is not set") from None


Name = Annotated[str, AfterValidator(_checked_name)]
SecretUrl = Annotated[str, BeforeValidator(_url_from_environment)]
Limit = Annotated[Count, Field(ge=1, le=1024)]


class Job(Table):
    cron: str | None = None
    timezone: str | None = None
    every: Annotated[Span, Field(ge=1)] | None = None
    priority: Annotated[int, Field(ge=-TOP_PRIORITY, le=TOP_PRIORITY, strict=True)] = 0
    at_once: Limit = 1
    retries: Annotated[Count, Field(le=100)] = 0
    retry_after: Span = 60.0
    job_alerts: list[str] | None = None
    data_alerts: list[str] | None = None
    steps: Annotated[list[Step], Field(min_length=1)]

    @model_validator(mode="after")
    def _has_sound_timing(self) -> Self:
        try:
            zone = self.zone
        except BadInput:
            raise ValueError(f"{self.timezone!r} is not a time zone like Europe/Berlin") from None
        if self.cron is not None:
            if self.every:
                raise ValueError("give cron or every, not both")
            check_cron(self.cron, zone)
            if self.timezone is None:
                raise ValueError('cron needs a timezone, such as "UTC" or "Europe/Berlin"')
        return self

    @property
    def zone(self) -> tzinfo:
        return parse_zone("UTC" if self.timezone is None else self.timezone)

    @property
    def needs_device(self) -> bool:
        return any("device" in step.placeholders for step in self.steps)

    def next_due_s(self, after_s: float) -> float | None:
        if self.cron:
            return next_cron_s(self.cron, self.zone, after_s)
        return self.every and after_s + self.every

    def last_due_s(self, missed_s: float, now_s: float) -> float:
        """Of the times that have fallen due from `missed_s` on, the latest."""
        if self.every:
            return missed_s + (now_s - missed_s) // self.every * self.every
        assert self.cron
        return max(missed_s, last_cron_s(self.cron, self.zone, now_s))


class Trigger(Table):
    on: EventKind
    when: dict[str, Any] = Field(default_factory=dict)
    start: Text | None = None
    notify: Text | None = None
    to: Annotated[list[str], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _can_act(self) -> Self:
        if not self.start and not self.notify:
            raise ValueError('a trigger needs start = "JOB", notify = "TEXT", or both')
        if self.to and not self.notify:
            raise ValueError("to needs a notify beside it")
        check_conditions(self.on, self.when)
        return self


class Backend(Table):
    store: SecretUrl
    fleet: str | None = None
    temperature_alarms: list[str] | None = None
    notices: list[str] | None = None
    unreadable_for: Span = 60.0
    job_alerts: list[str] | None = None


class JobsFile(Table):
    workers: Limit = 1
    channels: dict[Name, SecretUrl] = Field(default_factory=dict)
    backend: Backend | None = None
    jobs: dict[Name, Job] = Field(default_factory=dict)
    triggers: dict[Name, Trigger] = Field(default_factory=dict)

    def audience(self, named: list[str] | None) -> list[str]:
        return list(self.channels if named is None else dict.fromkeys(named))

    def all_triggers(self) -> dict[str, Trigger]:
        """The temperature alarm is a trigger that nobody has to write."""
        to = self.audience(self.backend.temperature_alarms) if self.backend else []
        alarm = {ALARM_TRIGGER: Trigger(on="page", notify="Out of range", to=to)} if to else {}
        return alarm | self.triggers

    def job(self, name: str) -> Job:
        _require(name, "job", list(self.jobs))
        return self.jobs[name]


CheckCommand = Callable[[Step], None]


def load_jobs(path: Path, check_command: CheckCommand) -> JobsFile:
    written = read_toml(path)
    try:
        file = validated(JobsFile, written, str(path))
        with _under(str(path)), chdir(path.parent):
            _check_whole(file, check_command)
    except BadInput as error:
        message = str(error)
        # A message may quote a value that was put under the wrong key.
        for url in sorted(_urls_in(written), key=len, reverse=True):
            message = message.replace(url, "<URL>").replace(repr(url)[1:-1], "<URL>")
        raise BadInput(message) from None
    return file


def file_for_channels(
    urls: list[str], store_url: str, fleet: str, only_faults: bool = False
) -> JobsFile:
    """What `--notify` stands for. The URLs are taken as they are, with no ${NAME} in them."""
    audience: list[str] | None = [] if only_faults else None
    backend = Backend.model_construct(
        store=store_url, fleet=fleet, temperature_alarms=audience, notices=audience
    )
    channels = {f"notify-{number}": url for number, url in enumerate(urls, 1)}
    return JobsFile.model_construct(channels=channels, backend=backend)


def _urls_in(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _urls_in(inner)
    elif isinstance(value, str) and re.search(r"://|:.*@", value):
        yield value
        yield from (word for word in value.split() if "://" in word)


@contextmanager
def _under(key: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{key}: {error}") from None


def _require(name: str, what: str, known: list[str]) -> None:
    if name not in known:
        hint = suggestion(name, known) if known else "the file has none"
        raise BadInput(f"there is no {what} {name!r}; {hint}")


def _check_audience(file: JobsFile, named: list[str] | None, must_be_heard: bool = False) -> None:
    for name in named or ():
        _require(name, "channel", list(file.channels))
    if must_be_heard and not file.channels:
        raise BadInput("a message needs somewhere to go; add a [channels] table")


def _check_whole(file: JobsFile, check_command: CheckCommand) -> None:
    if not (file.jobs or file.triggers or (file.backend and file.channels)):
        raise BadInput("there is nothing to do; add [jobs.NAME], or [backend] and [channels]")
    for name, url in file.channels.items():
        from fleetdrill.schedule.channels import service_at  # slow to import

        with _under(f"channels.{name}"):
            service_at(url)
    if file.backend:
        with _under("backend"):
            lasting_url(file.backend.store)
            _check_audience(file, file.backend.temperature_alarms)
            _check_audience(file, file.backend.notices)
            _check_audience(file, file.backend.job_alerts)
    for name, job in file.jobs.items():
        with _under(f"jobs.{name}"):
            _check_job(file, job, check_command)
    for name, trigger in file.triggers.items():
        with _under(f"triggers.{name}"):
            _check_trigger(file, trigger)


def _check_job(file: JobsFile, job: Job, check_command: CheckCommand) -> None:
    _check_audience(file, job.job_alerts)
    _check_audience(file, job.data_alerts)
    if job.needs_device and (job.cron or job.every):
        raise BadInput("{device} comes from an event, so this job cannot have a timetable")
    for index, step in enumerate(job.steps):
        with _under(f"steps.{index}"):
            if step.kind in COMMANDS:
                check_command(step)
            _check_audience(file, step.to, must_be_heard=bool(step.notify))


def _check_trigger(file: JobsFile, trigger: Trigger) -> None:
    if not file.backend:
        raise BadInput("events come from a store; name it in a [backend] table")
    _check_audience(file, trigger.to, must_be_heard=bool(trigger.notify))
    needs_device = trigger.start and file.job(trigger.start).needs_device
    if needs_device and "device" not in FIELDS[trigger.on]:
        raise BadInput(f"{trigger.start} uses {{device}}, and a {trigger.on} has none")
