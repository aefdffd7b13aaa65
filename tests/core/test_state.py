"""Slices, and the typed state that they make."""

import functools
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import TypedDict
from uuid import UUID

import pytest
from pydantic import BaseModel, ConfigDict, Field, create_model, field_validator, model_validator

from tests.core.helpers import Diagnosis, Refund, billing, failure, nothing, ok, routed, single
from warlock_graph import Agent, Intent
from warlock_graph.testing import ScriptedModel


class RefundDict(TypedDict):
    amount: float


class Both(Refund, Diagnosis):
    pass


class Closed(Refund):
    model_config = ConfigDict(extra="forbid")


class Optionals(BaseModel):
    note: str | None = None
    priority: int | None = 3


class Tier(Enum):
    GOLD = "gold"


class Order(BaseModel):
    total: Decimal
    items: list[str] = []


class Shop(BaseModel):
    order: Order | None = None
    tags: list[str] = Field(default_factory=lambda: ["new"])
    credit: int = Field(default=5, ge=0)


def giving(value, output):
    return Intent(lambda ctx: value, output=output)


def state_of(result):
    return ok(result).state.model_dump()


@pytest.mark.parametrize("schema", [Refund, RefundDict, Closed])
@pytest.mark.parametrize("value", [{"amount": 2, "cause": "x"}, Both(amount=2, cause="x")])
def test_a_slice_keeps_only_the_declared_keys(run, schema, value):
    result = run(single(giving(value, schema)), "hi")
    assert state_of(result) == result.report.snapshots[0].results["work"].output == {"amount": 2.0}


def test_a_return_annotation_is_a_schema_in_all_its_forms(run):
    def as_dict(ctx) -> RefundDict:
        return {"amount": 12.5}

    async def optional(ctx) -> Refund | None:
        return Refund(amount=12.5)

    def quoted(ctx, amount) -> "Refund":
        return Refund(amount=amount)

    class Service:
        def __call__(self, ctx) -> "Refund":
            return Refund(amount=12.5)

    for unit in (billing, as_dict, optional, functools.partial(quoted, amount=12.5), Service(), Service().__call__):
        assert state_of(run(single(unit), "hi")) == {"amount": 12.5}


def test_the_intents_output_beats_the_agents_and_the_annotation(run):
    def both(ctx) -> Both:
        return Both(amount=1, cause="x")

    for unit in (both, Agent(ScriptedModel([both(None)]), output=Both)):
        assert state_of(run(single(Intent(unit, output=Diagnosis)), "hi")) == {"cause": "x"}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"note": None, "priority": None}, {}),
        (Optionals(note=None), {"priority": 3}),
        ({}, {"note": "old", "priority": 3}),
        (Optionals(), {"note": "old", "priority": 3}),
        (None, {"note": "old", "priority": 1}),
    ],
)
def test_a_function_writes_none_only_explicitly_and_other_defaults_always(run, value, expected):
    assert state_of(run(single(giving(value, Optionals)), "hi", state={"note": "old", "priority": 1})) == expected


@pytest.mark.parametrize(("answer", "priority"), [({"note": None, "priority": None}, 1), ({"note": None}, 3)])
def test_a_models_null_leaves_the_key_alone(run, answer, priority):
    result = run(single(Agent(ScriptedModel([answer]), output=Optionals)), "hi", state={"note": "old", "priority": 1})
    assert state_of(result) == {"note": "old", "priority": priority}


@pytest.mark.parametrize("value", [{"amount": 1.0}, Refund(amount=1)])
def test_without_a_schema_nothing_merges_but_the_result_is_kept(run, value):
    result = run(routed({"billing": billing, "loose": lambda ctx: value}), "hi")
    assert state_of(result) == {"amount": 12.5}
    assert result.report.snapshots[1].results["loose"].output == {"amount": 1.0}


def test_stream_to_makes_the_text_the_slice(run):
    assert state_of(run(single(Intent(lambda ctx: "text", stream_to="draft")), "hi")) == {"draft": "text"}


@pytest.mark.parametrize(
    "intent",
    [giving({"amount": "lots"}, Refund), giving({}, Refund), giving("text", Refund), Intent(vars, stream_to="draft")],
)
def test_a_slice_that_does_not_validate_fails_and_writes_nothing(run, intent):
    result = run(single(intent), "hi")
    assert "'work'" in failure(result, "SCHEMA_VALIDATION_FAILED")
    assert result.state.model_dump() == {}


def test_on_error_applies_to_a_slice_that_does_not_validate(run):
    bad = Intent(lambda ctx: {"amount": "lots"}, output=Refund, on_error="continue")
    result = run(routed({"bad": bad, "next": lambda ctx: ctx.results["bad"].error.code}), "hi")
    assert ok(result).reply == "SCHEMA_VALIDATION_FAILED"


