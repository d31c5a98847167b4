"""The folder that holds a schedule's past: the workflow database, and a folder for each run."""

import fcntl
import json
import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer
from sqlalchemy import URL, make_url

from fleetdrill.errors import BadInput, CouldNotRun
from fleetdrill.tables.zones import show_time

APPLICATION = "fleetdrill"
# DBOS resumes only workflows of its own version. Raise it if a workflow's order of calls changes.
WORKFLOWS_VERSION = "1"

logger = logging.getLogger("fleetdrill.schedule")


@dataclass(frozen=True)
class State:
    folder: Path

    @classmethod
    def of(cls, jobs_file: Path, folder: Path | None) -> "State":
        return cls((folder or jobs_file.parent / f"{jobs_file.stem}.state").resolve())

    @property
    def database(self) -> Path:
        return self.folder / "schedule.sqlite"

    @property
    def database_url(self) -> str:
        url = URL.create("sqlite", database=str(self.database)).render_as_string()
        if make_url(url).database == str(self.database):
            return url
        # Before 2.1, SQLAlchemy ends a path at a ?, with no way to escape it. SQLite has one.
        return f"sqlite:///{self.database.as_uri()}?uri=true"

    def run_folder(self, run_id: str) -> Path:
        return self.folder / "runs" / run_id

    def log_file(self, run_id: str) -> Path:
        return self.run_folder(run_id) / "log.txt"

    def log(self, run_id: str, line: str) -> None:
        logger.info("%s: %s", run_id, line)
        self.run_folder(run_id).mkdir(parents=True, exist_ok=True)
        with self.log_file(run_id).open("a", encoding="utf-8") as file:
            print(show_time(time.time()), line, file=file)

    def create(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._locked("create.lock"):
            # Without WAL, `list` would hold up the scheduler's writes.
            self._query("PRAGMA journal_mode = WAL")
            self._query("CREATE TABLE IF NOT EXISTS marks (name TEXT PRIMARY KEY, value TEXT)")
            DBOS.migrate(self.database_url)

    def mark(self, name: str) -> Any:
        """How far the timetable or the feed of events has been followed; None at first."""
        rows = self._query("SELECT value FROM marks WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def set_mark(self, name: str, value: object) -> None:
        self._query("REPLACE INTO marks VALUES (?, ?)", name, json.dumps(value))

    def _query(self, sql: str, *parameters: object) -> list[Any]:
        try:
            with closing(sqlite3.connect(self.database, timeout=30, isolation_level=None)) as db:
                return db.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise CouldNotRun(f"cannot use {self.database}: {error}") from None

    @contextmanager
    def client(self) -> Iterator[DBOSClient]:
        if not self.database.is_file():
            raise BadInput(f"nothing has been served or started with its state in {self.folder}")
        self._query("SELECT count(*) FROM marks")
        client = DBOSClient(
            system_database_url=self.database_url,
            serializer=DBOSPortableJSONSerializer(),
            application_name=APPLICATION,
            retry_connection_errors=False,
        )
        try:
            yield client
        finally:
            client.destroy()

    @contextmanager
    def _locked(self, name: str, flags: int = 0) -> Iterator[None]:
        with (self.folder / name).open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX | flags)
            yield

    @contextmanager
    def served(self) -> Iterator[None]:
        """A scheduler takes over all unfinished work as it starts, so there can be only one."""
        try:
            # `is_served` tries the second lock, so that looking never keeps a scheduler out.
            with self._locked("serve.lock", fcntl.LOCK_NB), self._locked("alive.lock"):
                yield
        except BlockingIOError:
            raise CouldNotRun(
                f"another scheduler is serving {self.folder}; for more at once, raise its workers"
            ) from None

    def is_served(self) -> bool:
        try:
            with self._locked("alive.lock", fcntl.LOCK_NB):
                return False
        except BlockingIOError:
            return True
