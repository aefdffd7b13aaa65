"""One intent on several sub-questions at once, and one reply from all the answers."""

import operator
import threading
from typing import Annotated

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from tests.core.helpers import PATIENCE, Recorder, billing, failure, go, nothing, ok, routed, steps
from tests.sessions.desk import Crash
from warlock_graph import END, Agent, Intent, Orchestrator, Router, Supervisor, Task, Verdict
from warlock_graph.testing import ScriptedModel

FIVE = [Task("research", f"q{number}") for number in range(5)]


def research(ctx):
    return f"on {ctx.task}"


def test_tasks_run_at_once_and_their_texts_are_joined_in_order(run):
    everyone, seen = threading.Barrier(5, timeout=PATIENCE), []

    def work(ctx):
        everyone.wait()
        seen.append((ctx.input, ctx.idempotency_key))
        return research(ctx)

    result = ok(run(routed({"research": Intent(work, stream_to="notes")}, FIVE), "hi"))
    texts = [f"on q{number}" for number in range(5)]
    together = result.report.snapshots[0].results["research"]
    assert [each.output for each in together.tasks] == texts
    assert result.state.notes == together.output == "\n\n".join(texts)
    assert (result.report.path, {text for text, _ in seen}, len({key for _, key in seen})) == (
        [["research"]],
        {"hi"},
        5,
    )


def test_an_agent_gets_its_task_in_place_of_the_message(run):
    model = ScriptedModel(["Oslo"])
    ok(run(routed({"research": Agent(model)}, Task("research", "capital of Norway?")), "two things"))
    assert model.requests[0].text == "capital of Norway?"


class Votes(BaseModel):
    votes: Annotated[list[str], operator.add] = []


def test_tasks_with_no_input_are_a_vote(run):
    judge = Intent(lambda ctx: {"votes": [ctx.task or ctx.input]}, output=Votes)
    assert ok(run(routed({"judge": judge}, [Task("judge")] * 3, state_schema=Votes), "yes")).state.votes == ["yes"] * 3


@pytest.mark.parametrize("place", ["initial_intent", "next", "evaluate", "refine"])
def test_a_task_can_stand_wherever_a_name_can(run, place):
    tasks, intents = FIVE[:2], {"first": Intent(nothing), "research": Intent(research, next=END)}
    options = {
        "initial_intent": {"initial_intent": tasks, "route": steps()},
        "next": {"route": steps("first"), "intents": {**intents, "first": Intent(nothing, next=tasks)}},
        "evaluate": {
            "route": steps("first"),
            "evaluate": lambda ctx: Verdict(reassign_to=None if ctx.iteration else tasks),
        },
        "refine": {"classifier": lambda ctx: "first", "refine": lambda ctx: tasks},
    }[place]
    assert ok(run(Supervisor(**{"name": "d", "intents": intents, **options}), "hi")).reply == "on q0\n\non q1"


def test_tasks_obey_the_rules_of_any_dispatch(run):
    assert "'sales'" in failure(run(routed({"research": research}, Task("sales")), "hi"), "SUPERVISOR_INVALID_ROUTE")
    wide = routed({"research": research}, FIVE, max_fan_out=4)
    assert "5 tasks, and max_fan_out is 4" in failure(run(wide, "hi"), "SUPERVISOR_INVALID_ROUTE")
    twice = routed({"billing": billing}, [Task("billing")] * 2)
    assert "Tasks of 'billing' write the key 'amount'" in failure(run(twice, "hi"), "SUPERVISOR_STATE_COLLISION")
    odd = routed({"research": research}, Task("research", object()))
    assert "cannot be stored" in failure(run(odd, "hi"), "SUPERVISOR_INVALID_ROUTE")


def test_each_task_has_its_own_error(run):
    supervisor = routed(
        {"billing": Intent(lambda ctx: str(1 / ctx.task), on_error="continue")},
        [Task("billing", 0), Task("billing", 1)],
    )
    first, second = ok(run(supervisor, "hi")).report.snapshots[0].results["billing"].tasks
    assert (type(first.error.__cause__), second.error, second.output) == (ZeroDivisionError, None, "1.0")


def test_a_pause_among_five_tasks_repeats_only_the_unfinished_with_the_same_keys(form, checkpointer):
    calls = []

    def work(ctx):
        calls.append((ctx.task, ctx.idempotency_key))
        return f"{ctx.task} {interrupt(ctx.task)}" if ctx.task in ("q1", "q3") else ctx.task

    def bot():
        intents = {"research": Intent(work, stream_to="reply")}
        return form(Orchestrator(name="d", intents=intents, route=steps(FIVE), checkpointer=checkpointer))

    one, three = bot().execute("hi", session_id="s").interrupts
    assert [(each.intent, each.value) for each in (one, three)] == [("research", "q1"), ("research", "q3")]
    first = dict(calls)
    calls.clear()
    assert [each.id for each in bot().resume("s", answers={three.id: "no"}).interrupts] == [one.id]
    assert bot().resume("s", answers={one.id: "yes"}).reply.split("\n\n") == ["q0", "q1 yes", "q2", "q3 no", "q4"]
    assert set(calls) == {(task, first[task]) for task in ("q1", "q3")}


