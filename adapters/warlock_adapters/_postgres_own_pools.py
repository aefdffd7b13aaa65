"""The pools behind a DSN: one for sync calls and the heartbeat, and one for each event loop."""

import asyncio
import sys
import time
import weakref
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

from langgraph.checkpoint.serde.base import SerializerProtocol
from psycopg import Connection
from psycopg_pool import AsyncConnectionPool, ConnectionPool, PoolTimeout

from warlock_adapters._forking import ForkAware
from warlock_adapters._postgres_dsn import settings_of
from warlock_adapters._postgres_pools import AsyncPool, SyncPool
from warlock_adapters._sql import Operation
from warlock_graph._runtime.drivers import Effect, Steps, adrive, drive, native, off_loop

T = TypeVar("T")

_WAIT_SECONDS = 10
# Each new request for a connection starts a new attempt. A pool's own back-off would outlast an outage by minutes.
_RETRY_SECONDS = 2
_POOL: dict[str, Any] = {"min_size": 1, "max_size": 10, "reconnect_timeout": _RETRY_SECONDS, "open": False}
_DEFAULTS = {"connect_timeout": _WAIT_SECONDS, "keepalives_idle": 30, "tcp_user_timeout": 30_000}

# Behind a pooler, which gives its clients made-up process ids, a prepared statement may be on another server.
_REAL_PROCESS = "SELECT pg_backend_pid()"


class _Patience:
    """A long queue is no outage: a caller gives up only when nobody has been served for a while."""

    _last_served = 0.0

    def borrow(self, pool: Any) -> Steps[Any]:
        asked = time.monotonic()
        while time.monotonic() - max(asked, self._last_served) < _WAIT_SECONDS:
            with suppress(PoolTimeout):
                connection = yield from native(pool.getconn, _RETRY_SECONDS)
                self._last_served = time.monotonic()
                return connection
        raise PoolTimeout(f"no connection to Postgres within {_WAIT_SECONDS} s")


class OwnPools(SyncPool, ForkAware):
    def __init__(self, dsn: str) -> None:
        self._settings: dict[str, Any] = {
            **_DEFAULTS,
            **settings_of(dsn),
            "autocommit": True,
            "prepare_threshold": None,
        }
        self._inherited: list[object] = []
        self._start_over()
        ForkAware.__init__(self)

    def run(self, operation: Operation[T], serde: SerializerProtocol, transaction: bool) -> Steps[T]:
        def blocking() -> T:
            return drive(self._perform(operation, serde, transaction))

        async def awaiting() -> T:
            pool = await self._for_this_loop()
            return await (pool.perform(operation, serde, transaction) if pool else off_loop(blocking))

        result: T = yield Effect(blocking, awaiting)
        return result

    def close(self) -> None:
        self._opened = True
        self._pool.close()
        for pool in filter(None, list(self._by_loop.values())):
            pool.close()

    async def aclose(self) -> None:
        if pool := self._by_loop.get(asyncio.get_running_loop()):
            await pool.aclose()

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._inherited += [self._pool, *self._by_loop.values()]  # Never used: the connections are the parent's.
            self._start_over()

    def _start_over(self) -> None:
        self._opened, self._patience = False, _Patience()
        self._pool = ConnectionPool(
            kwargs=self._settings, configure=lambda new: drive(_prepare_if_direct(new)), **_POOL
        )
        self._by_loop: weakref.WeakKeyDictionary[Any, _LoopPool | None] = weakref.WeakKeyDictionary()

    def _open(self) -> None:
        Connection.connect(**self._settings).close()  # A pool would hide a wrong host or password in a timeout.
        self._pool.open()
        self._opened = True

    def _borrow(self) -> Steps[Any]:
        if not self._opened:
            self._open()
        return self._patience.borrow(self._pool)

    async def _for_this_loop(self) -> "_LoopPool | None":
        """None where a thread must stand in: on a loop that is shutting down, and on Windows' default one."""
        if not self._opened:
            await off_loop(self._open)
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop and not self._pool.closed and sys.platform != "win32":
            self._by_loop[loop] = pool = _LoopPool(self._settings)
            pool.keeper.add_done_callback(lambda _: self._by_loop.update({loop: None}))
        found = self._by_loop.get(loop)
        return found if found and not found.keeper.cancelling() else None


class _LoopPool(AsyncPool):
    """It closes with its loop: `asyncio.run` cancels the task that keeps it."""

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(
            AsyncConnectionPool(kwargs=settings, configure=lambda new: adrive(_prepare_if_direct(new)), **_POOL)
        )
        self._is_open, self._patience = asyncio.Event(), _Patience()
        self.keeper = asyncio.get_running_loop().create_task(self._keep(), context=Context())

    def close(self) -> None:
        with suppress(RuntimeError):  # The loop is gone.
            self.keeper.get_loop().call_soon_threadsafe(self._stop)

    async def aclose(self) -> None:
        self._stop()
        await asyncio.wait([self.keeper])

    def _stop(self) -> None:
        if not self.keeper.cancelling():
            self.keeper.cancel()

    async def _keep(self) -> None:
        try:
            await self._pool.open()
            self._is_open.set()
            await asyncio.Event().wait()
        finally:
            self._is_open.set()
            with suppress(asyncio.CancelledError):  # Its own tasks were cancelled too.
                await self._pool.close()

    def _borrow(self) -> Steps[Any]:
        yield from native(self._is_open.wait)
        return (yield from self._patience.borrow(self._pool))


def _prepare_if_direct(connection: Any) -> Steps[None]:
    cursor = yield from native(connection.execute, _REAL_PROCESS)
    if (yield from native(cursor.fetchone)) == (connection.info.backend_pid,):
        # A bitmap scan visits every row that pruning has deleted since the last vacuum. An index scan does so once.
        yield from native(connection.execute, "SET enable_bitmapscan = off")
        connection.prepare_threshold = 0
