"""Postgres stops, as in a crash, and comes back."""

import logging
import socket
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
from psycopg_pool import ConnectionPool

from tests.faults import bots
from tests.faults.bots import ORDER_STEPS
from tests.faults.database import caught_in_a_write
from tests.faults.workers import CLEAN, PATIENCE, SHORT_LEASE
from warlock_adapters.postgres import PostgresCheckpointer
from warlock_graph import WarlockError

ONCE = dict.fromkeys(ORDER_STEPS, 1)
PASSWORD = "hunter2-swordfish"


def test_a_restart_between_turns_or_during_an_intent_fails_no_turn(spawn, own_postgres, runs):
    worker = spawn(own_postgres.dsn, stop_at="route 1")
    worker.send("a").stopped()

    own_postgres.restart()
    during = worker.proceed().outcome()
    own_postgres.restart()
    between = worker.turn("b")

    assert [(each.outcome, each.turn_index) for each in (during, between)] == [(CLEAN, 0), (CLEAN, 1)]
    assert runs("a") == runs("b") == ONCE
    assert worker.turn("a").replayed


def test_a_restart_in_the_middle_of_a_write_applies_the_turn_once(spawn, own_postgres, runs):
    worker = spawn(own_postgres.dsn, stop_at="route 3").send("a").stopped()
    with caught_in_a_write(own_postgres.dsn, worker):
        own_postgres.restart()

    assert worker.outcome().outcome == CLEAN
    assert (worker.call("state", "s").applied, runs("a")) == (["a"], ONCE)


def test_a_turn_that_cannot_be_saved_is_not_reported_clean_and_its_retry_finishes_it(form, own_postgres, ledger, runs):
    def stop_once(point):
        if point == "route 3" and not stopped:
            stopped.append(own_postgres.stop())

    stopped = []
    # The pool is the test's own, so that it gives up on the server sooner than the default one.
    with ConnectionPool(own_postgres.dsn, min_size=1, timeout=1) as pool:
        checkpointer = PostgresCheckpointer(pool, lease_seconds=SHORT_LEASE)
        pool.wait()
        bot = form(bots.order(stop_once, ledger.record, checkpointer=checkpointer))
        failed = bot.execute("a", session_id="s", turn_id="a")
    own_postgres.start()

    assert (failed.error.code, failed.report.status, failed.data) == ("STORE_FAILED", "failed", None)
    with PostgresCheckpointer(own_postgres.dsn) as checkpointer:
        bot = form(bots.order(stop_once, ledger.record, checkpointer=checkpointer))
        assert bot.turns("s") == []
        assert bot.execute("a", session_id="s", turn_id="a").state.applied == ["a"]
    assert runs("a") == ONCE


def test_a_server_that_is_down_gives_store_failed_without_the_password(form, own_postgres, ledger, caplog):
    caplog.set_level(logging.DEBUG)
    url = own_postgres.dsn.replace("postgres@", f"postgres:{PASSWORD}@")
    pairs = f"host=127.0.0.1 port={own_postgres.port} user=postgres password={PASSWORD}"
    own_postgres.stop()
    with PostgresCheckpointer(url) as by_url, PostgresCheckpointer(pairs) as by_pairs:
        orchestrators = [
            form(bots.order(lambda _: None, ledger.record, checkpointer=each)) for each in (by_url, by_pairs)
        ]
        for bot in orchestrators:
            errors = [bot.execute("a", session_id="s").error, bot.resume("s").error]
            for method, args in [("drain", ()), ("sessions", ()), ("state", ("s",)), ("delete", ("s",))]:
                with pytest.raises(WarlockError) as raised:
                    getattr(bot, method)(*args)
                errors.append(raised.value)
            assert {error.code for error in errors} == {"STORE_FAILED"}
            assert not any(PASSWORD in "".join(traceback.format_exception(error)) for error in errors)
        assert (PASSWORD in caplog.text, ledger.effects()) == (False, [])

        own_postgres.start()

        assert [bot.execute("a", session_id="s").turn_index for bot in orchestrators] == [0, 1]


def test_callers_do_not_queue_behind_each_other_for_a_host_that_never_answers(ledger):
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(3) as threads:
        silent.settimeout(PATIENCE)
        dsn = f"host=127.0.0.1 port={silent.getsockname()[1]} connect_timeout={2 * PATIENCE} sslmode=disable"
        with PostgresCheckpointer(dsn) as checkpointer, silent, ExitStack() as unanswered:
            bot = bots.order(lambda _: None, ledger.record, checkpointer=checkpointer)
            turns = [threads.submit(bot.execute, "a", session_id=session) for session in "abc"]
            for _ in turns:
                unanswered.enter_context(silent.accept()[0])

        assert [turn.result().error.code for turn in turns] == ["STORE_FAILED"] * 3


@pytest.mark.parametrize("table", ["warlock_sessions", "checkpoints"])
def test_a_timeout_ends_a_call_that_a_stalled_server_keeps_waiting(spawn, dsn, runs, table):
    worker = spawn(dsn, lease=1)
    worker.turn("a")
    with psycopg.connect(dsn) as blocker:
        blocker.execute(f"LOCK TABLE {table}")

        result = worker.call("execute", "b", session_id="s", turn_id="b", timeout=0.1)

    assert (result.outcome, runs("b")) == ("SUPERVISOR_CANCELLED", {})
    assert worker.turn("b").turn_index == 1
