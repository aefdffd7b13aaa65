"""The supervisor: one run per call, with nothing kept in between."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator
from typing import TYPE_CHECKING, Any, Unpack

from langchain_core.runnables import RunnableConfig

from warlock_graph.definition import Definition
from warlock_graph.effects import Steps, either
from warlock_graph.errors import INTENT_FAILED, WarlockError
from warlock_graph.events import Event
from warlock_graph.results import Result
from warlock_graph.run import Call, Options, Runner, RunOptions
from warlock_graph.steps.invocation import graph_input, invoke, result_of
from warlock_graph.tool import make_tool, tool_options

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool


class Supervisor(Definition):
    """Chooses among intents with the cheapest surface that can decide, until the work is done."""

    def execute(self, input: Any, **options: Unpack[RunOptions]) -> Result:
        """Run once. A failure is in the result, and is not raised."""
        return self._runner(input, options).execute()

    async def aexecute(self, input: Any, **options: Unpack[RunOptions]) -> Result:
        return await self._runner(input, options).aexecute()

    def stream(self, input: Any, **options: Unpack[RunOptions]) -> Generator[Event, None, None]:
        """Run once, yielding events. The last has the result, and closing the stream cancels the run."""
        return self._runner(input, options).stream()

    def astream(self, input: Any, **options: Unpack[RunOptions]) -> AsyncGenerator[Event, None]:
        return self._runner(input, options).astream()

    def as_tool(self, *, name: str | None = None, description: str | None = None) -> BaseTool:
        """A tool with one argument, `message`, that answers with the reply."""

        def ask(message: str, config: RunnableConfig) -> Steps[Result]:
            return (yield from either(self.execute, self.aexecute, message, **tool_options()))

        return make_tool(self._plan, ask, name, description)

    def _runner(self, input: Any, options: RunOptions) -> Runner[Result]:
        return Runner(self._plan, Options(input=input, **options), self._run)

    def _run(self, call: Call) -> Steps[Result]:
        request = call.request
        try:
            call.accept()
            yield from request.deadline.limit(invoke(self._graph, request, graph_input(request), call.config))
            if asker := next(iter(request.askers.values()), None):
                raise WarlockError(
                    f"{asker!r} called interrupt(), and a Supervisor has no session to pause. "
                    "Use an Orchestrator, or compile(checkpointer=...).",
                    INTENT_FAILED,
                )
        except Exception as error:
            return result_of(request, error)
        return result_of(request)
