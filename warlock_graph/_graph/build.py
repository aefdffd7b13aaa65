"""Builds the graph: one graph shape, for supervisors and orchestrators alike.

START -> intake --route------------------> <one node per intent> -> evaluate --route--> intents again, or finish
           |---> classifier --classifier--> intents                    |---> router
           '---> router ------router------> intents, or finish                          finish -> END
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from langgraph.graph import END, START, StateGraph

from warlock_graph._config.config import CLASSIFIER, EVALUATE, FINISH, INTAKE, ROUTER, SupervisorConfig
from warlock_graph._graph import edges
from warlock_graph._graph.host import Host
from warlock_graph._graph.node import Node, Work
from warlock_graph._graph.nodes.decide import Decider
from warlock_graph._graph.nodes.evaluate import evaluate
from warlock_graph._graph.nodes.finish import finish
from warlock_graph._graph.nodes.intake import intake
from warlock_graph._graph.nodes.intent import IntentNode
from warlock_graph._graph.schemas import schemas_for
from warlock_graph._langgraph import Graph, hide_private_channels
from warlock_graph._runtime.drivers import Steps
from warlock_graph._runtime.node_context import NodeContext
from warlock_graph._state.records import Values

Builder = StateGraph[Any, Any, Any, Any]

_DESCRIPTIONS = {
    INTAKE: "Starts the run.",
    CLASSIFIER: "Picks the first intent.",
    ROUTER: "Asks a model what runs next.",
    EVALUATE: "Decides if the work is done.",
    FINISH: "Validates the output.",
}


def build(supervisor: SupervisorConfig, host: Host) -> Builder:
    decider, schemas = Decider(supervisor), schemas_for(supervisor, host.report_key)
    graph: Builder = StateGraph(
        schemas.state, supervisor.context_schema, input_schema=schemas.input, output_schema=schemas.output
    )
    add_node = partial(graph.add_node, input_schema=schemas.everything)

    def add(name: str, work: Work, edge_name: str = "", exits: edges.Exits | None = None) -> None:
        add_node(name, Node(host, name, work), metadata=host.metadata(_DESCRIPTIONS[name]))
        if exits:
            edge = edges.Edge(edge_name, exits)
            graph.add_conditional_edges(name, edge, edge.path_map)

    graph.add_edge(START, INTAKE)
    add(INTAKE, partial(intake, host, decider), "route", edges.after_intake(supervisor))
    if supervisor.classifiers:
        add(CLASSIFIER, partial(_ask, decider.by_classifier), "classifier", edges.after_classifier(supervisor))
    if supervisor.router:
        add(ROUTER, partial(_ask, decider.by_router), "router", edges.after_router(supervisor))
    for name, intent in supervisor.intents.items():
        work = IntentNode(intent)
        node = Node(host, name, work, streams=bool(intent.declared.stream_to), subgraphs=work.runner.subgraphs)
        add_node(name, node, metadata=host.metadata(intent.description), retry_policy=work.retry_policy)
        graph.add_edge(name, EVALUATE)
    add(EVALUATE, partial(evaluate, decider), "route", edges.after_evaluate(supervisor))
    add(FINISH, partial(finish, host))
    graph.add_edge(FINISH, END)
    return graph


def compile_graph(supervisor: SupervisorConfig, host: Host, **options: Any) -> Graph:
    graph = build(supervisor, host).compile(**{"name": supervisor.name, "store": supervisor.store, **options})
    hide_private_channels(graph)
    return graph


def _ask(decide: Callable[[NodeContext], Steps[None]], node: NodeContext) -> Steps[Values]:
    yield from decide(node)
    return node.writes_since(node.run_state.state)
