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
from psycopg import OperationalError
from psycopg.errors import PipelineAborted
from psycopg.rows import tuple_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool, PoolClosed, PoolTimeout

from warlock_adapters._sql import Database, Operation
from warlock_graph.effects import Effect, Steps, adrive, blocking, drive, either

T = TypeVar("T")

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


class Pool:
    """A pool that was passed in is its owner's to close."""

    def close(self) -> None: ...

    async def aclose(self) -> None: ...


class SyncPool(Pool):
    """Async callers use it from threads."""

    def __init__(self, pool: ConnectionPool[Any]) -> None:
        self._pool = pool

    def run(self, operation: Operation[T], serde: SerializerProtocol, transaction: bool) -> Steps[T]:
        return blocking(self.perform, operation, serde, transaction)

    def perform(self, operation: Operation[T], serde: SerializerProtocol, transaction: bool) -> T:
        try:
            return self._attempt(operation, serde, transaction)
        except OperationalError as error:
            if not _lost_connection(error):
                raise
        self._pool.check()
        return self._attempt(operation, serde, transaction)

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


class AsyncPool(Pool):
    """It belongs to one event loop. Other threads, such as the heartbeat's, send their work there."""

    def __init__(self, pool: AsyncConnectionPool[Any]) -> None:
        self._pool = pool
        self._loop = _running_loop()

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
        try:
            return await self._attempt(operation, serde, transaction)
        except OperationalError as error:
            if not _lost_connection(error):
                raise
        await self._pool.check()
        return await self._attempt(operation, serde, transaction)

    async def _borrow(self) -> Any:
        return await self._pool.getconn()

    async def _attempt(self, operation: Operation[T], serde: SerializerProtocol, transaction: bool) -> T:
        connection = await self._borrow()
        was_autocommit = connection.autocommit
        try:
            if not was_autocommit:
                await connection.set_autocommit(True)
            saver = AsyncPostgresSaver(connection, _ONE_ASYNC_TRIP if transaction else None, serde)
            if not transaction:
                return await adrive(operation(PostgresDatabase(connection, saver)))
            with _first_error():
                async with connection.pipeline():
                    return await adrive(in_transaction(operation, PostgresDatabase(connection, saver)))
        finally:
            try:
                with suppress(OperationalError):
                    await connection.rollback()
                    if not was_autocommit:
                        await connection.set_autocommit(False)
            finally:  # Even if this task is cancelled again.
                await self._pool.putconn(connection)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
