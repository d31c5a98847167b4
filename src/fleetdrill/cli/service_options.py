"""The options that the service's commands share. It imports nothing slow."""

import os
import re
from datetime import UTC, datetime
from math import inf, isfinite
from pathlib import Path
from typing import Annotated

import typer

from fleetdrill.errors import BadInput
from fleetdrill.extras import require_extra
from fleetdrill.units import parse_duration

LOCAL_BROKER = "mqtt://127.0.0.1:1883"
LOCAL_STORE = "sqlite:///fleetdrill.sqlite"
SERVICE_FLEET = "fleetdrill"

BrokerUrl = Annotated[str, typer.Option(metavar="URL", envvar="FLEETDRILL_BROKER")]
StoreUrl = Annotated[str, typer.Option(metavar="URL", envvar="FLEETDRILL_STORE")]
FleetName = Annotated[
    str, typer.Option(metavar="NAME", help="The prefix of its topics, and its name in the store.")
]
Devices = Annotated[
    list[str] | None, typer.Argument(metavar="[DEVICE]...", help="[default: all of them]")
]
Since = Annotated[
    str | None, typer.Option("--from", metavar="TIME", help="ISO 8601; UTC unless it has a zone.")
]
Until = Annotated[str | None, typer.Option("--to", metavar="TIME", help="Not itself included.")]
SilentAfter = Annotated[
    str, typer.Option(metavar="DURATION", help="Dark after this long, and at least three samples.")
]
NotifyUrls = Annotated[
    list[str] | None,
    typer.Option(
        metavar="URL",
        envvar="FLEETDRILL_NOTIFY",
        help="Send messages here: jsons://HOST/PATH, mailtos://... or any apprise URL. Repeatable.",
    ),
]


def require_scheduler(needed_by: str) -> None:
    require_extra("schedule", needed_by)
    # With these DBOS would report to its maker's cloud, and it reads them as it is imported.
    for name in [name for name in os.environ if name.startswith("DBOS_")]:
        del os.environ[name]


def notify_urls(given: list[str] | None) -> list[str]:
    """Those given, or else those in the file that the environment names. Each is checked."""
    urls = given or []
    if not urls and (path := os.environ.get("FLEETDRILL_NOTIFY_FILE")):
        from fleetdrill.broker.credentials import read_secret

        urls = read_secret(Path(path), "FLEETDRILL_NOTIFY_FILE").split()
        if not urls:
            raise BadInput(f"{path} holds no URL, so alarms would reach nobody")
    if urls:
        require_scheduler("--notify")
        from fleetdrill.schedule.channels import service_at

        for url in urls:
            try:
                service_at(url)
            except BadInput as error:
                raise BadInput(f"--notify: {error}") from None
    return list(dict.fromkeys(urls))


def prefix_of(fleet: str) -> str:
    if not re.fullmatch(r"[\w.-]+(/[\w.-]+)*", fleet, re.ASCII):
        raise BadInput("--fleet takes letters, digits, . _ - and, between levels, /")
    return fleet


def seconds(option: str, text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise BadInput(f"{option}: {error}") from None


def rate(option: str, text: str) -> float:
    try:
        per_s = float(text)
    except ValueError:
        per_s = inf
    if not isfinite(per_s) or per_s < 0:
        raise BadInput(f"{option}: {text!r} is not a number of messages a second")
    return per_s


def period_s(since: str | None, until: str | None) -> tuple[float, float]:
    start_s = -inf if since is None else _utc_s("--from", since)
    end_s = inf if until is None else _utc_s("--to", until)
    if end_s <= start_s:
        raise BadInput("--to must be after --from")
    return start_s, end_s


def _utc_s(option: str, text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        raise BadInput(f"{option}: {text!r} is not a time such as 2026-09-24T08:00:00Z") from None
