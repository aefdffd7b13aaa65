"""Replies, data, usage, reports and errors."""

import json
import pickle
from typing import TypedDict

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from pydantic import BaseModel, Field

from tests.core.helpers import Refund, billing, desk, failure, go, nothing, ok, raises, routed, single, steps
from warlock_graph import Agent, ConfigError, Intent, Router, Verdict, WarlockError
from warlock_graph.testing import ScriptedModel


def costing(spent, written):
    usage = {"input_tokens": spent, "output_tokens": written, "total_tokens": spent + written}
    return ScriptedModel(lambda request: AIMessage("an answer", usage_metadata=usage))


def counts(usage):
    return usage.input_tokens, usage.output_tokens, usage.total_tokens, usage.calls


def says(text, key=None):
    return Intent(lambda ctx: text, stream_to=key)


def test_data_is_the_state_validated_by_output(run):
    class RefundDict(TypedDict):
        amount: float

    route = steps(["billing", "tech"])
    result = ok(run(desk(route=route, output=Refund), "hi"))
    assert (result.input, result.data, result.state.cause, result.error) == (
        "hi",
        Refund(amount=12.5),
        "stale cache",
        None,
    )
    assert ok(run(desk(route=route, output=RefundDict), "hi")).data == {"amount": 12.5}


def test_without_an_output_data_is_the_state(run):
    result = ok(run(single(billing), "hi"))
    assert result.data == result.state
    assert result.data.amount == 12.5


@pytest.mark.parametrize("intent", ["billing", "tech"])
def test_a_final_state_that_does_not_fit_output_fails_and_stays_for_diagnosis(run, intent):
    class Small(BaseModel):
        amount: float = Field(lt=10)

    result = run(desk(route=steps(intent), output=Small), "hi")
    assert "amount" in failure(result, "SCHEMA_VALIDATION_FAILED")
    assert result.state.amount or result.state.cause


def test_the_reply_is_the_text_under_reply_key(run):
    intents = {"a": says("default", "reply"), "b": says("chosen", "answer"), "c": says("loose")}
    assert ok(run(routed(intents), "hi")).reply == "default"
    assert ok(run(routed(intents, reply_key="answer"), "hi")).reply == "chosen"


def test_otherwise_the_reply_joins_the_latest_iterations_unmerged_texts(run):
    intents = {
        "old": says("old"),
        "a": says("A"),
        "b": says("B"),
        "c": says("merged", "draft"),
        "d": lambda ctx: {"k": 1},
    }
    assert ok(run(routed(intents, "old", ["b", "c", "d", "a"], reply_key="absent"), "hi")).reply == "B\n\nA"
    assert ok(run(routed(intents, "old", "c"), "hi")).reply is None


def test_usage_is_exact_under_parallel_branches_and_includes_calls_inside_functions(run):
    inside = costing(100, 10)

    async def asks_async(ctx):
        return await inside.ainvoke("x")

    intents = {
        "agent": Agent(costing(1, 2)),
        "twice": lambda ctx: inside.batch(["x", "y"]),
        "async": asks_async,
        "streamer": lambda ctx: list(inside.stream("x")),
        "free": nothing,
    }
    usage = ok(run(routed(intents, list(intents), "agent"), "hi")).usage
    assert {role: counts(each) for role, each in usage.by_role.items()} == {
        "agent": (2, 4, 6, 2),
        "twice": (200, 20, 220, 2),
        "async": (100, 10, 110, 1),
        "streamer": (100, 10, 110, 1),
    }
    assert counts(usage) == (402, 44, 446, 6)


def test_usage_includes_calls_inside_deciding_callbacks_and_before_a_failure(run):
    model = costing(1, 1)
    supervisor = desk(
        intents={"a": lambda ctx: model.invoke("x") and 1 / 0},
        classifier=lambda ctx: model.invoke("x") and None,
        route=lambda ctx: model.invoke("x") and "a",
    )
    assert counts(run(supervisor, "hi").usage) == (3, 3, 6, 3)


def test_a_run_without_a_model_spends_nothing(run):
    usage = ok(run(single(billing), "hi")).usage
    assert (counts(usage), usage.by_role) == ((0, 0, 0, 0), {})


def test_config_reaches_model_calls_with_its_callbacks_tags_and_metadata(run):
    seen = []

    class Watcher(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, messages, *, tags, metadata, **kwargs):
            seen.append(("mine" in tags, metadata["tenant"]))

    model = ScriptedModel([go("a"), "1", go("b"), "2", go("END")])
    intents = {"a": Agent(model, description="A."), "b": Intent(lambda ctx: model.invoke("x"), description="B.")}
    config = {"callbacks": [Watcher()], "tags": ["mine"], "metadata": {"tenant": "acme"}}
    ok(run(desk(intents=intents, router=Router(model)), "hi", config=config))
    assert seen == [(True, "acme")] * 5
    assert (list(config), len(config["callbacks"]), config["tags"]) == (["callbacks", "tags", "metadata"], 1, ["mine"])


def test_the_report_tells_each_iteration(run):
    model = ScriptedModel([go("tech", "billing", why="both apply")])
    verdicts = [Verdict(False, "other", "wrap up"), Verdict(True)]
    report = ok(run(desk(router=Router(model), evaluate=lambda ctx: verdicts[ctx.iteration]), "hi")).report
    assert (report.terminated_by, report.iterations, report.path) == ("evaluate", 2, [["tech", "billing"], ["other"]])
    first, second = report.snapshots
    assert (first.decision.source, first.decision.reasoning, second.decision.source) == (
        "router",
        "both apply",
        "evaluate",
    )
    assert [first.verdict, second.verdict] == verdicts
    assert first.results["tech"].output == {"cause": "stale cache"}
    assert first.started_at.tzinfo is not None
    assert isinstance(first.seconds, float)


def test_a_report_dumps_to_strict_json_whatever_the_intents_gave(run):
    def odd(ctx):
        ctx.artifacts.update({"handle": object(), 1: b"\xff"})
        return {"nan": float("nan"), (1, 2): {3}, "text": "\ud800", "function": print}

    result = run(routed({"odd": odd, "bad": raises(OSError("down"))}, ["odd", "bad"]), "hi")
    dumped = json.loads(json.dumps(result.report.model_dump(mode="json"), allow_nan=False))
    assert dumped["snapshots"][0]["results"]["bad"]["error"]["code"] == "SUPERVISOR_INTENT_FAILED"


def test_raise_for_error_raises_the_results_own_error(run):
    result = run(single(raises(OSError())), "hi")
    with pytest.raises(WarlockError) as caught:
        result.raise_for_error()
    assert caught.value is result.error


@pytest.mark.parametrize(
    "options",
    [
        {"route": nothing},
        {"route": raises(OSError())},
        {"route": lambda ctx: "other", "max_iterations": 1},
        {"route": steps("a"), "intents": {"a": raises(OSError("\ud800"))}},
        {"router": Router(ScriptedModel(lambda request: "prose"))},
    ],
)
def test_a_failed_result_survives_pickling(run, options):
    result = run(desk(**options), "hi")
    copy = pickle.loads(pickle.dumps(result))
    assert (type(copy.error), copy.error.code, str(copy.error)) == (
        type(result.error),
        result.error.code,
        str(result.error),
    )
    assert (copy.report.model_dump(), copy.usage) == (result.report.model_dump(), result.usage)


def test_a_config_error_survives_pickling():
    with pytest.raises(ConfigError) as caught:
        desk(intents={"a": nothing}, router=Router(ScriptedModel()))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.code, str(copy)) == (ConfigError, caught.value.code, str(caught.value))
