"""Mistakes in a declaration are refused when it is built."""

from typing import TypedDict

import pytest
from langgraph.graph import MessagesState, StateGraph
from pydantic import BaseModel, create_model

from tests.core.helpers import Refund, billing, desk, nothing, ok, pick, routed, single, steps, tech
from warlock_graph import (
    END,
    Agent,
    Classifier,
    ConfigError,
    HistoryWindow,
    Intent,
    Router,
    Supervisor,
    SystemPrompt,
    WarlockError,
)
from warlock_graph.testing import ScriptedModel

MODEL = ScriptedModel()
ROUTE = steps("billing")


def schema(**fields):
    return create_model("Fields", **fields)


def writing(**fields):
    return Intent(nothing, output=schema(**fields))


def refused(build, *words, code="SUPERVISOR_CONFIG"):
    with pytest.raises(ConfigError) as caught:
        build()
    assert caught.value.code == code
    assert [word for word in words if word not in str(caught.value)] == [], caught.value


def test_a_config_error_is_a_value_error_and_a_warlock_error():
    with pytest.raises(ValueError, match="route, router or classifier") as caught:
        desk()
    assert isinstance(caught.value, WarlockError)


BAD_OPTIONS = {
    "route with router": ({"router": Router(MODEL)}, "route", "router"),
    "classifier with initial_intent": ({"classifier": nothing, "initial_intent": "tech"}, "initial_intent"),
    "empty name": ({"name": ""}, "name"),
    "no intents": ({"intents": {}}, "intents"),
    "intents as a list": ({"intents": [billing]}, "intents"),
    "route as a name": ({"route": "billing"}, "route", "function"),
    "router as a model": ({"route": None, "router": MODEL}, "Router("),
    "classifier as a model": ({"classifier": MODEL}, "Classifier("),
    "no classifier in the list": ({"classifier": []}, "classifier"),
    "classifier agent without intent": ({"classifier": Agent(MODEL, output=Refund)}, "intent"),
    "unknown fallback": ({"fallback": "sales"}, "sales", "billing"),
    "unknown initial_intent": ({"initial_intent": "sales"}, "sales", "billing"),
    "evaluate as a flag": ({"evaluate": True}, "evaluate"),
    "no iterations": ({"max_iterations": 0}, "max_iterations"),
    "iterations as text": ({"max_iterations": "5"}, "max_iterations"),
    "no fan-out": ({"max_fan_out": 0}, "max_fan_out"),
    "unknown input key": ({"input_keys": ["tenant"]}, "tenant", "state_schema"),
    "input keys as text": ({"input_keys": "amount"}, "input_keys"),
    "window as a count": ({"history_window": 5}, "HistoryWindow"),
    "misspelt event": ({"on": {"supervisor.complete": print}}, "supervisor.complete'", "supervisor.completed"),
    "handler that is no function": ({"on": {"*": "print"}}, "callable"),
    "state_schema as a dict": ({"state_schema": dict}, "pydantic"),
    "state_schema without defaults": ({"state_schema": schema(amount=float, cause=(str, ""))}, "amount", "default"),
    "slice outside state_schema": ({"state_schema": schema(amount=(float, 0))}, "tech", "cause"),
    "slice unlike state_schema": ({"state_schema": schema(amount=(str, ""), cause=(str, ""))}, "amount", "billing"),
    "output that nothing supplies": ({"output": schema(total=int)}, "total"),
    "output unlike the slice": ({"output": schema(amount=list[str])}, "amount"),
    "output that is no schema": ({"output": str}, "output"),
}


@pytest.mark.parametrize("case", BAD_OPTIONS)
def test_a_bad_option_is_named(case):
    options, *words = BAD_OPTIONS[case]
    refused(lambda: desk(**{"route": ROUTE, **options}), *words)


BAD_PARTS = {
    "unit that cannot run": (lambda: single("billing"), "work", "function"),
    "uncompiled graph": (lambda: single(StateGraph(MessagesState)), "work", "compile"),
    "unknown next": (lambda: single(Intent(nothing, next="sales")), "work", "sales"),
    "empty next": (lambda: single(Intent(nothing, next=[])), "work", "empty"),
    "END beside a name in next": (lambda: single(Intent(nothing, next=["work", END])), "END"),
    "unknown reads": (lambda: single(Intent(Agent(MODEL), reads=["total"])), "work", "total"),
    "stream_to with output": (lambda: single(Intent(nothing, stream_to="reply", output=Refund)), "stream_to"),
    "placeholders with no prompt": (lambda: single(Intent(nothing, placeholders=nothing)), "placeholders"),
    "output that is no schema": (lambda: single(Intent(nothing, output=dict)), "work", "TypedDict"),
    "on_error": (lambda: Intent(nothing, on_error="ignore"), "ignore", "continue"),
    "retry as a count": (lambda: Intent(nothing, retry=3), "RetryPolicy"),
    "timeout of zero": (lambda: Intent(nothing, timeout=0), "timeout"),
    "examples as text": (lambda: Intent(nothing, examples="refund me"), "examples"),
    "agent without a model": (lambda: Agent(None), "chat model"),
    "tools that are no list": (lambda: Agent(MODEL, tools=billing), "tools"),
    "prompt that is no text": (lambda: Agent(MODEL, system_prompt=3), "system_prompt"),
    "persona that is no text": (lambda: SystemPrompt().persona(None), "text"),
    "negative retries": (lambda: Router(MODEL, retries=-1), "retries"),
    "confidence in percent": (lambda: Classifier(MODEL, min_confidence=80), "min_confidence"),
    "negative window": (lambda: HistoryWindow(router=-1), "router"),
    "report_key that is a state key": (lambda: single(billing).compile(report_key="amount"), "amount"),
}


