"""What the SQL checkpointers share: the sessions table, the lease in it, and delegation to LangGraph's saver."""

from __future__ import annotations

import builtins
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Annotated, Any, NamedTuple, Protocol, Self, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from pydantic import Field

from warlock_adapters._heartbeat import Heartbeat
from warlock_graph._runtime.drivers import Steps, adrive, drive, off_loop
from warlock_graph._sessions.step_saver import StepSaver
from warlock_graph._sessions.store import Batch, Lease, Listed, Pruning, Put, PutWrites, SessionStore, ask_saver, save

T = TypeVar("T")
LeaseSeconds = Annotated[float, Field(gt=0, lt=1e9)]

# Statements use :name parameters, and NOW for the database's clock in seconds. `status` is what the session is
# without a live lease: idle, paused, crashed, or new until its first write.
_UNFINISHED = "status IN ('new', 'crashed')"
SCHEMA = (
    """CREATE TABLE IF NOT EXISTS warlock_sessions (
        thread_id TEXT PRIMARY KEY,
        name TEXT NOT NULL,
        session_id TEXT NOT NULL,
        status TEXT NOT NULL,
        holder TEXT,
        expires DOUBLE PRECISION
    )""",
    f"CREATE INDEX IF NOT EXISTS warlock_sessions_unfinished ON warlock_sessions (name) WHERE {_UNFINISHED}",
)
IS_FREE = "(warlock_sessions.holder IS NULL OR warlock_sessions.holder = :holder OR warlock_sessions.expires < NOW)"
IS_MINE = "thread_id = :thread AND holder = :holder"
_FENCE = f"UPDATE warlock_sessions SET status = :status, expires = NOW + :seconds WHERE {IS_MINE} RETURNING 1"
_FENCE_AND_RELEASE = (
    f"UPDATE warlock_sessions SET status = :status, holder = NULL, expires = NULL WHERE {IS_MINE} RETURNING 1"
)
_RELEASE = f"UPDATE warlock_sessions SET holder = NULL, expires = NULL WHERE {IS_MINE}"
_FORGET = f"DELETE FROM warlock_sessions WHERE {IS_MINE}"
_INDEX = """
    SELECT session_id,
        CASE WHEN expires >= NOW THEN 'running' WHEN status = 'new' THEN 'crashed' ELSE status END,
        expires
    FROM warlock_sessions WHERE name = :name"""


class Database(Protocol):
    """One connection, for the length of one operation."""

    @property
    def saver(self) -> BaseCheckpointSaver[Any]: ...

    def send(self, statement: str, **parameters: Any) -> Steps[Any]:
        """Gives a cursor. Within a transaction the statements share one round trip, and their rows cannot be read."""

    def rows(self, cursor: Any) -> Steps[list[Any]]: ...


Operation = Callable[[Database], Steps[T]]


class PruningStatements(NamedTuple):
    steps: str
    expired_turns: str
    side_rows: Sequence[str]

    def needed_for(self, pruning: Pruning) -> list[str]:
        expired = [self.expired_turns] if pruning.first_kept_turn > 0 else []
        return [self.steps, *expired, *(self.side_rows if pruning.side_rows else ())]


