"""What sessions need beyond a LangGraph saver: a lease, an index of sessions, pruning, and the transcript's rows."""

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar
from uuid import UUID, uuid4, uuid5

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)

from warlock_graph._runtime.drivers import Effect, Steps, off_loop
from warlock_graph._sessions import latest_checkpoint as labels
from warlock_graph.errors import LEASE_LOST, STORE_FAILED, WarlockError, explain

T = TypeVar("T")

_THREADS = UUID("6f1d5c0e-8a47-5b3b-9c52-77a3d2e4b901")
_PASSWORD = re.compile(r"(?<=password=)\S+|(?<=://)[^/\s:]*+:\S*(?=@)", re.IGNORECASE)
_LONGEST_WORD = 500  # Drivers quote values, and the pattern takes quadratic time over one word.


def thread_of(name: str, session_id: str) -> str:
    return str(uuid5(_THREADS, json.dumps([name, session_id], separators=(",", ":"))))


def address(thread_id: str, checkpoint_id: str | None = None, namespace: str = "") -> RunnableConfig:
    """A bare config. Savers copy whatever else a config holds into their tables."""
    place = {"thread_id": thread_id, "checkpoint_ns": namespace}
    return {"configurable": place if checkpoint_id is None else {**place, "checkpoint_id": checkpoint_id}}


@dataclass(frozen=True)
class Lease:
    """One call's claim on one session."""

    name: str
    session_id: str
    queues: bool = True
    """Whether it waits its turn. If not, it takes a free lease ahead of those who are waiting."""
    holder: str = field(default_factory=lambda: uuid4().hex)

    @cached_property
    def thread_id(self) -> str:
        return thread_of(self.name, self.session_id)


class Put(NamedTuple):
    config: RunnableConfig
    checkpoint: Checkpoint
    metadata: CheckpointMetadata
    new_versions: ChannelVersions


class PutWrites(NamedTuple):
    config: RunnableConfig
    writes: Sequence[tuple[str, Any]]
    task_id: str
    task_path: str = ""


class Pruning(NamedTuple):
    """Once a turn is over: drop its steps, and the turns that no longer fit."""

    after: str
    """The checkpoint that the turn started from, or ""."""
    before: str
    """The one that ends it."""
    first_kept_turn: int
    side_rows: bool
    """Whether there may be task writes or nested graphs' rows to drop as well."""


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Writes that land together, and only while the lease is held."""

    saves: Sequence[Put | PutWrites] = ()
    rows: Mapping[str, Any] = field(default_factory=dict)
    """By key. None deletes one."""
    status: str
    """What the session is from here on, should its lease run out: idle, paused or crashed."""
    pruning: Pruning | None = None
    release: bool = False


class Listed(NamedTuple):
    session_id: str
    status: str
    expires: float | None = None
    """For a running session: when its lease ends unless it is renewed."""


class SessionStore(ABC):
    prunes = True
    lease_seconds = math.inf
    """How long a lease is sure to last after a write."""

    @property
    @abstractmethod
    def saver(self) -> BaseCheckpointSaver[Any]:
        """For reading checkpoints."""

    @abstractmethod
    def acquire(self, lease: Lease) -> Steps[int]:
        """Take the lease and keep it alive, giving 0. Or else keep a place in line, and give how many are ahead."""

    @abstractmethod
    def commit(self, lease: Lease, batch: Batch) -> Steps[None]:
        """Raises ORCHESTRATOR_LEASE_LOST, having written nothing, if someone else has taken the lease."""

    @abstractmethod
    def release(self, lease: Lease) -> Steps[None]:
        """Give back the lease, or the place in line."""

    @abstractmethod
    def erase(self, lease: Lease) -> Steps[None]:
        """Delete the session, and the lease with it."""

    @abstractmethod
    def index(self, name: str, *, unfinished: bool = False) -> Steps[list[Listed]]:
        """An orchestrator's sessions. With `unfinished`, at least those that are in the middle of a turn."""

    @abstractmethod
    def status(self, lease: Lease) -> Steps[str]:
        """Of the lease's session. It need not be held."""

    @abstractmethod
    def idle(self, name: str, since: str) -> Steps[list[Listed]]:
        """The sessions that are not running, and whose last write is before `since`, an `id_at`."""

    @abstractmethod
    def expire(self, leases: Sequence[Lease], since: str) -> Steps[list[Lease]]:
        """Delete those of these sessions that are still so, and have not crashed. Gives them. It waits for none."""

    @abstractmethod
    def rows(self, thread_id: str, keys: Sequence[str]) -> Steps[dict[str, Any]]:
        """Those that exist."""

    def turns(self, thread_id: str) -> Steps[list[CheckpointTuple]]:
        """The checkpoints of the retained clean turns, newest first."""
        return ask_saver(self.saver, "list", address(thread_id), filter={labels.KIND: labels.CLEAN_TURN})

    def turn(self, thread_id: str, turn_key: str, latest_id: str) -> Steps[CheckpointTuple | None]:
        """The checkpoint of one of them."""
        found = yield from ask_saver(
            self.saver, "list", address(thread_id), filter={labels.TURN_KEY: turn_key}, limit=1
        )
        return next(iter(found), None)


def lease_lost() -> WarlockError:
    message = "This worker no longer holds the session, so the turn's outcome is unknown. Retry with the same turn_id."
    return WarlockError(message, LEASE_LOST)


def guarded(steps: Steps[T]) -> Steps[T]:
    """Run a store's steps, and give any failure as STORE_FAILED."""
    try:
        return (yield from steps)
    except WarlockError:
        raise
    except Exception as error:
        words = (word if len(word) <= _LONGEST_WORD else "..." for word in explain(error).split())
        problem = _PASSWORD.sub("***", " ".join(words))
        raise WarlockError(
            f"The session store failed: {problem}. Retry with the same turn_id.", STORE_FAILED
        ) from error


def ask_saver(saver: BaseCheckpointSaver[Any], method: str, *args: Any, **kwargs: Any) -> Steps[Any]:
    """Call a saver's method or its async twin. A saver with no twin is called in a thread."""

    def blocking() -> Any:
        found = getattr(saver, method)(*args, **kwargs)
        return list(found) if method == "list" else found

    async def awaiting() -> Any:
        try:
            found = getattr(saver, f"a{method}")(*args, **kwargs)
            return [each async for each in found] if method == "list" else await found
        except NotImplementedError:
            return await off_loop(blocking)

    return (yield Effect(blocking, awaiting))


def save(saver: BaseCheckpointSaver[Any], saves: Sequence[Put | PutWrites]) -> Steps[None]:
    for each in saves:
        yield from ask_saver(saver, "put" if isinstance(each, Put) else "put_writes", *each)


def read(saver: BaseCheckpointSaver[Any], config: RunnableConfig) -> Steps[CheckpointTuple | None]:
    found: CheckpointTuple | None = yield from guarded(ask_saver(saver, "get_tuple", config))
    return found
