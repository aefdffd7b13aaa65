"""Lists an orchestrator's sessions, and deletes those that have been idle for long."""

import time
from datetime import timedelta

from warlock_graph._runtime.deadline import Deadline
from warlock_graph._runtime.drivers import Steps
from warlock_graph._sessions.latest_checkpoint import CRASHED, STATUSES, id_at
from warlock_graph._sessions.session import Session, SessionSettings
from warlock_graph._sessions.store import Lease, guarded
from warlock_graph.errors import invalid

_BATCH = 100


def sessions(settings: SessionSettings, status: str | None, idle_for: timedelta | None) -> Steps[list[str]]:
    if status is not None and status not in STATUSES:
        raise invalid(f"{status!r} is not a session status. Use one of {', '.join(STATUSES)}.")
    store, name = settings.store, settings.supervisor.name
    steps = store.index(name, unfinished=status == CRASHED) if idle_for is None else store.idle(name, _since(idle_for))
    return sorted(each.session_id for each in (yield from guarded(steps)) if status in (None, each.status))


def expire(settings: SessionSettings, idle_for: timedelta) -> Steps[int]:
    store, name, since, count = settings.store, settings.supervisor.name, _since(idle_for), 0
    idle = [each.session_id for each in (yield from guarded(store.idle(name, since))) if each.status != CRASHED]
    for start in range(0, len(idle), _BATCH):
        leases, began = [Lease(name, each, queues=False) for each in idle[start : start + _BATCH]], time.monotonic()
        gone = yield from guarded(store.expire(leases, since))
        # Live turns get two thirds of the database's time. SQLite's writers do not queue: they need gaps to get in.
        pause, count = 2 * (time.monotonic() - began), count + len(gone)
        for lease in gone:
            yield from Session(settings, lease.session_id).forget()
        yield from Deadline().sleep(pause)
    return count


def _since(idle_for: timedelta) -> str:
    if not isinstance(idle_for, timedelta) or idle_for < timedelta(0):
        raise invalid("`idle_for` must be a timedelta of zero or more, such as timedelta(days=30).")
    return id_at(time.time() - idle_for.total_seconds())
