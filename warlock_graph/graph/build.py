"""The compiler: one graph shape, for supervisors and orchestrators alike.

START -> intake --route------------------> <one node per intent> -> evaluate --route--> intents again, or finish
           |---> classifier --classifier--> intents                    |---> router
           '---> router ------router------> intents, or finish                          finish -> END
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from warlock_graph.effects import Steps
from warlock_graph.graph import edges
from warlock_graph.graph.branch import Branch
from warlock_graph.graph.finish import finish
from warlock_graph.graph.guard import guard
from warlock_graph.graph.intake import intake
from warlock_graph.graph.node import Node, Step, Wiring
from warlock_graph.graph.schemas import schemas_for
from warlock_graph.spec.plan import CLASSIFIER, EVALUATE, FINISH, INTAKE, ROUTER
from warlock_graph.state.ledger import Values
from warlock_graph.steps.compaction import compactor_for
from warlock_graph.steps.deciding import Decider
from warlock_graph.steps.scene import Scene

Builder = StateGraph[Any, Any, Any, Any]
Graph = CompiledStateGraph[Any, Any, Any, Any]

_DESCRIPTIONS = {
    INTAKE: "Starts the run.",
    CLASSIFIER: "Picks the first intent.",
    ROUTER: "Asks a model what runs next.",
    EVALUATE: "Decides if the work is done.",
    FINISH: "Validates the output.",
}


def build(wiring: Wiring) -> Builder:
    plan, decider = wiring.plan, Decider(wiring.plan)
    schemas = schemas_for(plan, wiring.report_key)
    graph: Builder = StateGraph(schemas.state, input_schema=schemas.input, output_schema=schemas.output)
    add_node = partial(graph.add_node, input_schema=schemas.everything)

    def add(name: str, step: Step, edge_name: str = "", exits: edges.Exits | None = None) -> None:
        add_node(name, Node(wiring, name, step), metadata=_described(wiring, _DESCRIPTIONS[name]))
        if exits:
            edge = edges.Edge(edge_name, exits)
            graph.add_conditional_edges(name, edge, edge.path_map)

    graph.add_edge(START, INTAKE)
    add(INTAKE, partial(intake, decider), "route", edges.after_intake(plan))
    if plan.classifiers:
        add(CLASSIFIER, partial(_ask, decider.by_classifier), "classifier", edges.after_classifier(plan))
    if plan.router:
        add(ROUTER, partial(_ask, decider.by_router), "router", edges.after_router(plan))
    for name, intent in plan.intents.items():
        branch = Branch(intent)
        node = Node(wiring, name, branch, streams=bool(intent.declared.stream_to), subgraphs=branch.unit.subgraphs)
        add_node(name, node, metadata=_described(wiring, intent.description), retry_policy=branch.retry_policy)
        graph.add_edge(name, EVALUATE)
    add(EVALUATE, partial(guard, decider), "route", edges.after_evaluate(plan))
    add(FINISH, partial(finish, wiring, compactor_for(plan)))
    graph.add_edge(FINISH, END)
    return graph


def compile_graph(wiring: Wiring, **options: Any) -> Graph:
    graph = build(wiring).compile(**{"name": wiring.plan.name, **options})
    graph.stream_channels = list(graph.builder.schemas[graph.builder.state_schema])  # Streams leave the ledger out.
    return graph


def _described(wiring: Wiring, description: str | None) -> dict[str, str] | None:
    """For Studio. LangGraph merges metadata many times a step, so the graph that only `execute` sees goes without."""
    return {"description": description} if description and wiring.bare else None


def _ask(decide: Callable[[Scene], Steps[None]], scene: Scene) -> Steps[Values]:
    yield from decide(scene)
    return scene.writes_since(scene.progress.state)
