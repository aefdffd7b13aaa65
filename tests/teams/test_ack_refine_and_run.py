"""A word to the user while the run goes on, a second look at a classification, and intents called inline."""

import asyncio
import threading

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.types import interrupt

from tests.core.helpers import (
    PATIENCE,
    Recorder,
    billing,
    desk,
    failure,
    go,
    nothing,
    ok,
    raises,
    routed,
    single,
    sources,
    steps,
)
from tests.sessions.desk import answers
from warlock_graph import END, Agent, Budget, ConfigError, Intent, Orchestrator, Router, Verdict
from warlock_graph.testing import ScriptedModel, tool_call


@pytest.mark.parametrize("ack", [lambda ctx: "One moment.", Agent(ScriptedModel(lambda _: "One moment."))])
def test_an_ack_is_sent_while_the_run_goes_on_and_is_no_part_of_the_reply(run, ack):
    events, heard = Recorder(), threading.Event()
    supervisor = single(Intent(lambda ctx: str(heard.wait(PATIENCE)), stream_to="reply"), ack=ack)
    result = ok(run(supervisor, "hi", on={**events.on, "supervisor.ack": lambda _: heard.set()}))
    assert (result.reply, events.deltas, [each["text"] for each in events.of("ack")]) == (
        "True",
        ["True"],
        ["One moment."],
    )


def test_a_slow_ack_is_not_waited_for_and_is_never_sent_late(run):
    events, release = Recorder(), threading.Event()
    ok(run(single(nothing, ack=lambda ctx: str(release.wait(PATIENCE))), "hi", on=events.on))
    release.set()
    assert events.of("ack") == []


def test_an_ack_that_raises_is_logged_and_fails_nothing(run, caplog):
    def logged(ctx):
        asyncio.run(asyncio.wait_for(until(lambda: caplog.messages), PATIENCE))

    ok(run(single(logged, ack=raises(KeyError("secret"))), "hi", on=Recorder().on))
    assert caplog.messages == ["No ack was sent: it raised KeyError."]


async def until(holds):
    while not holds():  # noqa: ASYNC110
        await asyncio.sleep(0.001)


def test_an_ack_is_not_repeated_on_a_resume(form):
    calls, called = [], threading.Event()
    intents = {"work": lambda ctx: called.wait(PATIENCE) and interrupt("ok?")}
    bot = form(
        Orchestrator(
            name="d",
            intents=intents,
            route=steps("work"),
            ack=lambda ctx: calls.append(called.set()),
            on={"*": nothing},
        )
    )
    assert bot.resume("s", answers=answers(bot.execute("hi", session_id="s"), "yes")).reply == "yes"
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("refined", "path", "why"), [(None, [["billing"]], ["classifier"]), ("tech", [["tech"]], ["refine"]), (END, [], [])]
)
def test_refine_keeps_changes_or_ends_a_classification(run, refined, path, why):
    seen = []
    supervisor = desk(
        classifier=lambda ctx: "billing", refine=lambda ctx: seen.append(ctx.classification.intent) or refined
    )
    result = ok(run(supervisor, "hi"))
    assert (result.report.path, sources(result), seen) == (path, why, ["billing"])


def test_refine_needs_a_classifier_and_a_known_name(run):
    with pytest.raises(ConfigError, match="classifier"):
        single(nothing, refine=nothing)
    assert "`refine`" in failure(
        run(desk(classifier=lambda ctx: "tech", refine=lambda ctx: "x"), "hi"), "SUPERVISOR_INVALID_ROUTE"
    )


def test_an_agent_can_stand_for_a_routers_model_and_prompt(run):
    model = ScriptedModel([go("tech")])
    ok(run(desk(router=Router(Agent(model, system_prompt="Be wary.")), evaluate=lambda ctx: Verdict(True)), "hi"))
    assert model.requests[0].text.startswith("Be wary.")
    with pytest.raises(ConfigError, match="cannot have tools"):
        Router(Agent(model, tools=[billing]))


async def calls_inline(ctx):
    return f"{await ctx.arun('billing')} {await ctx.arun('writer', 'a poem')}"


