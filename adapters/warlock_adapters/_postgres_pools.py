"""Runs an operation on a connection from a psycopg pool, sync or async."""

import asyncio
import copy
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, TypeVar

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from psycopg import Connection, OperationalError, ProgrammingError
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import PipelineAborted
from psycopg.rows import tuple_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool, PoolClosed, PoolTimeout

from warlock_adapters._forking import ForkAware
from warlock_adapters._sql import Database, Operation
from warlock_graph.effects import Effect, Steps, adrive, drive, either
from warlock_graph.errors import ORCHESTRATOR_CONFIG, ConfigError

T = TypeVar("T")

_POOL_SIZE = 10
_WAIT_SECONDS = 10
_RETRY_SECONDS = 2
_DEFAULTS = {"connect_timeout": _WAIT_SECONDS, "keepalives_idle": 30, "tcp_user_timeout": 30_000}


# A saver that is given a pipeline ends each write with a round trip. With these, a transaction makes one in all.
_ONE_TRIP: Any = SimpleNamespace(sync=lambda: None)
_ONE_ASYNC_TRIP: Any = SimpleNamespace(sync=partial(asyncio.sleep, 0))

_UNCONNECTED = PostgresSaver(None)  # type: ignore[arg-type]


class PostgresDatabase:
    def __init__(self, connection: Any, saver: PostgresSaver | AsyncPostgresSaver) -> None:
        self.saver = saver
        self._cursor = connection.cursor(row_factory=tuple_row)

    def send(self, statement: str, **parameters: Any) -> Steps[Any]:
        return either(self._cursor.execute, self._cursor.execute, _in_dialect(statement), parameters or None)

    def rows(self, cursor: Any) -> Steps[list[Any]]:
        return either(cursor.fetchall, cursor.fetchall)


@cache
def _in_dialect(statement: str) -> str:
    return re.sub(r"(?<![:']):(\w+)", r"%(\1)s", statement).replace("NOW", "date_part('epoch', clock_timestamp())")


def _saver_on(connection: Any, pipe: Any, serde: SerializerProtocol) -> PostgresSaver:
    """A saver for one operation: a shared one's lock would make sessions queue. Copying is cheaper than building."""
    saver = copy.copy(_UNCONNECTED)
    saver.conn, saver.pipe, saver.serde, saver.lock = connection, pipe, serde, threading.Lock()
    return saver


def in_transaction(operation: Operation[T], database: Database) -> Steps[T]:
    # Sent as statements, since psycopg's own transaction block costs a round trip at each end of a pipeline.
    yield from database.send("BEGIN ISOLATION LEVEL READ COMMITTED")
    result = yield from operation(database)
    yield from database.send("COMMIT")
    return result


@contextmanager
def _first_error() -> Iterator[None]:
    """The statements queued behind a failed one raise too, and would hide why."""
    try:
        yield
    except PipelineAborted as aborted:
        first: BaseException = aborted
        while isinstance(first, PipelineAborted) and first.__context__ is not None:
            first = first.__context__
        raise first from None


def _lost_connection(error: OperationalError) -> bool:
    """After a restart every pooled connection is dead. Operations are idempotent, so one that met one runs again."""
    return not isinstance(error, PoolTimeout | PoolClosed) and (error.sqlstate or "08").startswith(("08", "57P"))


class SyncPool:
    """Async callers use it from threads, so one pool serves sync code and any number of event loops."""

    def __init__(self, pool: ConnectionPool[Any]) -> None:
        self._pool = pool

    def run(self, operation: Operation[T], serde: SerializerProtocol, transaction: bool) -> Steps[T]:
        def checked() -> T:
            try:
                return self._attempt(operation, serde, transaction)
            except OperationalError as error:
                if not _lost_connection(error):
                    raise
            self._pool.check()
            return self._attempt(operation, serde, transaction)

        result: T = yield Effect(checked)
        return result

    def close(self) -> None:
        """A pool that was passed in is its owner's to close."""

    def _borrow(self) -> Any:
        return self._pool.getconn()

    def _attempt(self, operation: Operation[T], serde: SerializerProtocol, transaction: bool) -> T:
        connection = self._borrow()
        was_autocommit = connection.autocommit
        try:
            if not was_autocommit:
                connection.autocommit = True
            if not transaction:
                return drive(operation(PostgresDatabase(connection, _saver_on(connection, None, serde))))
            with _first_error(), connection.pipeline():
                saver = _saver_on(connection, _ONE_TRIP, serde)
                return drive(in_transaction(operation, PostgresDatabase(connection, saver)))
        finally:
            with suppress(OperationalError):  # The pool discards a broken connection.
                connection.rollback()
                if not was_autocommit:
                    connection.autocommit = False
            self._pool.putconn(connection)


