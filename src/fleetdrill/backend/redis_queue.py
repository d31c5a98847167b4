"""A fleet's Redis stream. An entry is deleted once committed, so the stream is the backlog.

Nothing depends on Redis keeping anything: devices hold each block until it is in the store.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import inf
from time import monotonic
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from fleetdrill.backend.inbox import Arrival
from fleetdrill.backend.logins import ServerUrl
from fleetdrill.backend.relay import QueueError, Taken
from fleetdrill.errors import BadInput

GROUP = "writers"
RECLAIM_AFTER_S = 10.0
_FORGET_CONSUMERS_AFTER_MS = 3_600_000
_TLS_OPTIONS = {"ca_file": "ssl_ca_certs", "cert_file": "ssl_certfile", "key_file": "ssl_keyfile"}
_CAUSES = {
    "invalid username-password": "wrong user or password",
    "without any password configured": "it has no password, and one was given",
    "Authentication required": "it wants a password; set FLEETDRILL_QUEUE_PASSWORD",
    "mismatch": "its certificate is for another host",
    "certificate verify failed": "its certificate is not trusted",
    "Connection refused": "connection refused",
    "maxmemory": "it is full",
}


def _client(url: ServerUrl) -> Any:
    if not url.path.strip("/").isdecimal() and url.path.strip("/"):
        raise BadInput("the queue URL's path must be a database number, as in redis://host/0")
    if set(url.options) - set(_TLS_OPTIONS) or (url.options and url.scheme != "rediss"):
        raise BadInput(f"only rediss:// takes options, and they are {', '.join(_TLS_OPTIONS)}")
    user, password = url.login()
    return redis.Redis.from_url(
        f"{url.scheme}://{url.place}{url.path}",
        username=user,
        password=password,
        protocol=2,
        socket_connect_timeout=5,
        socket_timeout=10,
        retry=Retry(NoBackoff(), 0),
        **{_TLS_OPTIONS[name]: value for name, value in url.options.items()},
    )


class RedisQueue:
    def __init__(
        self, url: ServerUrl, fleet: str, consumer: str, reclaim_after_s: float = RECLAIM_AFTER_S
    ) -> None:
        self._url = url
        self._redis = _client(url)
        self.key = f"fleetdrill:{fleet}:history"
        self._consumer = consumer
        self._reclaim_after_s = reclaim_after_s
        self._reclaim_at_s, self._reclaim_from = 0.0, b"0"
        self._had_group = False
        self.rewind()

    def rewind(self) -> None:
        """Start again with what was given to this consumer and never settled."""
        self._own_after: bytes | None = b"0"

    @contextmanager
    def _as_queue_error(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, OSError) as error:
            # A failed pipeline's text quotes its command, payload and all.
            text = str(error).rpartition("caused error: ")[2]
            cause = next((cause for words, cause in _CAUSES.items() if words in text), text[:200])
            raise QueueError(f"the queue at {self._url} failed: {cause}") from None

    def add(self, messages: list[Arrival]) -> None:
        """After a failure, `messages` holds only those that may not have gone in."""
        with self._as_queue_error():
            commands = self._redis.pipeline(transaction=False)
            for at_s, device, stream, payload in messages:
                fields = {"at_s": at_s, "device": device, "stream": stream, "payload": payload}
                commands.xadd(self.key, fields)
            replies = commands.execute(raise_on_error=False)
            if errors := [reply for reply in replies if isinstance(reply, redis.RedisError)]:
                pairs = zip(messages, replies, strict=True)
                messages[:] = [each for each, reply in pairs if isinstance(reply, redis.RedisError)]
                raise errors[0]

    def exchange(self, committed: Sequence[bytes], wanted: int) -> Taken:
        """Delete what is committed, and take up to `wanted` more."""
        with self._as_queue_error():
            try:
                return self._exchange(committed, wanted)
            except redis.RedisError as error:
                self.rewind()  # a reply may have been lost
                if "NOGROUP" not in str(error):
                    raise
            was_wiped = self._had_group
            self._create_group()
            return self._exchange(committed, wanted)._replace(was_wiped=was_wiped)

    def _create_group(self) -> None:
        try:
            self._redis.xgroup_create(self.key, GROUP, id="0", mkstream=True)
        except redis.ResponseError as error:
            if "BUSYGROUP" not in str(error):
                raise

    def _exchange(self, committed: Sequence[bytes], wanted: int) -> Taken:
        # A full Redis refuses MULTI. Cut in two, this leaves only ids that the next reclaim drops.
        commands = self._redis.pipeline(transaction=False)
        if committed:
            commands.xdel(self.key, *committed).xack(self.key, GROUP, *committed)
        *_, oldest, depth = commands.xrange(self.key, count=1).xlen(self.key).execute()
        entries = self._take(wanted) if wanted else []
        messages = [
            (
                entry,
                (float(f[b"at_s"]), f[b"device"].decode(), f[b"stream"].decode(), f[b"payload"]),
            )
            for entry, f in entries
            if f
        ]
        return Taken(messages, float(oldest[0][1][b"at_s"]) if oldest else inf, depth)

    def _take(self, wanted: int) -> list[Any]:
        entries = []
        if self._own_after:
            entries = self._read(self._own_after, wanted)
            self._own_after = entries[-1][0] if entries else None
        if not entries and monotonic() >= self._reclaim_at_s:
            entries = self._reclaim(wanted)
        self._had_group = True
        return entries or self._read(b">", wanted)

    def _read(self, after: bytes, wanted: int) -> list[Any]:
        streams = self._redis.xreadgroup(GROUP, self._consumer, {self.key: after}, count=wanted)
        return streams[0][1] if streams else []

    def _reclaim(self, wanted: int) -> list[Any]:
        """Take over what another writer was given and has sat on, as a dead one would."""
        idle_ms = round(self._reclaim_after_s * 1000)
        self._reclaim_from, entries, *_ = self._redis.xautoclaim(
            self.key, GROUP, self._consumer, idle_ms, self._reclaim_from, count=wanted
        )
        if self._reclaim_from == b"0-0":
            self._reclaim_at_s = monotonic() + self._reclaim_after_s / 4
            for consumer in self._redis.xinfo_consumers(self.key, GROUP):
                if not consumer["pending"] and consumer["idle"] > _FORGET_CONSUMERS_AFTER_MS:
                    self._redis.xgroup_delconsumer(self.key, GROUP, consumer["name"])
        return list(entries)

    def destroy(self) -> None:
        with self._as_queue_error():
            self._redis.delete(self.key)

    def close(self) -> None:
        self._redis.close()
