"""A supervisor's declaration once it has been checked: everything that the compiler reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from langchain_core.runnables import Runnable
from pydantic import BaseModel

from warlock_graph.events import Handlers
from warlock_graph.spec.answers import Classification
from warlock_graph.spec.declarations import HistoryWindow, Intent, Router, Summarize
from warlock_graph.state.keys import Shape
from warlock_graph.state.ledger import Signature
from warlock_graph.state.slices import SliceSchema
from warlock_graph.state.types import describe

if TYPE_CHECKING:
    from warlock_graph.context import Context

INTAKE, CLASSIFIER, ROUTER, EVALUATE, FINISH = OWN_NODES = ("intake", "classifier", "router", "evaluate", "finish")


class Declared:
    """Anything that has a plan. It lets a supervisor be recognised as a unit without importing it."""

    _plan: Plan
    _graph: Runnable[Any, Any]


@runtime_checkable
class Learner(Protocol):
    """A classifier that learns from the intents' examples."""

    def learn(self, examples: Mapping[str, Sequence[str]]) -> Learned: ...


@runtime_checkable
class Learned(Protocol):
    def classify(self, text: str) -> Classification | None: ...

    async def aclassify(self, text: str) -> Classification | None: ...

    def shortfall(self) -> str | None: ...


@dataclass(frozen=True, eq=False)
class PlannedIntent:
    name: str
    declared: Intent
    description: str | None
    schema: SliceSchema | None

    @property
    def keys(self) -> list[str]:
        return [self.declared.stream_to] if self.declared.stream_to else self.schema.keys if self.schema else []

    @cached_property
    def required(self) -> set[str]:
        return self.schema.required if self.schema else set(self.keys)


@dataclass(frozen=True, kw_only=True, eq=False)
class SessionPlan:
    version: str | None
    iterate: bool
    turn_keys: Sequence[str]
    summarize: Summarize | None
    migrate: Callable[[dict[str, Any], str | None], Any] | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    name: str
    intents: Mapping[str, PlannedIntent]
    route: Callable[[Context], Any] | None
    router: Router | None
    classifiers: Sequence[Any]
    """Cheapest first."""
    fallback: str | None
    initial: Sequence[str]
    evaluate: Callable[[Context], Any] | None
    goal: str | None
    shape: Shape
    output: type[BaseModel] | None
    output_is_dict: bool
    reply_key: str
    max_iterations: int
    max_fan_out: int
    finalize_artifacts: Callable[[Any, dict[str, Any]], Any] | None
    history_window: HistoryWindow
    on: Handlers
    session: SessionPlan | None = None
    """Set for an orchestrator."""

    @property
    def iterates(self) -> bool:
        return self.session is None or self.session.iterate

    @property
    def version(self) -> str | None:
        return self.session.version if self.session else None

    @cached_property
    def output_keys(self) -> list[str]:
        if self.output is not None:
            return list(self.output.model_fields)
        return list(dict.fromkeys(key for intent in self.intents.values() for key in intent.keys))

    @cached_property
    def signature(self) -> Signature:
        keys = {name: describe(key.annotation) for name, key in self.shape.keys.items()}
        return Signature(version=self.version, intents=sorted(self.intents), keys=keys)
