"""What a supervisor compiles to, and the LangGraph traps that this shape avoids."""

import operator
from typing import Annotated

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from pydantic import BaseModel

from tests.core.helpers import billing, desk, nothing, raises, routed, single, steps, tech
from warlock_graph import END, Classifier, Intent, Router, Supervisor, WarlockError
from warlock_graph.testing import ScriptedModel

INTENTS = {"billing", "tech", "other"}
THREAD = {"configurable": {"thread_id": "t"}}
SURFACES = {
    "route": ({"route": steps("billing")}, set()),
    "classifier": ({"classifier": Classifier(ScriptedModel())}, {"classifier"}),
    "router": ({"router": Router(ScriptedModel())}, {"router"}),
    "both": ({"classifier": nothing, "router": Router(ScriptedModel())}, {"classifier", "router"}),
}


class Note(BaseModel):
    note: str | None = None


def targets(supervisor, source):
    return {edge.target for edge in supervisor.compile().get_graph().edges if edge.source == source}


@pytest.mark.parametrize("surface", SURFACES)
def test_there_is_a_node_per_intent_and_per_configured_surface(surface):
    options, asking = SURFACES[surface]
    builder = desk(**options).builder()
    assert set(builder.nodes) == {"intake", "evaluate", "finish", *INTENTS, *asking}
    assert builder.edges == {("__start__", "intake"), ("finish", END), *((name, "evaluate") for name in INTENTS)}


@pytest.mark.parametrize("surface", SURFACES)
def test_the_surfaces_are_conditional_edges_under_their_own_names(surface):
    options, asking = SURFACES[surface]
    names = {node: list(branches) for node, branches in desk(**options).builder().branches.items()}
    assert names == {"intake": ["route"], "evaluate": ["route"], **{node: [node] for node in asking}}


def test_drawings_show_only_real_paths():
    by_route, by_classifier, by_router, _ = (desk(**options) for options, _ in SURFACES.values())
    assert targets(by_route, "intake") == targets(by_route, "evaluate") == {*INTENTS, "finish"}
    assert targets(by_classifier, "intake") == {"classifier"}
    assert targets(by_classifier, "classifier") == INTENTS
    assert targets(by_classifier, "evaluate") == {"finish"}
    assert targets(by_router, "intake") == targets(by_router, "evaluate") == {"router"}
    assert targets(by_router, "router") == {*INTENTS, "finish"}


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


def test_each_key_is_a_channel_and_the_bookkeeping_is_in_no_input_or_output(form):
    graph = desk(route=steps(["billing", "tech"])).compile()
    assert {"amount", "cause"} <= set(graph.channels)
    assert any(name.startswith("_warlock") for name in graph.channels)
    assert set(graph.get_input_jsonschema()["properties"]) == {"input", "messages"}
    assert set(graph.get_output_jsonschema()["properties"]) == {"amount", "cause", "messages"}
    assert form(graph).invoke({"input": "hi"}) == {"amount": 12.5, "cause": "stale cache"}


def test_updates_are_plain_values_and_the_guard_runs_once_after_all_branches(form):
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
