"""What every callback is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage

from warlock_graph.results import IntentResult, Snapshot
from warlock_graph.spec.answers import Classification
from warlock_graph.state.encoding import decode
from warlock_graph.state.ledger import digest, times_run
from warlock_graph.state.progress import Progress


@dataclass(frozen=True, eq=False, repr=False)
class Context:
    """A read-only view of a run. Its values are copies, made when they are first read."""

    _progress: Progress
    _history: Sequence[BaseMessage]
    context: Any
    """The caller's `context`, as given. It is never stored."""
    iteration: int
    """From 0. To a route and an intent, the one about to run; to `evaluate` and `next`, the one just run."""
    _intent: str | None = None

    @cached_property
    def input(self) -> Any:
        return decode(self._progress.turn["input"])

    @cached_property
    def state(self) -> Any:
        """Typed values with attribute access. An unset key reads as None."""
        return self._progress.plan.shape.view(self._progress.state)

    @cached_property
    def history(self) -> list[BaseMessage]:
        return [message.model_copy() for message in self._history]

    @property
    def goal(self) -> str | None:
        return self._progress.plan.goal

    @property
    def feedback(self) -> str | None:
        """From the latest verdict."""
        feedback: str | None = decode(self._progress.run["feedback"])
        return feedback

    @property
    def classification(self) -> Classification | None:
        return self._progress.classification()

    @cached_property
    def results(self) -> Mapping[str, IntentResult]:
        """The latest iteration's results, by intent."""
        count = len(self._progress.run["iterations"])
        return self._progress.results(count - 1) if count else {}

    @cached_property
    def iterations(self) -> list[Snapshot]:
        """This run's iterations so far."""
        return self._progress.snapshots()

    def ran(self, name: str) -> bool:
        """Whether the intent has run in this run."""
        if name not in self._progress.plan.intents:
            raise ValueError(f"{name!r} is not an intent. The intents are {list(self._progress.plan.intents)}.")
        return times_run(self._progress.run, name) > 0

    @property
    def session_id(self) -> str | None:
        return self._progress.turn["session_id"]

    @property
    def turn_index(self) -> int | None:
        return self._progress.turn["index"]

    @cached_property
    def artifacts(self) -> dict[str, Any]:
        """Inside an intent: side results to hand to `finalize_artifacts`."""
        self._require_intent("artifacts")
        return {}

    @property
    def idempotency_key(self) -> str:
        """Inside an intent: the same whenever this very step runs again, and different otherwise."""
        intent, turn = self._require_intent("idempotency_key"), self._progress.turn
        earlier_runs = times_run(self._progress.run, intent)
        return digest(self._progress.plan.name, turn["session_id"], turn["id"], intent, earlier_runs)

    def _require_intent(self, what: str) -> str:
        if self._intent is None:
            raise AttributeError(f"ctx.{what} exists only inside an intent.")
        return self._intent
