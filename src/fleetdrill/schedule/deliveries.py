"""Getting messages out. Each try is a workflow, so a failing message holds up no other."""

from collections.abc import Iterable, Mapping
from typing import NotRequired, TypedDict

from dbos import DBOS, DBOSClient, EnqueueOptions

from fleetdrill.schedule.messages import Message
from fleetdrill.schedule.run_requests import DELIVERY
from fleetdrill.schedule.state import logger

_AT_ONCE_PER_CHANNEL = 4
_POLLING_S = 0.5
_LONGEST_PAUSE_S = 300
# From this try on, a report that the service will not take does not cost the alert.
_TRIES_BEFORE_TEXT_ALONE = 3


class Letter(TypedDict):
    """One message for one channel. Only the channel's name is recorded, never its URL."""

    id: str
    channel: str
    message: Message
    urgent: bool
    reached: NotRequired[list[str]]  # the e-mail recipients who have it


class Receipt(TypedDict):
    delivered: bool
    detail: str
    has_ended: NotRequired[bool]  # it was refused for good
    reached: NotRequired[list[str]]


def _queue(channel: str) -> str:
    return f"channel/{channel}"


class Post:
    def __init__(self, urls: Mapping[str, str]) -> None:
        self._urls = urls
        self.last_receipts: dict[str, Receipt] = {}

        @DBOS.workflow(name=DELIVERY, max_recovery_attempts=None)
        def deliver(letter: Letter, tries: int) -> Receipt:
            receipt = DBOS.run_step({"name": "send"}, self._send, letter, tries)
            if not receipt["delivered"] and not receipt.get("has_ended"):
                self._enqueue({**letter, "reached": receipt.get("reached", [])}, tries + 1)
            DBOS.wake_queue(_queue(letter["channel"]))
            return receipt

    def register_queues(self, client: DBOSClient) -> None:
        for channel in self._urls:
            client.register_queue(
                _queue(channel),
                worker_concurrency=_AT_ONCE_PER_CHANNEL,
                polling_interval_sec=_POLLING_S,
            )

    def post(self, key: str, message: Message, to: Iterable[str], urgent: bool = False) -> None:
        """Posting the same key again sends nothing more."""
        for channel in to:
            letter = Letter(
                id=f"{key}/to/{channel}", channel=channel, message=message, urgent=urgent
            )
            self._enqueue(letter, 1)
            DBOS.wake_queue(_queue(channel))

    def _enqueue(self, letter: Letter, tries: int) -> None:
        options = EnqueueOptions(
            workflow_name=DELIVERY,
            workflow_id=f"{letter['id']}/{tries}",
            queue_name=_queue(letter["channel"]),
            priority=1 if letter["urgent"] else 2,
        )
        if tries > 1:
            options["delay_seconds"] = min(2 ** (tries - 2), _LONGEST_PAUSE_S)
        DBOS.enqueue_workflow_with_options(options, letter, tries)

    def _send(self, letter: Letter, tries: int) -> Receipt:
        try:
            receipt = self._try(letter, tries)
        except Exception as error:
            # Its text could quote the URL, and letting it through would end the retries.
            reached = letter.get("reached", [])
            receipt = Receipt(delivered=False, detail=type(error).__name__, reached=reached)
        if letter["channel"] in self._urls:
            self.last_receipts[letter["channel"]] = receipt
        fate = "given up" if receipt.get("has_ended") else "will retry"
        word = "sent" if receipt["delivered"] else f"NOT SENT, {fate},"
        title = letter["message"]["title"]
        logger.info("%s to %s: %s. %s", word, letter["channel"], title, receipt["detail"])
        return receipt

    def _try(self, letter: Letter, tries: int) -> Receipt:
        from fleetdrill.schedule.channels import send  # loaded only if a file has channels

        url, message = self._urls.get(letter["channel"]), letter["message"]
        if url is None:
            detail = "the jobs file no longer has this channel"
            return Receipt(delivered=False, detail=detail, has_ended=True)
        sending = send(url, message, True, letter.get("reached", ()))
        detail = sending.failure or ""
        is_last_chance = sending.has_ended or tries >= _TRIES_BEFORE_TEXT_ALONE
        if sending.failure and is_last_chance and "report" in message:
            sending = send(url, message, False, sending.reached)
            detail = sending.failure or f"without the report, for which {detail}"
        return Receipt(
            delivered=not sending.failure,
            detail=detail,
            has_ended=sending.has_ended,
            reached=sorted(sending.reached),
        )
