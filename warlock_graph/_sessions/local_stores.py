"""Stores whose lease is a lock in this process: any LangGraph saver, and the default in memory."""

from functools import partial
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from warlock_graph._langgraph import DELTAS, PrunableSaver
from warlock_graph._runtime.drivers import Steps, drive
from warlock_graph._sessions import latest_checkpoint as labels
from warlock_graph._sessions import store
from warlock_graph._sessions.latest_checkpoint import RUNNING, LatestCheckpoint
from warlock_graph._sessions.store import Batch, Lease, Listed, Pruning, SessionStore, address, ask_saver, read, save

_leases: dict[tuple[int, str], Lease] = {}


class PlainStore(SessionStore):
    """Any saver. It has no index, so listing sessions reads their checkpoints, and nothing is pruned."""

    prunes = False

    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        self._saver = saver
        # Two savers may well reach one database, so they share their locks. Two in memory share nothing.
        self._scope = id(saver) if isinstance(saver, InMemorySaver) else 0

    @property
    def saver(self) -> BaseCheckpointSaver[Any]:
        return self._saver

    def acquire(self, lease: Lease) -> Steps[bool]:
        yield from ()
        return _leases.setdefault((self._scope, lease.thread_id), lease) is lease

    def commit(self, lease: Lease, batch: Batch) -> Steps[None]:
        self._require(lease)
        yield from save(self._saver, batch.saves)

    def release(self, lease: Lease) -> Steps[None]:
        yield from ()
        if self._holds(lease):
            del _leases[self._scope, lease.thread_id]

    def erase(self, lease: Lease) -> Steps[None]:
        yield from ask_saver(self._saver, "delete_thread", lease.thread_id)

    def index(self, name: str, *, unfinished: bool = False) -> Steps[list[Listed]]:
        statuses = yield from self._stored_statuses(name)
        held = [lease for (scope, _), lease in list(_leases.items()) if scope == self._scope and lease.name == name]
        statuses |= {lease.session_id: RUNNING for lease in held}
        return [Listed(*each) for each in sorted(statuses.items())]

    def _stored_statuses(self, name: str) -> Steps[dict[str, str]]:
        found = yield from ask_saver(self._saver, "list", None, filter={labels.NAME: name})
        statuses = {}
        for session_id in {each.metadata[labels.SESSION_ID] for each in found}:
            statuses[session_id] = LatestCheckpoint(
                (yield from read(self._saver, address(store.thread_of(name, session_id))))
            ).status
        return statuses

    def _holds(self, lease: Lease) -> bool:
        return _leases.get((self._scope, lease.thread_id)) is lease

    def _require(self, lease: Lease) -> None:
        if not self._holds(lease):
            raise store.lease_lost()


class MemoryStore(PlainStore):
    """The default. It prunes, so that a long session does not fill the process."""

    prunes = True
    _saver: PrunableSaver

    def __init__(self) -> None:
        super().__init__(PrunableSaver())
        self._statuses: dict[str, str] = {}

    def commit(self, lease: Lease, batch: Batch) -> Steps[None]:
        yield from ()
        with self._saver.lock:
            self._require(lease)
            drive(save(self._saver, batch.saves))
            self._statuses[lease.session_id] = batch.status
            if batch.pruning is not None:
                self._prune(lease.thread_id, batch.pruning)

    def erase(self, lease: Lease) -> Steps[None]:
        yield from ()
        with self._saver.lock:
            for namespace, ids in self._saver.namespaces(lease.thread_id).items():
                self._saver.drop(lease.thread_id, namespace, ids, neighbours=[])
            self._statuses.pop(lease.session_id, None)

    def _stored_statuses(self, name: str) -> Steps[dict[str, str]]:
        yield from ()
        return dict(self._statuses)

    def _prune(self, thread: str, pruning: Pruning) -> None:
        for namespace, ids in self._saver.namespaces(thread).items():
            metadata = partial(self._saver.metadata, thread, namespace)
            drop = partial(self._saver.drop, thread, namespace)
            if not namespace:
                kept = (each for each in ids if metadata(each).get(labels.TURN_INDEX, -1) >= pruning.first_kept_turn)
                oldest = next(kept, "") if pruning.first_kept_turn > 0 else ""
                gone = [each for each in ids if each < oldest or pruning.after < each < pruning.before]
                drop(gone, neighbours=[oldest, pruning.after, pruning.before])
            elif ":" in namespace:
                drop(ids, neighbours=[])
            elif not any(DELTAS in metadata(each) for each in ids):
                drop(ids[:-1], neighbours=ids[-1:])
