"""SIGKILL in the middle of a turn, and recovery in another process."""

import pytest

from tests.faults import bots
from tests.faults.bots import ORDER_STEPS
from tests.faults.database import wait_for_a_saved_branch, wait_for_a_write_in_progress
from tests.faults.workers import CLEAN, SHORT_LEASE

ONCE = dict.fromkeys(ORDER_STEPS, 1)
PATH = [["reserve"], ["charge", "notify"], ["confirm"]]
POINTS = [
    "loaded",
    "route 0",
    "reserve",
    "evaluate 0",
    "route 1",
    "charge",
    "evaluate 1",
    "route 2",
    "confirm",
    "evaluate 2",
    "route 3",
    "persisted",
]


@pytest.fixture
def crash(spawn, dsn):
    def kill_at(point, text, session="s", lease=SHORT_LEASE):
        victim = spawn(dsn, stop_at=point, lease=lease).send(text, session).stopped()
        if point == "charge":
            wait_for_a_saved_branch(dsn)
        victim.kill()

    return kill_at


@pytest.mark.parametrize("point", POINTS)
def test_a_redelivered_turn_lands_once_and_repeats_only_the_intent_that_was_running(spawn, dsn, crash, runs, point):
    survivor = spawn(dsn)
    for index, text in enumerate(["first", "second"]):
        crash(point, text)

        result = survivor.turn(text)

        assert (result.outcome, result.turn_index, result.reply) == (CLEAN, index, f"{text} {text} {text}")
        assert (result.path, result.replayed, result.recovered) == (PATH, point == "persisted", None)
        assert runs(text) == {step: 2 if step == point else 1 for step in ORDER_STEPS}
    assert survivor.call("state", "s").applied == ["first", "second"]
    assert survivor.call("sessions", "idle") == ["s"]


def test_a_write_cut_off_by_a_kill_leaves_nothing_of_itself(spawn, dsn, runs):
    victim = spawn(dsn, stop_at="saving after route 3", lease=SHORT_LEASE).send("a").stopped()
    wait_for_a_write_in_progress(dsn)
    victim.kill()
    survivor = spawn(dsn)
    assert survivor.call("turns", "s") == []

    result = survivor.call("resume", "s")

    assert (result.outcome, result.reply, runs("a")) == (CLEAN, "a a a", ONCE)
    assert survivor.call("state", "s").applied == ["a"]


def test_a_new_turn_finishes_the_crashed_one_first(spawn, dsn, crash):
    crash("confirm", "a")
    survivor = spawn(dsn)

    result = survivor.turn("b")

    assert (result.recovered.turn_id, result.recovered.turn_index, result.recovered.reply) == ("a", 0, "a a a")
    assert (result.turn_index, result.reply) == (1, "b b b")
    assert survivor.turn("a").replayed
    assert survivor.call("state", "s").applied == ["a", "b"]


def test_drain_right_after_a_crash_waits_out_the_dead_workers_leases_and_skips_a_live_one(spawn, dsn, runs):
    survivor = spawn(dsn)
    survivor.turn("earlier", "old")
    live = spawn(dsn, stop_at="reserve", lease=6).send("c", "live").stopped()
    victims = [spawn(dsn, stop_at="confirm", lease=2).send(text, text).stopped() for text in ("old", "new")]
    for victim in victims:
        victim.kill()

    results = survivor.call("drain")

    assert sorted((each.session_id, each.turn_index, each.outcome) for each in results) == [
        ("new", 0, CLEAN),
        ("old", 1, CLEAN),
    ]
    assert live.proceed().outcome().outcome == CLEAN
    assert runs("c") == ONCE


def test_workers_that_drain_together_finish_each_turn_once(spawn, dsn, crash, runs):
    for text in "abc":
        crash("confirm", text, session=text)

    drains = [worker.begin("drain") for worker in [spawn(dsn) for _ in range(3)]]

    assert sorted(result.turn_id for worker in drains for result in worker.outcome()) == ["a", "b", "c"]
    assert [runs(text) for text in "abc"] == [ONCE | {"confirm": 2}] * 3


def test_a_session_killed_before_its_first_write_is_forgotten_by_drain(spawn, dsn, crash):
    crash("loaded", "a")
    survivor = spawn(dsn)

    assert survivor.call("drain") == []
    assert survivor.call("sessions") == []


def test_a_crashed_turn_can_be_abandoned(spawn, dsn, crash):
    survivor = spawn(dsn)
    survivor.turn("a")
    crash("evaluate 2", "b")

    assert survivor.call("abandon", "s") is True

    assert survivor.turn("c").turn_index == 1
    assert survivor.call("state", "s").applied == ["a", "c"]


@pytest.mark.parametrize("points", [["confirm"] * 3, ["reserve", "evaluate 1", "confirm"]], ids=["stuck", "advancing"])
def test_a_turn_that_crashes_three_recoveries_is_rolled_back(spawn, dsn, crash, runs, points):
    survivor = spawn(dsn)
    survivor.turn("a")
    crash(points[0], "poison")
    for point in points:
        spawn(dsn, stop_at=point, lease=SHORT_LEASE).begin("resume", "s").stopped().kill()
    before = runs("poison")

    (result,) = survivor.call("drain")

    assert (result.outcome, result.turn_id, runs("poison")) == ("ORCHESTRATOR_RECOVERY_EXHAUSTED", "poison", before)
    assert survivor.call("state", "s").applied == ["a"]
    assert survivor.turn("poison").turn_index == 1
    assert runs("poison") == {step: before[step] + 1 for step in ORDER_STEPS}


@pytest.mark.parametrize("point", ["router", "model 0", "pack", "model 1", "ship", "model 2"])
def test_an_agent_goes_on_from_the_call_that_was_running(spawn, dsn, runs, point):
    spawn(dsn, bots.agent, stop_at=point, lease=SHORT_LEASE).send("a parcel").stopped().kill()

    result = spawn(dsn, bots.agent).call("resume", "s")

    assert (result.outcome, result.reply) == (CLEAN, "packed and shipped")
    assert runs() == dict.fromkeys(["router", "model 0", "pack", "model 1", "ship", "model 2"], 1) | {point: 2}


def test_sqlite_recovers_from_a_kill_too(spawn, sqlite_file, runs):
    spawn(sqlite_file, stop_at="confirm", lease=SHORT_LEASE).send("a").stopped().kill()

    (result,) = spawn(sqlite_file).call("drain")

    assert (result.outcome, result.reply, runs("a")) == (CLEAN, "a a a", ONCE | {"confirm": 2})
