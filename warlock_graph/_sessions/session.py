"""One session of one orchestrator: holding it, and reading what it has stored."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint

from warlock_graph._config.config import SupervisorConfig
from warlock_graph._runtime.deadline import Deadline
from warlock_graph._runtime.drivers import Steps, is_abandoned
from warlock_graph._runtime.run_state import RunState
from warlock_graph._runtime.stored_state import last_clean_state, migrated
from warlock_graph._sessions import latest_checkpoint as labels
from warlock_graph._sessions.checkpoint_writer import CheckpointWriter
from warlock_graph._sessions.latest_checkpoint import IDLE, LatestCheckpoint
from warlock_graph._sessions.store import Lease, SessionStore, address, ask_saver, guarded, read
from warlock_graph._state.encoding import decode
from warlock_graph._state.records import FORMAT, RUN, SESSION, TURN, check_format, digest
from warlock_graph.errors import SESSION_BUSY, STORE_FAILED, WarlockError
from warlock_graph.events import logger
from warlock_graph.results import Result, TurnResult

T = TypeVar("T")

STORE_GRACE_SECONDS = 0.5
"""A healthy store gets to answer a cancelled call: a lease dropped unanswered blocks its session for a while."""
_LONGEST_POLL_SECONDS = 0.1
_CLOCK_SKEW_SECONDS = 5.0


@dataclass(frozen=True)
class SessionSettings:
    supervisor: SupervisorConfig
    store: SessionStore
    keep: int | None
    lock_timeout: float


class Session:
    def __init__(self, settings: SessionSettings, session_id: str) -> None:
        self.settings, self.supervisor, self.store = settings, settings.supervisor, settings.store
        self.lease = Lease(settings.supervisor.name, session_id)

    def holding(self, work: Callable[[], Steps[T]], deadline: Deadline, patience: float | None = None) -> Steps[T]:
        """Do `work` as the session's only writer."""
        try:
            yield from self._acquire(deadline, self.settings.lock_timeout if patience is None else patience)
            return (yield from work())
        finally:
            try:
                yield from guarded(self.store.release(self.lease))
            except WarlockError:
                logger.warning("A session's lease could not be released, and will run out instead.")

    def latest(self) -> Steps[LatestCheckpoint]:
        latest = LatestCheckpoint((yield from read(self.store.saver, address(self.lease.thread_id))))
        check_format(latest.labels.get(labels.FORMAT_LABEL, FORMAT))
        return latest

    def writer(self, latest: LatestCheckpoint, deadline: Deadline, *, release: bool = True) -> Steps[CheckpointWriter]:
        # Checkpoints are ordered by their ids, which are clock readings: one from a slow clock would never be read.
        while latest.saved and empty_checkpoint()["id"] <= latest.id:
            ahead = (datetime.fromisoformat(latest.saved.checkpoint["ts"]) - datetime.now(UTC)).total_seconds()
            if abs(ahead) > _CLOCK_SKEW_SECONDS:
                message = f"This session was last saved {ahead:.0f} s in the future. Synchronise the workers' clocks."
                raise WarlockError(message, STORE_FAILED)
            yield from deadline.sleep(max(ahead, 0.001))
        return CheckpointWriter(self.store, self.lease, latest, self.settings.keep, release=release)

    def turns(self, turn_id: str | None = None) -> Steps[list[TurnResult]]:
        """The retained clean turns, oldest first; or the one with this id."""
        wanted = {labels.KIND: labels.CLEAN_TURN} if turn_id is None else {labels.TURN_KEY: digest(turn_id)}
        thread, limit = address(self.lease.thread_id), None if turn_id is None else 1
        found = yield from guarded(ask_saver(self.store.saver, "list", thread, filter=wanted, limit=limit))
        return [self._recorded(each) for each in reversed(found)]

    def state(self) -> Steps[Any]:
        latest = yield from self.latest()
        if SESSION not in latest.values:
            return self.supervisor.state_schema.view(self.supervisor.state_schema.initial())
        migration = self.supervisor.migration_from(latest.values[SESSION]["signature"])
        known, _ = yield from migrated(migration, last_clean_state(self.supervisor.state_schema, latest.values))
        migration.check(known)
        return self.supervisor.state_schema.view(known)

    def abandon(self) -> Steps[bool]:
        def roll_back() -> Steps[bool]:
            latest = yield from self.latest()
            if latest.status == IDLE:
                return False
            writer = yield from self.writer(latest, Deadline())
            yield from writer.roll_back(latest.values[TURN]["id"], decode(latest.values[TURN]["input"]))
            return True

        return (yield from self.holding(roll_back, Deadline()))

    def delete(self) -> Steps[None]:
        yield from self.holding(lambda: guarded(self.store.erase(self.lease)), Deadline())

    def turn_result(self, result: Result, turn_id: str | None, turn_index: int | None, **more: Any) -> TurnResult:
        return TurnResult(
            **vars(result), session_id=self.lease.session_id, turn_id=turn_id, turn_index=turn_index, **more
        )

    def _recorded(self, saved: CheckpointTuple) -> TurnResult:
        values = LatestCheckpoint(saved).values
        run_state = RunState(self.supervisor, values[TURN], values[RUN], decode(values[SESSION]["state"]))
        return self.turn_result(run_state.result(), values[TURN]["id"], values[TURN]["index"])

    def _try_lease(self) -> Steps[bool]:
        taken = yield from guarded(self.store.acquire(self.lease))
        if taken and is_abandoned():  # It came too late for its caller, and must not be kept alive for ever.
            yield from self.store.release(self.lease)
        return taken

    def _acquire(self, deadline: Deadline, patience: float) -> Steps[None]:
        gives_up, pause = time.monotonic() + patience, 0.005
        while not (yield from deadline.limit(self._try_lease(), STORE_GRACE_SECONDS)):
            left = gives_up - time.monotonic()
            if left <= 0:
                message = f"Another turn held this session for {patience:g} s. Try again, or raise lock_timeout."
                raise WarlockError(message, SESSION_BUSY)
            yield from deadline.sleep(min(left, pause * random.uniform(0.5, 1)))
            pause = min(2 * pause, _LONGEST_POLL_SECONDS)
