"""10,000 runs are cancelled, or have their streams closed, and leave nothing behind."""

import asyncio
import gc
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from typing import NamedTuple

import psutil
import pytest

from tests.faults.database import backends, query
from tests.faults.workers import PATIENCE, eventually
from warlock_adapters.postgres import PostgresCheckpointer
from warlock_graph import END, Intent, Orchestrator, Supervisor, Transcript

pytestmark = pytest.mark.slow

CANCELLED = "SUPERVISOR_CANCELLED"
POOL_SIZE, LANES = 10, 2


class Gate:
    """Holds one run inside its intent until the caller has gone."""

    def __init__(self, on_entry):
        self.on_entry, self.opened, self.outcomes = on_entry, threading.Event(), []
        self.options = {"context": self, "on": {"supervisor.completed": self._completed}}

    def _completed(self, event):
        self.outcomes.append(event.data["result"].error.code)


def wait(ctx):
    if ctx.context:
        ctx.context.on_entry()
        ctx.context.opened.wait(PATIENCE)
    return "Done."


async def await_(ctx):
    ctx.context.on_entry()
    await asyncio.Event().wait()


DEFINITION = {
    "name": "patient",
    "intents": {each.__name__: Intent(each, stream_to="reply", next=END) for each in (wait, await_)},
    "route": lambda ctx: ctx.input,
}


def set_cancel(bot, **options):
    cancel = threading.Event()
    gate = Gate(cancel.set)
    bot.execute("wait", cancel=cancel, **gate.options, **options)
    return gate


def close_stream(bot, **options):
    entered = threading.Event()
    gate = Gate(entered.set)
    with closing(bot.stream("wait", **gate.options, **options)) as events:
        next(events)
        assert entered.wait(PATIENCE)
    return gate


async def cancel_task(bot, **options):
    gate = Gate(lambda: task.cancel())
    task = asyncio.create_task(bot.aexecute("await_", **gate.options, **options))
    await asyncio.wait([task])
    return gate


async def close_async_stream(bot, **options):
    entered = asyncio.Event()
    gate = Gate(entered.set)
    async with aclosing(bot.astream("await_", **gate.options, **options)) as events:
        await anext(events)
        await entered.wait()
    return gate


WAYS = [set_cancel, close_stream, cancel_task, close_async_stream] * LANES


async def give_up(bot, runs):
    """Gives how often each outcome came. Each lane of an orchestrator has a session of its own."""
    outcomes, loop = Counter(), asyncio.get_running_loop()

    async def lane(number, way, threads):
        options = {"session_id": str(number)} if isinstance(bot, Orchestrator) else {}
        for _ in range(runs // len(WAYS)):
            is_async = asyncio.iscoroutinefunction(way)
            gate = await (
                way(bot, **options) if is_async else loop.run_in_executor(threads, lambda: way(bot, **options))
            )
            gate.opened.set()
            outcomes.update(gate.outcomes)

    with ThreadPoolExecutor(len(WAYS)) as threads:
        await asyncio.gather(*(lane(number, way, threads) for number, way in enumerate(WAYS)))
    return outcomes


class Held(NamedTuple):
    threads: int
    tasks: int
    files: int
    """Connections are among them."""
    memory_blocks: int


async def held():
    await asyncio.sleep(1)  # Abandoned work has nothing to wait on while it unwinds.
    gc.collect()
    return Held(
        threading.active_count(), len(asyncio.all_tasks()), psutil.Process().num_fds(), sys.getallocatedblocks()
    )


def assert_level(bot, runs):
    async def measure():  # On one event loop, since closing it would clear up what had leaked.
        await give_up(bot, 400)
        before = await held()
        return before, await give_up(bot, runs), await held()

    before, outcomes, after = asyncio.run(measure())

    assert outcomes == {CANCELLED: runs}
    # Pools may still grow to their sizes. Anything that each run left would be there hundreds of times.
    allowed = Held(threads=POOL_SIZE, tasks=2, files=2 * POOL_SIZE, memory_blocks=5000)
    assert all(now - then <= most for then, now, most in zip(before, after, allowed, strict=True)), (before, after)


def test_a_supervisor_is_level_after_8000():
    bot = Supervisor(**DEFINITION)

    assert_level(bot, 8000)

    assert bot.execute("wait").reply == "Done."


def test_sessions_on_postgres_are_level_after_2000_and_keep_their_turns(dsn):
    with PostgresCheckpointer(dsn) as checkpointer:
        bot = Orchestrator(**DEFINITION, checkpointer=checkpointer, transcript=Transcript())
        sessions = [str(number) for number in range(len(WAYS))]
        for session in sessions:
            bot.execute("wait", session_id=session, turn_id="kept").raise_for_error()

        assert_level(bot, 2000)

        eventually(lambda: backends(dsn, "true") <= POOL_SIZE and not backends(dsn, "state <> 'idle'"))
        assert bot.sessions("idle") == sessions
        assert query(dsn, "SELECT count(*) FROM checkpoints") == [(2 * len(sessions),)]  # The turn, and a rollback.
        for session in sessions:
            assert bot.execute("wait", session_id=session, turn_id="kept").replayed
            assert bot.execute("wait", session_id=session).turn_index == 1
