"""The start of a history becomes one memo."""

import pytest
from langchain_core.messages import SystemMessage, convert_to_messages

from tests.sessions.desk import CLEAN, answers, fail, outcome
from warlock_graph import Agent, Summarize, WarlockError
from warlock_graph.testing import ScriptedModel

pytestmark = pytest.mark.parametrize("store", ["memory-sync", "memory-async"], indirect=True)

HISTORY = [("assistant" if number % 2 else "user", f"message {number}.") for number in range(20)]
APPLIED, FAILED = "orchestrator.compaction.applied", "orchestrator.compaction.failed"


def compacting(desk, after_turns=0, summarizer=lambda messages: "memo", **options):
    return desk.bot(summarize=Summarize(after_turns, summarizer=summarizer, **options))


def turn(bot, text="hi", history=HISTORY, **options):
    """The result, and the compaction events."""
    events = []
    result = bot.execute(text, session_id="s", history=history, on={"*": events.append}, **options)
    return result, [each.type for each in events if each.type in (APPLIED, FAILED)]


def test_it_starts_at_after_turns_and_spares_the_last_six_messages(desk):
    model = ScriptedModel(["memo"])
    bot = compacting(desk, after_turns=2, summarizer=model)
    assert [turn(bot)[0].compaction for _ in range(2)] == [None, None]
    result, events = turn(bot)
    compaction = result.compaction
    assert (compaction.summary, compaction.replaces_from_index, compaction.replaces_to_index) == ("memo", 0, 13)
    assert (events, result.usage.by_role["summarizer"].calls) == ([APPLIED], 1)
    assert [text in model.requests[0].text for _, text in HISTORY] == [True] * 14 + [False] * 6


@pytest.mark.parametrize(("length", "last"), [(0, None), (6, None), (7, None), (8, 1)])
def test_it_needs_two_messages_to_replace(desk, length, last):
    compaction = turn(compacting(desk), history=HISTORY[:length])[0].compaction
    assert (compaction and compaction.replaces_to_index) == last


def test_only_a_turn_that_just_ended_clean_is_compacted(desk):
    bot = compacting(desk)
    desk.next_time("answer", fail)
    failed, paused = turn(bot)[0], turn(bot, "refund", turn_id="t")[0]
    done = bot.resume("s", answers=answers(paused, "yes"), history=HISTORY)
    replay = turn(bot, "refund", turn_id="t")[0]
    assert (failed.compaction, paused.compaction, done.compaction.summary) == (None, None, "memo")
    assert (replay.replayed, replay.compaction) == (True, None)


def test_a_recovery_on_the_way_to_a_new_turn_pays_for_one_summary(desk):
    model = ScriptedModel(["memo"])
    bot = compacting(desk, summarizer=Agent(model))
    desk.crashed(bot)
    result = turn(bot)[0]
    assert (result.recovered.compaction, result.compaction.summary) == (None, "memo")
    model.assert_finished()


def test_apply_keeps_the_form_of_the_history_and_what_was_added_since(desk):
    compaction = turn(compacting(desk))[0].compaction
    longer = [*HISTORY, ("user", "new")]
    for history, memo in [
        (longer, ("system", "memo")),
        ([{"role": role, "content": text} for role, text in longer], {"role": "system", "content": "memo"}),
        (convert_to_messages(longer), SystemMessage("memo")),
    ]:
        assert compaction.apply(history) == [memo, *history[14:]]
        assert len(history) == 21


def test_apply_refuses_a_history_whose_replaced_part_has_changed(desk):
    compaction = turn(compacting(desk))[0].compaction
    for changed in (
        [*HISTORY[:13], ("assistant", "edited"), *HISTORY[14:]],
        HISTORY[1:],
        [],
        compaction.apply(HISTORY),
    ):
        with pytest.raises(WarlockError, match="have changed"):
            compaction.apply(changed)


