"""Getting messages out. Each try is a workflow, so a failing message holds up no other."""

from collections.abc import Iterable, Mapping
from typing import TypedDict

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


class Receipt(TypedDict):
    delivered: bool
    detail: str


def _queue(channel: str) -> str:
    return f"channel/{channel}"


class Post:
    def __init__(self, urls: Mapping[str, str]) -> None:
        self._urls = urls

        @DBOS.workflow(name=DELIVERY, max_recovery_attempts=None)
        def deliver(letter: Letter, tries: int) -> Receipt:
            receipt = DBOS.run_step({"name": "send"}, self._send, letter, tries)
            if not receipt["delivered"]:
                self._enqueue(letter, tries + 1)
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
            receipt = Receipt(delivered=False, detail=type(error).__name__)
        word = "sent" if receipt["delivered"] else "NOT SENT, will retry"
        title = letter["message"]["title"]
        logger.info("%s to %s: %s. %s", word, letter["channel"], title, receipt["detail"])
        return receipt

    def _try(self, letter: Letter, tries: int) -> Receipt:
        from fleetdrill.schedule.channels import send  # loaded only if a file has channels

        url, message = self._urls.get(letter["channel"]), letter["message"]
        if url is None:
            return Receipt(delivered=False, detail="the jobs file no longer has this channel")
        failure = send(url, message, with_report=True)
        may_go_bare = tries >= _TRIES_BEFORE_TEXT_ALONE and "report" in message
        if failure and may_go_bare and not send(url, message, with_report=False):
            return Receipt(delivered=True, detail=f"without the report, for which {failure}")
        return Receipt(delivered=not failure, detail=failure or "")
