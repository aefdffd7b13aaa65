"""What supervisors and orchestrators share: a declaration, its graph, and the tools that inspect it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Checkpointer
from pydantic import BaseModel

from warlock_graph.context import Context
from warlock_graph.effects import adrive, drive
from warlock_graph.events import Handlers
from warlock_graph.graph.build import Builder, Graph, build, compile_graph
from warlock_graph.graph.node import Wiring
from warlock_graph.spec.declarations import HistoryWindow, Router
from warlock_graph.spec.plan import Declared, Plan
from warlock_graph.spec.planning import make_plan

if TYPE_CHECKING:
    from warlock_graph.routing.checks import Finding
    from warlock_graph.routing.scores import Score, ScoredCase


class _Default(int):
    """A number that nobody chose, so that `check()` can tell it from the same number passed on purpose."""


_DEFAULT_CAP = _Default(10)


class Definition(Declared):
    _graph: Graph

    def __init__(
        self,
        *,
        name: str,
        intents: Mapping[str, Any],
        route: Callable[[Context], Any] | None = None,
        router: Router | None = None,
        classifier: Any = None,
        fallback: str | None = None,
        initial_intent: str | None = None,
        evaluate: Callable[[Context], Any] | None = None,
        goal: str | None = None,
        state_schema: type[BaseModel] | None = None,
        output: type | None = None,
        reply_key: str = "reply",
        input_keys: Sequence[str] = (),
        max_iterations: int = _DEFAULT_CAP,
        max_fan_out: int = 10,
        finalize_artifacts: Callable[[Any, dict[str, Any]], Any] | None = None,
        history_window: HistoryWindow | None = None,
        on: Handlers | None = None,
    ) -> None:
        options = {option: value for option, value in locals().items() if option != "self"}
        self._plan = self._complete(make_plan(**options))
        self._graph = compile_graph(Wiring(self._plan, bare=False))

    def _complete(self, plan: Plan) -> Plan:
        return plan

    @property
    def name(self) -> str:
        return self._plan.name

    def builder(self, report_key: str | None = None) -> Builder:
        """The uncompiled `StateGraph`. With `report_key`, its output has the run's report under that key."""
        return build(Wiring(self._plan, bare=True, report_key=report_key))

    def compile(self, report_key: str | None = None, *, checkpointer: Checkpointer = None, **kwargs: Any) -> Graph:
        """The graph, for Studio, LangGraph Server or a parent graph. It takes `StateGraph.compile`'s arguments."""
        return compile_graph(Wiring(self._plan, bare=True, report_key=report_key), checkpointer=checkpointer, **kwargs)

    def score(
        self,
        cases: Iterable[Sequence[Any]],
        *,
        context: Any = None,
        config: RunnableConfig | None = None,
        on_case: Callable[[ScoredCase], object] | None = None,
    ) -> Score:
        """Judge the first decision on `(text, intent or None)` pairs. No intent runs, and no session is touched."""
        from warlock_graph.routing.scoring import score

        return copy_context().run(drive, score(self._plan, cases, context, config, on_case))

    async def ascore(
        self,
        cases: Iterable[Sequence[Any]],
        *,
        context: Any = None,
        config: RunnableConfig | None = None,
        on_case: Callable[[ScoredCase], object] | None = None,
    ) -> Score:
        from warlock_graph.routing.scoring import score

        # A task of its own, so that the caller's context variables stay as they are.
        return await asyncio.create_task(adrive(score(self._plan, cases, context, config, on_case)))

    def check(self) -> list[Finding]:
        """What in this declaration quietly costs money or corrupts output. It calls no model."""
        from warlock_graph.routing.checks import check

        return check(self._plan, default_cap=isinstance(self._plan.max_iterations, _Default))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r}, intents={list(self._plan.intents)})"
