"""Lines of callers in this process, first come first served."""

import threading
from collections.abc import Hashable

from warlock_graph._sessions.store import Lease


class Lines:
    def __init__(self) -> None:
        self._lines: dict[Hashable, list[Lease]] = {}
        self._lock = threading.RLock()  # The collector may close an abandoned call, which then leaves, at any point.

    def join(self, key: Hashable, lease: Lease) -> int:
        """How many are ahead. A lease that does not queue joins only an empty line."""
        with self._lock:
            line = self._lines.setdefault(key, [])
            if lease not in line and (lease.queues or not line):
                line.append(lease)
            return line.index(lease) if lease in line else len(line)

    def leave(self, key: Hashable, lease: Lease) -> None:
        with self._lock:
            if lease in (line := self._lines.get(key, [])):
                line.remove(lease)
                if not line:
                    del self._lines[key]

    def first(self, key: Hashable) -> Lease | None:
        with self._lock:
            return next(iter(self._lines.get(key, ())), None)

    def firsts(self) -> dict[Hashable, Lease]:
        with self._lock:
            return {key: line[0] for key, line in list(self._lines.items())}
