import json

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool

from tests.dropin.helpers import echo, one_node, only
from warlock_graph import END, Agent, Classifier, Intent, Orchestrator, Router, Supervisor, Task
from warlock_graph.testing import ScriptedModel

MODEL = ScriptedModel()


def desk(kind=Supervisor, a=None, b=None, **options):
    intents = {"a": Intent(echo, description="Does a.", next=a), "b": Intent(echo, description="Does b.", next=b)}
    return kind(name="desk", intents=intents, **options)


def exits(definition):
    found = {}
    for edge in definition.compile().get_graph().edges:
        found.setdefault(edge.source, set()).add(edge.target)
    return {source: " ".join(sorted(targets)) for source, targets in found.items()}


def anything(ctx):
    return None


SHAPES = {
    "route": (desk(route=anything), {"intake": "a b finish", "evaluate": "a b finish"}),
    "router": (desk(router=Router(MODEL)), {"intake": "router", "router": "a b finish", "evaluate": "router"}),
    "classifier": (desk(classifier=anything), {"intake": "classifier", "classifier": "a b", "evaluate": "finish"}),
    "a classifier that may abstain": (
        desk(classifier=anything, router=Router(MODEL)),
        {"intake": "classifier", "classifier": "a b router", "router": "a b finish", "evaluate": "router"},
    ),
    "a classifier that always picks": (
        desk(classifier=Classifier(MODEL), router=Router(MODEL)),
        {"intake": "classifier", "classifier": "a b", "router": "a b finish", "evaluate": "router"},
    ),
    "constant next": (
        desk(a="b", b=END, router=Router(MODEL)),
        {"intake": "router", "router": "a b", "evaluate": "b finish"},
    ),
    "a pipeline": (desk(a="b", b=END, route=anything, initial_intent="a"), {"intake": "a", "evaluate": "b finish"}),
    "tasks": (
        desk(a=[Task("b", "x"), Task("b", "y")], b=END, route=anything, initial_intent=[Task("a")] * 2),
        {"intake": "a", "evaluate": "b finish"},
    ),
    "evaluate may reassign": (
        desk(a=END, b=END, route=anything, evaluate=anything),
        {"intake": "a b finish", "evaluate": "a b finish"},
    ),
    "one dispatch per turn": (
        desk(Orchestrator, router=Router(MODEL), iterate=False),
        {"intake": "router", "router": "a b", "evaluate": "finish"},
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_drawing_has_real_paths_only(shape):
    definition, expected = SHAPES[shape]
    always = {"__start__": "intake", "a": "evaluate", "b": "evaluate", "finish": "__end__"}
    assert exits(definition) == always | expected


@pytest.mark.parametrize("shape", SHAPES)
def test_every_conditional_edge_has_a_readable_label(shape):
    drawing = SHAPES[shape][0].compile().get_graph()
    edges = json.loads(json.dumps(drawing.to_json()))["edges"]
    labels = [edge["data"] for edge in edges if edge.get("conditional")]
    assert labels
    assert all(label.replace(" ", "").isalpha() for label in labels)
    assert "_Label" not in drawing.draw_mermaid()


def test_a_router_that_can_never_be_asked_is_not_drawn_as_a_path():
    found = exits(desk(a=END, b=END, classifier=Classifier(MODEL), router=Router(MODEL)))
    assert found["classifier"] == "a b"
    assert not any("router" in targets for targets in found.values())


def test_the_conditional_edges_are_named_after_their_surfaces():
    branches = desk(classifier=anything, router=Router(MODEL)).builder().branches
    assert {node: list(each) for node, each in branches.items() if each} == {
        "intake": ["route"],
        "classifier": ["classifier"],
        "router": ["router"],
        "evaluate": ["route"],
    }


def test_nodes_carry_their_descriptions():
    nodes = desk(router=Router(MODEL)).compile().get_graph().nodes
    assert nodes["a"].metadata["description"] == "Does a."
    assert all(nodes[name].metadata["description"] for name in ("intake", "router", "evaluate", "finish"))


def test_drawing_calls_no_callback():
    calls = []
    desk(route=calls.append, classifier=calls.append, evaluate=calls.append, a=calls.append).compile().get_graph()
    assert calls == []


@tool
def look_up() -> str:
    """Find the order."""
    return "found"


@pytest.mark.parametrize(
    ("unit", "inner"),
    [(create_agent(MODEL, [look_up]), "tools"), (Agent(MODEL, tools=[look_up]), "tools"), (only(echo), "intake")],
    ids=["create_agent", "Agent with tools", "supervisor"],
)
def test_intents_that_are_graphs_show_under_xray(unit, inner):
    graph = only(unit).compile()
    assert f"work:{inner}" in graph.get_graph(xray=True).nodes
    assert f"support:work:{inner}" in one_node(graph).get_graph(xray=True).nodes
