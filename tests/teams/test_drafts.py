"""A reply that other work follows is saved before the run ends, so the `after` hooks see it first."""

import pytest
from langgraph.types import interrupt

from tests.core.helpers import steps
from tests.sessions.desk import answers
from warlock_graph import Agent, Guard, Intent, Middleware, Orchestrator, Redact, Rewrite, Verdict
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
