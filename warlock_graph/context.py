"""What every callback is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, cast

from langchain_core.messages import BaseMessage
from typing_extensions import TypeVar

from warlock_graph._state.encoding import decode
from warlock_graph._state.records import digest, times_run
from warlock_graph.results import Classification, IntentResult, Snapshot, StateT

if TYPE_CHECKING:
    from warlock_graph._runtime.run_state import RunState

ContextT = TypeVar("ContextT", default=Any)


@dataclass(frozen=True, eq=False, repr=False)
class Context(Generic[StateT, ContextT]):
    """A read-only view of a run. Its values are copies, made when they are first read."""

    _run_state: "RunState"
    _history: Sequence[BaseMessage]
    context: ContextT
    """The caller's `context`, as given. It is never stored."""
    iteration: int
    """From 0. To a route and an intent, the one about to run; to `evaluate` and `next`, the one just run."""
    _intent: str | None = None

    @cached_property
    def input(self) -> Any:
        return decode(self._run_state.turn["input"])

    @cached_property
    def state(self) -> StateT:
        """Typed values with attribute access. An unset key reads as None."""
        return cast(StateT, self._run_state.supervisor.state_schema.view(self._run_state.state))

    @cached_property
    def history(self) -> list[BaseMessage]:
        return [message.model_copy() for message in self._history]

    @property
    def goal(self) -> str | None:
        return self._run_state.supervisor.goal

    @property
    def feedback(self) -> str | None:
        """From the latest verdict."""
        feedback: str | None = decode(self._run_state.record["feedback"])
        return feedback

    @property
    def classification(self) -> Classification | None:
        return self._run_state.classification()

    @cached_property
    def results(self) -> Mapping[str, IntentResult]:
        """The latest iteration's results, by intent."""
        count = len(self._run_state.record["iterations"])
        results = self._run_state.results(count - 1) if count else {}
        self._run_state.supervisor.results_in_use.update(results)
        return results

    @cached_property
    def iterations(self) -> list[Snapshot]:
        """This run's iterations so far."""
        snapshots = self._run_state.snapshots()
        self._run_state.supervisor.results_in_use.update(*(each.results for each in snapshots))
        return snapshots

    def ran(self, name: str) -> bool:
        """Whether the intent has run in this run."""
        if name not in self._run_state.supervisor.intents:
            raise ValueError(f"{name!r} is not an intent. The intents are {list(self._run_state.supervisor.intents)}.")
        return times_run(self._run_state.record, name) > 0

    @property
    def session_id(self) -> str | None:
        return self._run_state.turn["session_id"]

    @property
    def turn_index(self) -> int | None:
        return self._run_state.turn["index"]

    @cached_property
    def artifacts(self) -> dict[str, Any]:
        """Inside an intent: side results to hand to `finalize_artifacts`."""
        self._require_intent("artifacts")
        return {}

    @property
    def idempotency_key(self) -> str:
        """Inside an intent: the same whenever this very step runs again, and different otherwise."""
        intent, turn = self._require_intent("idempotency_key"), self._run_state.turn
        earlier_runs = times_run(self._run_state.record, intent)
        return digest(self._run_state.supervisor.name, turn["session_id"], turn["id"], intent, earlier_runs)

    def _require_intent(self, what: str) -> str:
        if self._intent is None:
            raise AttributeError(f"ctx.{what} exists only inside an intent.")
        return self._intent
