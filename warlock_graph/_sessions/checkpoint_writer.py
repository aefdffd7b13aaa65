"""Decides which of a turn's checkpoints are written, and writes them under the lease.

LangGraph offers a checkpoint after every step and a write after every task. Most only record a decision that can be
made again, so the writer holds them in memory, and writes where a crash would otherwise lose or repeat something.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast
from uuid import uuid4

from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata, empty_checkpoint

from warlock_graph._langgraph import INTERRUPT, without_empty_channels
from warlock_graph._runtime.drivers import Steps
from warlock_graph._sessions import latest_checkpoint as labels
from warlock_graph._sessions.latest_checkpoint import CRASHED, IDLE, PAUSED, LatestCheckpoint
from warlock_graph._sessions.store import Batch, Lease, Pruning, Put, PutWrites, SessionStore, address, guarded, read
from warlock_graph._state.records import (
    FORMAT,
    OUTCOMES,
    RUN,
    TURN,
    RunRecord,
    TurnRecord,
    digest,
    dispatched,
    input_key,
)
from warlock_graph.errors import CANCELLED, WarlockError
from warlock_graph.usage import calls_in

_ROLLBACKS_REMEMBERED = 20
_MOST_TURNS_LISTED = 200


class CheckpointWriter:
    def __init__(
        self, store: SessionStore, lease: Lease, latest: LatestCheckpoint, keep: int | None, *, release: bool
    ) -> None:
        self.store, self.lease, self.latest = store, lease, latest
        self.failure: WarlockError | None = None
        """The write that failed. Nothing is written after one."""
        self.has_begun = latest.status != IDLE
        """Whether the store holds any of this turn."""
        self.recoveries = latest.recoveries if self.has_begun else 0
        self._keep, self._release = keep, release
        self._lock = threading.Lock()
        self._closed = False
        self._saved_id, self._saved_at, self._notes = latest.id, time.monotonic(), len(latest.notes)
        self._held: tuple[Checkpoint, CheckpointMetadata] | None = None
        self._changed: set[str] = set()
        self._calls = calls_in(latest.usage) if self.has_begun else 0
        self._fan_outs = {latest.id}  # Checkpoints whose branches' results are each saved as they come.
        self._questions: list[PutWrites] = []
        self._side_rows = self.has_begun or not (latest.saved is None or latest.labels.get(labels.PRUNED))

    def mark_changed(self, channels: Sequence[str]) -> None:
        self._changed.update(channels)

    def checkpoint(self, put: Put) -> Steps[None]:
        with self._open():
            if put.config["configurable"]["checkpoint_ns"]:
                saves, self._side_rows = [*self._flush(), put], True
            else:
                self._held = put.checkpoint, put.metadata
                self._changed.update(put.new_versions)
                saves = self._flush() if self._must_save(put) else []
        yield from self._write(saves)

    def wants(self, put: PutWrites) -> bool:
        """Whether a task's writes need saving. Most are in the next checkpoint before anything else happens."""
        place = put.config["configurable"]
        in_fan_out = place["checkpoint_id"] in self._fan_outs
        return bool(place.get("checkpoint_ns")) or any(
            channel == INTERRUPT or (in_fan_out and channel == OUTCOMES and value) for channel, value in put.writes
        )

    def task_writes(self, put: PutWrites) -> Steps[None]:
        saves: list[Put | PutWrites] = []
        with self._open():
            if any(channel == INTERRUPT for channel, _ in put.writes):
                # Saved with the pause, all at once: half-saved, an old answer could approve the next question.
                self._questions.append(put)
            else:
                saves, self._side_rows = [*self._flush(), put], True
        yield from self._write(saves)

    def note(self, kind: str, **content: Any) -> Steps[None]:
        yield from self._write([self._note(kind, content)])

    def pause(self, **content: Any) -> Steps[None]:
        self.close()
        yield from self._end([*self._flush(), *self._questions, self._note("paused", content)], PAUSED)

    def finish(self, turn: TurnRecord) -> Steps[None]:
        self.close()
        index = turn["index"] or 0
        turn_labels = {labels.KIND: labels.CLEAN_TURN, labels.TURN_KEY: digest(turn["id"]), labels.TURN_INDEX: index}
        earlier = self.latest.labels.get(labels.RETAINED) if index else ""
        if earlier is not None and self._keep is not None and self._keep <= _MOST_TURNS_LISTED:
            mark = labels.mark(turn["id"])
            turn_labels[labels.RETAINED] = (earlier + mark)[-self._keep * len(mark) :]
        saves = self._flush(turn_labels)
        yield from self._end(saves, IDLE, self._pruning(index + 1))

    def roll_back(self, turn_id: str | None, input: Any) -> Steps[None]:
        """Make a copy of the checkpoint that the turn started from the latest again."""
        self.close()
        base, thread = self.latest.base, self.lease.thread_id
        start = (yield from read(self.store.saver, address(thread, base))) if base else None
        blank = empty_checkpoint()
        checkpoint = cast(Checkpoint, {**start.checkpoint, "id": blank["id"], "ts": blank["ts"]}) if start else blank
        known = [each for each in self.latest.labels.get(labels.ROLLED_BACK, []) if each[0] != digest(turn_id)]
        known += [[digest(turn_id), input_key(input)]] if turn_id else []
        own = {labels.KIND: labels.ROLLBACK, labels.BASE: base, labels.ROLLED_BACK: known[-_ROLLBACKS_REMEMBERED:]}
        step = start.metadata.get("step", -1) if start else -1
        metadata = self._labelled({"source": "update", "step": step, "parents": {}}, own)
        self._saved_id = checkpoint["id"]
        saves = [Put(address(thread, base or None), checkpoint, metadata, {})]
        yield from self._end(saves, IDLE, self._pruning(self.latest.next_index))

    def close(self) -> None:
        """Refuse whatever the graph still sends: work that was abandoned runs on."""
        with self._lock:
            self._closed = True

    @contextmanager
    def _open(self) -> Iterator[None]:
        with self._lock:
            if self._closed:
                raise WarlockError("The turn is over, so this write was refused.", CANCELLED)
            yield

    def _must_save(self, put: Put) -> bool:
        values = put.checkpoint["channel_values"]
        if not self.has_begun and not (TURN in put.new_versions and values[TURN].get("screened", True)):
            return False
        record: RunRecord = values[RUN]
        targets = record["decision"]["next"] if record["decision"] else []
        fans_out = record["decision"] is not None and len(dispatched(record["decision"])) > 1
        calls, self._calls = self._calls, max(self._calls, calls_in(record["usage"]))
        if OUTCOMES in values:  # Their results. Only `evaluate`'s own model calls are left to notice.
            self._calls = max(self._calls, *(calls_in(each["usage"]) for each in values[OUTCOMES].values()))
            return True
        if fans_out:
            self._fan_outs.add(put.checkpoint["id"])
        if not self.has_begun:  # The turn's input.
            self.has_begun = True
            return True
        if record["decision"] is None or not targets:
            return False
        was_paid_for = self._calls > calls or record["decision"]["source"] in ("router", "classifier", "fallback")
        # After a stall the lease may be gone, and a write finds that out before an intent starts.
        has_stalled = time.monotonic() - self._saved_at > self.store.lease_seconds / 2
        return fans_out or was_paid_for or has_stalled

    def _flush(self, own: dict[str, Any] | None = None) -> list[Put | PutWrites]:
        """The held checkpoint, with every channel that changed in those skipped before it."""
        if self._held is None:
            return []
        (checkpoint, metadata), self._held = self._held, None
        checkpoint = without_empty_channels(checkpoint)
        versions = checkpoint["channel_versions"]
        changed, self._changed = {name: versions[name] for name in self._changed if name in versions}, set()
        own = own or {labels.KIND: labels.STEP, labels.BASE: self.latest.base, labels.RECOVERIES: self.recoveries}
        parent = address(
            self.lease.thread_id, (self._saved_id if labels.BASE in own else self._parent_of_turn()) or None
        )
        self._saved_id, self._saved_at, self._notes = checkpoint["id"], time.monotonic(), 0
        return [Put(parent, checkpoint, self._labelled(metadata, own), changed)]

    def _parent_of_turn(self) -> str:
        return self._saved_id if self._keep is None else self.latest.base

    def _labelled(self, metadata: CheckpointMetadata, own: dict[str, Any]) -> CheckpointMetadata:
        common = {labels.FORMAT_LABEL: FORMAT, labels.NAME: self.lease.name, labels.SESSION_ID: self.lease.session_id}
        if rolled_back := self.latest.labels.get(labels.ROLLED_BACK):
            common[labels.ROLLED_BACK] = rolled_back
        if labels.BASE in own and labels.RETAINED in self.latest.labels:
            common[labels.RETAINED] = self.latest.labels[labels.RETAINED]
        return cast(CheckpointMetadata, {**metadata, **common, labels.PRUNED: self._keep is not None, **own})

    def _note(self, kind: str, content: dict[str, Any]) -> PutWrites:
        self._notes += 1
        note = {"kind": kind, "order": self._notes, **content}
        return PutWrites(address(self.lease.thread_id, self._saved_id), [(labels.NOTE, note)], str(uuid4()))

    def _pruning(self, turns: int) -> Pruning | None:
        if self._keep is None:
            return None
        return Pruning(self.latest.base, self._saved_id, turns - self._keep, self._side_rows)

    def _write(self, saves: list[Put | PutWrites]) -> Steps[None]:
        yield from self._commit(Batch(saves=saves, status=CRASHED))

    def _end(self, saves: Sequence[Put | PutWrites], status: str, pruning: Pruning | None = None) -> Steps[None]:
        yield from self._commit(Batch(saves=saves, status=status, pruning=pruning, release=self._release))

    def _commit(self, batch: Batch) -> Steps[None]:
        if self.failure is not None:
            raise self.failure
        try:
            if batch.saves:
                yield from guarded(self.store.commit(self.lease, batch))
        except WarlockError as error:
            self.failure = error
            raise
