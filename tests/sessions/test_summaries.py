"""With a transcript, the memo is stored and applied."""

import pytest

from tests.sessions.desk import CLEAN, crash, crashes, outcome, said, texts
from tests.sessions.stores import every_kind, in_memory
from warlock_graph import Summarize, WarlockError


@pytest.fixture
def summarized():
    return []


@pytest.fixture
def summarizing(desk, summarized):
    def summarizer(messages):
        desk.enter("summary", None)
        summarized.append(texts(messages))
        return f"memo {len(summarized)}"

    return lambda **when: desk.chat(summarize=Summarize(keep=2, summarizer=summarizer, **when))


@every_kind
def test_each_message_is_summarized_once_and_none_is_erased(desk, summarizing, summarized):
    bot = summarizing(after_turns=2)
    results = [bot.execute(text, session_id="s") for text in "abcdef"]
    assert summarized == [["a", "re: a", "b", "re: b"], ["memo 1", "c", "re: c", "d", "re: d"]]
    assert texts(desk.seen("answer")[-1].history) == ["memo 2", "e", "re: e"]
    assert (len(said(bot)), len(bot.turns("s")), {each.compaction for each in results}) == (12, 6, {None})


@in_memory
def test_after_tokens_waits_for_that_many_new_ones(summarizing, summarized):
    bot, made = summarizing(after_tokens=150), []
    for text in ("hi", "hi", "long " * 100, "hi", "hi", "long " * 100):
        bot.execute(text, session_id="s")
        made.append(len(summarized))
    assert made == [0, 0, 1, 1, 1, 2]


@every_kind
def test_a_message_that_comes_during_a_summary_waits_for_it(desk, summarizing, summarized):
    bot, statuses = summarizing(after_turns=1), []
    desk.next_time("summary", lambda: statuses.append(bot.status("s")))
    for text in "ab":
        bot.execute(text, session_id="s")
    assert (statuses, bot.status("s")) == (["running"], "idle")


@every_kind
def test_a_crash_in_the_summarizer_costs_no_turn(desk, summarizing, summarized):
    bot = summarizing(after_turns=1)
    bot.execute("a", session_id="s")
    desk.next_time("summary", crash)
    crashes(bot.execute, "b", session_id="s", turn_id="b")
    assert bot.execute("b", session_id="s", turn_id="b").replayed
    assert (outcome(bot.execute("c", session_id="s")), summarized) == (CLEAN, [["a", "re: a", "b", "re: b"]])


@in_memory
def test_compact_summarizes_the_transcript_now(desk, summarizing):
    bot = summarizing(after_turns=99)
    assert (bot.compact(session_id="s"), bot.sessions()) == (None, [])
    bot.update("s", messages=list("abcde"))
    assert bot.compact(session_id="s").summary == "memo 1"
    bot.execute("f", session_id="s")
    assert texts(desk.seen("answer")[-1].history) == ["memo 1", "d", "e"]
    with pytest.raises(WarlockError, match="takes no `history`"):
        bot.compact(session_id="s", history=["mine"])