@pytest.mark.parametrize("caller", [lambda ctx: f"{ctx.run('billing')} {ctx.run('writer', 'a poem')}", calls_inline])
def test_an_inline_call_gives_the_output_and_merges_nothing(run, caller):
    class Names(BaseCallbackHandler):
        def on_chain_start(self, *_, name=None, **__):
            traced.append(name)

    events, traced, model = Recorder(), [], ScriptedModel(lambda request: request.text.upper())
    intents = {
        "main": Intent(caller, stream_to="reply"),
        "billing": billing,
        "writer": Intent(Agent(model), stream_to="poem"),
    }
    result = ok(run(routed(intents, "main"), "hi", on=events.on, config={"callbacks": [Names()]}))
    assert result.reply == "".join(events.deltas) == "{'amount': 12.5} A POEM"
    assert (result.state.amount, result.state.poem, result.report.path) == (None, None, [["main"]])
    assert (result.usage.by_role["writer"].calls, result.usage.calls, "desk.billing" in traced) == (1, 1, True)


def test_a_route_can_call_an_intent_inline(run):
    intents = {"sort": lambda ctx: "b", "b": Intent(lambda ctx: "done", next=END)}
    assert ok(run(desk(intents=intents, route=lambda ctx: ctx.run("sort")), "hi")).reply == "done"


def test_each_inline_call_has_a_key_of_its_own_that_lasts_through_a_pause():
    keys = []

    def main(ctx):
        keys.append([ctx.idempotency_key, ctx.run("key"), ctx.run("key")])
        return interrupt("ok?")

    bot = Orchestrator(name="d", intents={"main": main, "key": lambda ctx: ctx.idempotency_key}, route=steps("main"))
    bot.resume("s", answers=answers(bot.execute("hi", session_id="s"), "yes")).raise_for_error()
    assert keys[0] == keys[1] and len(set(keys[0])) == 3


def test_a_cycle_and_an_unknown_name_are_named(run):
    circle = routed({"a": lambda ctx: ctx.run("b"), "b": lambda ctx: ctx.run("a")}, "a")
    assert "a -> b -> a" in failure(run(circle, "hi"), "SUPERVISOR_DISPATCH_CYCLE")
    assert "'sales'" in failure(run(single(lambda ctx: ctx.run("sales")), "hi"), "SUPERVISOR_INVALID_ROUTE")


def test_inline_agents_keep_their_own_approvals_whichever_starts_first():
    paid, orders = [], ["BA", "AB"]

    def pay(who: str):
        """Pays."""
        paid.append(who)
        return who

    def answer(request):
        last = request.messages[-1]
        return f"paid {last.text}" if last.type == "tool" else tool_call("pay", who=last.text)

    def main(ctx):
        return " ".join(f"{who}: {ctx.run('payer', who)}" for who in (orders.pop() if orders else "BA"))

    intents = {"main": main, "payer": Agent(ScriptedModel(answer), tools=[pay], confirm=["pay"])}
    bot = Orchestrator(name="d", intents=intents, route=steps("main"))
    result = bot.execute("hi", session_id="s")
    while result.interrupts:
        result = bot.resume("s", answers=answers(result, True))
    assert (result.reply, sorted(paid)) == ("B: paid B A: paid A", ["A", "B"])


def test_inline_functions_side_by_side_may_not_ask():
    both = threading.Barrier(2, timeout=PATIENCE)

    async def main(ctx):
        return await asyncio.gather(ctx.arun("ask", "A"), ctx.arun("ask", "B"))

    bot = Orchestrator(
        name="d", intents={"main": main, "ask": lambda ctx: (both.wait(), interrupt(ctx.task))}, route=steps("main")
    )
    assert "beside another ctx.run()" in str(bot.execute("hi", session_id="s").error)


def test_an_ack_never_uses_up_a_budget(run):
    heard, model = threading.Event(), ScriptedModel(lambda _: "Done.")
    work = Intent(Agent(model), input=lambda ctx: str(heard.wait(PATIENCE)))
    supervisor = single(work, ack=Agent(model), budget=Budget(calls=1))
    assert ok(run(supervisor, "hi", on={"supervisor.ack": lambda _: heard.set()})).usage.calls == 2