def test_an_unset_key_reads_as_none(run):
    result = ok(run(routed({"look": lambda ctx: repr(ctx.state.amount), "billing": billing}, "look"), "hi"))
    assert (result.reply, result.state.amount) == ("None", None)


@pytest.mark.parametrize("schema", [None, create_model("Amount", amount=(float, 0))])
def test_the_state_converts_to_a_dict(run, schema):
    assert dict(ok(run(single(billing, state_schema=schema), "hi")).state) == {"amount": 12.5}


TYPED = [
    (Order, Order(total=Decimal("0.10"))),
    (list[Order], [Order(total=Decimal(1))]),
    (Tier, Tier.GOLD),
    (datetime, datetime(2026, 1, 2, 3, tzinfo=UTC)),
    (date, date(2026, 1, 2)),
    (UUID, UUID(int=7)),
    (tuple[int, str], (1, "a")),
    (set[int], {1, 2}),
    (dict[int, Decimal], {1: Decimal("2.50")}),
    (bytes, b"\xff\x00"),
    (int, 2**80),
    (float, float("inf")),
    (bool, False),
]


@pytest.mark.parametrize("with_schema", [False, True])
def test_values_have_their_declared_types(run, with_schema):
    seen, values = [], {f"key{index}": value for index, (_, value) in enumerate(TYPED)}
    schema = create_model("Typed", **{f"key{index}": (kind | None, None) for index, (kind, _) in enumerate(TYPED)})
    intents = {"write": giving(values, schema), "read": lambda ctx: seen.append(ctx.state)}
    result = ok(run(routed(intents, state_schema=schema if with_schema else None), "hi"))
    for state in (seen[0], result.state, result.data):
        assert {key: repr(getattr(state, key)) for key in values} == {key: repr(each) for key, each in values.items()}
    assert result.report.model_dump_json()


def test_a_state_schema_gives_the_class_and_the_initial_state(run):
    seen = []
    result = ok(run(single(lambda ctx: seen.append(ctx.state), state_schema=Shop), "hi"))
    assert seen[0] == result.state == result.data == Shop()


def test_a_slice_must_fit_the_state_schema(run):
    result = run(single(giving({"credit": -1}, create_model("Credit", credit=int)), state_schema=Shop), "hi")
    assert "credit" in failure(result, "SCHEMA_VALIDATION_FAILED")
    assert result.state.credit == 5


def test_slices_that_fit_apart_must_also_fit_together(run):
    class Range(BaseModel):
        low: int = 0
        high: int = 10

        @model_validator(mode="after")
        def ordered(self):
            if self.low > self.high:
                raise ValueError("low is above high")
            return self

    intents = {key: giving({key: value}, create_model("End", **{key: int})) for key, value in [("low", 7), ("high", 3)]}
    result = run(routed(intents, ["low", "high"], state_schema=Range), "hi")
    assert "low is above high" in failure(result, "SCHEMA_VALIDATION_FAILED")


def test_a_slices_validator_runs_once(run):
    class Cents(BaseModel):
        cents: int

        @field_validator("cents")
        @classmethod
        def from_dollars(cls, value):
            return value * 100

    assert state_of(run(single(giving({"cents": 2}, Cents)), "hi")) == {"cents": 200}


@pytest.mark.parametrize("schema", [None, Shop])
def test_changing_the_state_in_place_changes_nothing(run, schema):
    def meddle(ctx):
        ctx.state.order.items.append("extra")
        ctx.state.order = None

    intents = {"write": giving({"order": {"total": 1}}, create_model("Ordered", order=Order)), "meddle": meddle}
    assert ok(run(routed(intents, state_schema=schema, evaluate=meddle), "hi")).state.order == Order(total=1)


def test_merging_is_shallow(run):
    schema = create_model("Facts", facts=dict[str, int])
    intents = {"a": giving({"facts": {"a": 1}}, schema), "b": giving({"facts": {"b": 2}}, schema)}
    assert state_of(run(routed(intents), "hi")) == {"facts": {"b": 2}}


@pytest.mark.parametrize("patch", [{"order": {"total": "1.50"}}, Shop(order=Order(total="1.50"))])
def test_a_patch_is_typed_and_lasts_for_one_run(run, patch):
    supervisor = single(nothing, state_schema=Shop)
    assert ok(run(supervisor, "hi", state=patch)).state == Shop(order=Order(total=Decimal("1.50")))
    assert ok(run(supervisor, "hi")).state == Shop()
