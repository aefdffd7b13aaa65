import operator
from collections.abc import Mapping
from typing import Annotated, Any

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_core.embeddings import DeterministicFakeEmbedding
from pydantic import BaseModel

from warlock_graph import (
    END,
    Agent,
    Budget,
    Classifier,
    Intent,
    Orchestrator,
    Router,
    SemanticClassifier,
    Supervisor,
    Verdict,
)
from warlock_graph.testing import ScriptedModel

MODEL = ScriptedModel()
MONEY, BROKEN = "Money owed or paid: charges, invoices.", "The product errors or will not load."


class Refund(BaseModel):
    amount: float


class Diagnosis(BaseModel):
    cause: str


def has_reply(ctx):
    return Verdict(satisfied=bool(ctx.state.reply))


def team(money=MONEY, broken=BROKEN):
    return {
        "billing": Intent(Agent(MODEL, output=Refund), description=money),
        "tech": Intent(Agent(MODEL, output=Diagnosis), description=broken),
        "resolver": Intent(Agent(MODEL), stream_to="reply", description="The facts are in and need a reply."),
    }


def specialists(**options):
    return {
        "billing": Intent(Agent(MODEL), description=MONEY, **options),
        "tech": Intent(Agent(MODEL), description=BROKEN, **options),
    }


def codes(intents, kind=Supervisor, **options):
    findings = kind(name="desk", intents=intents, **options).check()
    assert all(finding.message and finding.fix for finding in findings)
    assert MODEL.requests == []
    return [finding.code for finding in findings]


ROUTED = {"router": Router(MODEL), "evaluate": has_reply, "max_iterations": 5}


def test_sensible_declarations_have_no_findings():
    assert codes(team(), **ROUTED) == []
    assert codes(specialists(stream_to="reply"), classifier=Classifier(MODEL)) == []
    assert codes(specialists(), classifier=Classifier(MODEL)) == []
    assert codes(specialists(stream_to="reply", next=END), classifier=Classifier(MODEL), router=Router(MODEL)) == []


def test_a_router_needs_an_evaluate_and_a_chosen_cap():
    assert codes(team(), router=Router(MODEL)) == ["ROUTER_WITHOUT_EVALUATE", "ROUTER_DEFAULT_CAP"]
    assert codes(team(), **ROUTED | {"max_iterations": 10}) == []


def test_a_router_that_is_asked_only_once_needs_neither():
    assert codes(team(), Orchestrator, router=Router(MODEL), iterate=False) == []
    assert codes(specialists(next=END), router=Router(MODEL)) == []


@pytest.mark.parametrize("description", ["billing", "Handles billing.", "The Billing agent", "Questions about bills"])
def test_a_description_must_say_more_than_the_name(description):
    assert codes(team(description), **ROUTED) == ["DESCRIPTION_RESTATES_NAME"]
    assert codes(team(description), route=lambda ctx: END) == []


@pytest.mark.parametrize(
    ("one", "other", "found"),
    [
        (MONEY, MONEY, ["DESCRIPTIONS_ALIKE"]),
        (MONEY, "Invoices, charges and refunds; money paid or owed", ["DESCRIPTIONS_ALIKE"]),
        ("Books a flight for the customer.", "Cancels a flight for the customer.", []),
        ("请求退款或查询发票", "产品出错或无法加载", []),
    ],
)
def test_descriptions_must_differ(one, other, found):
    assert codes(team(one, other), **ROUTED) == found


def test_a_key_that_a_router_could_write_twice_is_found():
    class Shared(BaseModel):
        reply: Annotated[str, operator.add] = ""

    intents = specialists(stream_to="reply")

    [finding] = Supervisor(name="desk", intents=intents, **ROUTED).check()

    assert finding.code == "SHARED_KEY"
    assert "'billing' and 'tech' write 'reply'" in finding.message
    assert codes(intents, **ROUTED, max_fan_out=1) == []
    assert codes(intents, **ROUTED, state_schema=Shared) == []


def test_a_key_shared_by_a_fixed_fan_out_is_found():
    intents = {**specialists(stream_to="reply"), "start": Intent(lambda ctx: None, next=["billing", "tech"])}

    assert codes(intents, route=lambda ctx: "start") == ["SHARED_KEY"]


