"""Sessions that an earlier release stored can be opened and continued. `golden/make.py` made them."""

import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from tests.sessions.desk import CLEAN, INVALID, answers, outcome
from tests.sessions.golden.bot import ORDER, PATCH, golden_bot
from warlock_adapters.postgres import PostgresCheckpointer
from warlock_adapters.sqlite import SqliteCheckpointer
from warlock_graph import WarlockError

FORMAT_1 = Path(__file__).parent / "golden" / "format_1"


@pytest.fixture
def entered():
    return []


@pytest.fixture(params=["sqlite", "postgres"])
def golden(request, tmp_path, form, entered):
    dump = (FORMAT_1 / f"{request.param}.sql").read_text(encoding="utf-8")
    if request.param == "sqlite":
        with closing(sqlite3.connect(path := tmp_path / "golden.db")) as database:
            database.executescript(dump)
        checkpointer = SqliteCheckpointer(path)
    else:
        with psycopg.connect(dsn := request.getfixturevalue("dsn")) as database:
            database.execute(dump)
        checkpointer = PostgresCheckpointer(dsn)
    with checkpointer:
        yield form(golden_bot(checkpointer, lambda intent, ctx: entered.append((intent, ctx.idempotency_key))))


def test_stored_sessions_are_listed_and_read(golden):
    for status in ("idle", "paused", "crashed"):
        state = golden.state(status)
        assert (golden.sessions(status), state.notes, state.order) == ([status], ["hello"], ORDER)
        assert {"label": state.label, "limit": state.limit} == PATCH


def test_a_stored_idle_session_replays_remembers_its_rollback_and_goes_on(golden, entered):
    replay = golden.execute("hello", session_id="idle", turn_id="first")
    assert (replay.replayed, replay.reply, replay.report.path) == (True, "re: hello", [["lookup"], ["answer"]])
    assert (outcome(golden.execute("other", session_id="idle", turn_id="second")), entered) == (INVALID, [])
    events = []
    result = golden.execute("more", session_id="idle", on={"orchestrator.drift.checked": events.append})
    assert (outcome(result), result.turn_index, result.state.notes) == (CLEAN, 1, ["hello", "more"])
    assert [event.data["changes"] for event in events] == [[]]


def test_a_stored_paused_session_keeps_its_first_answer_and_its_finished_branch(golden, entered):
    paused = golden.resume("paused")
    assert [(question.intent, question.value) for question in paused.interrupts] == [("answer", "manager?")]
    result = golden.resume("paused", answers=answers(paused, "signed"))
    assert (outcome(result), result.reply, result.state.notes) == (CLEAN, "approved and signed", ["hello", "refund"])
    assert [intent for intent, _ in entered] == ["answer"]


def test_a_stored_crashed_session_is_finished_under_the_same_idempotency_key(golden, entered):
    (result,) = golden.drain()
    assert (outcome(result), result.turn_id, result.state.notes) == (CLEAN, "second", ["hello", "fatal"])
    assert entered == [("answer", "b6082b2ef4d790f5e099e75525c5ef9f")]


def test_thread_ids_never_change():
    bot = golden_bot(None, print)
    assert bot.thread_id("crashed") == "f4b34c06-b298-5caf-a3b0-d6e3a15a6193"
    assert bot.thread_id("caf\u00e9") == "e2b1f227-5726-5771-81d4-94acc6d45d0e"


def test_a_newer_format_is_refused_clearly_and_stops_no_other_session(desk):
    saver = desk.store.shared().checkpointer
    bot = desk.bot()
    for session_id in ("newer", "ordinary"):
        desk.crashed(bot, session_id=session_id)
    saved = saver.get_tuple({"configurable": {"thread_id": bot.thread_id("newer")}})
    saver.put(saved.parent_config, saved.checkpoint, {**saved.metadata, "warlock_format": 3}, {})
    desk.calls.clear()
    for result in (bot.execute("hi", session_id="newer"), bot.resume("newer")):
        assert outcome(result) == ("rejected", "ORCHESTRATOR_DRIFT")
        assert "format 3" in str(result.error)
    for method in (bot.state, bot.abandon):
        with pytest.raises(WarlockError, match="Upgrade"):
            method("newer")
    assert desk.calls == []
    assert [result.session_id for result in bot.drain() if result.error is None] == ["ordinary"]
    assert bot.sessions() == ["newer", "ordinary"]
