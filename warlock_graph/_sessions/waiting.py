"""Waits for a session's lease, in the order of arrival."""

import math
import random
import time
from collections.abc import Hashable

from warlock_graph._runtime.deadline import Deadline
from warlock_graph._runtime.drivers import Steps, is_abandoned
from warlock_graph._sessions.lines import Lines
from warlock_graph._sessions.store import Lease, SessionStore, guarded
from warlock_graph.errors import SESSION_BUSY, WarlockError

STORE_GRACE_SECONDS = 0.5
"""A healthy store gets to answer a cancelled call: a lease dropped unanswered blocks its session for a while."""
_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.005, 0.1
_SLOWEST_ARRIVAL_SECONDS = 2.0
_LONGEST_SILENCE_SECONDS = 4.0

_arriving, _waiting = Lines(), Lines()


def acquire(store: SessionStore, lease: Lease, deadline: Deadline, patience: float) -> Steps[None]:
    """Only this process's first waiter polls: a crowd that all did would starve the turn that they wait for."""
    key, gives_up = (id(store), lease.thread_id), time.monotonic() + patience
    silence = min(store.lease_seconds / 4, _LONGEST_SILENCE_SECONDS)  # The others ask only to keep their places.
    try:
        ahead, pause = (yield from _arrive(store, lease, deadline, key)), _SHORTEST_POLL_SECONDS
        asks_again = time.monotonic() + silence
        while ahead:
            if (left := gives_up - time.monotonic()) <= 0:
                message = f"Another turn held this session for {patience:g} s. Try again, or raise lock_timeout."
                raise WarlockError(message, SESSION_BUSY)
            yield from deadline.sleep(min(left, pause * random.uniform(0.5, 1), silence))
            before, ahead = ahead, 1 + _waiting.join(key, lease)
            if ahead == 1 or time.monotonic() >= asks_again:
                asks_again, ahead = time.monotonic() + silence, (yield from _ask(store, lease, deadline))
            pause = min(_SHORTEST_POLL_SECONDS * ahead if ahead < before else 2 * pause, _LONGEST_POLL_SECONDS)
    finally:
        _waiting.leave(key, lease)


def _arrive(store: SessionStore, lease: Lease, deadline: Deadline, key: Hashable) -> Steps[int]:
    """Calls that start together would race for connections, so each lets those before it reach the store first."""
    fewest, goes_anyway = math.inf, math.inf
    try:
        while (ahead := _arriving.join(key, lease)) and lease.queues and time.monotonic() < goes_anyway:
            if ahead < fewest:  # Only a line that has stopped moving is jumped.
                fewest, goes_anyway = ahead, time.monotonic() + _SLOWEST_ARRIVAL_SECONDS
            yield from deadline.sleep(min(0.001 * ahead, _LONGEST_POLL_SECONDS))
        _waiting.join(key, lease)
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
