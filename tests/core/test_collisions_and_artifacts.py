"""What happens when branches meet: collisions, shared keys and artifacts."""

import operator
from typing import Annotated

import pytest
from langchain_core.tools import tool
from pydantic import BaseModel, create_model

from tests.core.helpers import Recorder, billing, failure, nothing, ok, raises, routed, single
from warlock_graph import Agent, Intent
from warlock_graph.testing import ScriptedModel, tool_call


class Finding(BaseModel):
    note: str | None = None


class Note(BaseModel):
    text: str


class Notes(BaseModel):
    notes: list[Note]


class Notebook(BaseModel):
    notes: Annotated[list[Note], operator.add] = []
    amount: float = 0
    seen: list[str] = []


def finds(**values):
    return Intent(lambda ctx: values, output=Finding)


def notes(text):
    return Intent(lambda ctx: {"notes": [{"text": text}]}, output=Notes)


def leaves(**artifacts):
    return lambda ctx: ctx.artifacts.update(artifacts)


@pytest.mark.parametrize("second", ["two", "one", None])
def test_two_writes_to_one_key_collide_and_neither_lands(run, second):
    evaluated = []
    supervisor = routed({"a": finds(note="one"), "b": finds(note=second)}, ["a", "b"], evaluate=evaluated.append)
    result = run(supervisor, "hi", state={"note": "before"})
    message = failure(result, "SUPERVISOR_STATE_COLLISION")
    assert all(name in message for name in ("'note'", "'a'", "'b'"))
    assert (result.state.note, evaluated) == ("before", [])
    outputs = {name: each.output for name, each in result.report.snapshots[0].results.items()}
    assert outputs == {"a": {"note": "one"}, "b": {"note": second}}


def test_a_key_that_only_one_branch_writes_does_not_collide(run):
    intents = {"a": finds(note="one"), "b": finds(), "c": Agent(ScriptedModel([{"note": None}]), output=Finding)}
    assert ok(run(routed(intents, list(intents)), "hi")).state.note == "one"


def test_a_branch_that_failed_collides_with_nothing(run):
    intents = {"a": finds(note="one"), "b": Intent(lambda ctx: {"note": 2}, output=Finding, on_error="continue")}
    assert ok(run(routed(intents, ["a", "b"]), "hi")).state.note == "one"


def test_intents_that_never_run_together_may_share_a_key(run):
    intents = {name: Intent(lambda ctx, name=name: name, stream_to="reply") for name in "ab"}
    assert ok(run(routed(intents), "hi")).reply == "b"


@pytest.mark.parametrize("unit", [billing, Intent(str, stream_to="reply")])
def test_a_certain_collision_is_refused_before_any_branch_runs(run, unit):
    events = Recorder()
    result = run(routed({"a": unit, "b": unit, "c": nothing}, ["c", "a", "b"]), "hi", on=events.on)
    assert "'a' and 'b'" in failure(result, "SUPERVISOR_STATE_COLLISION")
    assert (events.of("intent.starting"), result.report.path) == ([], [])


def test_a_key_with_a_reducer_is_folded_in_decision_order(run):
    supervisor = routed({name: notes(name) for name in "abc"}, ["c", "a"], "b", state_schema=Notebook)
    result = ok(run(supervisor, "hi", state={"notes": [{"text": "given"}]}))
    assert result.state.notes == [Note(text=text) for text in ("given", "c", "a", "b")]


def test_a_reducer_gets_typed_values_and_may_change_them_in_place(run):
    def extend(current, update):
        current.extend(Note(text=each.text.upper()) for each in update)
        return current

    class Shouted(BaseModel):
        notes: Annotated[list[Note], extend] = [Note(text="start")]

    supervisor = routed({name: notes(name) for name in "ab"}, ["a", "b"], state_schema=Shouted)
    for _ in range(2):
        assert [each.text for each in ok(run(supervisor, "hi")).state.notes] == ["start", "A", "B"]


def test_artifacts_are_finalized_after_the_slices_one_bag_at_a_time_in_decision_order(run):
    def finalize(state, artifacts):
        return {"seen": [*state.seen, f"{artifacts['source']} at {state.amount}"]}

    evaluated = []
    intents = {"a": leaves(source="a"), "b": leaves(source="b"), "empty": leaves(), "billing": billing}
    options = {"finalize_artifacts": finalize, "evaluate": lambda ctx: evaluated.append(ctx.state.seen)}
    result = ok(run(routed(intents, ["b", "empty", "a", "billing"], "empty", state_schema=Notebook, **options), "hi"))
    assert result.state.seen == ["b at 12.5", "a at 12.5"]
    assert evaluated == [result.state.seen] * 2


def test_without_a_finalizer_artifacts_are_only_in_the_report(run):
    result = ok(run(single(leaves(amount=3), state_schema=Notebook), "hi"))
    assert (result.state, result.report.snapshots[0].results["work"].artifacts) == (Notebook(), {"amount": 3})


def test_a_finalizer_gets_artifacts_as_they_were_left(run):
    bags = []
    ok(run(single(leaves(pdf=b"\x00\xff", rows=[{"id": 1}]), finalize_artifacts=lambda _, bag: bags.append(bag)), "hi"))
    assert bags == [{"pdf": b"\x00\xff", "rows": [{"id": 1}]}]


def test_a_failed_branchs_artifacts_are_not_finalized(run):
    def half_done(ctx):
        ctx.artifacts["amount"] = 3
        raise OSError

    supervisor = single(Intent(half_done, on_error="continue"), finalize_artifacts=raises(AssertionError()))
    assert ok(run(supervisor, "hi")).report.iterations == 1


@pytest.mark.parametrize(("patch", "word"), [({"total": 1}, "total"), ({"amount": "lots"}, "amount"), ([1], "mapping")])
def test_a_finalizer_must_give_valid_state_keys(run, patch, word):
    result = run(single(leaves(a=1), state_schema=Notebook, finalize_artifacts=lambda *_: patch), "hi")
    assert word in failure(result, "SCHEMA_VALIDATION_FAILED")


def test_passing_every_artifact_on_sets_the_latest_of_each_name(run):
    @tool(response_format="content_and_artifact")
    def count(number: int):
        """Counts."""
        return "ok", {"total": number} if number else ["no dict"]

    model = ScriptedModel([*(tool_call("count", number=number) for number in range(3)), "Done."])
    options = {"state_schema": create_model("Totals", total=(int, 0)), "finalize_artifacts": lambda _, found: found}
    assert ok(run(single(Agent(model, tools=[count]), **options), "hi")).state.total == 2
