"""Logic written once for sync and async: a generator yields its I/O, and one of two drivers performs it."""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Effect(NamedTuple):
    """One piece of I/O in both forms. Without an async form, the blocking one moves to a thread."""

    blocking: Callable[[], Any]
    awaitable: Callable[[], Awaitable[Any]] | None = None
    cleans_up: bool = False
    """It is performed even for a caller that has stopped waiting."""


Steps = Generator[Effect, Any, T]


class Abandoned(BaseException):
    """Unwinds a thread whose caller stopped waiting for it, as `CancelledError` unwinds a task."""


abandoned: ContextVar[tuple[Future[None], ...]] = ContextVar("warlock_abandoned", default=())
"""One signal per enclosing time limit, completed when that limit gives up on the work."""

_kept: set[asyncio.Future[Any]] = set()
_under_background_loop = ContextVar("warlock_under_background_loop", default=False)


def is_abandoned() -> bool:
    return any(signal.done() for signal in abandoned.get())


def drive(steps: Steps[T]) -> T:
    advance: Callable[[Any], Effect] = steps.send
    outcome: Any = None
    while True:
        try:
            effect = advance(outcome)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            if is_abandoned() and not effect.cleans_up:
                raise Abandoned
            advance, outcome = steps.send, effect.blocking()
        except BaseException as error:
            advance, outcome = steps.throw, error


async def adrive(steps: Steps[T]) -> T:
    advance: Callable[[Any], Effect] = steps.send
    outcome: Any = None
    while True:
        try:
            effect = advance(outcome)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            pending = effect.awaitable() if effect.awaitable else off_loop(effect.blocking)
            advance, outcome = steps.send, await pending
        except BaseException as error:
            advance, outcome = steps.throw, error


def either(blocking: Callable[..., T], awaitable: Callable[..., Awaitable[T]], *args: Any, **kwargs: Any) -> Steps[T]:
    """Call one of a pair such as `invoke` and `ainvoke`."""
    result: T = yield Effect(partial(blocking, *args, **kwargs), partial(awaitable, *args, **kwargs))
    return result


def native(method: Callable[..., Any], *args: Any) -> Steps[Any]:
    """Call a method of an object that is sync under `drive` and async under `adrive`."""
    return either(method, method, *args)


def cleanup(method: Callable[..., Any], *args: Any) -> Steps[Any]:
    """`native`, for what must be given back whatever happened."""
    return (yield Effect(partial(method, *args), partial(method, *args), cleans_up=True))


def within(manager: Any, steps: Steps[T]) -> Steps[T]:
    """Run steps in a `with` block under `drive`, or an `async with` block under `adrive`."""

    def in_block() -> T:
        with manager:
            return drive(steps)

    async def in_async_block() -> T:
        async with manager:
            return await adrive(steps)

    return either(in_block, in_async_block)


def blocking(function: Callable[..., T], *args: Any) -> Steps[T]:
    """Call a function that must stay out of the event loop."""
    result: T = yield Effect(partial(function, *args))
    return result


def call(function: Callable[..., Any], *args: Any) -> Steps[Any]:
    """Call a user's function, sync or async, under either driver."""
    return (yield from either(_call_blocking, _call_awaiting, function, *args))


def _call_blocking(function: Callable[..., Any], *args: Any) -> Any:
    result = function(*args)
    return block_on(result) if inspect.isawaitable(result) else result


async def _call_awaiting(function: Callable[..., Any], *args: Any) -> Any:
    result = function(*args) if inspect.iscoroutinefunction(function) else await off_loop(partial(function, *args))
    return await result if inspect.isawaitable(result) else result


def together(branches: Sequence[Steps[T]]) -> Steps[list[T]]:
    """Run steps side by side. All of them end before the first failure, in their order, is raised."""

    def in_threads() -> list[Any]:
        return [each.exception() or each.result() for each in [in_thread(drive, steps) for steps in branches]]

    async def in_tasks() -> list[Any]:
        return await asyncio.gather(*map(adrive, branches), return_exceptions=True)

    results = [(yield from branches[0])] if len(branches) == 1 else (yield Effect(in_threads, in_tasks))
    for failure in (each for each in results if isinstance(each, BaseException)):
        raise failure
    return results


def apart(steps: Steps[T]) -> Steps[T]:
    """Run steps in a copy of the context, so that what they set in it ends with them."""
    return either(lambda: copy_context().run(drive, steps), lambda: asyncio.create_task(adrive(steps)))


def in_background(steps: Steps[None], head_start: float) -> Steps[None]:
    """Start steps that nobody will wait for, beyond `head_start` seconds."""

    async def in_task() -> None:
        await asyncio.wait([kept(asyncio.ensure_future(adrive(steps)))], timeout=head_start)

    yield Effect(lambda: wait([in_thread(drive, steps)], head_start), in_task)


def kept(task: asyncio.Future[T]) -> asyncio.Future[T]:
    """Hold on to a task until it is done: the event loop holds its tasks only weakly."""
    _kept.add(task)
    task.add_done_callback(_kept.discard)
    return task


def in_thread(function: Callable[..., T], *args: Any) -> Future[T]:
    return _workers().submit(copy_context().run, function, *args)


async def off_loop(function: Callable[[], T]) -> T:
    def guarded() -> T:
        try:
            return function()
        except StopIteration as error:  # An asyncio future cannot carry it, and would never complete.
            raise RuntimeError("the function raised StopIteration") from error

    return await asyncio.wrap_future(in_thread(guarded))


def block_on(awaitable: Awaitable[T]) -> T:
    """Wait for an awaitable from sync code, even where an event loop is running."""

    async def run() -> T:
        _under_background_loop.set(True)
        return await awaitable

    if _under_background_loop.get():  # That loop may be blocked on this very call.
        return in_thread(lambda: asyncio.run(run())).result()
    future = asyncio.run_coroutine_threadsafe(run(), _background_loop())
    watched: list[Future[Any]] = [future, *abandoned.get()]
    wait(watched, return_when=FIRST_COMPLETED)
    if not future.done() and future.cancel():
        raise Abandoned
    return future.result()


@cache
def _workers() -> ThreadPoolExecutor:
    # The loop's default pool is a few threads: a handful of slow sync functions would stall every other session.
    return ThreadPoolExecutor(max_workers=1024, thread_name_prefix="warlock")


@cache
def _background_loop() -> asyncio.AbstractEventLoop:
    # One lasting loop, because async HTTP clients keep their connections on the loop that opened them.
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="warlock-loop", daemon=True).start()
    return loop


if hasattr(os, "register_at_fork"):  # Threads do not survive a fork.
    os.register_at_fork(after_in_child=_workers.cache_clear)
    os.register_at_fork(after_in_child=_background_loop.cache_clear)
