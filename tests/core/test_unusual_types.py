"""Declarations that are rare but legitimate."""

import operator
from collections.abc import Awaitable
from datetime import datetime, timedelta
from typing import Annotated, Generic, NotRequired, TypeVar
from zoneinfo import ZoneInfo

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import AliasChoices, Base64Str, BaseModel, ConfigDict, Field, field_serializer, field_validator
from typing_extensions import ReadOnly, TypeAliasType, TypedDict

from tests.support.openai_server import OpenAIServer
from warlock_graph import END, Agent, ConfigError, Intent, Orchestrator, Supervisor
from warlock_graph.testing import ScriptedModel

T = TypeVar("T")


class Count(BaseModel):
    count: int


class Box(TypedDict, Generic[T]):
    count: T


class Frozen(TypedDict):
    count: ReadOnly[NotRequired[int]]


class Aliased(BaseModel):
    model_config = ConfigDict(extra="forbid")
    count: int = Field(0, validation_alias=AliasChoices("Count", "N"))


def once(unit, kind=Supervisor, **options):
    return kind(name="once", intents={"a": unit}, route=lambda ctx: END if ctx.iteration else "a", **options)


def returning(value, annotation):
    def unit(ctx):
        return value

    unit.__annotations__["return"] = annotation
    return unit


@pytest.mark.parametrize(
    "annotation", [Box[int], Frozen, Awaitable[Count], TypeAliasType("Alias", Count)], ids=lambda each: each.__name__
)
def test_a_wrapped_return_annotation_is_still_the_schema(run, annotation):
    assert run(once(returning({"count": 3}, annotation)), "hi").state.count == 3


def test_a_message_annotation_is_text_and_no_schema(run):
    assert run(once(returning(AIMessage("hello"), AIMessage)), "hi").reply == "hello"


def test_any_alias_of_a_closed_schema_counts(run):
    assert run(once(returning({"N": 3, "other": 1}, Aliased)), "hi").state.count == 3


def test_values_survive_their_serializers_and_keep_their_zone():
    class Card(BaseModel):
        number: str
        code: str = Field("", exclude=True)

        @field_serializer("number")
        def masked(self, number):
            return "****"

    class Payment(BaseModel):
        card: Card
        due: datetime
        note: Base64Str

    due = datetime(2024, 11, 2, 9, tzinfo=ZoneInfo("America/New_York"))
    bot = once(returning({"card": Card(number="4242", code="1"), "due": due, "note": "aGk="}, Payment), Orchestrator)
    bot.execute("hi", session_id="s").raise_for_error()
    state = bot.state("s")
    assert (state.card.number, state.card.code, state.note) == ("4242", "1", "hi")
    assert (state.due + timedelta(days=1)).isoformat() == "2024-11-03T09:00:00-05:00"


def test_a_reducer_inside_an_optional_and_a_default_made_from_another(run):
    class Case(BaseModel):
        seen: Annotated[list[int], operator.add] | None = None
        limit: int = 2
        left: int = Field(default_factory=lambda data: data["limit"])

    class Seen(BaseModel):
        seen: list[int]

    intents = {"a": returning({"seen": [1]}, Seen), "b": returning({"seen": [2]}, Seen)}
    both = Supervisor(
        name="n", intents=intents, route=lambda ctx: END if ctx.iteration else ["a", "b"], state_schema=Case
    )
    assert run(both, "hi").state == Case(seen=[1, 2], limit=2, left=2)


def test_the_bare_output_is_validated_and_that_stays_out_of_the_session():
    class Capped(BaseModel):
        count: int
        unit: str = "items"

        @field_validator("count")
        @classmethod
        def capped(cls, count):
            return min(count, 10)

    seen = []

    def unit(ctx) -> Count:
        seen.append((ctx.state.count, ctx.state.unit))
        return Count(count=30)

    graph = once(unit, Orchestrator, output=Capped).compile(checkpointer=InMemorySaver())
    for _ in range(2):
        assert graph.invoke({"input": "hi"}, {"configurable": {"thread_id": "t"}}) == {"count": 10, "unit": "items"}
    assert seen == [(None, None), (30, None)]


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: m.with_retry(), lambda m: m.with_fallbacks([m])])
def test_bound_settings_reach_a_structured_call(run, wrap):
    with OpenAIServer([{"count": 1}]) as server:
        model = wrap(server.model()).bind(temperature=0.25, user="u")
        assert run(once(Agent(model, output=Count)), "hi").state.count == 1
    assert (server.requests[0].body["temperature"], server.requests[0].body["user"]) == (0.25, "u")


def test_a_retrying_model_with_tools_is_refused_with_the_way_out():
    with pytest.raises(ConfigError, match="max_retries"):
        Agent(ScriptedModel([]).with_retry(), tools=[len])


def test_only_the_first_fence_is_the_answer(run):
    model = ScriptedModel(['```json\n{"count": 1}\n```\nFor example:\n```\nx\n```'])
    assert run(once(Intent(Agent(model, output=Count))), "hi").state.count == 1


def test_a_redelivered_input_may_list_its_keys_in_another_order():
    bot = once(lambda ctx: "done", Orchestrator)
    bot.execute({1: "a", 2: "b"}, session_id="s", turn_id="t")
    assert bot.execute({2: "b", 1: "a"}, session_id="s", turn_id="t").replayed