def annotated(ctx) -> dict[str, Any]:
    return ctx.context


async def awaited(ctx) -> Mapping[str, int] | None:
    return ctx.context


@pytest.mark.parametrize("lookup", [annotated, awaited])
def test_keys_that_are_annotated_with_no_schema_go_nowhere(lookup):
    assert codes({"lookup": lookup}, route=lambda ctx: END) == ["RESULT_GOES_NOWHERE"]


def unannotated(ctx):
    found = {}
    found["order"] = "secret"
    return found


@pytest.mark.parametrize("lookup", [unannotated, lambda ctx: "secret"])
@pytest.mark.parametrize(
    ("writer", "warnings"),
    [(lambda ctx: "Done.", 1), (lambda ctx: str(ctx.results["lookup"]), 0), (Agent(ScriptedModel(lambda _: "a")), 0)],
    ids=["dropped", "read", "shown to an agent"],
)
def test_a_dropped_result_is_logged_once(lookup, writer, warnings, caplog):
    intents = {"lookup": Intent(lookup, next="write"), "write": Intent(writer, next=END)}
    desk = Supervisor(name="desk", intents=intents, route=lambda ctx: "lookup")

    assert [desk.execute("hi").error, desk.execute("hi").error] == [None, None]
    assert ["'lookup' was dropped" in message for message in caplog.messages] == [True] * warnings
    assert "secret" not in caplog.text


def test_text_must_have_a_reader_if_the_run_goes_on():
    def intents(writer):
        return {"research": Intent(Agent(MODEL), next="write"), "write": Intent(writer, stream_to="reply", next=END)}

    assert codes(intents(Agent(MODEL)), route=lambda ctx: "research") == []
    assert codes(intents(lambda ctx: "Done."), route=lambda ctx: "research") == ["RESULT_GOES_NOWHERE"]


def taught(billing, tech):
    return {"billing": Intent(print, examples=billing), "tech": Intent(print, examples=tech)}


def test_examples_must_be_enough_and_belong_to_one_intent():
    semantic = SemanticClassifier(DeterministicFakeEmbedding(size=8))
    billing, tech = ([f"{word} {number}" for number in range(40)] for word in ("pay", "crash"))

    assert codes(taught(billing, tech), classifier=semantic) == []
    assert codes(taught(billing[:2], tech[:2]), classifier=semantic) == ["TOO_FEW_EXAMPLES"]
    assert codes(taught(billing, [*tech, "Pay  3"]), classifier=semantic) == ["EXAMPLE_IN_TWO_INTENTS"]


def test_a_rung_after_a_model_that_never_abstains_is_found():
    assert codes(team(), classifier=[Classifier(MODEL), lambda ctx: None]) == ["UNREACHABLE_RUNG"]
    assert codes(team(), classifier=[Classifier(MODEL, min_confidence=0.8), Classifier(MODEL)]) == []


def look_up() -> str:
    """Find the order."""
    return "found"


@pytest.mark.parametrize("make", [Agent, create_agent])
def test_an_agent_with_tools_needs_a_bound(make):
    def found(unit, timeout=None, **options):
        return codes({"work": Intent(unit, timeout=timeout)}, route=lambda ctx: END, **options)

    assert found(make(MODEL, tools=[look_up])) == ["UNBOUNDED_AGENT"]
    assert found(make(MODEL)) == []
    assert found(make(MODEL, tools=[look_up]), timeout=30) == []
    assert found(make(MODEL, tools=[look_up]), budget=Budget(calls=5)) == []
    assert found(make(MODEL, tools=[look_up], middleware=[ModelCallLimitMiddleware(run_limit=5)])) == []


def test_what_takes_over_from_a_spent_budget_cannot_be_an_agent():
    options = {"route": lambda ctx: END, "budget": Budget(calls=5, then="sorry")}
    assert codes({"sorry": Agent(MODEL)}, **options) == ["BUDGET_THEN_NEEDS_MODEL"]
    assert codes({"sorry": lambda ctx: None}, **options) == []
