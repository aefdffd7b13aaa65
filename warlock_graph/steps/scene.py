"""What a step works with: the caller's request, and the run so far."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp

from warlock_graph.context import Context
from warlock_graph.deadline import Deadline
from warlock_graph.effects import Steps, call
from warlock_graph.errors import SUPERVISOR_FAILED, WarlockError, explain
from warlock_graph.events import Emitter
from warlock_graph.spec.plan import Plan
from warlock_graph.state.encoding import encode
from warlock_graph.state.ledger import RUN, Run, Values
from warlock_graph.state.progress import Progress
from warlock_graph.usage import Meter, latest

REQUEST = "__warlock_request"  # Under `configurable`, a key that starts with "__" reaches every node and no table.


@dataclass(kw_only=True, eq=False)
class Request:
    """The part of a run that is never stored."""

    plan: Plan
    events: Emitter
    meter: Meter = field(default_factory=Meter)
    deadline: Deadline = field(default_factory=Deadline)
    bare: bool = False
    """True when someone invoked the compiled graph, rather than `execute`."""
    inside_graph: bool = False
    """True when the run is part of a graph that someone may be streaming messages from."""
    input: Any = None
    attachments: Sequence[Any] = ()
    history: Sequence[BaseMessage] = ()
    context: Any = None
    patch: dict[str, Any] = field(default_factory=dict)
    session_id: str | None = None
    turn_id: str | None = None
    progress: Progress | None = None
    """The furthest that the run has come, for the result of one that fails or is cancelled."""
    askers: dict[str, str] = field(default_factory=dict)
    """The node behind each interrupt, by its id."""


class CallbackFailed(WarlockError):
    """One of the user's callbacks raised."""


@dataclass(eq=False)
class Scene:
    """One node's view of the run."""

    request: Request
    progress: Progress
    values: Values
    config: RunnableConfig

    @property
    def plan(self) -> Plan:
        return self.request.plan

    @property
    def run(self) -> Run:
        return self.progress.run

    @property
    def iterations(self) -> int:
        return len(self.run["iterations"])

    def advance(self, **changes: Any) -> None:
        self.request.progress = self.progress = Progress(**vars(self.progress) | changes)

    def record(self, **changes: Any) -> None:
        self.advance(run=self.run | changes)

    def writes_since(self, before: Mapping[str, Any]) -> Values:
        """The ledger, and the keys whose values are no longer those of `before`."""
        self.record(usage=latest(self.run["usage"], self.request.meter.counts))
        keys, state = self.plan.shape.keys, self.progress.state
        return {
            RUN: self.run,
            **{keys[name].channel: encode(state[name]) for name in state if state[name] is not before[name]},
        }

    def context(self, iteration: int | None = None, intent: str | None = None) -> Context:
        iteration = self.iterations if iteration is None else iteration
        return Context(self.progress, self.request.history, self.request.context, iteration, intent)

    def named(self, role: str, config: RunnableConfig | None = None) -> RunnableConfig:
        """A config for a run that traces show as `supervisor.role`."""
        # Not the role alone: LangGraph takes a run with a node's name for that node, and streams what it returns.
        return {**(config or self.config), "run_name": f"{self.plan.name}.{role}"}

    def emit(self, kind: str, **data: Any) -> None:
        self.request.events.emit(kind, **data)

    def callback(self, what: str, function: Callable[..., Any], *args: Any) -> Steps[Any]:
        return (yield from attributed(what, call(function, *args)))


def attributed(what: str, steps: Steps[Any]) -> Steps[Any]:
    """Run steps that can fail outside this library, and say whose failure it was."""
    try:
        return (yield from steps)
    except (GraphBubbleUp, CallbackFailed):
        raise
    except Exception as error:
        raise CallbackFailed(f"{what} raised {explain(error)}", SUPERVISOR_FAILED) from error
