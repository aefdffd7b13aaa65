"""What callbacks are given, and the forms that they may take."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

from tests.core.helpers import billing, desk, failure, nothing, ok, raises, routed, single, steps
from warlock_graph import END, Agent, HistoryWindow, Intent, Supervisor, Verdict
from warlock_graph.testing import ScriptedModel

CALLBACKS = {
    "classifier": lambda ctx: "collect",
    "collect": lambda ctx: ctx.artifacts.update(note="kept"),
    "finalize_artifacts": lambda state, artifacts: artifacts,
    "evaluate": nothing,
    "next": nothing,
    "route": lambda ctx: END if ctx.ran("write") else "write",
    "placeholders": lambda ctx: {"note": ctx.state.note},
    "window": list,
    "input": lambda ctx: "asked",
}


class Noted(BaseModel):
    note: str = ""


def with_every_callback(given):
    agent = Agent(ScriptedModel(lambda request: request.text), system_prompt="{{note}}")
    return Supervisor(
        name="desk",
        intents={
            "collect": Intent(given["collect"], next=given["next"]),
            "write": Intent(agent, input=given["input"], placeholders=given["placeholders"]),
        },
        state_schema=Noted,
        history_window=HistoryWindow(agents=given["window"]),
        **{name: given[name] for name in ("classifier", "route", "evaluate", "finalize_artifacts")},
    )


def as_async(function):
    async def twin(*args):
        await asyncio.sleep(0)
        return function(*args)

    return twin


@pytest.mark.parametrize("kind", [lambda function: function, as_async], ids=["sync", "async"])
def test_every_callback_may_be_sync_or_async(run, kind):
    supervisor = with_every_callback({name: kind(function) for name, function in CALLBACKS.items()})
    assert ok(run(supervisor, "hi")).reply == "kept\nasked"


@pytest.mark.parametrize("name", [name for name in CALLBACKS if name != "collect"])
def test_a_callback_that_raises_fails_the_run_with_its_cause(run, name):
    cause = KeyError("oops")
    result = run(with_every_callback({**CALLBACKS, name: raises(cause)}), "hi")
    assert name in failure(result, "SUPERVISOR_FAILED")
    assert result.error.__cause__ is cause


def test_iteration_is_the_one_about_to_run_or_the_one_just_run(run):
    seen = []

    def watch(who, answer=nothing):
        return lambda ctx: seen.append((who, ctx.iteration, len(ctx.iterations))) or answer(ctx)

    intents = {"a": Intent(watch("intent"), next=watch("next"))}
    ok(run(desk(intents=intents, route=watch("route", steps("a", "a")), evaluate=watch("evaluate")), "hi"))
    assert seen == [
        *[("route", 0, 0), ("intent", 0, 0), ("evaluate", 0, 1), ("next", 0, 1)],
        *[("route", 1, 1), ("intent", 1, 1), ("evaluate", 1, 2), ("next", 1, 2)],
        ("route", 2, 2),
    ]


def test_the_context_describes_the_run_so_far(run):
    seen, handle = [], object()
    intents = {"billing": billing, "aside": lambda ctx: {"loose": 1}, "look": seen.append}
    supervisor = routed(intents, goal="Help.", evaluate=lambda ctx: Verdict(feedback="more"))
    ok(run(supervisor, {"ticket": [1]}, context=handle))
    (ctx,) = seen
    assert (ctx.input, ctx.goal, ctx.feedback, ctx.state.amount) == ({"ticket": [1]}, "Help.", "more", 12.5)
    assert ctx.context is handle
    assert {name: (each.output, each.error) for name, each in ctx.results.items()} == {"aside": ({"loose": 1}, None)}
    assert [ctx.ran(name) for name in intents] == [True, True, False]
    assert [list(each.results) for each in ctx.iterations] == [["billing"], ["aside"]]
    assert (ctx.classification, ctx.session_id, ctx.turn_index, ctx.history) == (None, None, None, [])


@pytest.mark.parametrize("field", ["input", "state", "iteration", "context", "feedback", "anything"])
def test_the_context_is_read_only(run, field):
    result = run(single(lambda ctx: setattr(ctx, field, 1)), "hi")
    assert isinstance(result.error.__cause__, AttributeError)


def test_changing_what_the_context_holds_changes_nothing(run):
    def meddle(ctx):
        ctx.input["ids"].append(2)
        ctx.results["first"].output["ids"].append(2)
        ctx.history.clear()

    intents = {"first": lambda ctx: {"ids": [1]}, "meddle": meddle, "last": lambda ctx: [ctx.input, len(ctx.history)]}
    given = {"ids": [1]}
    first, _, last = ok(run(routed(intents), given, history=[("user", "a")])).report.snapshots
    assert (given, first.results["first"].output) == ({"ids": [1]}, {"ids": [1]})
    assert last.results["last"].output == [{"ids": [1]}, 1]


def test_ran_refuses_a_misspelt_name(run):
    assert "'biling'" in failure(run(desk(route=lambda ctx: ctx.ran("biling")), "hi"), "SUPERVISOR_FAILED")


@pytest.mark.parametrize("field", ["artifacts", "idempotency_key"])
def test_some_fields_exist_only_inside_an_intent(run, field):
    assert "inside an intent" in failure(run(desk(route=lambda ctx: getattr(ctx, field)), "hi"), "SUPERVISOR_FAILED")


def test_the_idempotency_key_differs_by_intent_by_repeat_and_by_run(run):
    keys = []
    supervisor = routed(dict.fromkeys("ab", lambda ctx: keys.append(ctx.idempotency_key)), ["a", "b"], "a")
    ok(run(supervisor, "hi"))
    ok(run(supervisor, "hi"))
    assert len(set(keys)) == 6


@pytest.mark.parametrize("kind", [lambda function: function, as_async], ids=["sync", "async"])
def test_the_callers_context_variables_reach_an_intent(run, kind):
    tenant = contextvars.ContextVar("tenant")
    tenant.set("acme")
    assert ok(run(single(kind(lambda ctx: tenant.get())), "hi")).reply == "acme"


def test_the_sync_forms_work_inside_a_running_event_loop():
    supervisor = with_every_callback({name: as_async(function) for name, function in CALLBACKS.items()})

    async def notebook_cell():
        return supervisor.execute("hi"), list(supervisor.stream("hi"))[-1].data["result"]

    assert [ok(result).reply for result in asyncio.run(notebook_cell())] == ["kept\nasked"] * 2


def test_an_async_intent_may_call_a_sync_execute(run):
    inner = single(as_async(lambda ctx: "inner"))
    assert ok(run(single(as_async(lambda ctx: inner.execute("hi").reply)), "hi")).reply == "inner"


def test_aexecute_runs_async_intents_on_the_callers_loop():
    async def main():
        loop = asyncio.get_running_loop()
        return await single(as_async(lambda ctx: str(asyncio.get_running_loop() is loop))).aexecute("hi")

    assert asyncio.run(main()).reply == "True"


def test_runs_of_one_supervisor_share_nothing(run):
    supervisor = single(Intent(Agent(ScriptedModel(lambda request: request.text)), stream_to="reply"))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda text: run(supervisor, text), "abcdefgh"))
    assert [(each.reply, each.usage.calls) for each in results] == [(text, 1) for text in "abcdefgh"]
