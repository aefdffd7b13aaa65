"""Invokes a supervisor's graph for a request, and closes the run with its last events."""

from dataclasses import replace
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.errors import GraphBubbleUp
from langgraph.types import GraphOutput

from warlock_graph.deadline import Expired
from warlock_graph.effects import Steps, either
from warlock_graph.errors import CANCELLED, WarlockError, caused_by
from warlock_graph.events import COMPLETED
from warlock_graph.results import Result
from warlock_graph.state.encoding import encode, plain
from warlock_graph.state.ledger import RUN, TURN, Values, error_of, failure_of
from warlock_graph.state.progress import Progress
from warlock_graph.steps.scene import REQUEST, CallbackFailed, Request

_STEPS_PER_ITERATION = 3  # Router, intents, guard.
_LANGGRAPH_RECURSION_LIMIT = 10_007  # Nested graphs inherit the limit, so it is never set below the default.


def graph_input(request: Request) -> Values:
    return {"input": encode(plain(request.input))}


def invoke(
    graph: Runnable[Any, Any], request: Request, given: Any, config: RunnableConfig, **options: Any
) -> Steps[GraphOutput[Values]]:
    plan = request.plan
    limit = max(_LANGGRAPH_RECURSION_LIMIT, _STEPS_PER_ITERATION * (plan.max_iterations + 3))
    config = {
        **config,
        "configurable": {**config.get("configurable", {}), REQUEST: request},
        "recursion_limit": max(limit, config.get("recursion_limit", 0)),
    }
    options = {"output_keys": [TURN], "version": "v2", **options}  # The run's progress is on the request.
    output: GraphOutput[Values] = yield from either(
        graph.invoke, graph.ainvoke, given, config, context=request.context, **options
    )
    return output


def run_nested(graph: Runnable[Any, Any], request: Request, config: RunnableConfig) -> Steps[Result]:
    """Run a supervisor as a subgraph of the calling node. Its failure is raised."""
    try:
        keys = [TURN, RUN, *(key.channel for key in request.plan.shape.keys.values())]
        output = yield from invoke(graph, request, graph_input(request), config, output_keys=keys)
        request.progress = request.progress or Progress.of(
            request.plan, output.value
        )  # It had finished before a crash.
        result = result_of(request)
    except GraphBubbleUp:
        raise
    except Exception as error:
        result = result_of(request, error)
    yield from announce(request, result)
    result.raise_for_error()
    return result


def without_durability(config: RunnableConfig) -> RunnableConfig:
    """For code that may call a graph with no saver, which crashes if it inherits a durability of "sync"."""
    place = config["configurable"]
    return {**config, "configurable": {key: place[key] for key in place if key != "__pregel_durability"}}


def as_warlock_error(error: Exception) -> WarlockError:
    if isinstance(error, Expired):
        return WarlockError(f"The run {error}.", CANCELLED)
    if isinstance(error, CallbackFailed):  # Raised on by a caller's intent, it is no callback of that run's.
        return error_of(failure_of(error), error.__cause__)
    return error if isinstance(error, WarlockError) else caused_by(error, "The run failed")


def result_of(request: Request, error: Exception | None = None, status: str | None = None) -> Result:
    progress = request.progress or Progress.unstarted(request.plan)
    result = progress.result(None if error is None else as_warlock_error(error), request.meter.counts, status)
    return result if request.progress else replace(result, input=request.input)


def announce(request: Request, result: Result) -> Steps[None]:
    """Emit the closing events. Work that was abandoned can add none after them."""
    events = request.events.take_over()
    if result.error is not None:
        events.emit("supervisor.error", code=result.error.code, message=str(result.error))
    events.emit(COMPLETED, result=result)
    yield from events.settle()
