"""Postgres refuses to serve for a while. A sync and an async caller are in the middle of a turn when it begins."""

import asyncio
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import psycopg
import pytest

from tests.faults import bots
from tests.faults.bots import ORDER_STEPS
from tests.faults.workers import PATIENCE, eventually
from warlock_adapters.postgres import PostgresCheckpointer
from warlock_graph import Transcript

pytestmark = pytest.mark.slow

OTHERS = "FROM pg_stat_activity WHERE application_name = 'bot'"


def admin(server):
    return psycopg.connect(server.dsn, autocommit=True, options="-c default_transaction_read_only=off")


@contextmanager
def away(server):
    server.stop()
    yield
    server.start()


@contextmanager
def out_of_connections(server):
    with admin(server) as own, ExitStack() as hogs:

        def has_taken_all():
            with suppress(psycopg.OperationalError):
                for _ in range(own.execute("SELECT current_setting('max_connections')::int").fetchone()[0]):
                    hogs.enter_context(psycopg.connect(server.dsn))
            return not own.execute(f"SELECT pg_terminate_backend(pid, 5000) {OTHERS}").rowcount

        eventually(has_taken_all)
        yield


@contextmanager
def read_only(server):
    """Open connections follow the server's setting, there and back."""

    def switch(value):
        with admin(server) as own, psycopg.connect(server.dsn, autocommit=True) as witness:
            own.execute(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
            own.execute("SELECT pg_reload_conf()")
            eventually(lambda: witness.execute("SHOW transaction_read_only").fetchone() == (value,))

    switch("on")
    yield
    switch("off")


@contextmanager
def read_only_for_new_connections(server):
    """Those made meanwhile stay read-only for good, as they do when a failover sends them to a standby."""
    with admin(server) as own:
        own.execute("ALTER DATABASE postgres SET default_transaction_read_only = on")
        own.execute(f"SELECT pg_terminate_backend(pid, 5000) {OTHERS}")
        yield
        own.execute("ALTER DATABASE postgres RESET default_transaction_read_only")


@contextmanager
def out_of_disk(server):
    """Only the transcript cannot grow, so a turn's last transaction fails after its checkpoint is written."""
    with admin(server) as own:
        own.execute("""
            CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS
                $$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$;
            CREATE TRIGGER no_room BEFORE INSERT ON warlock_transcript EXECUTE FUNCTION no_room()""")
        yield
        own.execute("DROP FUNCTION no_room CASCADE")


@pytest.mark.parametrize(
    ("fault", "seconds", "cause"),
    [
        (away, 60, "no connection to Postgres"),
        (out_of_connections, 0, "no connection to Postgres"),
        (read_only, 0, "read-only"),
        (read_only_for_new_connections, 0, "read-only"),
        (out_of_disk, 0, "No space left"),
    ],
)
def test_calls_fail_with_a_code_and_the_same_worker_then_goes_on(own_postgres, ledger, runs, fault, seconds, cause):
    armed, faults = threading.Event(), ExitStack()

    def begin():
        armed.clear()
        faults.enter_context(fault(own_postgres))

    both_there = threading.Barrier(2, begin, PATIENCE)

    def at(point):
        if point == "confirm" and armed.is_set():
            both_there.wait()

    async def send(bot, text, sessions=("sync", "async")):
        calls = [{"input": f"{each} {text}", "session_id": each, "turn_id": text} for each in sessions]
        return await asyncio.gather(asyncio.to_thread(bot.execute, **calls[0]), bot.aexecute(**calls[1]))

    async def live_through_it(bot):  # On one event loop, so that its pool lives through it too.
        acknowledged = await send(bot, "a")
        armed.set()
        ends, failed = time.monotonic() + seconds, await send(bot, "b")
        while time.monotonic() < ends:
            failed += await send(bot, "refused", ("new", "newer"))
        await asyncio.to_thread(faults.close)
        return acknowledged, failed, [await send(bot, text) for text in "abc"]

    with PostgresCheckpointer(f"{own_postgres.dsn}?application_name=bot", lease_seconds=2) as checkpointer, faults:
        bot = bots.order(at, ledger.record, checkpointer=checkpointer, transcript=Transcript())
        acknowledged, failed, (again, retried, new) = asyncio.run(live_through_it(bot))

        assert {(each.error.code, each.data) for each in failed} == {("STORE_FAILED", None)}
        assert all(cause in str(each.error) for each in failed), [str(each.error) for each in failed]
        assert [each.error for each in (*acknowledged, *again, *retried, *new)] == [None] * 8
        assert [(each.replayed, each.reply) for each in again] == [(True, each.reply) for each in acknowledged]
        assert bot.sessions() == bot.sessions("idle") == ["async", "sync"]
        for session in bot.sessions():
            assert bot.state(session).applied == [f"{session} {text}" for text in "abc"]
            assert [each.turn_id for each in bot.messages(session)] == [*"aabbcc"]
            assert {**runs(f"{session} b"), "confirm": 1} == runs(f"{session} a") == dict.fromkeys(ORDER_STEPS, 1)
