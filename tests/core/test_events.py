"""Events, and the streaming of tokens."""

import asyncio
import threading

import pytest

from tests.core.helpers import PATIENCE, Recorder, Refund, billing, desk, go, nothing, ok, raises, routed, single
from warlock_graph import Agent, Intent, Router, Verdict
from warlock_graph.testing import ScriptedModel, tool_call

CLEAN_RUN = [
    "starting",
    "decided",
    "intent.starting",
    "intent.completed",
    "evaluate.verdict",
    "iteration.completed",
    "decided",
    "completed",
]


def judged(**options):
    return single(billing, evaluate=lambda ctx: Verdict(True), **options)


def talkative():
    """Four model calls, of which only the last is the reply."""
    model = ScriptedModel([go("facts"), {"amount": 1}, go("aside"), "an aside", go("writer"), "All is well."])
    intents = {
        "facts": Intent(Agent(model, output=Refund), description="Facts."),
        "aside": Intent(lambda ctx: model.invoke("x").text, description="Remarks."),
        "writer": Intent(Agent(model), stream_to="reply", description="Replies."),
    }
    return desk(intents=intents, router=Router(model), evaluate=lambda ctx: Verdict(bool(ctx.state.reply)))


def test_a_clean_run_tells_its_story_to_every_handler(run):
    declared, given, chosen = Recorder(), Recorder(), Recorder()
    result = run(judged(on=declared.on), "hi", on={**given.on, "supervisor.intent.completed": chosen.append})
    assert declared.types == given.types == CLEAN_RUN
    ids = {"run_id": given[0].data["run_id"], "session_id": None}
    assert [event.data for event in chosen] == [{**ids, "intent": "work", "iteration": 0, "output": {"amount": 12.5}}]
    assert all(ids.items() <= event.data.items() for event in given)
    assert [(data["source"], data["next"]) for data in given.of("decided")] == [("route", ["work"]), ("evaluate", [])]
    assert given[-1].data["result"] is result


def test_stream_and_the_bare_graphs_custom_mode_give_the_same_events(form):
    assert Recorder(form(judged()).stream("hi")).types == CLEAN_RUN
    assert Recorder(form(judged().compile()).stream({"input": "hi"}, stream_mode="custom")).types == CLEAN_RUN


def test_a_failed_run_ends_with_error_and_then_completed(run):
    events = Recorder()
    run(single(raises(OSError())), "hi", on=events.on)
    assert events.types == ["starting", "decided", "intent.starting", "intent.failed", "error", "completed"]
    assert events.of("error")[0]["code"] == events.of("intent.failed")[0]["code"] == "SUPERVISOR_INTENT_FAILED"


def test_a_rejected_input_still_completes(run):
    events = Recorder()
    run(judged(), object(), on=events.on)
    assert events.types == ["error", "completed"]


def test_async_handlers_run_in_order_and_finish_before_the_result(run):
    events = Recorder()

    async def handler(event):
        await asyncio.sleep(0)
        events.append(event)

    ok(run(judged(), "hi", on={"*": handler}))
    assert events.types == CLEAN_RUN


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_handler_that_raises_is_logged_and_harms_nothing(run, caplog, kind):
    async def failing(event):
        raise KeyError

    events = Recorder()
    ok(run(judged(on={"*": failing if kind == "async" else raises(KeyError())}), "hi", on=events.on))
    assert events.types == CLEAN_RUN
    assert ["KeyError" in message for message in caplog.messages] == [True] * len(CLEAN_RUN)


def test_a_handler_that_edits_an_event_changes_nothing(run):
    on = {
        "supervisor.decided": lambda event: event.data["next"].clear(),
        "supervisor.intent.completed": lambda event: event.data["output"].clear(),
    }
    result = ok(run(judged(), "hi", on=on))
    assert (result.report.snapshots[0].results["work"].output, result.state.amount) == ({"amount": 12.5}, 12.5)


def test_a_stream_yields_while_the_run_is_under_way():
    heard = threading.Event()
    for event in single(lambda ctx: str(heard.wait(PATIENCE))).stream("hi"):
        if event.type == "supervisor.intent.starting":
            heard.set()
    assert event.data["result"].reply == "True"


def test_only_stream_to_intents_stream_tokens(run):
    events = Recorder()
    assert ok(run(talkative(), "hi", on=events.on)).reply == "All is well."
    expected = [{"delta": delta, "intent": "writer", "iteration": 2} for delta in ("All", " is", " well.")]
    assert [{name: each[name] for name in expected[0]} for each in events.of("intent.streaming")] == expected


@pytest.mark.parametrize("given", [{"input": "hi"}, {"messages": [("user", "hi")]}])
def test_in_messages_mode_the_reply_appears_once(form, given):
    chunks = form(talkative().compile()).stream(given, stream_mode="messages")
    assert [message.text for message, _ in chunks if message.text] == ["All", " is", " well."]


def test_a_function_streams_the_model_that_it_calls(run):
    events, model = Recorder(), ScriptedModel(["one two"])
    ok(run(single(Intent(lambda ctx: model.invoke("x").text, stream_to="reply")), "hi", on=events.on))
    assert events.deltas == ["one", " two"]


@pytest.mark.parametrize(("unit", "deltas"), [(lambda ctx: "one two", ["one two"]), (nothing, [])])
def test_text_that_no_model_made_comes_as_one_delta(run, unit, deltas):
    events = Recorder()
    ok(run(single(Intent(unit, stream_to="reply")), "hi", on=events.on))
    assert events.deltas == deltas


def test_an_agent_with_tools_streams_its_answer_and_not_what_its_tools_say(run):
    def consult() -> str:
        """Ask another model."""
        return ScriptedModel(["private advice"]).invoke("x").text

    events, model = Recorder(), ScriptedModel([tool_call("consult"), "one two"])
    result = ok(run(single(Intent(Agent(model, tools=[consult]), stream_to="reply")), "hi", on=events.on))
    assert (events.deltas, result.usage.by_role["work"].calls) == (["one", " two"], 3)


def test_parallel_streams_are_told_apart_by_intent(run):
    events = Recorder()
    intents = {name: Intent(Agent(ScriptedModel([f"{name}1 {name}2"])), stream_to=f"{name}_text") for name in "ab"}
    ok(run(routed(intents, ["a", "b"]), "hi", on=events.on))
    for name in "ab":
        assert [each["delta"] for each in events.of("intent.streaming") if each["intent"] == name] == [
            f"{name}1",
            f" {name}2",
        ]
