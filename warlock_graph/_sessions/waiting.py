"""Waits for a session's lease, in the order of arrival."""

import random
import time

from warlock_graph._runtime.deadline import Deadline
from warlock_graph._runtime.drivers import Steps, is_abandoned
from warlock_graph._sessions.lines import Lines
from warlock_graph._sessions.store import Lease, SessionStore, guarded
from warlock_graph.errors import SESSION_BUSY, WarlockError

STORE_GRACE_SECONDS = 0.5
"""A healthy store gets to answer a cancelled call: a lease dropped unanswered blocks its session for a while."""
_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.005, 0.1
_SLOWEST_ARRIVAL_SECONDS = 2.0

_arriving = Lines()


def acquire(store: SessionStore, lease: Lease, deadline: Deadline, patience: float) -> Steps[None]:
    gives_up = time.monotonic() + patience
    ahead, pause = (yield from _arrive(store, lease, deadline)), _SHORTEST_POLL_SECONDS
    while ahead:
        if (left := gives_up - time.monotonic()) <= 0:
            message = f"Another turn held this session for {patience:g} s. Try again, or raise lock_timeout."
            raise WarlockError(message, SESSION_BUSY)
        yield from deadline.sleep(min(left, pause * random.uniform(0.5, 1), store.lease_seconds / 4))
        before, ahead = ahead, (yield from _ask(store, lease, deadline))
        pause = min(_SHORTEST_POLL_SECONDS * ahead if ahead < before else 2 * pause, _LONGEST_POLL_SECONDS)


def _arrive(store: SessionStore, lease: Lease, deadline: Deadline) -> Steps[int]:
    """Calls that start together would race for connections, so each lets those before it reach the store first."""
    key, goes_anyway = (id(store), lease.thread_id), time.monotonic() + _SLOWEST_ARRIVAL_SECONDS
    try:
        while (ahead := _arriving.join(key, lease)) and lease.queues and time.monotonic() < goes_anyway:
            yield from deadline.sleep(0.001 * ahead)
        return (yield from _ask(store, lease, deadline))
    finally:
        _arriving.leave(key, lease)


def _ask(store: SessionStore, lease: Lease, deadline: Deadline) -> Steps[int]:
    def ask() -> Steps[int]:
        ahead = yield from guarded(store.acquire(lease))
        if is_abandoned():  # It came too late for its caller, and must not be kept alive for ever.
            yield from store.release(lease)
        return ahead

    return deadline.limit(ask(), STORE_GRACE_SECONDS)
