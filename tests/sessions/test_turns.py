"""Where a turn starts from, and what is left when it goes wrong."""

import threading

import pytest
from langgraph.types import RetryPolicy

from tests.sessions.desk import CLEAN, PATIENCE, DeskState, Noted, answers, fail, in_order, outcome
from warlock_graph import Intent, Supervisor, Verdict


def test_each_turn_builds_on_the_last_and_gets_its_own_reply(desk):
    bot = desk.bot()
    first, second = bot.execute("one", session_id="s", turn_id="t1"), bot.execute("two", session_id="s")
    assert (outcome(first), first.session_id, first.turn_id, first.turn_index) == (CLEAN, "s", "t1", 0)
    assert (first.compaction, first.interrupts, first.recovered, first.replayed) == (None, [], None, False)
    assert (second.turn_index, second.reply, second.report.path) == (1, "re: two", [["note"], ["answer"]])
    assert second.turn_id not in (None, "t1")
    assert second.data == bot.state("s") == DeskState(notes=["one", "two"], reply="re: two")
    assert [(ctx.session_id, ctx.turn_index, ctx.iteration) for ctx in desk.seen("note")] == [("s", 0, 0), ("s", 1, 0)]


def test_sessions_are_apart_by_id_and_by_orchestrator_name(desk):
    name = desk.store.shared().name
    bot, other = desk.bot(), desk.bot(name=f"{name}:a")
    for orchestrator, session_id in [(bot, "a:b"), (bot, "b"), (other, "b")]:
        assert orchestrator.execute("hi", session_id=session_id).state.notes == ["hi"]
    assert (bot.sessions(), other.sessions()) == (["a:b", "b"], ["b"])


def test_without_iterate_a_turn_ends_after_one_dispatch(desk):
    result = desk.bot(iterate=False).execute("one", session_id="s")
    assert (outcome(result), result.report.path) == (CLEAN, [["note"]])


def test_a_patch_stays_and_bypasses_reducers(desk):
    bot = desk.bot()
    bot.execute("one", session_id="s")
    bot.execute("two", session_id="s", state={"notes": ["patched"], "topic": "billing"})
    state = bot.execute("three", session_id="s").state
    assert (state.notes, state.topic) == (["patched", "two", "three"], "billing")


def test_turn_keys_return_to_their_defaults_before_the_patch(desk):
    bot = desk.bot(turn_keys=["notes", "topic"])
    bot.execute("one", session_id="s", state={"topic": "billing"})
    assert bot.execute("two", session_id="s").state == DeskState(notes=["two"], reply="re: two")
    assert bot.execute("three", session_id="s", state={"topic": "tech"}).state.topic == "tech"


def test_feedback_and_the_iteration_cap_restart_with_each_turn(desk):
    bot = desk.bot(max_iterations=2, evaluate=lambda ctx: Verdict(satisfied=ctx.ran("answer") or None, feedback="more"))
    assert [outcome(bot.execute(text, session_id="s")) for text in ("one", "two")] == [CLEAN, CLEAN]
    assert [ctx.feedback for _, ctx in desk.calls] == [None, "more", None, "more"]


@pytest.mark.parametrize("earlier", [[], ["one"]], ids=["first turn", "later turn"])
def test_failed_capped_and_cancelled_turns_leave_state_and_index_alone(desk, earlier):
    bot = desk.bot(route=lambda ctx: "note" if ctx.input == "loop" else desk.route(ctx), max_iterations=2)
    for text in earlier:
        bot.execute(text, session_id="s")
    before, cancel, patch = bot.state("s"), threading.Event(), {"topic": "lost"}
    desk.next_time("answer", fail, cancel.set)
    for text, status in [("bad", "failed"), ("loop", "max-iterations"), ("stop", "cancelled")]:
        result = bot.execute(text, session_id="s", state=patch, cancel=cancel)
        assert (result.report.status, result.data, result.turn_index) == (status, None, len(earlier))
        assert text in result.state.notes
        assert (bot.state("s"), bot.sessions("idle")) == (before, ["s"])
    result = bot.execute("good", session_id="s")
    assert result.turn_index == len(earlier)
    assert result.state == DeskState(notes=[*earlier, "good"], reply="re: good")
    assert [turn.input for turn in bot.turns("s")] == [*earlier, "good"]


