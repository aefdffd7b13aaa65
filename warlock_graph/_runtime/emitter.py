"""Delivers events to handlers."""

import asyncio
import copy
import inspect
from collections.abc import Awaitable, Sequence
from concurrent.futures import Future
from typing import Any

from warlock_graph._runtime.drivers import Effect, Steps, block_on
from warlock_graph.events import Event, Handlers, logger


class Emitter:
    """Hands events to handlers, from any thread. Async handlers run in order on `loop`, if there is one."""

    def __init__(self, handlers: Sequence[Handlers], loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._handlers = [each for each in handlers if each]
        self._loop = loop
        self._last_delivery: Future[None] | None = None

    def for_handlers(self, handlers: Handlers) -> "Emitter":
        return Emitter([handlers], self._loop)

    def wants(self, kind: str) -> bool:
        return bool(self._handlers) and any(kind in each or "*" in each for each in self._handlers)

    def emit(self, kind: str, **data: Any) -> None:
        event = Event(type=kind, data=data)
        for handler in [each[key] for each in self._handlers for key in (kind, "*") if key in each]:
            try:
                if inspect.isawaitable(pending := handler(event)):
                    self._deliver(kind, pending)
            except Exception as error:
                _log_failure(kind, error)

    def settle(self) -> Steps[None]:
        """Wait for the async handlers that are still running."""
        if (last := self._last_delivery) is not None:
            yield Effect(last.result, lambda: asyncio.shield(asyncio.wrap_future(last)))

    def take_over(self) -> "Emitter":
        """Silence this emitter, and give one that carries on in its place."""
        successor = copy.copy(self)
        self._handlers = []
        return successor

    def _deliver(self, kind: str, pending: Awaitable[object]) -> None:
        if self._loop is None:
            block_on(pending)
        else:
            delivery = _deliver_after(self._last_delivery, kind, pending)
            self._last_delivery = asyncio.run_coroutine_threadsafe(delivery, self._loop)


async def _deliver_after(earlier: Future[None] | None, kind: str, pending: Awaitable[object]) -> None:
    if earlier is not None:
        await asyncio.wrap_future(earlier)
    try:
        await pending
    except Exception as error:
        _log_failure(kind, error)


def _log_failure(kind: str, error: Exception) -> None:
    # The exception's own text may quote a user, so only its class is logged.
    logger.warning("A handler for %s raised %s.", kind, type(error).__name__)
