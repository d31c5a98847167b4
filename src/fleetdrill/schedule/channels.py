"""Sending through apprise. Its log can quote a URL's secrets, so none of it is passed on."""

import logging
import re
import smtplib
from collections.abc import Collection
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, OverflowMode
from apprise.plugins.email import base as apprise_email
from apprise.plugins.email.smtp import AppriseSMTPController

from fleetdrill.errors import BadInput
from fleetdrill.schedule.messages import Message

logging.getLogger("apprise").propagate = False

_GONE = "410"


@dataclass
class Sending:
    """What became of one try."""

    failure: str | None = None
    # No further try can do better.
    has_ended: bool = False
    # The e-mail recipients who have the message, and the server's codes for those who lack it.
    reached: set[str] = field(default_factory=set)
    refused: dict[str, int] = field(default_factory=dict)


_sending: ContextVar[Sending] = ContextVar("sending")


class _SmtpByRecipient(AppriseSMTPController):
    """apprise says only whether every recipient took a mail, so a retry would copy it to all."""

    def sendmail(self, from_addr: str, to_addrs: list[str], message: str) -> bool:
        assert self._socket
        sending = _sending.get()
        owed = [to for to in to_addrs if to not in sending.reached and to not in sending.refused]
        try:
            refused = self._socket.sendmail(from_addr, owed, message) if owed else {}
        except smtplib.SMTPRecipientsRefused as error:
            # A server that hangs up has given the mail to nobody, and judged only some.
            refused = {to: error.recipients.get(to, (421, b"")) for to in owed}
        except smtplib.SMTPDataError as error:
            refused = dict.fromkeys(owed, (error.smtp_code, b""))
        sending.reached.update(set(owed) - set(refused))
        sending.refused.update({to: code for to, (code, _) in refused.items()})
        return True


apprise_email.AppriseSMTPController = _SmtpByRecipient  # type: ignore[attr-defined]


def service_at(url: str) -> NotifyBase:
    try:
        # A redirect would be followed with a GET, and a login page's 200 would count as sent.
        service = Apprise.instantiate(url, asset=AppriseAsset(http_redirects=False))
    except ValueError:
        service = None
    if service is None:
        raise BadInput(
            "apprise cannot use this URL; a webhook is jsons://HOST/PATH, "
            "and e-mail is mailtos://USER:PASSWORD@HOST?to=ADDRESS"
        )
    if service.overflow_mode == OverflowMode.UPSTREAM:
        # A chat service refuses a text that is over its limit, such as a long list of devices.
        service.overflow_mode = OverflowMode.TRUNCATE
    return service


def send(url: str, message: Message, with_report: bool, reached: Collection[str]) -> Sending:
    """E-mail recipients in `reached` get no second copy."""
    report = message.get("report") if with_report else None
    said: list[str] = []
    _sending.set(sending := Sending(reached=set(reached)))
    service = service_at(url)
    sent = Apprise(service, asset=service.asset).notify(
        title=message["title"],
        body=message["body"],
        notify_type=message["tone"],
        body_format=NotifyFormat.TEXT,
        attach=report if report and Path(report).is_file() else None,
        log_callback=lambda entry, _service: said.append(str(entry.message)),
    )
    if status := None if sent else re.search(r"error=(\d{3})\b", " ".join(said)):
        redirect = ", a redirect; give the final URL" * status[1].startswith("3")
        sending.failure = f"the service answered {status[1]}{redirect}"
        sending.has_ended = status[1] == _GONE
    elif not sent:
        sending.failure = "no connection, or it was refused"
    elif sending.refused:
        codes = ", ".join(f"{to} ({code})" for to, code in sorted(sending.refused.items()))
        sending.failure = f"the mail server refused {codes}"
        # Lower codes are for now, or ask for a login that the URL can be mended to give.
        sending.has_ended = all(code >= 550 for code in sending.refused.values())
    return sending
