"""The records of a run, as the private channels hold them. These shapes are part of stored format 1.

Whatever came from a user or a model is kept encoded, and is decoded where it is read.
"""

import hashlib
import json
from typing import Any

from typing_extensions import TypedDict

from warlock_graph.errors import DRIFT, MAX_ITERATIONS, MaxIterationsError, WarlockError
from warlock_graph.usage import Counts

FORMAT = 1

TURN = "_warlock_turn"
RUN = "_warlock_run"
OUTCOMES = "_warlock_branches"
SESSION = "_warlock_session"
CAUSES = "_warlock_causes"  # Exception objects, in memory only.

Values = dict[str, Any]
"""A graph's channels by name, as a node reads them."""


class Signature(TypedDict):
    version: str | None
    intents: list[str]
    keys: dict[str, str]


class TurnRecord(TypedDict):
    """What is fixed when a run starts."""

    format: int
    id: str
    session_id: str | None
    index: int | None
    input: Any
    started: float
    signature: Signature | None
    kept: Any  # Stored keys that this definition does not know.
    thread: "ThreadPosition | None"


class ThreadPosition(TypedDict):
    """Where a compiled graph's turn stands in its `messages`."""

    history_length: int
    answers: bool  # Whether messages came in, and so are owed a reply.
    last_id: str | None


class ErrorRecord(TypedDict):
    code: str
    message: str


class DecisionRecord(TypedDict):
    source: str
    next: list[str]  # Empty to end the run.
    reasoning: Any
    at: float


class OutcomeRecord(TypedDict):
    """What one intent did in one iteration."""

    output: Any
    merged: list[str] | None  # The keys written, or None if the intent declares no output.
    text: Any  # An unmerged text answer, where that is not `output` itself.
    shared: Any  # Its updates to keys with reducers, which `evaluate` folds in.
    artifacts: Any
    error: ErrorRecord | None
    message_id: str | None
    seconds: float
    usage: Counts  # The run's total so far.
    version: str | None


class IterationRecord(TypedDict):
    decision: DecisionRecord
    outcomes: dict[str, OutcomeRecord]
    verdict: Any
    ended: float


class RunRecord(TypedDict):
    """What changes as a run goes on."""

    iterations: list[IterationRecord]
    decision: DecisionRecord | None  # None while a classifier or router is still to be asked.
    ask: str | None  # Which of those two.
    may_end: bool
    feedback: Any
    classification: Any
    usage: Counts
    ended: float | None


class MemoRecord(TypedDict):
    summary: Any
    through_id: str | None


class SessionRecord(TypedDict):
    """What the last clean turn left."""

    format: int
    turns: int
    state: Any
    signature: Signature
    path: list[list[str]]
    memo: MemoRecord | None
    output_only: list[str]  # Keys whose channels hold what `output` made of them, rather than the state.


def new_run() -> RunRecord:
    return RunRecord(
        iterations=[], decision=None, ask=None, may_end=False, feedback=None, classification=None, usage={}, ended=None
    )


def path_of(record: RunRecord) -> list[list[str]]:
    return [list(each["decision"]["next"]) for each in record["iterations"]]


def times_run(record: RunRecord, intent: str) -> int:
    return sum(intent in each["outcomes"] for each in record["iterations"])


def failure_of(error: WarlockError) -> ErrorRecord:
    return ErrorRecord(code=error.code, message=str(error))


def error_of(failure: ErrorRecord, cause: BaseException | None = None) -> WarlockError:
    error = (MaxIterationsError if failure["code"] == MAX_ITERATIONS else WarlockError)(
        failure["message"], failure["code"]
    )
    error.__cause__ = cause
    return error


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:32]


def check_format(stored: int) -> None:
    if stored > FORMAT:
        raise WarlockError(
            f"This session is stored in format {stored}, and this release reads up to format {FORMAT}. "
            "Upgrade warlock-graph.",
            DRIFT,
        )