def _prepare_if_direct(connection: Connection[Any]) -> None:
    """Behind a pooler, which gives its clients made-up process ids, a prepared statement may be on another server."""
    if connection.execute("SELECT pg_backend_pid()").fetchone() == (connection.info.backend_pid,):
        connection.prepare_threshold = 0


class OwnPool(SyncPool, ForkAware):
    def __init__(self, dsn: str) -> None:
        try:
            given = conninfo_to_dict(dsn)
        except ProgrammingError:  # Its message quotes the DSN, password and all.
            message = (
                "The DSN cannot be read. Use postgresql://user:password@host/db, with special characters %-encoded."
            )
            raise ConfigError(message, ORCHESTRATOR_CONFIG) from None
        self._settings: dict[str, Any] = {**_DEFAULTS, **given, "autocommit": True, "prepare_threshold": None}
        self._inherited: list[ConnectionPool[Any]] = []
        self._start_over()
        ForkAware.__init__(self)

    def close(self) -> None:
        self._opened = True
        self._pool.close()

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._inherited.append(self._pool)  # Kept and never used: its connections are the parent's.
            self._start_over()

    def _start_over(self) -> None:
        self._opened = False
        self._pool = ConnectionPool(
            kwargs=self._settings,
            configure=_prepare_if_direct,
            min_size=1,
            max_size=_POOL_SIZE,
            reconnect_timeout=_RETRY_SECONDS,
            open=False,
        )

    def _borrow(self) -> Any:
        if not self._opened:
            Connection.connect(**self._settings).close()  # A pool would hide a wrong host or password in a timeout.
            self._pool.open()
            self._opened = True
        # Each new request starts a new attempt to connect. The pool's own back-off would outlast an outage by minutes.
        for _ in range(_WAIT_SECONDS // _RETRY_SECONDS):
            with suppress(PoolTimeout):
                return self._pool.getconn(_RETRY_SECONDS)
        raise PoolTimeout(f"no connection to Postgres within {_WAIT_SECONDS} s")


class AsyncPool:
    """It belongs to one event loop. Other threads, such as the heartbeat's, send their work there."""

    def __init__(self, pool: AsyncConnectionPool[Any]) -> None:
        self._pool = pool
        self._loop = _running_loop()

    def run(self, operation: Operation[T], serde: SerializerProtocol, transaction: bool) -> Steps[T]:
        async def checked() -> T:
            self._loop = asyncio.get_running_loop()
            try:
                return await self._attempt(operation, serde, transaction)
            except OperationalError as error:
                if not _lost_connection(error):
                    raise
            await self._pool.check()
            return await self._attempt(operation, serde, transaction)

        def from_thread() -> T:
            if self._loop is None or self._loop is _running_loop() or not self._loop.is_running():
                raise RuntimeError("an AsyncConnectionPool serves the async methods; for sync ones pass a DSN")
            return asyncio.run_coroutine_threadsafe(checked(), self._loop).result()

        result: T = yield Effect(from_thread, checked)
        return result

    def close(self) -> None:
        """A pool that was passed in is its owner's to close."""

    async def _attempt(self, operation: Operation[T], serde: SerializerProtocol, transaction: bool) -> T:
        async with self._pool.connection() as connection:
            was_autocommit = connection.autocommit
            await connection.set_autocommit(True)
            try:
                if not transaction:
                    return await adrive(
                        operation(PostgresDatabase(connection, AsyncPostgresSaver(connection, serde=serde)))
                    )
                with _first_error():
                    async with connection.pipeline():
                        saver = AsyncPostgresSaver(connection, _ONE_ASYNC_TRIP, serde)
                        return await adrive(in_transaction(operation, PostgresDatabase(connection, saver)))
            finally:
                if not connection.closed:
                    await connection.rollback()
                    await connection.set_autocommit(was_autocommit)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
