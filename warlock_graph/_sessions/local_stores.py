"""Stores whose lease is a lock in this process: any LangGraph saver, and the default in memory."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint

from warlock_graph._langgraph import DELTAS, PrunableSaver
from warlock_graph._runtime.drivers import Steps, drive
from warlock_graph._sessions import latest_checkpoint as labels
from warlock_graph._sessions import store
from warlock_graph._sessions.latest_checkpoint import CRASHED, RUNNING, LatestCheckpoint
from warlock_graph._sessions.lines import Lines
from warlock_graph._sessions.store import Batch, Lease, Listed, Pruning, Put, address, ask_saver, read, save

_lines = Lines()  # Whoever is first in a session's line holds its lease.

_ROW = "warlock_row"
_LATEST = "latest"
_SESSIONS_INDEXED = 1000


class PlainStore(store.SessionStore):
    """Any saver. It is given no `filter`, which some take only for LangGraph's own metadata. Nothing is pruned."""

    prunes = False

    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        self._saver = saver
        # For each thread: the checkpoint of each turn key, as of the one under _LATEST.
        self._turn_index = lru_cache(_SESSIONS_INDEXED)(lambda thread_id: dict[str, str]())

    @property
    def saver(self) -> BaseCheckpointSaver[Any]:
        return self._saver

    def acquire(self, lease: Lease) -> Steps[int]:
        yield from ()
        return _lines.join(self._line(lease), lease)

    def commit(self, lease: Lease, batch: Batch) -> Steps[None]:
        self._require(lease)
        # There is no transaction. A new row counts only once a checkpoint says so, and an old one goes after that.
        rows = [self._row(lease.thread_id, key, value) for key, value in batch.rows.items() if value is not None]
        gone = [self._row(lease.thread_id, key, None) for key, value in batch.rows.items() if value is None]
        yield from save(self._saver, [*rows, *batch.saves, *gone])
        if index := self._turn_index(lease.thread_id):
            for put in batch.saves:
                if isinstance(put, Put) and not put.config["configurable"]["checkpoint_ns"]:
                    index[_LATEST] = index[str(put.metadata.get(labels.TURN_KEY))] = put.checkpoint["id"]

    def release(self, lease: Lease) -> Steps[None]:
        yield from ()
        _lines.leave(self._line(lease), lease)

    def erase(self, lease: Lease) -> Steps[None]:
        yield from ask_saver(self._saver, "delete_thread", lease.thread_id)

    def rows(self, thread_id: str, keys: Sequence[str]) -> Steps[dict[str, Any]]:
        found = {}
        for key in keys:
            saved = yield from read(self._saver, address(thread_id, namespace=f"{_ROW}.{key}"))
            if saved and (held := saved.checkpoint["channel_values"].get(_ROW)):
                (found[key],) = held
        return found

    def turns(self, thread_id: str) -> Steps[list[CheckpointTuple]]:
        found = yield from ask_saver(self._saver, "list", address(thread_id))
        return [each for each in found if each.metadata.get(labels.KIND) == labels.CLEAN_TURN]

    def turn(self, thread_id: str, turn_key: str, latest_id: str) -> Steps[CheckpointTuple | None]:
        index = self._turn_index(thread_id)
        if index.get(_LATEST) != latest_id:  # Someone else has written since.
            turns: list[Any] = yield from self.turns(thread_id)
            index.clear()
            index |= {each.metadata[labels.TURN_KEY]: each.checkpoint["id"] for each in turns} | {_LATEST: latest_id}
        return (yield from read(self._saver, address(thread_id, index[turn_key]))) if turn_key in index else None

    def status(self, lease: Lease) -> Steps[str]:
        status = (yield from self._latest(lease)).status
        return RUNNING if _lines.first(self._line(lease)) else status

    def index(self, name: str, *, unfinished: bool = False) -> Steps[list[Listed]]:
        statuses = yield from self._stored_statuses(name)
        held = (lease for line, lease in _lines.firsts().items() if line == self._line(lease) and lease.name == name)
        statuses |= {lease.session_id: RUNNING for lease in held}
        return [Listed(*each) for each in sorted(statuses.items())]

    def idle(self, name: str, since: str) -> Steps[list[Listed]]:
        found = []
        for each in (yield from self.index(name)):
            if each.status != RUNNING and (yield from self._latest(Lease(name, each.session_id))).last_write < since:
                found.append(each)
        return found

    def expire(self, leases: Sequence[Lease], since: str) -> Steps[list[Lease]]:
        gone = []
        for lease in leases:
            try:
                if not (yield from self.acquire(lease)):
                    latest = yield from self._latest(lease)
                    if latest.saved and latest.status != CRASHED and latest.last_write < since:
                        yield from self.erase(lease)
                        gone.append(lease)
            finally:
                yield from self.release(lease)
        return gone

    def _stored_statuses(self, name: str) -> Steps[dict[str, str]]:
        found = [each.metadata for each in (yield from ask_saver(self._saver, "list", None))]
        statuses = {}
        for session_id in {each[labels.SESSION_ID] for each in found if each.get(labels.NAME) == name}:
            statuses[session_id] = (yield from self._latest(Lease(name, session_id))).status
        return statuses

    def _latest(self, lease: Lease) -> Steps[LatestCheckpoint]:
        return LatestCheckpoint((yield from read(self._saver, address(lease.thread_id))))

    def _row(self, thread_id: str, key: str, value: Any) -> Put:
        """A row is the latest checkpoint of a namespace of its own."""
        checkpoint = empty_checkpoint()
        checkpoint["channel_values"] = {_ROW: [] if value is None else [value]}
        checkpoint["channel_versions"] = versions = {_ROW: self._saver.get_next_version(None, None)}
        place = address(thread_id, namespace=f"{_ROW}.{key}")
        return Put(place, checkpoint, {"source": "update", "step": -1, "parents": {}}, versions)

    def _line(self, lease: Lease) -> tuple[int, str]:
        return id(self._saver), lease.thread_id

    def _require(self, lease: Lease) -> None:
        if _lines.first(self._line(lease)) is not lease:
            raise store.lease_lost()


