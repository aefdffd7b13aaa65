"""Sessions in one SQLite file, which several processes on one machine may share."""

import json
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

from langgraph.checkpoint.sqlite import SqliteSaver

from warlock_adapters._forking import ForkAware
from warlock_adapters._serializing import Explaining, Serializer
from warlock_adapters._sql import Database, Dialect, LeaseSeconds, Operation, PruningStatements, SqlCheckpointer
from warlock_adapters._statements import IS_FREE, IS_MINE, IS_NEXT, TABLES
from warlock_graph._arguments import FilePath, checked
from warlock_graph._langgraph import DELTAS
from warlock_graph._runtime.drivers import Steps, blocking, drive
from warlock_graph._sessions.latest_checkpoint import TURN_INDEX
from warlock_graph._sessions.store import lease_lost
from warlock_graph.errors import ORCHESTRATOR_CONFIG

__all__ = ["SqliteCheckpointer"]

T = TypeVar("T")

_BUSY_SECONDS = 30
_NOW = "((julianday('now') - 2440587.5) * 86400)"
_TAKE = f"""
    INSERT INTO warlock_sessions SELECT :thread, :name, :session, 'new', :holder, NOW + :seconds WHERE {IS_NEXT}
    ON CONFLICT (thread_id) DO UPDATE SET holder = excluded.holder, expires = excluded.expires WHERE {IS_FREE}
    RETURNING 1"""
_RENEW = f"UPDATE warlock_sessions SET expires = NOW + :seconds WHERE {IS_MINE}"
_AMONG = "IN (SELECT value FROM json_each(:among))"
_ROWS = f"SELECT key, type, value FROM warlock_transcript WHERE thread_id = :thread AND key {_AMONG}"
_ROOT = "thread_id = :thread AND checkpoint_ns = ''"
_DROP_STEPS = f"DELETE FROM checkpoints WHERE {_ROOT} AND checkpoint_id > :after AND checkpoint_id < :before"
_DROP_EXPIRED = f"""
    DELETE FROM checkpoints WHERE {_ROOT} AND checkpoint_id < (
        SELECT checkpoint_id FROM checkpoints
        WHERE {_ROOT} AND json_extract(CAST(metadata AS TEXT), '$.{TURN_INDEX}') >= :first_kept_turn
        ORDER BY checkpoint_id LIMIT 1)"""
_DROP_SIDE_ROWS = (
    f"""DELETE FROM checkpoints AS c WHERE thread_id = :thread AND checkpoint_ns > '' AND (
        instr(checkpoint_ns, ':') OR checkpoint_id < (
            SELECT max(checkpoint_id) FROM checkpoints WHERE thread_id = :thread AND checkpoint_ns = c.checkpoint_ns
            GROUP BY checkpoint_ns HAVING count(json_extract(CAST(metadata AS TEXT), '$.{DELTAS}')) = 0))""",
    """DELETE FROM writes AS w WHERE thread_id = :thread AND (checkpoint_ns = '' OR NOT EXISTS (
        SELECT 1 FROM checkpoints
        WHERE thread_id = :thread AND checkpoint_ns = w.checkpoint_ns AND checkpoint_id = w.checkpoint_id))""",
)


@checked(ORCHESTRATOR_CONFIG)
class SqliteCheckpointer(SqlCheckpointer):
    """LangGraph's `SqliteSaver`, with a lease, a session index and pruning. It opens the file on first use."""

    _pruning = PruningStatements(_DROP_STEPS, _DROP_EXPIRED, _DROP_SIDE_ROWS)
    _dialect = Dialect(_AMONG, _ROWS, "writes", ("checkpoints", "writes"), lock="")

    def __init__(self, path: FilePath, *, lease_seconds: LeaseSeconds = 15, serde: Serializer = None) -> None:
        super().__init__(lease_seconds, serde)
        self._file = _File(":memory:" if path == ":memory:" else os.path.abspath(path))
        weakref.finalize(self, self._file.close)

    def close(self) -> None:
        super().close()
        self._file.close()

    def get_next_version(self, current: str | None, channel: None) -> str:
        return SqliteSaver.get_next_version(self, current, channel)  # type: ignore[arg-type]

    def _run(self, operation: Operation[T], *, transaction: bool = False) -> Steps[T]:
        return blocking(self._run_now, operation, transaction)

    def _run_now(self, operation: Operation[T], transaction: bool) -> T:
        with self._file.lock:
            saver = self._file.open()
            saver.serde, connection = Explaining(self.serde), saver.conn
            try:
                if transaction:
                    connection.execute("BEGIN IMMEDIATE")
                result = drive(operation(_Database(saver)))
                if transaction:
                    connection.execute("COMMIT")
                return result
            finally:
                connection.rollback()

    def _take(self, database: Database, claim: dict[str, Any]) -> Steps[bool]:
        return bool((yield from database.send(_TAKE, **claim)))

    def _fence(self, database: Database, statement: str, **parameters: Any) -> Steps[None]:
        if not (yield from database.send(statement, **parameters)):
            raise lease_lost()

    def _renew(self, claims: Sequence[dict[str, Any]]) -> Steps[None]:
        def extend(database: Database) -> Steps[None]:
            for claim in claims:
                yield from database.send(_RENEW, **claim)

        return self._run(extend, transaction=True)


class _Connection(sqlite3.Connection):
    def commit(self) -> None:
        """The saver commits after each write. Here that waits for the end of the transaction that checks the lease."""


class _File(ForkAware):
    def __init__(self, path: str) -> None:
        super().__init__()
        self.path, self.lock, self.closed = path, threading.Lock(), False
        self.saver: SqliteSaver | None = None

    def before_fork(self) -> None:
        """SQLite's file locks do not survive a fork, so both sides open the file again."""
        self.lock.acquire()
        if self.saver is not None and self.path != ":memory:":
            self.saver.conn.close()
            self.saver = None

    def after_fork(self, *, in_child: bool) -> None:
        self.lock.release()

    def open(self) -> SqliteSaver:
        if self.closed:
            raise sqlite3.ProgrammingError("this SqliteCheckpointer was closed")
        gives_up = time.monotonic() + _BUSY_SECONDS
        while self.saver is None:
            try:
                self.saver = self._set_up()
            except sqlite3.OperationalError as error:
                # Switching a new file to WAL does not wait for other processes that are doing the same.
                if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > gives_up:
                    raise sqlite3.OperationalError(f"{error} ({self.path})") from error
                time.sleep(0.02)
        return self.saver

    def close(self) -> None:
        with self.lock:
            self.closed = True
            if self.saver is not None:
                self.saver.conn.close()

    def _set_up(self) -> SqliteSaver:
        connection = sqlite3.connect(
            self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, factory=_Connection
        )
        try:
            connection.execute("PRAGMA secure_delete = ON")  # What is deleted or pruned leaves the file too.
            saver = SqliteSaver(connection)
            saver.setup()
            for statement in chain(*TABLES.values()):
                connection.execute(statement.replace("BYTEA", "BLOB"))
        except BaseException:
            connection.close()
            raise
        return saver


@dataclass
class _Database:
    saver: SqliteSaver

    def send(self, statement: str, **parameters: Any) -> Steps[list[Any]]:
        if "among" in parameters:
            parameters["among"] = json.dumps(parameters["among"])
        return blocking(lambda: self.saver.conn.execute(statement.replace("NOW", _NOW), parameters).fetchall())

    def rows(self, cursor: list[Any]) -> Steps[list[Any]]:
        yield from ()
        return cursor
