"""What the SQL checkpointers share: a session store on the tables in `_statements.py`, around LangGraph's saver."""

from __future__ import annotations

import builtins
import math
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Annotated, Any, NamedTuple, Protocol, Self, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol
from pydantic import Field

from warlock_adapters import _statements as sql
from warlock_adapters._heartbeat import Heartbeat
from warlock_adapters._serializing import Explaining, unboxed
from warlock_graph._runtime.drivers import Steps, adrive, drive, off_loop
from warlock_graph._sessions.latest_checkpoint import IDLE
from warlock_graph._sessions.step_saver import StepSaver
from warlock_graph._sessions.store import Batch, Lease, Listed, Pruning, Put, PutWrites, SessionStore, ask_saver, save

T = TypeVar("T")
LeaseSeconds = Annotated[float, Field(gt=0, lt=1e9)]

_PAGE = 1000


class Database(Protocol):
    """One connection, for the length of one operation."""

    @property
    def saver(self) -> BaseCheckpointSaver[Any]: ...

    def send(self, statement: str, **parameters: Any) -> Steps[Any]:
        """Gives a cursor. Within a transaction the statements share one round trip, and reading rows costs one more."""

    def rows(self, cursor: Any) -> Steps[list[Any]]: ...


Operation = Callable[[Database], Steps[T]]


def select(database: Database, statement: str, **parameters: Any) -> Steps[list[Any]]:
    return (yield from database.rows((yield from database.send(statement, **parameters))))


class Dialect(NamedTuple):
    among: str
    """After a column: that it is one of the list `:among`."""
    rows: str
    """Selects the key, type and value of a thread's transcript rows whose keys are `:among`."""
    writes: str
    """LangGraph's table of pending writes."""
    saver_tables: Sequence[str]
    lock: str
    """After a SELECT: locks its rows, and leaves out those that someone else has locked."""


class PruningStatements(NamedTuple):
    steps: str
    expired_turns: str
    side_rows: Sequence[str]

    def needed_for(self, pruning: Pruning) -> list[str]:
        expired = [self.expired_turns] if pruning.first_kept_turn > 0 else []
        return [self.steps, *expired, *(self.side_rows if pruning.side_rows else ())]