def test_a_collision_is_rolled_back_and_the_session_goes_on(desk):
    def tag(ctx) -> DeskState:
        return {"topic": ctx.input}

    route = in_order(["a", "b"])
    bot = desk.store.bot(intents={"a": tag, "b": tag}, route=lambda ctx: route(ctx) if ctx.input == "both" else "a",
                         iterate=False)  # fmt: skip
    bot.execute("one", session_id="s")
    assert bot.execute("both", session_id="s").error.code == "SUPERVISOR_STATE_COLLISION"
    assert bot.state("s").topic == "one"
    assert bot.execute("two", session_id="s").state.topic == "two"


def test_a_function_that_outlives_its_cancelled_turn_cannot_change_the_session(desk):
    bot, cancel, released, ended = desk.bot(), threading.Event(), threading.Event(), threading.Event()
    desk.next_time("note", lambda: (cancel.set(), released.wait(PATIENCE), ended.set()))
    assert outcome(bot.execute("stale", session_id="s", cancel=cancel)) == ("cancelled", "SUPERVISOR_CANCELLED")
    bot.execute("one", session_id="s")
    released.set()
    assert ended.wait(PATIENCE)
    assert bot.execute("two", session_id="s").state.notes == ["one", "two"]
    assert "answer stale" not in desk.trail


def test_a_callers_config_neither_moves_the_session_nor_loses_a_turn(desk):
    bot = desk.bot()
    config = {"metadata": {"run_id": "same"}, "configurable": {"thread_id": "theirs", "checkpoint_ns": "tools:1"}}
    for text in ("one", "two"):
        bot.execute(text, session_id="s", config=config)
    assert bot.execute("three", session_id="s").state.notes == ["one", "two", "three"]


def test_the_idempotency_key_survives_a_failure_a_crash_and_a_pause(desk):
    bot = desk.bot()
    desk.next_time("answer", fail)
    bot.execute("refund", session_id="s", turn_id="t")
    desk.crashed(bot, "refund", turn_id="t")
    assert outcome(bot.resume("s", answers=answers(bot.resume("s"), "yes"))) == CLEAN
    keys = [ctx.idempotency_key for ctx in desk.seen("answer")]
    assert keys == [keys[0]] * 4


def test_the_idempotency_key_survives_a_retry(desk):
    retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=RuntimeError)
    bot = desk.bot(intents={"note": Intent(desk.note, output=Noted, retry=retry)}, route=in_order("note"))
    desk.next_time("note", fail)
    assert bot.execute("one", session_id="s").state.notes == ["one"]
    first, second = desk.seen("note")
    assert first.idempotency_key == second.idempotency_key


def test_the_idempotency_key_differs_by_name_session_turn_intent_and_run(desk):
    route = in_order("note", ["note", "answer"])
    bot, other = desk.bot(route=route), desk.bot(route=route, name=f"{desk.store.name}-other")
    for session_id, turn_id in [("s", "t"), ("s", "u"), ("z", "t"), ("s", None), ("s", None)]:
        bot.execute("hi", session_id=session_id, turn_id=turn_id)
    other.execute("hi", session_id="s", turn_id="t")
    assert len({ctx.idempotency_key for _, ctx in desk.calls}) == len(desk.calls) == 18


def test_intents_of_a_nested_supervisor_have_stable_and_distinct_keys_too(desk):
    inner = Supervisor(name="inner", intents={"answer": desk.answer}, route=in_order("answer"))
    bot = desk.store.bot(intents={"team": inner}, route=in_order("team", "team"))
    desk.next_time("answer", fail)
    assert [bot.execute("hi", session_id="s", turn_id="t").report.status for _ in "ab"] == ["failed", "awaiting-input"]
    failed, rerun, second = (ctx.idempotency_key for ctx in desk.seen("answer"))
    assert failed == rerun != second
