"""Sessions on Postgres, for any number of workers."""

import builtins
import math
import threading
import time
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, TypeVar

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from psycopg.errors import DivisionByZero, InsufficientPrivilege
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from warlock_adapters._postgres_own_pools import OwnPools
from warlock_adapters._postgres_pools import AsyncPool, Pool, SyncPool, in_transaction
from warlock_adapters._postgres_set_up import is_set_up, set_up
from warlock_adapters._serializing import Explaining, Serializer, boxed
from warlock_adapters._sql import Database, Dialect, LeaseSeconds, Operation, PruningStatements, SqlCheckpointer, select
from warlock_adapters._statements import IS_FREE, IS_NEXT
from warlock_graph._arguments import checked, should_be
from warlock_graph._langgraph import DELTAS
from warlock_graph._runtime.drivers import Steps, adrive, drive
from warlock_graph._sessions.latest_checkpoint import TURN_INDEX
from warlock_graph._sessions.store import Lease, Listed, Put, lease_lost
from warlock_graph.errors import ORCHESTRATOR_CONFIG, STORE_FAILED, WarlockError

__all__ = ["PostgresCheckpointer"]

T = TypeVar("T")
_Connectable = Annotated[str | ConnectionPool[Any] | AsyncConnectionPool[Any], should_be("a DSN or a psycopg pool")]

_MOST_SKEW_SECONDS = 60
_NO_RIGHT_TO_SET_UP = (
    "This database needs tables that this role may not create. Run PostgresCheckpointer(dsn).setup() once, "
    "with the DSN of a role that may."
)

# It never waits for the row's lock, which a frozen worker may hold, nor for the disk: the turn's first write does,
# and a lease that a crash of the server forgets is merely lost.
_TAKE = f"""
    WITH taken AS (
        UPDATE warlock_sessions SET holder = :holder, expires = NOW + :seconds
        WHERE thread_id = (
            SELECT thread_id FROM warlock_sessions WHERE thread_id = :thread AND {IS_FREE} AND {IS_NEXT}
            FOR UPDATE SKIP LOCKED
        ) RETURNING 1
    ), made AS (
        INSERT INTO warlock_sessions SELECT :thread, :name, :session, 'new', :holder, NOW + :seconds
        WHERE NOT EXISTS (SELECT FROM warlock_sessions WHERE thread_id = :thread) AND {IS_NEXT}
        ON CONFLICT DO NOTHING RETURNING 1
    ) SELECT set_config('synchronous_commit', 'off', true) FROM (TABLE taken UNION ALL TABLE made) AS mine"""

# Nor does this: one locked row must not cost a worker its other leases.
_RENEW = """
    UPDATE warlock_sessions SET expires = NOW + :seconds WHERE thread_id IN (
        SELECT thread_id FROM warlock_sessions WHERE thread_id = ANY(:threads) AND holder = ANY(:holders)
        FOR UPDATE SKIP LOCKED)"""

# A worker frozen in the middle of a write keeps the row locked after its lease ran out, and no timeout covers that.
_EVICT = """
    SELECT pg_terminate_backend(pid, 2000) FROM pg_stat_activity
    WHERE xact_start < clock_timestamp() - interval '0.5 s'
    AND backend_xid = (SELECT xmax FROM warlock_sessions WHERE thread_id = :thread AND expires < NOW)"""

# LIMIT makes each a lookup by its key. With `= ANY`, a plan made while the table was small reads the whole transcript.
_ROWS = """
    SELECT found.* FROM unnest(:among::text[]) AS wanted, LATERAL (
        SELECT key, type, value FROM warlock_transcript WHERE thread_id = :thread AND key = wanted LIMIT 1) AS found"""

# A session's checkpoints form one line, so a blob that outlives the dropped ones is used by a neighbour of theirs.
_ROOT = "thread_id = :thread AND checkpoint_ns = ''"
# Each blob is looked up by its key: as a join, stale statistics can make this read all of the session's blobs.
_DROP = f"""
    WITH gone AS (
        DELETE FROM checkpoints WHERE {_ROOT} AND {{which}} RETURNING checkpoint -> 'channel_versions' AS versions
    ), unused AS (
        SELECT key, value FROM gone, jsonb_each_text(versions)
        EXCEPT SELECT key, value FROM unnest(ARRAY[{{neighbours}}]) AS neighbour, jsonb_each_text((
            SELECT checkpoint -> 'channel_versions' FROM checkpoints WHERE {_ROOT} AND checkpoint_id = neighbour))
    ) DELETE FROM checkpoint_blobs WHERE ctid = ANY(ARRAY(
        SELECT (SELECT ctid FROM checkpoint_blobs WHERE {_ROOT} AND channel = key AND version = value) FROM unused))"""
_OLDEST_KEPT = f"""(
    SELECT checkpoint_id FROM checkpoints WHERE {_ROOT} AND (metadata ->> '{TURN_INDEX}')::int >= :first_kept_turn
    ORDER BY checkpoint_id LIMIT 1)"""
_DROP_STEPS = _DROP.format(
    which="checkpoint_id > :after AND checkpoint_id < :before", neighbours=":after::text, :before"
)
_DROP_EXPIRED = _DROP.format(which=f"checkpoint_id < {_OLDEST_KEPT}", neighbours=_OLDEST_KEPT)

