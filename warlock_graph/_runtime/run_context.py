"""The part of a run that is never stored: what its caller passed, and how far it has come."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from langchain_core.runnables import RunnableConfig

from warlock_graph._config.config import SupervisorConfig
from warlock_graph._runtime.deadline import Deadline
from warlock_graph._runtime.emitter import Emitter
from warlock_graph._runtime.run_state import RunState
from warlock_graph.usage import Meter


@dataclass(eq=False)
class RunContext:
    supervisor: SupervisorConfig
    input: Any = None
    history: Sequence[Any] = ()
    context: Any = None
    patch: Any = None
    """The state keys to set before the run starts."""
    config: RunnableConfig | None = None
    _: KW_ONLY
    attachments: Sequence[Any] = ()
    session_id: str | None = None
    turn_id: str | None = None
    inside_graph: bool = False
    """True when the run is part of a graph that someone may be streaming messages from."""
    events: Emitter = field(default_factory=lambda: Emitter([]))
    meter: Meter = field(default_factory=Meter)
    deadline: Deadline = field(default_factory=Deadline)
    run_state: RunState | None = None
    """The furthest that the run has come, for the result of one that fails or is cancelled."""
    askers: dict[str, str] = field(default_factory=dict)
    """The node behind each interrupt, by its id."""
