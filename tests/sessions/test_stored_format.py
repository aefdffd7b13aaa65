"""Sessions that an earlier release stored can be opened and continued. `golden/make.py` made them."""

from datetime import timedelta
from pathlib import Path

import pytest

from tests.release.stores import CHECKPOINTERS, restore
from tests.sessions.desk import CLEAN, INVALID, answers, listed, outcome, said, texts
from tests.sessions.golden.bot import IMAGE, ORDER, PATCH, golden_bot
from warlock_graph import Transcript, WarlockError

GOLDEN = Path(__file__).parent / "golden"
only_format_2 = pytest.mark.parametrize("stored_format", [2])


@pytest.fixture
def entered():
    return []


@pytest.fixture
def contexts():
    return []


@pytest.fixture(params=[1, 2])
def stored_format(request):
    return request.param


@pytest.fixture(params=CHECKPOINTERS)
def golden(request, stored_format, tmp_path, form, entered, contexts):
    def entering(intent, ctx):
        entered.append((intent, ctx.idempotency_key))
        contexts.append(ctx)

    kind = request.param
    place = tmp_path / "golden.db" if kind == "sqlite" else request.getfixturevalue("dsn")
    restore(kind, place, (GOLDEN / f"format_{stored_format}" / f"{kind}.sql").read_text(encoding="utf-8"))
    with CHECKPOINTERS[kind](place) as checkpointer:
        yield form(golden_bot(checkpointer, entering, transcript=Transcript()))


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


def test_stored_sessions_expire_by_when_they_were_written(golden):
    assert (golden.expire(timedelta(days=10**5)), golden.expire(timedelta(days=1))) == (0, 2)


def test_an_unfinished_turn_joins_the_transcript_when_it_ends(golden):
    golden.drain()
    assert said(golden, "crashed")[-2:] == ["fatal", "re: fatal"]


@only_format_2
def test_a_stored_transcript_has_its_entries_its_memo_and_its_attachment(golden, contexts):
    clean = [(text, "clean") for text in ("hello", "re: hello", "from a person")]
    assert listed(golden, "idle") == [*clean, ("bad", "failed")]
    golden.execute("more", session_id="idle")
    assert texts(contexts[-1].history) == ["a memo", "from a person"]
    golden.drain()
    assert contexts[-1].attachments == golden.messages("crashed")[-2].message.content[1:] == [IMAGE]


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
