"""What is saved before a crash, and how a crashed turn is finished."""

import time

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool

from tests.sessions.desk import CLEAN, PATIENCE, Noted, answers, crash, crashes, in_order, outcome
from warlock_graph import END, Classifier, Intent, Router, Verdict
from warlock_graph.testing import ScriptedModel, tool_call


def described(desk):
    return {
        "note": Intent(desk.note, output=Noted, description="Takes a note."),
        "answer": Intent(desk.answer, stream_to="reply", description="Replies."),
    }


def test_the_input_and_patch_are_saved_before_the_first_intent_starts(desk):
    bot = desk.bot()
    desk.next_time("note", crash)
    crashes(bot.execute, "one", session_id="s", state={"topic": "billing"})
    assert (bot.sessions("crashed"), bot.state("s").topic) == (["s"], "general")
    result = bot.resume("s")
    assert (outcome(result), result.input, result.state.topic) == (CLEAN, "one", "billing")


def test_a_routers_decisions_are_not_paid_for_twice(desk):
    model = ScriptedModel([{"reasoning": "", "next": [name]} for name in ("note", "answer", "END")])
    bot = desk.bot(intents=described(desk), route=None, router=Router(model))
    desk.next_time("note", crash)
    desk.next_time("answer", crash)
    crashes(bot.execute, "one", session_id="s")
    crashes(bot.resume, "s")
    result = bot.resume("s")
    assert (outcome(result), result.report.path, result.usage.calls) == (CLEAN, [["note"], ["answer"]], 3)
    model.assert_finished()


def test_a_classifiers_decision_is_not_paid_for_twice(desk):
    model = ScriptedModel([{"reasoning": "", "intent": "answer", "confidence": 1}])
    bot = desk.bot(intents=described(desk), route=None, classifier=Classifier(model))
    desk.crashed(bot)
    assert bot.resume("s").reply == "re: lost"
    model.assert_finished()


def test_a_decision_that_a_model_made_inside_a_route_is_saved_too(desk):
    model = ScriptedModel(["note", "answer", END])
    bot = desk.bot(route=lambda ctx: model.invoke("What next?").text)
    desk.crashed(bot)
    assert bot.resume("s").report.path == [["note"], ["answer"]]
    model.assert_finished()


def test_a_crash_in_evaluate_does_not_run_the_intent_again(desk):
    bot = desk.bot(evaluate=lambda ctx: desk.enter("evaluate", ctx) or Verdict())
    desk.next_time("evaluate", crash)
    crashes(bot.execute, "one", session_id="s")
    assert bot.resume("s").state.notes == ["one"]
    assert len(desk.seen("note")) == 1


def test_a_branch_that_finished_is_not_run_again_when_its_sibling_crashes(desk):
    saver = desk.store.shared().checkpointer
    bot = desk.bot(route=in_order(["note", "answer"]))
    thread = {"configurable": {"thread_id": bot.thread_id("s")}}

    def crash_once_the_sibling_is_saved():
        for _ in range(PATIENCE * 100):  # No event marks the save.
            if saver.get_tuple(thread).pending_writes:
                crash()
            time.sleep(0.01)

    desk.next_time("answer", crash_once_the_sibling_is_saved)
    crashes(bot.execute, "one", session_id="s")
    result = bot.resume("s")
    assert (outcome(result), result.state.notes, result.reply) == (CLEAN, ["one"], "re: one")
    assert (len(desk.seen("note")), len(desk.seen("answer"))) == (1, 2)


def test_a_nested_agent_continues_from_its_own_last_step(desk):
    faults = [crash]

    @tool
    def lookup() -> str:
        """Find the order."""
        return faults.pop()() if faults else "shipped"

    model = ScriptedModel([tool_call("lookup"), "It has shipped."])
    agent = Intent(create_agent(model, [lookup]), stream_to="reply")
    bot = desk.store.bot(intents={"agent": agent}, route=in_order("agent"))
    crashes(bot.execute, "Where is it?", session_id="s")
    assert bot.resume("s").reply == "It has shipped."
    model.assert_finished()


@pytest.mark.parametrize("recoveries", [2, 3])
def test_a_turn_that_crashed_three_recoveries_is_rolled_back(desk, recoveries):
    bot = desk.bot()
    bot.execute("one", session_id="s")
    desk.crashed(bot)
    for _ in range(recoveries):
        desk.next_time("answer", crash)
        crashes(bot.resume, "s")
    result = bot.execute("next", session_id="s")
    if recoveries == 2:
        assert (outcome(result.recovered), result.state.notes) == (CLEAN, ["one", "lost", "next"])
    else:
        assert outcome(result.recovered) == ("failed", "ORCHESTRATOR_RECOVERY_EXHAUSTED")
        assert (result.turn_index, result.state.notes) == (1, ["one", "next"])


def test_recoveries_count_even_when_each_gets_a_step_further(desk):
    bot = desk.bot(route=in_order(*["note"] * 6))
    desk.next_time("note", *[crash, lambda: None] * 4)
    crashes(bot.execute, "one", session_id="s")
    for _ in range(3):
        crashes(bot.resume, "s")
    assert bot.resume("s").error.code == "ORCHESTRATOR_RECOVERY_EXHAUSTED"
    assert (bot.sessions("idle"), bot.state("s").notes) == (["s"], [])


def test_an_answer_outlives_a_crash_and_may_be_delivered_again(desk):
    bot = desk.bot()
    approval = answers(bot.execute("refund", session_id="s"), "yes")
    desk.next_time("pay", crash, crash)
    crashes(bot.resume, "s", answers=approval)
    assert bot.sessions("crashed") == ["s"]
    crashes(bot.resume, "s", answers=approval)
    assert [result.reply for result in bot.drain()] == ["refund: yes"]


def test_drain_asks_prepare_for_each_sessions_arguments(desk):
    bot = desk.bot()
    desk.crashed(bot, session_id="a")
    bot.execute("refund", session_id="paused")
    asked = []
    bot.drain(lambda session_id: asked.append(session_id) or {"context": "mine", "history": [("user", "earlier")]})
    recovering = desk.seen("answer")[-1]
    assert (asked, recovering.context, recovering.history[0].text) == (["a"], "mine", "earlier")


def test_one_bad_session_does_not_stop_a_drain(desk):
    bot = desk.bot()
    for session_id in "abcd":
        desk.crashed(bot, session_id=session_id)

    async def prepare(session_id):
        return {"b": {"histroy": []}, "c": {"history": "text"}, "d": {}}[session_id]

    results = {result.session_id: result.report.status for result in bot.drain(prepare)}
    assert results == {"a": "failed", "b": "failed", "c": "rejected", "d": "awaiting-input"}
    assert bot.sessions("crashed") == ["a", "b", "c"]
