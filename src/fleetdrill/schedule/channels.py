"""Sending through apprise. Its log can quote a URL's secrets, so none of it is passed on."""

import logging
import re
from pathlib import Path

from apprise import Apprise, NotifyBase, NotifyFormat

from fleetdrill.errors import BadInput
from fleetdrill.schedule.messages import Message

logging.getLogger("apprise").propagate = False


def service_at(url: str) -> NotifyBase:
    try:
        service = Apprise.instantiate(url)
    except ValueError:
        service = None
    if service is None:
        raise BadInput(
            "apprise cannot use this URL; a webhook is jsons://HOST/PATH, "
            "and e-mail is mailtos://USER:PASSWORD@HOST?to=ADDRESS"
        )
    return service


def send(url: str, message: Message, with_report: bool) -> str | None:
    """Why the message did not go, or None if it did."""
    report = message.get("report") if with_report else None
    said: list[str] = []
    sent = Apprise(service_at(url)).notify(
        title=message["title"],
        body=message["body"],
        notify_type=message["tone"],
        body_format=NotifyFormat.TEXT,
        attach=report if report and Path(report).is_file() else None,
        log_callback=lambda entry, _service: said.append(str(entry.message)),
    )
    if sent:
        return None
    status = re.search(r"error=(\d{3})\b", " ".join(said))
    return f"the service answered {status[1]}" if status else "no connection, or it was refused"
