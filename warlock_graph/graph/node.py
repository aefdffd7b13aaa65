"""Wraps a step as a LangGraph node that runs natively under both `invoke` and `ainvoke`."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.runnables.config import ensure_config, var_child_runnable_config
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphInterrupt
from langgraph.runtime import get_runtime

from warlock_graph.effects import Steps, adrive, drive
from warlock_graph.errors import WarlockError
from warlock_graph.events import Emitter
from warlock_graph.graph.transcript import history_and_attachments
from warlock_graph.spec.plan import Plan
from warlock_graph.state.ledger import RUN, TURN, Values, check_format
from warlock_graph.state.progress import Progress
from warlock_graph.steps.invocation import as_warlock_error
from warlock_graph.steps.scene import REQUEST, Request, Scene
from warlock_graph.usage import Meter

Step = Callable[[Scene], Steps[Values]]


@dataclass(frozen=True, eq=False)
class Wiring:
    """What the nodes of one graph share."""

    plan: Plan
    bare: bool
    """False for the graph that `execute` runs, which is always given a request."""
    report_key: str | None = None


class Node(RunnableLambda[Values, Values]):
    """A RunnableLambda, because LangGraph looks for subgraphs in its `deps`."""

    def __init__(
        self,
        wiring: Wiring,
        name: str,
        step: Step,
        *,
        streams: bool = False,
        subgraphs: list[Runnable[Any, Any]] | None = None,
    ) -> None:
        super().__init__(self.invoke, afunc=self.ainvoke, name=name)
        self._wiring, self._step, self._streams, self._subgraphs = wiring, step, streams, subgraphs or []

    @property
    def deps(self) -> list[Runnable[Any, Any]]:
        return self._subgraphs

    def invoke(self, input: Values, config: RunnableConfig | None = None, **kwargs: Any) -> Values:
        return drive(self._run(input, config or ensure_config(), None))

    async def ainvoke(self, input: Values, config: RunnableConfig | None = None, **kwargs: Any) -> Values:
        return await adrive(self._run(input, config or ensure_config(), asyncio.get_running_loop()))

    def __repr__(self) -> str:
        return f"Node({self.name})"

    def _run(self, values: Values, config: RunnableConfig, loop: asyncio.AbstractEventLoop | None) -> Steps[Values]:
        plan, bare = self._wiring.plan, self._wiring.bare
        if not self._streams:
            config = {**config, "tags": [*config.get("tags", ()), TAG_NOSTREAM]}
        var_child_runnable_config.set(config)  # So that models called by users' functions get the tag too.
        if TURN in values:
            check_format(values[TURN]["format"])
        request = _bare_request(plan, values, loop) if bare else config["configurable"][REQUEST]
        request.deadline.check()
        progress = Progress.of(plan, values) if TURN in values else Progress.unstarted(plan)
        try:
            return (yield from self._step(Scene(request, progress, values, config)))
        except GraphInterrupt as paused:
            request.askers.update({each.id: str(self.name) for each in paused.args[0]})
            raise
        except WarlockError as error:
            if bare:
                request.events.emit("supervisor.error", code=error.code, message=str(error))
            raise as_warlock_error(error) from error.__cause__
        finally:
            if bare:
                yield from request.events.settle()


def _bare_request(plan: Plan, values: Values, loop: asyncio.AbstractEventLoop | None) -> Request:
    runtime = get_runtime()
    history, attachments = history_and_attachments(values)
    return Request(
        plan=plan,
        events=Emitter([plan.on, {"*": runtime.stream_writer}], loop),
        meter=Meter(values[RUN]["usage"] if RUN in values else None),
        bare=True,
        inside_graph=True,
        history=history,
        attachments=attachments,
        context=runtime.context,
        session_id=runtime.execution_info.thread_id if runtime.execution_info else None,
    )
