"""The broker and the backend as things that the world can take down."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from math import inf
from typing import Protocol

from fleetdrill.backend.backend import Backend
from fleetdrill.backend.capacity import Capacity
from fleetdrill.backend.store import Store
from fleetdrill.drills.world.receiver import Receiver


class Restartable(Protocol):
    def start(self) -> None: ...

    def stop(self) -> None: ...


class Service:
    def __init__(
        self,
        new_backend: Callable[[], Backend | Receiver],
        store: Store,
        capacity: Capacity,
        brokers: Sequence[Restartable],
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.store = store
        self.capacity = capacity
        self.backend: Backend | None = None
        self._new_backend = new_backend
        self._brokers = brokers
        self._tasks = tasks
        self._backups: dict[object, sqlite3.Connection] = {}
        self._backend_stops, self._broker_stops = 1, 0
        self.start_backend()

    def start_backend(self) -> None:
        self._backend_stops -= 1
        if not self._backend_stops:
            self._started = started = self._new_backend()
            self.backend = started if isinstance(started, Backend) else None
            self._task = self._tasks.create_task(started.run())

    @property
    def stored_until_s(self) -> float:
        """All that arrived before then is stored."""
        return -inf if self._backend_stops else self._started.oldest_arrival_s

    def stop_backend(self) -> None:
        """Whatever it had not committed is gone."""
        self._backend_stops += 1
        self.backend = None
        self._task.cancel()

    def start_broker(self) -> None:
        self._broker_stops -= 1
        if not self._broker_stops:
            for broker in self._brokers:
                broker.start()

    def stop_broker(self) -> None:
        self._broker_stops += 1
        for broker in self._brokers:
            broker.stop()

    def take_backup(self, label: object) -> None:
        self._backups[label] = self.store.backup()

    def restore_backup(self, label: object) -> None:
        backup = self._backups.pop(label)
        self.store.restore(backup)
        backup.close()
