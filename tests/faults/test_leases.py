"""One writer at a time, among processes that compete, stall and wake up."""

import psycopg
import pytest

from tests.faults.bots import ORDER_STEPS
from tests.faults.database import caught_in_a_write, contents, query, wait_for_a_saved_branch
from tests.faults.workers import CLEAN, SHORT_LEASE, eventually

ONCE = dict.fromkeys(ORDER_STEPS, 1)
LEASE_LOST = "ORCHESTRATOR_LEASE_LOST"


@pytest.mark.parametrize("store", ["dsn", "sqlite_file"])
def test_four_processes_on_one_session_lose_no_turn(request, spawn, runs, store):
    store = request.getfixturevalue(store)
    work = {spawn(store): [f"{worker}{number}" for number in range(5)] for worker in "abcd"}

    for worker, texts in work.items():
        for text in texts:
            worker.send(text)

    results = [worker.outcome() for worker, texts in work.items() for _ in texts]
    applied = spawn(store).call("state", "s").applied
    assert {each.outcome for each in results} == {CLEAN}
    assert {each.turn_index: each.turn_id for each in results} == dict(enumerate(applied))
    assert [runs(text) for text in applied] == [ONCE] * 20


def test_one_turn_delivered_to_four_processes_runs_once(spawn, dsn, runs):
    workers = [spawn(dsn) for _ in range(4)]

    results = [worker.outcome() for worker in [worker.send("a") for worker in workers]]

    assert sorted((each.replayed, each.reply) for each in results) == [(False, "a a a")] + [(True, "a a a")] * 3
    assert runs("a") == ONCE


@pytest.mark.parametrize("point", ["loaded", "reserve", "route 1", "charge", "route 2", "route 3"])
def test_a_worker_frozen_past_its_lease_writes_nothing_and_starts_no_intent(spawn, dsn, runs, point):
    sleeper = spawn(dsn, stop_at=point, lease=SHORT_LEASE).send("a").stopped()
    if point == "charge":
        wait_for_a_saved_branch(dsn)
    sleeper.freeze()
    other = spawn(dsn)
    assert [other.turn(text).turn_index for text in "ab"] == [0, 1]
    before = contents(dsn), runs("a")

    assert sleeper.thaw().proceed().outcome().outcome == LEASE_LOST

    assert (contents(dsn), runs("a")) == before
    assert sleeper.turn("a").replayed


def test_a_thawed_worker_leaves_its_successors_lease_alone(spawn, dsn):
    sleeper = spawn(dsn, stop_at="reserve", lease=SHORT_LEASE).send("a").stopped().freeze()
    successor = spawn(dsn, stop_at="confirm").begin("resume", "s").stopped()

    assert sleeper.thaw().proceed().outcome().outcome == LEASE_LOST

    assert sleeper.call("sessions", "running") == ["s"]
    assert successor.proceed().outcome().reply == "a a a"


@pytest.mark.parametrize("route", ["dsn", "pgbouncer"])
@pytest.mark.parametrize("point", ["reserve", "route 3"])
def test_a_worker_frozen_inside_a_write_does_not_keep_the_session_locked(request, spawn, dsn, point, route):
    store = request.getfixturevalue(route)
    sleeper = spawn(store, stop_at=point, lease=SHORT_LEASE).send("a").stopped()
    with caught_in_a_write(dsn, sleeper):
        sleeper.freeze()
    with pytest.raises(psycopg.errors.LockNotAvailable):
        query(dsn, "SELECT FROM warlock_sessions FOR UPDATE NOWAIT")

    result = spawn(store).turn("b")

    assert (result.recovered.reply, result.reply) == ("a a a", "b b b")
    before = contents(dsn)
    assert sleeper.thaw().outcome().outcome in (LEASE_LOST, "STORE_FAILED")
    assert contents(dsn) == before
    assert sleeper.turn("a").replayed


def test_a_worker_that_stalls_past_its_lease_goes_on_if_nobody_took_it(spawn, dsn, runs):
    sleeper = spawn(dsn, stop_at="reserve", lease=SHORT_LEASE).send("a").stopped().freeze()
    observer = spawn(dsn)
    eventually(lambda: observer.call("sessions", "crashed") == ["s"])

    assert sleeper.thaw().proceed().outcome().outcome == CLEAN
    assert runs("a") == ONCE


@pytest.mark.parametrize("store", ["dsn", "sqlite_file"])
def test_a_turn_longer_than_the_lease_keeps_its_session(request, spawn, runs, store):
    store = request.getfixturevalue(store)
    slow = spawn(store, stop_at="reserve", lease=1.5).send("a").stopped()

    assert spawn(store, lock_timeout=2.5).turn("b").outcome == "ORCHESTRATOR_SESSION_BUSY"

    assert slow.proceed().outcome().outcome == CLEAN
    assert (runs("a"), runs("b")) == (ONCE, {})