# A nested graph's namespace has a task id, after a colon, unless the graph keeps its state between calls.
_SAME_GRAPH = "c.thread_id = :thread AND c.checkpoint_ns = own.checkpoint_ns"
_DROP_SIDE_ROWS = (
    f"""DELETE FROM checkpoints AS own WHERE thread_id = :thread AND checkpoint_ns > '' AND (
        strpos(checkpoint_ns, ':') > 0 OR checkpoint_id < (
            SELECT max(checkpoint_id) FROM checkpoints AS c WHERE {_SAME_GRAPH}
            HAVING NOT bool_or(metadata ? '{DELTAS}')))""",
    f"""DELETE FROM checkpoint_blobs AS own WHERE thread_id = :thread AND checkpoint_ns > '' AND NOT EXISTS (
        SELECT FROM checkpoints AS c WHERE {_SAME_GRAPH} AND checkpoint -> 'channel_versions' ->> channel = version)""",
    f"""DELETE FROM checkpoint_writes AS own WHERE thread_id = :thread AND (checkpoint_ns = '' OR NOT EXISTS (
        SELECT FROM checkpoints AS c WHERE {_SAME_GRAPH} AND c.checkpoint_id = own.checkpoint_id))""",
)


@checked(ORCHESTRATOR_CONFIG)
class PostgresCheckpointer(SqlCheckpointer):
    """LangGraph's Postgres saver, with a lease, a session index and pruning. It connects on first use."""

    _pruning = PruningStatements(_DROP_STEPS, _DROP_EXPIRED, _DROP_SIDE_ROWS)
    _dialect = Dialect(
        among="= ANY(:among::text[])",
        rows=_ROWS,
        writes="checkpoint_writes",
        saver_tables=("checkpoints", "checkpoint_blobs", "checkpoint_writes"),
        lock="FOR UPDATE SKIP LOCKED",
    )

    def __init__(
        self, dsn_or_pool: _Connectable, *, lease_seconds: LeaseSeconds = 15, serde: Serializer = None
    ) -> None:
        super().__init__(lease_seconds, serde)
        self._pool = _pool_for(dsn_or_pool)
        self._is_set_up = threading.Event()
        self._good_clock = math.inf  # The clock less the monotonic one, when it last agreed with the database's.
        weakref.finalize(self, self._pool.close)

    def close(self) -> None:
        """Close the pool, unless it was passed in."""
        super().close()
        self._pool.close()

    async def aclose(self) -> None:
        await self._pool.aclose()
        await super().aclose()

    def get_next_version(self, current: str | None, channel: None) -> str:
        return PostgresSaver.get_next_version(self, current, channel)  # type: ignore[arg-type]

    def setup(self) -> None:
        """Make or upgrade the tables now. First use does so too, if its role may."""
        drive(self._set_up())

    async def asetup(self) -> None:
        await adrive(self._set_up())

    def acquire(self, lease: Lease) -> Steps[int]:
        yield from self._check_clock()
        return (yield from super().acquire(lease))

    def idle(self, name: str, since: str) -> Steps[builtins.list[Listed]]:
        yield from self._check_clock()
        return (yield from super().idle(name, since))

    def _check_clock(self) -> Steps[None]:
        """A fast clock would save sessions in the future, where no other worker could go on, and expire live ones."""
        if abs((clock := time.time() - time.monotonic()) - self._good_clock) < 1:
            return
        before = time.time()
        ((now,),) = yield from self._select("SELECT NOW")
        if (skew := max(before - now, now - time.time())) > _MOST_SKEW_SECONDS:
            message = f"This worker's clock is {skew:.0f} s from the database's, so nothing ran. Synchronise them."
            raise WarlockError(message, STORE_FAILED)
        self._good_clock = clock

    def _set_up(self) -> Steps[None]:
        if not (yield from self._pool.run(is_set_up, self.serde, transaction=False)):
            try:  # Outside a pipeline: the saver's set-up reads results as it goes.
                yield from self._pool.run(partial(in_transaction, set_up), self.serde, transaction=False)
            except InsufficientPrivilege as error:
                raise WarlockError(_NO_RIGHT_TO_SET_UP, STORE_FAILED) from error
        self._is_set_up.set()

    def _stored(self, put: Put) -> Put:
        return put if type(self.serde) is JsonPlusSerializer else boxed(put)

    def _run(self, operation: Operation[T], *, transaction: bool = False) -> Steps[T]:
        if not self._is_set_up.is_set():
            yield from self._set_up()
        try:
            return (yield from self._pool.run(operation, Explaining(self.serde), transaction))
        except DivisionByZero:
            raise lease_lost() from None

    def _fence(self, database: Database, statement: str, **parameters: Any) -> Steps[None]:
        # It fails on the server, which then skips the writes queued behind it; reading it would cost a round trip.
        yield from database.send(f"WITH held AS ({statement}) SELECT 1 / count(*) FROM held", **parameters)

    def _renew(self, claims: Sequence[dict[str, Any]]) -> Steps[None]:
        held = {"threads": [each["thread"] for each in claims], "holders": [each["holder"] for each in claims]}
        return self._run(lambda database: database.send(_RENEW, seconds=self.lease_seconds, **held))

    def _take(self, database: Database, claim: dict[str, Any]) -> Steps[bool]:
        if (yield from select(database, _TAKE, **claim)):
            return True
        return bool((yield from select(database, _EVICT, **claim)) and (yield from select(database, _TAKE, **claim)))


def _pool_for(given: _Connectable) -> Pool:
    if isinstance(given, str):
        return OwnPools(given)
    return SyncPool(given) if isinstance(given, ConnectionPool) else AsyncPool(given)
