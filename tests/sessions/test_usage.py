"""All that a session has spent."""

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.types import interrupt

from tests.sessions.desk import Crash, answers, crashes
from tests.sessions.stores import every_kind, in_memory
from warlock_graph import Agent, Budget, Intent, Summarize, Transcript
from warlock_graph.middleware import Guard
from warlock_graph.testing import ScriptedModel, tool_call

TEN_TOKENS = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}


def billed(message):
    message = AIMessage(message) if isinstance(message, str) else message
    return message.model_copy(update={"usage_metadata": TEN_TOKENS, "response_metadata": {"model_name": "ours"}})


@pytest.fixture
def model():
    """It calls `act` with the user's message, and then answers."""

    def think(request):
        last = request.messages[-1]
        return billed("done" if last.type == "tool" else tool_call("act", what=last.text))

    return ScriptedModel(think)


@pytest.fixture
def clerk(store, model):
    crashed = []

    @tool
    def act(what: str) -> str:
        """Do it."""
        if "crash" in what and not crashed:
            crashed.append(True)
            raise Crash
        return interrupt("sure?") if "ask" in what else "ok"

    def evaluate(ctx):
        if ctx.input == "fail":
            raise RuntimeError("no good")

    intents = {"clerk": Intent(Agent(model, tools=[act]), stream_to="reply")}
    return lambda **more: store.bot(intents=intents, route=lambda _: "clerk", evaluate=evaluate, iterate=False, **more)


@every_kind
def test_every_call_counts_once_whatever_becomes_of_its_turn(clerk, model):
    bot = clerk(keep_snapshots=1)
    steps = [
        lambda: bot.execute("one", session_id="s", turn_id="1"),
        lambda: bot.execute("one", session_id="s", turn_id="1"),
        lambda: bot.execute("fail", session_id="s"),
        lambda: bot.execute("ask", session_id="s"),
        lambda: bot.abandon("s"),
        lambda: bot.execute("ask", session_id="s"),
        lambda: bot.resume("s", answers=answers(bot.resume("s"), "yes")),
        lambda: crashes(bot.execute, "crash", session_id="s"),
        lambda: bot.execute("two", session_id="s"),
        lambda: bot.update("s", state={"reply": "edited"}),
    ]
    for step in steps:
        step()
        assert (bot.usage("s").calls, bot.usage("s").total_tokens) == (len(model.requests), 10 * len(model.requests))
    assert (len(model.requests), bot.usage("another").calls) == (11, 0)


@in_memory
def test_summaries_and_a_guard_that_blocks_count_too(clerk):
    summarize = Summarize(after_turns=0, keep=0, summarizer=ScriptedModel(lambda _: billed("memo")))
    judge = ScriptedModel([{"reasoning": "", "allowed": allowed} for allowed in (True, False)])
    bot = clerk(transcript=Transcript(), summarize=summarize, middleware=[Guard(judge, "Fine?", reply="No.")])
    results = [bot.execute(text, session_id="s") for text in ("one", "two")]
    assert [(each.report.status, each.usage.calls) for each in results] == [("awaiting-input", 4), ("blocked", 1)]
    assert (bot.usage("s").calls, bot.usage("s").by_role["summarizer"].calls) == (5, 1)


@every_kind
def test_a_sessions_budget_holds_across_turns(clerk, model):
    bot = clerk(budget=Budget(session_usd=25), prices={"ours": (1e6, 1e6), "scripted": (1e6, 1e6)})
    codes = [(result := bot.execute("hi", session_id=each)).error and result.error.code for each in "sssb"]
    assert codes == [None, "SUPERVISOR_BUDGET_EXCEEDED", "SUPERVISOR_BUDGET_EXCEEDED", None]
    assert (bot.usage("s").usd, len(model.requests)) == (30, 5)


@in_memory
def test_a_summary_is_held_to_the_turns_budget(clerk):
    summarizer = ScriptedModel([])
    summarize = Summarize(after_turns=0, keep=0, summarizer=summarizer)
    bot = clerk(transcript=Transcript(), summarize=summarize, budget=Budget(calls=2))
    assert (bot.execute("hi", session_id="s").error, summarizer.requests, bot.usage("s").calls) == (None, [], 2)
