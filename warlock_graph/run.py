"""One call of `execute` or `stream`: its options, its isolation from the caller's graph, and its four forms."""

import asyncio
import queue
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any, Generic, TypedDict, TypeVar

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, var_child_runnable_config

from warlock_graph.deadline import Deadline
from warlock_graph.effects import Steps, abandoned, adrive, drive, in_thread
from warlock_graph.events import Emitter, Event, Handlers, handler_problem
from warlock_graph.graph.intake import checked_patch
from warlock_graph.results import Result
from warlock_graph.spec.plan import Plan
from warlock_graph.state.limits import check_size, invalid, is_number
from warlock_graph.state.messages import to_messages
from warlock_graph.steps.invocation import announce
from warlock_graph.steps.scene import Request

R = TypeVar("R", bound=Result | None)

_POSITION_KEYS = ("__", "checkpoint_", "langgraph_", "thread_id", "run_id")


class ResumeOptions(TypedDict, total=False):
    history: Sequence[Any]
    """LangChain messages, role/content dicts or pairs. It is never stored."""
    context: Any
    """Any object. It reaches callbacks as `ctx.context`, and is never stored."""
    timeout: float | None
    """Seconds for the whole call."""
    cancel: threading.Event | None
    on: Handlers | None
    """Event handlers by type, or under "*" for all."""
    config: RunnableConfig | None


class RunOptions(ResumeOptions, total=False):
    state: Any
    """Keys to set before the run starts."""


@dataclass(kw_only=True)
class Options:
    """A caller's arguments, as given."""

    input: Any = None
    history: Any = ()
    context: Any = None
    state: Any = None
    timeout: float | None = None
    cancel: threading.Event | None = None
    on: Handlers | None = None
    config: RunnableConfig | None = None


@dataclass
class Call:
    """What the body of a call works with."""

    options: Options
    request: Request
    config: RunnableConfig = field(default_factory=RunnableConfig)
    parallelism: int | None = None

    def accept(self) -> None:
        """Check the options and fill in the request. Raises INVALID_INPUT."""
        options, request = self.options, self.request
        if options.timeout is not None and not (is_number(options.timeout) and options.timeout >= 0):
            raise invalid(f"`timeout` must be a number of seconds, not {options.timeout!r}.")
        if options.cancel is not None and not hasattr(options.cancel, "is_set"):
            raise invalid("`cancel` must be a threading.Event.")
        if options.on is not None and (problem := handler_problem(options.on)):
            raise invalid(problem)
        if not isinstance(options.config, dict | None):
            raise invalid("`config` must be a RunnableConfig, such as {'tags': ['a']}.")
        check_size(options.input, "input")
        request.history = to_messages(options.history)
        request.patch = {} if options.state is None else checked_patch(request.plan, options.state)
        config = ensure_config(options.config)
        request.inside_graph = "langgraph_node" in config["metadata"]
        self.config = _isolated(config, self.parallelism)


@dataclass(frozen=True)
class Runner(Generic[R]):
    """Runs a body in each of the four ways. The body gives failures as results."""

    plan: Plan
    options: Options
    body: Callable[[Call], Steps[R]]

    def execute(self) -> R:
        return copy_context().run(drive, self._steps(self._call(stoppable=False)))

    async def aexecute(self) -> R:
        call = self._call(stoppable=True, loop=asyncio.get_running_loop())
        task = asyncio.ensure_future(adrive(self._steps(call)))
        try:
            return await asyncio.shield(task)
        finally:
            await _wind_down(call, task)

    def stream(self) -> Generator[Event, None, None]:
        events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        call = self._call(stoppable=True, sinks=[{"*": events.put}])
        work = in_thread(drive, self._steps(call))
        work.add_done_callback(lambda _: events.put(None))
        try:
            yield from iter(events.get, None)
        finally:
            call.request.deadline.stop()
            work.result()

    async def astream(self) -> AsyncGenerator[Event, None]:
        loop, events = asyncio.get_running_loop(), asyncio.Queue[Event | None]()
        sink: Handlers = {"*": lambda event: loop.call_soon_threadsafe(events.put_nowait, event)}
        call = self._call(stoppable=True, loop=loop, sinks=[sink])
        task = asyncio.ensure_future(adrive(self._steps(call)))
        task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while (event := await events.get()) is not None:
                yield event
            task.result()
        finally:
            await _wind_down(call, task)

    def _call(
        self, *, stoppable: bool, loop: asyncio.AbstractEventLoop | None = None, sinks: Sequence[Handlers] = ()
    ) -> Call:
        options = self.options
        on = options.on if options.on and not handler_problem(options.on) else {}
        events = Emitter([self.plan.on, on, *sinks], loop)
        deadline = Deadline(
            options.timeout if is_number(options.timeout) else None, options.cancel, stoppable=stoppable
        )
        request = Request(
            plan=self.plan, events=events, deadline=deadline, input=options.input, context=options.context
        )
        # LangGraph's own thread pool is a few more than the cores, which would queue part of a wide fan-out.
        return Call(options, request, parallelism=None if loop else max(32, 2 * self.plan.max_fan_out + 4))

    def _steps(self, call: Call) -> Steps[R]:
        abandoned.set(())  # Even inside abandoned work, a call must get to release what it takes.
        result = yield from self.body(call)
        if result is not None:
            yield from announce(call.request, result)
        return result


async def _wind_down(call: Call, task: asyncio.Future[Any]) -> None:
    """A cancelled caller asks the body to stop rather than cancel it, so that its rollback is never cut short."""
    if not task.done():
        call.request.deadline.stop()
        _winding_down.add(task)
        task.add_done_callback(_winding_down.discard)
        await asyncio.wait([task])


_winding_down: set[asyncio.Future[Any]] = set()  # The event loop holds its tasks only weakly.


def _isolated(config: RunnableConfig, parallelism: int | None) -> RunnableConfig:
    """The caller's callbacks, tags and settings, without its place in another graph, whose saver the run would join."""
    isolated = config.copy()
    var_child_runnable_config.set(None)
    isolated["configurable"] = _without_position(isolated["configurable"])
    isolated["metadata"] = _without_position(isolated["metadata"])
    if parallelism is not None and not isolated.get("max_concurrency"):
        isolated["max_concurrency"] = parallelism
    return isolated


def _without_position(entries: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if not str(key).startswith(_POSITION_KEYS)}