class SqlCheckpointer(StepSaver, SessionStore):
    _pruning: PruningStatements
    _dialect: Dialect

    def __init__(self, lease_seconds: float, serde: SerializerProtocol | None) -> None:
        super().__init__(serde=serde)
        self._waiting: dict[Lease, float] = {}  # With when each last renewed its place in line.
        self.lease_seconds = float(lease_seconds)
        self._heartbeat = Heartbeat(lambda leases: drive(self._renew([*map(self._claim, leases)])), lease_seconds / 4)

    @abstractmethod
    def _run(self, operation: Operation[T], *, transaction: bool = False) -> Steps[T]:
        """Set the tables up if need be, and run `operation` on a connection."""

    @abstractmethod
    def _take(self, database: Database, claim: dict[str, Any]) -> Steps[bool]:
        """Take the lease if it is free. Gives whether it is now ours."""

    @abstractmethod
    def _fence(self, database: Database, statement: str, **parameters: Any) -> Steps[None]:
        """Run a statement on the session's row. If there is none, the transaction fails: the lease is lost."""

    @abstractmethod
    def _renew(self, claims: Sequence[dict[str, Any]]) -> Steps[None]: ...

    def _stored(self, put: Put) -> Put:
        """The checkpoint in the form that this database's saver is given."""
        return put

    def _select(self, statement: str, **parameters: Any) -> Steps[builtins.list[Any]]:
        return self._run(lambda database: select(database, statement, **parameters))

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

    def acquire(self, lease: Lease) -> Steps[int]:
        claim = {**self._claim(lease), "name": lease.name, "session": lease.session_id, "queues": lease.queues}

        def take_or_wait(database: Database) -> Steps[int]:
            if (yield from self._take(database, claim)):
                if lease in self._waiting:
                    yield from database.send(sql.LEAVE_LINE, **claim)
                    self._waiting.pop(lease, None)
                return 0
            now = time.monotonic()
            if lease.queues and now - self._waiting.setdefault(lease, -math.inf) > self.lease_seconds / 4:
                yield from database.send(sql.JOIN_LINE, **claim)
                self._waiting[lease] = now
            return 1 + int((yield from select(database, sql.COUNT_AHEAD, **claim))[0][0])

        if not (ahead := (yield from self._run(take_or_wait))):
            self._heartbeat.add(lease)
        return ahead

    def commit(self, lease: Lease, batch: Batch) -> Steps[None]:
        def write(database: Database) -> Steps[None]:
            # The fence locks the session's row, so the lease cannot change hands before this transaction ends.
            statement = sql.FENCE_AND_RELEASE if batch.release else sql.FENCE
            yield from self._fence(database, statement, status=batch.status, **self._claim(lease))
            yield from save(database.saver, [self._stored(each) if type(each) is Put else each for each in batch.saves])
            for key, value in batch.rows.items():
                kind, data = (None, None) if value is None else self.serde.dumps_typed(value)
                statement = sql.DROP_ROW if value is None else sql.PUT_ROW
                yield from database.send(statement, thread=lease.thread_id, key=key, type=kind, value=data)
            if (pruning := batch.pruning) is not None:
                for statement in self._pruning.needed_for(pruning):
                    yield from database.send(statement, thread=lease.thread_id, **pruning._asdict())

        yield from self._run(write, transaction=True)
        if batch.release:
            self._heartbeat.discard(lease)

    def release(self, lease: Lease) -> Steps[None]:
        def give_back(database: Database) -> Steps[None]:
            yield from database.send(f"{sql.FORGET} AND status = 'new'", **self._claim(lease))
            yield from database.send(sql.RELEASE, **self._claim(lease))

        if self._heartbeat.discard(lease):
            yield from self._run(give_back)
        elif lease in self._waiting:
            self._waiting.pop(lease, None)
            yield from self._run(lambda database: database.send(sql.LEAVE_LINE, **self._claim(lease)))

    def erase(self, lease: Lease) -> Steps[None]:
        def delete(database: Database) -> Steps[None]:
            yield from self._fence(database, f"{sql.FORGET} RETURNING 1", **self._claim(lease))
            yield from self._delete(database, [lease.thread_id])
            yield from database.send(sql.LEAVE_LINE, **self._claim(lease))

        yield from self._run(delete, transaction=True)
        self._heartbeat.discard(lease)

    def rows(self, thread_id: str, keys: Sequence[str]) -> Steps[dict[str, Any]]:
        found = yield from self._select(self._dialect.rows, thread=thread_id, among=[*keys])
        return {key: Explaining(self.serde).loads_typed((kind, value)) for key, kind, value in found}

    def status(self, lease: Lease) -> Steps[str]:
        found = yield from self._select(sql.STATUS, thread=lease.thread_id)
        return found[0][0] if found else IDLE

    def index(self, name: str, *, unfinished: bool = False) -> Steps[builtins.list[Listed]]:
        statement = f"{sql.INDEX} AND {sql.UNFINISHED}" if unfinished else sql.INDEX
        return [Listed(*row) for row in (yield from self._select(statement, name=name))]

    def idle(self, name: str, since: str) -> Steps[builtins.list[Listed]]:
        statement, after, found = sql.IDLE_PAGE.format(writes=self._dialect.writes), "", []
        while page := (yield from self._select(statement, name=name, since=since, after=after, size=_PAGE)):
            found += [Listed(session_id, status) for _, session_id, status, is_idle in page if is_idle]
            after = page[-1][0]
        return found

    def expire(self, leases: Sequence[Lease], since: str) -> Steps[builtins.list[Lease]]:
        among, is_idle = self._dialect.among, sql.IS_IDLE.format(writes=self._dialect.writes)
        lock = f"SELECT thread_id FROM warlock_sessions WHERE thread_id {among} {self._dialect.lock}"
        forget = f"""
            DELETE FROM warlock_sessions AS own WHERE thread_id {among} AND NOT {sql.UNFINISHED} AND {is_idle}
            RETURNING thread_id"""

        def delete(database: Database) -> Steps[builtins.list[Lease]]:
            # Locked first, so that the next statement sees every turn that has ended on them.
            locked = yield from select(database, lock, among=[lease.thread_id for lease in leases])
            gone = yield from select(database, forget, among=[thread for (thread,) in locked], since=since)
            yield from self._delete(database, [thread for (thread,) in gone], "warlock_waiters")
            return [lease for lease in leases if (lease.thread_id,) in gone]

        return self._run(delete, transaction=True)

    def _delete(self, database: Database, threads: builtins.list[str], *more_tables: str) -> Steps[None]:
        for table in (*self._dialect.saver_tables, "warlock_transcript", *more_tables):
            yield from database.send(f"DELETE FROM {table} WHERE thread_id {self._dialect.among}", among=threads)

    def _claim(self, lease: Lease) -> dict[str, Any]:
        return {"thread": lease.thread_id, "holder": lease.holder, "seconds": self.lease_seconds}

    # The saver, for reads, and for graphs that are compiled with this checkpointer.

    def _ask(self, method: str, *args: Any, **kwargs: Any) -> Steps[Any]:
        writes = method.startswith("put")
        return self._run(lambda database: ask_saver(database.saver, method, *args, **kwargs), transaction=writes)

    def _get(self, config: RunnableConfig) -> Steps[CheckpointTuple | None]:
        saved = yield from self._ask("get_tuple", config)
        return unboxed(saved) if saved else None

    def _put(self, put: Put) -> Steps[RunnableConfig]:
        return self._ask("put", *self._stored(put))

    def _put_writes(self, put: PutWrites) -> Steps[None]:
        return self._ask("put_writes", *put)

    def list(self, config: RunnableConfig | None, **criteria: Any) -> Iterator[CheckpointTuple]:
        yield from map(unboxed, drive(self._ask("list", config, **criteria)))

    async def alist(self, config: RunnableConfig | None, **criteria: Any) -> AsyncIterator[CheckpointTuple]:
        for each in await adrive(self._ask("list", config, **criteria)):
            yield unboxed(each)

    def delete_thread(self, thread_id: str) -> None:
        drive(self._delete_thread(thread_id))

    async def adelete_thread(self, thread_id: str) -> None:
        await adrive(self._delete_thread(thread_id))

    def _delete_thread(self, thread_id: str) -> Steps[None]:
        def delete(database: Database) -> Steps[None]:
            yield from database.send("DELETE FROM warlock_sessions WHERE thread_id = :thread", thread=str(thread_id))
            yield from self._delete(database, [str(thread_id)])

        return self._run(delete, transaction=True)