def test_an_earlier_memo_goes_into_the_next(desk):
    model = ScriptedModel(["first memo", "second memo"])
    bot = compacting(desk, summarizer=model)
    history = [*turn(bot)[0].compaction.apply(HISTORY), *HISTORY[:2]]
    assert turn(bot, history=history)[0].compaction.apply(history) == [("system", "second memo"), *history[-6:]]
    assert "first memo" in model.requests[1].text


def test_on_compact_takes_it_instead_of_the_result(desk):
    taken = []

    async def on_compact(compaction, ctx):
        taken.append((compaction.summary, ctx.session_id, ctx.turn_index, ctx.context, ctx.state.reply))

    result, events = turn(compacting(desk, on_compact=on_compact), context="log")
    assert (result.compaction, events, taken) == (None, [APPLIED], [("memo", "s", 0, "log", "re: hi")])


def test_it_is_on_the_result_if_on_compact_raises(desk):
    result, events = turn(compacting(desk, on_compact=lambda *_: fail()))
    assert (outcome(result), result.compaction.summary, events) == (CLEAN, "memo", [FAILED])


@pytest.mark.parametrize("answer", [RuntimeError("message 3."), "", " \n"], ids=["raises", "empty", "blank"])
def test_a_summarizer_that_fails_or_says_nothing_leaves_the_turn_clean(desk, answer, caplog):
    taken = []
    bot = compacting(desk, summarizer=ScriptedModel([answer]), on_compact=lambda *given: taken.append(given))
    result, events = turn(bot)
    assert (outcome(result), result.compaction, events, taken) == (CLEAN, None, [FAILED], [])
    assert (bot.state("s").notes, "message 3." in caplog.text) == (["hi"], False)


def test_without_a_summarizer_the_memo_counts_the_messages_and_construction_warns(desk):
    with pytest.warns(UserWarning, match="summarizer"):
        bot = compacting(desk, summarizer=None)
    assert "14" in turn(bot)[0].compaction.summary


def test_compact_makes_one_on_demand_and_never_calls_on_compact(desk):
    taken = []
    bot = compacting(desk, after_turns=99, keep=4, on_compact=lambda *given: taken.append(given))
    assert bot.compact(session_id="s", history=HISTORY).replaces_to_index == 15
    assert (bot.compact(session_id="s", history=HISTORY[:5]), taken, bot.sessions()) == (None, [], [])


def test_compact_raises_when_it_cannot_summarize(desk):
    for bot, message in [(desk.bot(), "summarize="), (compacting(desk, summarizer=lambda _: fail()), "out of order")]:
        with pytest.raises(WarlockError, match=message):
            bot.compact(session_id="s", history=HISTORY)


def test_the_next_summary_waits_until_as_many_turns_are_new(desk):
    bot = compacting(desk, after_turns=10)
    assert [number for number in range(30) if turn(bot)[0].compaction] == [10, 20]


def test_a_summary_that_failed_is_tried_after_the_next_turn(desk):
    bot = compacting(desk, after_turns=2, summarizer=ScriptedModel([RuntimeError("down"), "memo"]))
    assert [number for number in range(5) if turn(bot)[0].compaction] == [3]


def test_after_tokens_counts_only_what_is_new_since_the_memo(desk):
    bot = desk.bot(summarize=Summarize(after_tokens=30, summarizer=lambda _: "memo"))
    assert turn(bot, history=[("user", "a")] * 4)[0].compaction is None
    history = turn(bot)[0].compaction.apply(HISTORY)
    assert turn(bot, history=[*history, *HISTORY[:2]])[0].compaction is None
    assert turn(bot, history=[*history, *HISTORY[:8]])[0].compaction


def test_on_compact_may_use_the_session(desk):
    bot = desk.bot(lock_timeout=0, summarize=Summarize(0, summarizer=lambda _: "memo", on_compact=lambda *_: mark()))

    def mark():
        bot.update("s", state={"topic": "compacted"})

    assert (turn(bot)[1], bot.state("s").topic) == ([APPLIED], "compacted")