class SqlCheckpointer(StepSaver, SessionStore):
    _pruning: PruningStatements

    def __init__(self, lease_seconds: float) -> None:
        super().__init__()
        self.lease_seconds = float(lease_seconds)
        self._heartbeat = Heartbeat(lambda leases: drive(self._renew([*map(self._claim, leases)])), lease_seconds / 4)

    @abstractmethod
    def _run(self, operation: Operation[T], *, transaction: bool = False) -> Steps[T]:
        """Set the tables up if need be, and run `operation` on a connection."""

    @abstractmethod
    def _take(self, database: Database, claim: dict[str, Any]) -> Steps[bool]: ...

    @abstractmethod
    def _fence(self, database: Database, statement: str, **parameters: Any) -> Steps[None]:
        """Run a statement on the session's row. If there is none, the transaction fails: the lease is lost."""

    @abstractmethod
    def _renew(self, claims: Sequence[dict[str, Any]]) -> Steps[None]: ...

    def close(self) -> None:
        self._heartbeat.stop()

    async def aclose(self) -> None:
        await off_loop(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    # The session store.

    @property
    def saver(self) -> BaseCheckpointSaver[Any]:
        return self

    def acquire(self, lease: Lease) -> Steps[bool]:
        claim = {**self._claim(lease), "name": lease.name, "session": lease.session_id}
        if taken := (yield from self._run(lambda database: self._take(database, claim))):
            self._heartbeat.add(lease)
        return taken

    def commit(self, lease: Lease, batch: Batch) -> Steps[None]:
        def write(database: Database) -> Steps[None]:
            # The fence locks the session's row, so the lease cannot change hands before this transaction ends.
            statement = _FENCE_AND_RELEASE if batch.release else _FENCE
            yield from self._fence(database, statement, status=batch.status, **self._claim(lease))
            yield from save(database.saver, batch.saves)
            if (pruning := batch.pruning) is not None:
                for statement in self._pruning.needed_for(pruning):
                    yield from database.send(statement, thread=lease.thread_id, **pruning._asdict())

        yield from self._run(write, transaction=True)
        if batch.release:
            self._heartbeat.discard(lease)

    def release(self, lease: Lease) -> Steps[None]:
        def give_back(database: Database) -> Steps[None]:
            yield from database.send(f"{_FORGET} AND status = 'new'", **self._claim(lease))
            yield from database.send(_RELEASE, **self._claim(lease))

        if self._heartbeat.discard(lease):
            yield from self._run(give_back)

    def erase(self, lease: Lease) -> Steps[None]:
        def delete(database: Database) -> Steps[None]:
            yield from self._fence(database, f"{_FORGET} RETURNING 1", **self._claim(lease))
            yield from ask_saver(database.saver, "delete_thread", lease.thread_id)

        yield from self._run(delete, transaction=True)
        self._heartbeat.discard(lease)

    def index(self, name: str, *, unfinished: bool = False) -> Steps[builtins.list[Listed]]:
        def select(database: Database) -> Steps[builtins.list[Any]]:
            statement = f"{_INDEX} AND {_UNFINISHED}" if unfinished else _INDEX
            return (yield from database.rows((yield from database.send(statement, name=name))))

        return [Listed(*row) for row in (yield from self._run(select))]

    def _claim(self, lease: Lease) -> dict[str, Any]:
        return {"thread": lease.thread_id, "holder": lease.holder, "seconds": self.lease_seconds}

    # The saver, for reads, and for graphs that are compiled with this checkpointer.

    def _ask(self, method: str, *args: Any, **kwargs: Any) -> Steps[Any]:
        writes = method.startswith("put")
        return self._run(lambda database: ask_saver(database.saver, method, *args, **kwargs), transaction=writes)

    def _get(self, config: RunnableConfig) -> Steps[CheckpointTuple | None]:
        return self._ask("get_tuple", config)

    def _put(self, put: Put) -> Steps[RunnableConfig]:
        return self._ask("put", *put)

    def _put_writes(self, put: PutWrites) -> Steps[None]:
        return self._ask("put_writes", *put)

    def list(self, config: RunnableConfig | None, **criteria: Any) -> Iterator[CheckpointTuple]:
        yield from drive(self._ask("list", config, **criteria))

    async def alist(self, config: RunnableConfig | None, **criteria: Any) -> AsyncIterator[CheckpointTuple]:
        for each in await adrive(self._ask("list", config, **criteria)):
            yield each

    def delete_thread(self, thread_id: str) -> None:
        drive(self._delete_thread(thread_id))

    async def adelete_thread(self, thread_id: str) -> None:
        await adrive(self._delete_thread(thread_id))

    def _delete_thread(self, thread_id: str) -> Steps[None]:
        def delete(database: Database) -> Steps[None]:
            yield from database.send("DELETE FROM warlock_sessions WHERE thread_id = :thread", thread=str(thread_id))
            yield from ask_saver(database.saver, "delete_thread", thread_id)

        return self._run(delete, transaction=True)
