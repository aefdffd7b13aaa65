"""Over generated histories, no compaction parts a tool call from its results or loses a kept message."""

from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from tests.sessions.desk import in_order
from warlock_graph import Orchestrator, Summarize


@st.composite
def histories(draw):
    """Each message has its own text. Results come in any order, and some providers use call ids again."""
    messages = [SystemMessage("memo")] if draw(st.booleans()) else []
    reuses_ids = draw(st.booleans())
    for step, calls in enumerate(draw(st.lists(st.integers(-1, 4), max_size=12))):
        ids = [f"call{'' if reuses_ids else step}-{number}" for number in range(calls)]
        tool_calls = [{"name": "lookup", "args": {}, "id": each} for each in ids]
        messages.append(HumanMessage(f"{step}") if calls < 0 else AIMessage(f"{step}", tool_calls=tool_calls))
        messages += [ToolMessage(f"{step} {each}", tool_call_id=each) for each in draw(st.permutations(ids))]
    return messages


def assert_whole(messages):
    """As providers demand: a call's results follow it directly, all of them and no others."""
    waiting = set()
    for message in messages:
        if isinstance(message, ToolMessage):
            assert message.tool_call_id in waiting
            waiting.remove(message.tool_call_id)
        else:
            assert not waiting
            waiting = {each["id"] for each in getattr(message, "tool_calls", [])}
    assert not waiting


def compaction_of(history, keep):
    summarize = Summarize(0, keep=keep, summarizer=lambda messages: "|".join(each.text for each in messages))
    bot = Orchestrator(name="bot", intents={"idle": lambda ctx: None}, route=in_order("idle"), summarize=summarize)
    return bot.compact(session_id="s", history=history)


def exchange_start(history, count):
    """Where the last `count` messages start, moved back to the call if that is at a result."""
    start = max(len(history) - count, 0)
    while start < len(history) and isinstance(history[start], ToolMessage):
        start -= 1
    return start


@given(histories(), st.integers(0, 12))
def test_a_compaction_summarizes_or_keeps_each_message_and_leaves_whole_exchanges(history, keep):
    compaction, start = compaction_of(history, keep), exchange_start(history, keep)
    assert (compaction is None) == (start < 2)
    if compaction is not None:
        memo, *kept = compaction.apply(history)
        assert_whole(kept)
        assert kept == history[start:]
        assert memo == SystemMessage("|".join(each.text for each in history[:start]))


@given(histories(), st.integers(0, 3), st.data())
def test_results_that_arrive_after_a_compaction_still_find_their_call(history, keep, data):
    so_far = history[: data.draw(st.integers(0, len(history)))]
    compaction = compaction_of(so_far, keep)
    assert_whole(compaction.apply(history) if compaction else history)