def test_tasks_pause_and_go_on_in_a_compiled_graph():
    ask = Intent(lambda ctx: f"{ctx.task} {interrupt(ctx.task)}", stream_to="reply")
    graph, thread = (
        routed({"research": ask}, FIVE[:2]).compile(checkpointer=InMemorySaver()),
        {"configurable": {"thread_id": "t"}},
    )
    asked = graph.invoke({"input": "hi"}, thread)["__interrupt__"]
    assert graph.invoke(Command(resume={each.id: "ok" for each in asked}), thread)["reply"] == "q0 ok\n\nq1 ok"


def test_a_router_writes_the_sub_questions(run):
    def answer(request):
        if request.schema is None:
            return f"re: {request.text}"
        (listing,) = (name for name, each in request.schema["properties"].items() if each["type"] == "array")
        who, what = request.schema["properties"][listing]["items"]["properties"]
        return {"reasoning": "Two.", listing: [{who: "research", what: "a?"}, {who: "research", what: "b?"}]}

    model = ScriptedModel(answer)
    intents = {"research": Intent(Agent(model), description="Facts.", next=END)}
    assert (
        ok(run(Supervisor(name="d", intents=intents, router=Router(model, tasks=True)), "a and b")).reply
        == "re: a?\n\nre: b?"
    )


def two_questions(merge, *dispatches, **options):
    model = ScriptedModel(lambda request: f"about {request.messages[0].text}")
    intents = {name: Intent(Agent(model, system_prompt=name), stream_to="reply") for name in ("seats", "bags")}
    return routed(intents, *dispatches, merge=merge, **options)


@pytest.mark.parametrize("dispatches", [("seats", "bags"), (["seats", "bags"],)], ids=["in turn", "together"])
def test_merge_writes_one_reply_from_every_answer_and_only_it_streams(run, dispatches):
    events, model = Recorder(), ScriptedModel(["Both are fine."])
    result = ok(run(two_questions(model, *dispatches), "seat and bag?", on=events.on))
    assert (result.reply, result.state.reply, events.deltas) == (
        "Both are fine.",
        "Both are fine.",
        ["Both", " are", " fine."],
    )
    assert all(text in model.requests[0].text for text in ("seat and bag?", "about seats", "about bags"))
    assert result.usage.by_role["merge"].calls == 1


def test_merge_may_be_a_function_of_the_answers(run):
    merged = two_questions(lambda ctx: " & ".join(f"{each.intent}: {each}" for each in ctx.answers), "seats", "bags")
    assert ok(run(merged, "hi")).reply == "seats: about seats & bags: about bags"


def test_after_one_answer_merge_is_not_called_and_that_answer_is_sent(run):
    events = Recorder()
    assert ok(run(two_questions(ScriptedModel(), "seats"), "hi", on=events.on)).reply == "about seats"
    assert events.deltas == ["about seats"]


def test_an_answer_that_is_sure_to_be_the_only_one_streams_as_it_comes(run):
    events, intents = Recorder(), {"seats": Intent(Agent(ScriptedModel(["4A it is"])), stream_to="reply", sticky=True)}
    ok(run(routed(intents, merge=ScriptedModel()), "hi", on=events.on))
    assert events.deltas == ["4A", " it", " is"]


def test_a_compiled_graph_streams_only_the_merged_message(form):
    graph = form(two_questions(ScriptedModel(["Both are fine."]), ["seats", "bags"]).compile())
    chunks = graph.stream({"messages": [("user", "hi")]}, stream_mode="messages")
    assert "".join(message.text for message, _ in chunks) == "Both are fine."


def test_a_crash_in_merge_repeats_no_intent(checkpointer):
    calls, faults = [], [Crash]

    def merge(ctx):
        if faults:
            raise faults.pop()
        return "+".join(ctx.answers)

    intents = {"research": lambda ctx: calls.append(ctx.task) or ctx.task}
    bot = Orchestrator(name="d", intents=intents, route=steps(FIVE[:2]), merge=merge, checkpointer=checkpointer)
    with pytest.raises(Crash):
        bot.execute("hi", session_id="s")
    assert (bot.resume("s").reply, bot.turns("s")[0].reply, sorted(calls)) == ("q0+q1", "q0+q1", ["q0", "q1"])


def test_a_merge_that_gives_no_text_fails_the_run(run):
    assert "`merge`" in failure(run(two_questions(nothing, "seats", "bags"), "hi"), "SUPERVISOR_FAILED")


def test_a_nested_supervisor_is_shown_the_earlier_answers(run):
    model = ScriptedModel(["done"])
    ok(run(routed({"facts": lambda ctx: "It left at noon.", "team": routed({"writer": Agent(model)})}), "hi"))
    assert "It left at noon." in model.requests[0].text


def test_check_warns_where_a_later_answer_replaces_an_earlier_one():
    intents = {
        name: Intent(nothing, description=text, stream_to="reply")
        for name, text in (("a", "Windows."), ("b", "Luggage."))
    }

    def codes(**options):
        return [
            each.code
            for each in Supervisor(name="d", intents=intents, router=Router(ScriptedModel([go()])), **options).check()
        ]

    assert {"ANSWER_REPLACED", "SHARED_KEY"} <= set(codes())
    assert not {"ANSWER_REPLACED", "SHARED_KEY"} & set(codes(merge=nothing))
