"""What a run reports as it goes."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

logger = logging.getLogger("warlock_graph")

STREAMING = "supervisor.intent.streaming"
COMPLETED = "supervisor.completed"
EVENT_TYPES = (
    "supervisor.starting",
    "supervisor.decided",
    "supervisor.intent.starting",
    STREAMING,
    "supervisor.intent.completed",
    "supervisor.intent.failed",
    "supervisor.evaluate.verdict",
    "supervisor.iteration.completed",
    "supervisor.error",
    COMPLETED,
    "orchestrator.session.loaded",
    "orchestrator.drift.checked",
    "orchestrator.checkpoint.persisted",
    "orchestrator.compaction.applied",
    "orchestrator.compaction.failed",
)


class Event(dict[str, Any]):
    """Something that happened in a run. It is also a dict, so it reads the same through LangGraph Server."""

    @property
    def type(self) -> str:
        return str(self["type"])

    @property
    def data(self) -> dict[str, Any]:
        data: dict[str, Any] = self["data"]
        return data


Handlers = Mapping[str, Callable[[Event], object]]


def handler_problem(on: object) -> str | None:
    """What is wrong with an `on=` argument, if anything."""
    if not isinstance(on, Mapping):
        return "`on` must map event types to handlers, as in on={'*': print}."
    for kind, handler in on.items():
        if kind != "*" and kind not in EVENT_TYPES:
            return f"`on` names the unknown event {kind!r}. Use '*' or one of: {', '.join(EVENT_TYPES)}."
        if not callable(handler):
            return f"The handler for {kind!r} is not callable. Pass a function of the event."
    return None