class MemoryStore(PlainStore):
    """The default. It prunes, so that a long session does not fill the process."""

    prunes = True
    _saver: PrunableSaver
    turns, turn = store.SessionStore.turns, store.SessionStore.turn

    def __init__(self) -> None:
        super().__init__(PrunableSaver())
        self._statuses: dict[str, str] = {}
        self._rows: dict[str, dict[str, Any]] = {}

    def commit(self, lease: Lease, batch: Batch) -> Steps[None]:
        yield from ()
        with self._saver.lock:
            self._require(lease)
            drive(save(self._saver, batch.saves))
            self._statuses[lease.session_id] = batch.status
            for key, value in batch.rows.items():
                if value is None:
                    self._rows.get(lease.thread_id, {}).pop(key, None)
                else:
                    self._rows.setdefault(lease.thread_id, {})[key] = self._saver.serde.dumps_typed(value)
            if batch.pruning is not None:
                self._prune(lease.thread_id, batch.pruning)

    def erase(self, lease: Lease) -> Steps[None]:
        yield from ()
        with self._saver.lock:
            for namespace, ids in self._saver.namespaces(lease.thread_id).items():
                self._saver.drop(lease.thread_id, namespace, ids, neighbours=[])
            self._statuses.pop(lease.session_id, None)
            self._rows.pop(lease.thread_id, None)

    def rows(self, thread_id: str, keys: Sequence[str]) -> Steps[dict[str, Any]]:
        yield from ()
        with self._saver.lock:
            rows = self._rows.get(thread_id, {})
            return {key: self._saver.serde.loads_typed(rows[key]) for key in keys if key in rows}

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
