"""The events that a session adds, and streams that end early."""

import asyncio
import threading
from contextlib import aclosing, closing

import pytest

from tests.sessions.desk import PATIENCE, answers, fail
from tests.sessions.stores import CONTRACT

LOADED, CHECKED, PERSISTED = (
    f"orchestrator.{each}" for each in ("session.loaded", "drift.checked", "checkpoint.persisted")
)
STARTING, COMPLETED = "supervisor.starting", "supervisor.completed"


def outline(events):
    return [each.type for each in events if each.type in (LOADED, CHECKED, STARTING, PERSISTED, COMPLETED)]


def test_a_turn_and_its_resumption_each_announce_load_drift_check_and_save(desk):
    bot, resumed = desk.bot(), []
    paused = list(bot.stream("refund", session_id="s"))
    bot.resume("s", answers=answers(paused[-1].data["result"], "yes"), on={"*": resumed.append})
    assert outline(paused) == outline(resumed) == [LOADED, CHECKED, STARTING, PERSISTED, COMPLETED]
    assert resumed[0].data.items() >= {"session_id": "s", "status": "paused", "turn_index": 0}.items()
    assert [events[-2].data["status"] for events in (paused, resumed)] == ["interrupted", "awaiting-input"]


def test_a_turn_is_readable_by_the_time_it_is_announced_as_saved(desk):
    bot, seen = desk.bot(), []

    async def read(event):
        seen.append(await bot.astate("s"))

    result = bot.execute("one", session_id="s", on={PERSISTED: read})
    assert seen == [result.state]


def test_failed_replayed_and_refused_calls_announce_no_save_and_still_complete(desk):
    bot = desk.bot()
    bot.execute("one", session_id="s", turn_id="t")
    desk.next_time("answer", fail)
    assert outline(bot.stream("bad", session_id="s")) == [LOADED, CHECKED, STARTING, COMPLETED]
    assert outline(bot.stream("one", session_id="s", turn_id="t")) == [LOADED, COMPLETED]
    assert outline(bot.stream("one", session_id="")) == [COMPLETED]


def test_a_recovered_turns_reply_is_not_streamed_as_the_new_turns(desk):
    bot = desk.bot()
    desk.crashed(bot)
    events = list(bot.stream("next", session_id="s"))
    assert "".join(each.data["delta"] for each in events if each.type.endswith("streaming")) == "re: next"
    assert [each.data["result"].recovered.reply for each in events if each.type == COMPLETED] == ["re: lost"]


@pytest.fixture
def entered(desk):
    """Set once the next turn is inside `answer`, where it stays for the rest of the test."""
    entered, released = threading.Event(), threading.Event()
    desk.next_time("answer", lambda: entered.set() or released.wait(PATIENCE))
    yield entered
    released.set()


def assert_rolled_back(bot):
    assert bot.sessions("idle") == ["s"]
    result = bot.execute("next", session_id="s")
    assert (result.turn_index, result.state.notes, result.recovered) == (0, ["next"], None)


@pytest.mark.parametrize("store", [each for each in CONTRACT if each.endswith("-sync")], indirect=True)
def test_closing_a_stream_rolls_the_turn_back(desk, entered):
    bot = desk.bot(lock_timeout=0)
    with closing(bot.stream("one", session_id="s")) as stream:
        next(stream)
        assert entered.wait(PATIENCE)
    assert_rolled_back(bot)


@pytest.mark.parametrize("store", [each for each in CONTRACT if each.endswith("-async")], indirect=True)
@pytest.mark.parametrize("how", ["close", "cancel"])
def test_closing_an_async_stream_or_cancelling_the_task_rolls_the_turn_back(desk, entered, how):
    bot = desk.bot(lock_timeout=0)

    async def close():
        async with aclosing(bot.astream("one", session_id="s")) as stream:
            await anext(stream)
            assert await asyncio.to_thread(entered.wait, PATIENCE)

    async def cancel():
        task = asyncio.create_task(bot.aexecute("one", session_id="s"))
        assert await asyncio.to_thread(entered.wait, PATIENCE)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    desk.store.loop.run(close() if how == "close" else cancel())
    assert_rolled_back(bot)
