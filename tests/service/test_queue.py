import asyncio
import time
from math import inf

import pytest
from mqtt_clients import until
from traffic import LIMITS

from fleetdrill.backend.inbox import Inbox
from fleetdrill.backend.logins import ServerUrl
from fleetdrill.backend.relay import QueueError, Relay, SharedQueue
from fleetdrill.backend.server_health import ServerHealth
from fleetdrill.backend.worker import run_inline

RedisQueue = pytest.importorskip("fleetdrill.backend.redis_queue", exc_type=ImportError).RedisQueue
MESSAGES = [(100.0 + number, "dev-1", "history", bytes([number])) for number in range(4)]


def writer(server, name, reclaim_after_s=3600):
    return RedisQueue(ServerUrl.parse(server.url, "queue"), "fleet", name, reclaim_after_s)


def entries(taken):
    return [entry for entry, _ in taken.messages]


def test_only_what_is_committed_leaves_the_stream(redis):
    one, other = writer(redis, "one"), writer(redis, "other")
    one.add(MESSAGES)
    first, second = one.exchange([], 2), other.exchange([], 9)
    assert [message for _, message in first.messages + second.messages] == MESSAGES
    assert other.exchange(entries(second), 9)[:3] == ([], 100.0, 2)
    assert one.exchange(entries(first), 9)[:3] == ([], inf, 0)


def test_what_a_dead_writer_held_is_taken_up_again(redis):
    dead = writer(redis, "dead")
    dead.add(MESSAGES)
    held = dead.exchange([], 9).messages
    assert writer(redis, "patient").exchange([], 9).messages == []
    assert writer(redis, "dead").exchange([], 9).messages == held
    assert writer(redis, "eager", reclaim_after_s=0).exchange([], 9).messages == held


def test_a_wiped_queue_is_noticed(redis):
    queue = writer(redis, "one")
    assert not queue.exchange([], 1).was_wiped
    redis.client().flushall()
    queue.add(MESSAGES)
    taken = queue.exchange([], 9)
    assert (taken.was_wiped, len(taken.messages)) == (True, 4)


def test_a_full_queue_refuses_more_and_can_still_be_emptied(redis):
    queue = writer(redis, "one")
    queue.add(MESSAGES)
    queue.exchange([], 1)
    redis.client().config_set("maxmemory", 1)
    with pytest.raises(QueueError, match=r"it is full$"):
        queue.add(list(MESSAGES))
    queue.rewind()
    taken = entries(queue.exchange([], 9)) + entries(queue.exchange([], 9))
    assert queue.exchange(taken, 9).depth == 0


async def test_a_batch_that_half_fits_is_not_added_twice(redis):
    sent = [(0.0, "dev-1", "history", number.to_bytes(2) * 2000) for number in range(500)]
    queue, client = writer(redis, "one"), redis.client()
    client.config_set("maxmemory", client.info()["used_memory"] + 700_000)
    health = ServerHealth()
    inbox = Inbox(lambda _: LIMITS, lambda *_: None)
    relay = Relay(SharedQueue(queue, run_inline, False), inbox, time.time, health, lambda: None)
    relay.is_taking = False
    relay.arrivals.extend(sent)
    running = asyncio.create_task(relay.run())
    await until(lambda: "queue" in health.current)
    assert 0 < client.xlen(queue.key) < len(sent)
    client.config_set("maxmemory", 0)
    await until(lambda: not health.current)
    running.cancel()
    assert [each[b"payload"] for _, each in client.xrange(queue.key)] == [m[3] for m in sent]
