"""A session's latest checkpoint, and what its labels and notes say. These are part of stored format 1."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple

from warlock_graph._state.encoding import decode
from warlock_graph._state.records import (
    FORMAT,
    OUTCOMES,
    RUN,
    SESSION,
    TURN,
    OutcomeRecord,
    Values,
    check_format,
    digest,
)
from warlock_graph.results import Question
from warlock_graph.usage import Counts, joined

IDLE, RUNNING, PAUSED, CRASHED = STATUSES = ("idle", "running", "paused", "crashed")

# Labels, in a checkpoint's metadata.
FORMAT_LABEL = "warlock_format"
NAME = "warlock_name"
SESSION_ID = "warlock_session"
KIND = "warlock_kind"
TURN_KEY = "warlock_turn"  # On a clean turn: a digest of its turn_id.
TURN_INDEX = "warlock_index"  # On a clean turn.
BASE = "warlock_base"  # On the other kinds: the checkpoint to roll back to, or "".
RECOVERIES = "warlock_recoveries"
ROLLED_BACK = "warlock_rolled_back"  # The latest rolled-back turns, as [turn key, input key] pairs.
PRUNED = "warlock_pruned"
RETAINED = "warlock_retained"  # Optional: the `mark` of every retained turn, joined.

STEP, CLEAN_TURN, ROLLBACK = "step", "turn", "rollback"

NOTE = "_warlock_note"  # A write on the latest checkpoint that belongs to no task.

_RECORDS = (TURN, RUN, OUTCOMES, SESSION)


def mark(turn_id: str) -> str:
    return digest(turn_id)[:6] + " "


@dataclass(frozen=True)
class LatestCheckpoint:
    saved: CheckpointTuple | None

    @cached_property
    def labels(self) -> dict[str, Any]:
        return dict(self.saved.metadata) if self.saved else {}

    @property
    def id(self) -> str:
        return self.saved.checkpoint["id"] if self.saved else ""

    @property
    def base(self) -> str:
        return str(self.labels.get(BASE, self.id))

    @cached_property
    def values(self) -> Values:
        """The channels, as a node would read them."""
        stored = self.saved.checkpoint["channel_values"] if self.saved else {}
        for channel in (TURN, SESSION):
            check_format(stored[channel]["format"] if channel in stored else FORMAT)
        return {name: value if name in _RECORDS else decode(value) for name, value in stored.items()}

    @cached_property
    def writes(self) -> list[tuple[str, str, Any]]:
        return list(self.saved.pending_writes or ()) if self.saved else []

    @cached_property
    def notes(self) -> list[dict[str, Any]]:
        return sorted((note for _, channel, note in self.writes if channel == NOTE), key=lambda note: note["order"])

    @property
    def status(self) -> str:
        """As seen by whoever holds the lease, so never running."""
        if self.labels.get(KIND) != STEP:
            return IDLE
        return PAUSED if self.notes and self.notes[-1]["kind"] == "paused" else CRASHED

    @property
    def next_index(self) -> int:
        return int(self.values[SESSION]["turns"]) if SESSION in self.values else 0

    def may_retain(self, turn_id: str) -> bool:
        """False if no clean turn has this id, which spares most turns the search for one."""
        return self.saved is not None and mark(turn_id) in self.labels.get(RETAINED, mark(turn_id))

    @property
    def questions(self) -> list[Question]:
        return [Question(**each) for each in decode(self.notes[-1]["questions"])] if self.status == PAUSED else []

    @property
    def answers(self) -> dict[str, Any]:
        """Those given since the turn last paused, which a recovery must give again."""
        return {key: value for note in self._since_pause for key, value in decode(note.get("answers", {})).items()}

    @property
    def recoveries(self) -> int:
        earlier = self.labels.get(RECOVERIES, 0) if len(self._since_pause) == len(self.notes) else 0
        return int(earlier) + sum(note["kind"] == "recovering" for note in self._since_pause)

    @property
    def outcomes(self) -> list[OutcomeRecord]:
        """Of the branches that have finished, and that `evaluate` has not seen yet."""
        finished = [self.values.get(OUTCOMES, {}), *(write for _, channel, write in self.writes if channel == OUTCOMES)]
        return [outcome for each in finished for outcome in each.values()]

    @property
    def usage(self) -> Counts:
        readings = [*self.outcomes, *self.notes, self.values[RUN]]
        return joined(*(each.get("usage", {}) for each in readings))

    @property
    def _since_pause(self) -> list[dict[str, Any]]:
        pauses = [at for at, note in enumerate(self.notes) if note["kind"] == "paused"]
        return self.notes[pauses[-1] + 1 :] if pauses else self.notes
