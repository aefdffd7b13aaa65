"""A reply that other work follows is saved before the run ends, so the `after` hooks see it first."""

import pytest
from langgraph.types import interrupt

from tests.core.helpers import Refund, ok, single, steps
from tests.sessions.desk import answers
from warlock_graph import (
    END,
    Agent,
    Budget,
    Guard,
    Intent,
    Middleware,
    Orchestrator,
    Redact,
    Rewrite,
    Supervisor,
    Task,
    Verdict,
)
from warlock_graph.testing import ScriptedModel

CARD = "4111 1111 1111 1111"
NO_CARDS = Guard(lambda text: CARD not in text, reply="Withheld.", on="output")


def stored(checkpointer):
    return repr(list(checkpointer.list(None)))


def unused():
    """Makes its agent a graph, with checkpoints of its own."""


@pytest.mark.parametrize("dispatches", [("write", "ask"), (["write", "ask"],)], ids=["in turn", "together"])
@pytest.mark.parametrize("tools", [[], [unused]], ids=["one call", "a graph"])
@pytest.mark.parametrize(
    ("middleware", "reply", "status"),
    [(NO_CARDS, "Withheld.", "blocked"), (Redact("credit_card"), "It is [REDACTED_CREDIT_CARD].", "awaiting-input")],
    ids=["guard", "redact"],
)
def test_a_pause_stores_no_text_that_a_hook_would_change(checkpointer, dispatches, tools, middleware, reply, status):
    writer = Intent(Agent(ScriptedModel([f"It is {CARD}."]), tools=tools), stream_to="reply")
    intents = {"write": writer, "ask": lambda ctx: interrupt("ok?") and None}
    bot = Orchestrator(
        name="d", intents=intents, route=steps(*dispatches), middleware=[middleware], checkpointer=checkpointer
    )
    paused = bot.execute("hi", session_id="s")
    assert paused.interrupts and CARD not in stored(checkpointer)
    result = bot.resume("s", answers=answers(paused, True))
    assert (result.reply, result.report.status) == (reply, status)
    assert CARD not in stored(checkpointer)


def test_a_reply_passes_each_hook_once():
    class Signed(Middleware):
        def after(self, ctx, reply):
            return Rewrite(f"{reply} -- Ada")

    intents = {"write": Intent(lambda ctx: "Hello.", stream_to="reply"), "log": lambda ctx: None}
    bot = Orchestrator(name="d", intents=intents, route=steps("write", "log"), middleware=[Signed()])
    assert bot.execute("hi", session_id="s").reply == "Hello. -- Ada"


def test_a_blocked_draft_that_is_written_again_blocks_nothing():
    intents = {"write": Intent(lambda ctx: "Fine." if ctx.iteration else CARD, stream_to="reply")}
    bot = Orchestrator(
        name="d",
        intents=intents,
        route=lambda ctx: "write",
        evaluate=lambda ctx: Verdict(ctx.state.reply == "Fine."),
        middleware=[NO_CARDS],
    )
    assert bot.execute("hi", session_id="s").reply == "Fine."


def test_a_hook_of_ones_own_sees_only_the_final_reply_and_state():
    seen = []

    class Watching(Middleware):
        def after(self, ctx, reply):
            seen.append((reply, ctx.ran("log")))

    intents = {"write": Intent(lambda ctx: ctx.task, stream_to="reply"), "log": lambda ctx: None}
    route = steps([Task("write", "a"), Task("write", "b")], "log")
    Orchestrator(name="d", intents=intents, route=route, middleware=[Watching(), NO_CARDS]).execute(
        "hi", session_id="s"
    )
    assert seen == [("a\n\nb", True)]


@pytest.mark.parametrize("merge", [None, lambda ctx: "In short, fine."])
def test_one_blocked_task_blocks_the_turn(merge):
    intents, route = (
        {"write": Intent(lambda ctx: ctx.task, stream_to="reply")},
        steps([Task("write", CARD), Task("write", "fine")]),
    )
    result = Orchestrator(name="d", intents=intents, route=route, merge=merge, middleware=[NO_CARDS]).execute(
        "hi", session_id="s"
    )
    assert (result.reply, result.report.status) == ("Withheld.", "blocked")


@pytest.mark.parametrize("on", ["input", "output"])
@pytest.mark.parametrize("options", [{}, {"stream_to": "reply"}, {"output": Refund}])
def test_a_nested_supervisor_that_blocks_answers_with_its_reply(run, on, options):
    inner = single(lambda ctx: "Hello.", middleware=[Guard(lambda text: False, reply="No.", on=on)])
    assert ok(run(single(Intent(inner, **options)), "hi")).reply == "No."


@pytest.mark.parametrize("then", ["A person will answer.", None])
@pytest.mark.parametrize("kind", [Supervisor, Orchestrator])
def test_a_reply_that_no_guard_can_afford_to_check_gives_way_to_the_budgets_intent(kind, then):
    model = ScriptedModel(["Unchecked."])
    bot = kind(
        name="d",
        intents={"write": Intent(Agent(model), stream_to="reply", next=END), "human": lambda ctx: then},
        route=steps("write"),
        middleware=[Guard(model, "Is it polite?", reply="No.", on="output")],
        budget=Budget(calls=1, then="human"),
    )
    result = bot.execute("hi", **({"session_id": "s"} if kind is Orchestrator else {}))
    assert (result.error, result.reply, result.state.reply, result.report.terminated_by) == (None, then, then, "budget")
