"""What a user of the compiled graph sees, and the LangGraph traps that it avoids."""

import operator
from itertools import pairwise
from typing import Annotated

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from pydantic import BaseModel

from tests.core.helpers import billing, desk, go, pick, raises, routed, single, steps, tech
from warlock_graph import END, Classifier, Intent, Router, Supervisor, WarlockError
from warlock_graph.testing import ScriptedModel

THREAD = {"configurable": {"thread_id": "t"}}
SURFACES = {
    "route": lambda name: {"route": steps(name)},
    "classifier": lambda name: {"classifier": Classifier(ScriptedModel([pick(name)]))},
    "router": lambda name: {"router": Router(ScriptedModel([go(name), go("END")]))},
}


class Note(BaseModel):
    note: str | None = None


def drawn_and_taken(surface):
    """The edges in the drawing, and those that runs take when each intent is chosen in turn."""
    taken = set()
    for name in ("billing", "tech", "other"):
        graph = desk(**SURFACES[surface](name)).compile()
        visited = [next(iter(update)) for update in graph.stream({"input": "hi"}, stream_mode="updates")]
        taken |= set(pairwise([START, *visited, END]))
    return {(edge.source, edge.target) for edge in graph.get_graph().edges}, taken


@pytest.mark.parametrize("surface", SURFACES)
def test_runs_follow_the_drawing_and_every_node_in_it_can_run(surface):
    drawn, taken = drawn_and_taken(surface)
    assert taken <= drawn
    assert {node for edge in drawn for node in edge} == {node for edge in taken for node in edge}


def test_a_lone_classifier_is_drawn_with_no_path_that_it_cannot_take():
    drawn, taken = drawn_and_taken("classifier")
    assert drawn == taken


def test_the_builder_is_uncompiled_and_gives_a_graph_that_runs(form):
    builder = single(billing).builder(report_key="report")
    assert isinstance(builder, StateGraph)
    output = form(builder.compile()).invoke({"input": "hi"})
    assert (output["amount"], output["report"]["path"]) == (12.5, [["work"]])


def test_compile_takes_langgraphs_arguments_and_adds_no_checkpointer():
    supervisor, saver = single(billing), InMemorySaver()
    assert isinstance(supervisor.compile(), CompiledStateGraph)
    assert supervisor.compile().checkpointer is None
    graph = supervisor.compile(checkpointer=saver, interrupt_before=["work"], name="renamed")
    graph.invoke({"input": "hi"}, THREAD)
    assert (graph.name, graph.get_state(THREAD).next) == ("renamed", ("work",))
    assert graph.invoke(None, THREAD) == {"amount": 12.5}


def test_the_bookkeeping_is_in_no_input_or_output(form):
    graph = desk(route=steps(["billing", "tech"])).compile()
    assert set(graph.get_input_jsonschema()["properties"]) == {"input", "messages"}
    assert set(graph.get_output_jsonschema()["properties"]) == {"amount", "cause", "messages"}
    assert form(graph).invoke({"input": "hi"}) == {"amount": 12.5, "cause": "stale cache"}


def test_updates_are_plain_values_and_evaluate_runs_once_after_all_branches(form):
    graph = routed({"billing": billing, "tech": tech}, ["billing", "tech"]).compile()
    updates = list(form(graph).stream({"input": "hi"}, stream_mode="updates"))
    assert [next(iter(update)) for update in updates][3:] == ["evaluate", "finish"]
    assert {"billing": {"amount": 12.5}} in updates
    assert "_warlock" not in repr(updates)


def test_a_route_that_raised_is_tried_again_on_resume_and_not_skipped():
    outcomes = iter([raises(OSError("flaky")), lambda: "tech", lambda: END])
    route = lambda ctx: next(outcomes)() if ctx.iteration else "billing"  # noqa: E731
    graph = desk(route=route).compile(checkpointer=InMemorySaver())
    with pytest.raises(WarlockError, match="flaky"):
        graph.invoke({"input": "hi"}, THREAD)
    assert graph.invoke(None, THREAD) == {"amount": 12.5, "cause": "stale cache"}


@pytest.mark.parametrize("node", ["intake", "evaluate", "finish"])
def test_update_state_runs_no_callback(node):
    calls = []
    supervisor = desk(route=lambda ctx: calls.append(ctx) or END)
    graph = supervisor.compile(checkpointer=InMemorySaver())
    graph.invoke({"input": "hi"}, THREAD)
    graph.update_state(THREAD, {"cause": "edited"}, as_node=node)
    assert (len(calls), graph.get_state(THREAD).values["cause"]) == (1, "edited")


def test_a_thread_stays_readable_and_usable_after_a_collision(form):
    intents = {name: Intent(lambda ctx, name=name: {"note": name}, output=Note) for name in "ab"}
    supervisor = Supervisor(name="desk", intents=intents, route=lambda ctx: END if ctx.iteration else list(ctx.input))
    graph = supervisor.compile(checkpointer=InMemorySaver())
    with pytest.raises(WarlockError) as caught:
        form(graph).invoke({"input": "ab"}, THREAD)
    assert caught.value.code == "SUPERVISOR_STATE_COLLISION"
    assert "note" not in graph.get_state(THREAD).values
    assert form(graph).invoke({"input": "b"}, THREAD) == {"note": "b"}


def test_a_thread_stays_readable_after_a_users_reducer_raised():
    class State(BaseModel):
        note: Annotated[str, operator.sub] = "text"

    supervisor = single(Intent(lambda ctx: {"note": "x"}, output=Note), state_schema=State)
    graph = supervisor.compile(checkpointer=InMemorySaver())
    with pytest.raises(WarlockError, match="reducer of 'note'"):
        graph.invoke({"input": "hi"}, THREAD)
    assert graph.get_state(THREAD).values["note"] == "text"
