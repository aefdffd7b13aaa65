"""200 messages arrive at one session at once."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.database import query
from tests.faults.workers import PATIENCE, eventually
from warlock_adapters.postgres import PostgresCheckpointer
from warlock_graph import END, Intent, Orchestrator, Transcript

pytestmark = pytest.mark.slow

MESSAGES = [f"message {number}" for number in range(200)]
WAITERS = "SELECT FROM warlock_waiters"


def echo(checkpointer, lock_timeout, wait=lambda: None):
    def answer(ctx):
        wait()
        return f"{ctx.input} is turn {ctx.turn_index}"

    return Orchestrator(
        name="echo",
        intents={"echo": Intent(answer, stream_to="reply", next=END)},
        route=lambda ctx: "echo",
        transcript=Transcript(),
        checkpointer=checkpointer,
        lock_timeout=lock_timeout,
    )


def in_tasks(bot):
    async def send_all():
        return await asyncio.gather(*(bot.aexecute(each, session_id="s", turn_id=each) for each in MESSAGES))

    return asyncio.run(send_all())


def in_threads(bot):
    with ThreadPoolExecutor(len(MESSAGES)) as threads:
        return list(threads.map(lambda each: bot.execute(each, session_id="s", turn_id=each), MESSAGES))


def assert_each_ran_once(bot, results):
    assert [each.error for each in results] == [None] * len(MESSAGES)
    in_order = sorted(results, key=lambda each: each.turn_index)
    said = [text for index, each in enumerate(in_order) for text in (each.input, f"{each.input} is turn {index}")]
    assert [each.message.text for each in bot.messages("s", limit=1000)] == said


def test_tasks_are_all_answered_in_the_order_that_they_arrived(dsn):
    with PostgresCheckpointer(dsn) as checkpointer:
        bot = echo(checkpointer, lock_timeout=4 * PATIENCE)

        results = in_tasks(bot)

        assert_each_ran_once(bot, results)
        assert [each.turn_index for each in results] == [*range(len(MESSAGES))]
        assert query(dsn, WAITERS) == []


def test_threads_that_give_up_are_told_so_and_leave_the_line_to_their_retries(dsn):
    may_end = threading.Event()
    with PostgresCheckpointer(dsn) as checkpointer, ThreadPoolExecutor(1) as holder:
        bot = echo(checkpointer, lock_timeout=1, wait=lambda: may_end.wait(4 * PATIENCE))
        first = holder.submit(bot.execute, MESSAGES[0], session_id="s", turn_id=MESSAGES[0])
        eventually(lambda: bot.status("s") == "running")

        refused, left_in_line = in_threads(bot), query(dsn, WAITERS)
        may_end.set()

        assert ({each.error.code for each in refused}, left_in_line) == ({"ORCHESTRATOR_SESSION_BUSY"}, [])
        assert first.result().turn_index == 0
        assert_each_ran_once(bot, in_threads(echo(checkpointer, lock_timeout=4 * PATIENCE)))