@pytest.mark.parametrize("case", BAD_PARTS)
def test_a_bad_part_is_named(case):
    refused(*BAD_PARTS[case])


@pytest.mark.parametrize("name", ["intake", "classifier", "router", "evaluate", "finish", "END", END, "__start__"])
def test_an_intent_cannot_be_named_like_the_graphs_own_nodes(name):
    refused(lambda: routed({name: nothing}), name, "Rename")


@pytest.mark.parametrize("key", ["input", "messages"])
def test_a_state_key_cannot_be_named_like_the_graphs_input(key):
    refused(lambda: single(writing(**{key: str})), key, "Rename")
    refused(lambda: single(Intent(nothing, stream_to=key)), key)
    refused(lambda: single(nothing, state_schema=schema(**{key: (str, "")})), key)


@pytest.mark.parametrize(("one", "other"), [(int, str), (list[int], list[str]), (Refund, str), (str | None, list[str])])
def test_one_key_cannot_have_incompatible_types(one, other):
    refused(lambda: routed({"a": writing(total=one), "b": writing(total=other)}), "total", "'a'", "'b'")


def test_one_key_may_have_compatible_types(run):
    intents = {"a": writing(total=int | None), "b": Intent(lambda ctx: {"total": 2}, output=schema(total=int))}
    assert ok(run(routed(intents), "hi")).state.total == 2


def test_a_key_may_share_its_name_with_an_intent_or_a_node(run):
    supervisor = routed({"reply": Intent(lambda ctx: "a", stream_to="reply"), "b": Intent(str, stream_to="finish")})
    assert ok(run(supervisor, "hi")).reply == "a"


@pytest.mark.parametrize(
    "surface", [{"router": Router(MODEL)}, {"classifier": Classifier(MODEL)}, {"classifier": [str, Classifier(MODEL)]}]
)
@pytest.mark.parametrize("description", [None, "  "])
def test_a_model_needs_every_intent_described(surface, description):
    intents = {"billing": Intent(billing, description="Money."), "tech": Intent(tech, description=description)}
    code = "SUPERVISOR_INTENT_DESCRIPTION_REQUIRED"
    refused(lambda: Supervisor(name="desk", intents=intents, **surface), "'tech'", "description=", code=code)


def test_an_agents_description_serves_unless_its_intent_has_one(run):
    model, agent = ScriptedModel([pick("a")]), Agent(ScriptedModel(["done"]), description="The agent's.")
    intents = {"a": agent, "b": Intent(agent, description="Its own.")}
    ok(run(Supervisor(name="desk", intents=intents, classifier=Classifier(model)), "hi"))
    assert "- a: The agent's.\n- b: Its own." in model.requests[0].text


def test_a_misspelt_keyword_is_never_accepted():
    with pytest.raises(TypeError, match="max_iteration"):
        desk(route=ROUTE, max_iteration=3)
    with pytest.raises(TypeError, match="timout"):
        desk(route=ROUTE).execute("hi", timout=3)


def test_a_model_given_by_name_needs_no_key_until_it_is_called():
    intents = {"a": Intent(Agent("openai:gpt-4o-mini", tools=[nothing]), description="Anything.")}
    assert "a" in Supervisor(name="desk", intents=intents, router=Router("openai:gpt-4o-mini")).compile().nodes


def test_an_output_key_may_be_supplied_by_a_default_an_input_key_or_artifacts(run):
    class Total(TypedDict):
        total: int

    class Defaulted(BaseModel):
        total: int = 1

    assert ok(run(single(nothing, output=Defaulted), "hi")).data.total == 1
    assert ok(run(single(nothing, output=Total, input_keys=["total"]), "hi", state={"total": 2})).data == {"total": 2}
    counted = single(lambda ctx: ctx.artifacts.update(total=3), output=Total, finalize_artifacts=lambda _, bag: bag)
    assert ok(run(counted, "hi")).data == {"total": 3}


def test_changing_the_intents_mapping_later_changes_nothing(run):
    intents = {"work": billing}
    supervisor = routed(intents)
    intents["work"] = tech
    assert ok(run(supervisor, "hi")).state.amount == 12.5
