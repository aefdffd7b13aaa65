"""Runs an operation on a connection from a psycopg pool, sync or async."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, TypeVar

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from psycopg import OperationalError
from psycopg.errors import PipelineAborted, ReadOnlySqlTransaction
from psycopg.rows import tuple_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool, PoolClosed, PoolTimeout

from warlock_adapters._sql import Database, Operation
from warlock_graph._langgraph import postgres_saver_on
from warlock_graph._runtime.drivers import Effect, Steps, adrive, blocking, cleanup, drive, native, within

T = TypeVar("T")

_UNCONNECTED = PostgresSaver(None)  # type: ignore[arg-type]


class PostgresDatabase:
    def __init__(self, connection: Any, saver: PostgresSaver | AsyncPostgresSaver) -> None:
        self.saver = saver
        self._cursor = connection.cursor(row_factory=tuple_row)

    def send(self, statement: str, **parameters: Any) -> Steps[Any]:
        return native(self._cursor.execute, _in_dialect(statement), parameters or None)

    def rows(self, cursor: Any) -> Steps[list[Any]]:
        return native(cursor.fetchall)


@cache
def _in_dialect(statement: str) -> str:
    return re.sub(r"(?<![:']):(\w+)", r"%(\1)s", statement).replace("NOW", "date_part('epoch', clock_timestamp())")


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


class Pool(ABC):
    """psycopg's sync and async objects have the same methods, so one logic serves both, under either driver."""

    _pool: Any
    _unconnected: Any = _UNCONNECTED

    @abstractmethod
    def run(self, operation: Operation[T], serde: SerializerProtocol, transaction: bool) -> Steps[T]: ...

    def close(self) -> None:  # noqa: B027
        """A pool that was passed in is its owner's to close."""

    async def aclose(self) -> None: ...  # noqa: B027

    def _perform(self, operation: Operation[T], serde: SerializerProtocol, transaction: bool) -> Steps[T]:
        try:
            return (yield from self._attempt(operation, serde, transaction))
        except ReadOnlySqlTransaction:
            # A connection to a standby, or one made while the database was read-only, stays so for good.
            yield from native(self._pool.drain)
        except OperationalError as error:
            if not _lost_connection(error):
                raise
            yield from native(self._pool.check)
        return (yield from self._attempt(operation, serde, transaction))

    def _borrow(self) -> Steps[Any]:
        return native(self._pool.getconn)

    def _attempt(self, operation: Operation[T], serde: SerializerProtocol, transaction: bool) -> Steps[T]:
        connection = yield from self._borrow()
        was_autocommit = connection.autocommit
        try:
            if not was_autocommit:
                yield from native(connection.set_autocommit, True)
            database = PostgresDatabase(
                connection, postgres_saver_on(self._unconnected, connection, serde, in_pipeline=transaction)
            )
            if not transaction:
                return (yield from operation(database))
            with _first_error():
                return (yield from within(connection.pipeline(), in_transaction(operation, database)))
        finally:
            try:
                with suppress(OperationalError):  # The pool discards a broken connection.
                    yield from cleanup(connection.rollback)
                    if not was_autocommit:
                        yield from cleanup(connection.set_autocommit, False)
            finally:  # Even if this task is cancelled again.
                yield from cleanup(self._pool.putconn, connection)


class SyncPool(Pool):
    """Async callers use it from threads."""

    def __init__(self, pool: ConnectionPool[Any]) -> None:
        self._pool = pool

    def run(self, operation: Operation[T], serde: SerializerProtocol, transaction: bool) -> Steps[T]:
        return blocking(drive, self._perform(operation, serde, transaction))


class AsyncPool(Pool):
    """It belongs to one event loop. Other threads, such as the heartbeat's, send their work there."""

    def __init__(self, pool: AsyncConnectionPool[Any]) -> None:
        self._pool, self._loop, self._unconnected = pool, _running_loop(), None

    def run(self, operation: Operation[T], serde: SerializerProtocol, transaction: bool) -> Steps[T]:
        perform = partial(self.perform, operation, serde, transaction)

        def from_thread() -> T:
            if self._loop is None or self._loop is _running_loop() or not self._loop.is_running():
                raise RuntimeError("an AsyncConnectionPool serves the async methods; for sync ones pass a DSN")
            return asyncio.run_coroutine_threadsafe(perform(), self._loop).result()

        result: T = yield Effect(from_thread, perform)
        return result

    async def perform(self, operation: Operation[T], serde: SerializerProtocol, transaction: bool) -> T:
        self._loop = asyncio.get_running_loop()
        self._unconnected = self._unconnected or AsyncPostgresSaver(None)  # type: ignore[arg-type]
        return await adrive(self._perform(operation, serde, transaction))


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
