"""How much of the history each model sees."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from tests.core.helpers import described, desk, failure, go, ok, pick, single
from warlock_graph import Agent, Classifier, HistoryWindow, Router, Supervisor, Verdict
from warlock_graph.testing import ScriptedModel

LONG = [("user", f"<{number}>") for number in range(20)]
EXCHANGE = [
    HumanMessage("question"),
    AIMessage("calling", tool_calls=[{"name": "find", "args": {}, "id": name} for name in ("one", "two")]),
    ToolMessage("first", tool_call_id="one"),
    ToolMessage("second", tool_call_id="two"),
    AIMessage("answer"),
]


def shown(request):
    return [number for number in range(20) if f"<{number}>" in request.text]


def window_of(run, window, history):
    model = ScriptedModel(["ok"])
    ok(run(single(Agent(model), history_window=HistoryWindow(agents=window)), "hi", history=history))
    return [message.text for message in model.requests[0].messages[:-1] if message.text != "(no text)"]


def test_history_may_be_messages_dicts_or_pairs_and_callbacks_get_all_of_it(run):
    history = [HumanMessage("a"), {"role": "assistant", "content": "b"}, ("user", "c"), ["assistant", "d"]]
    work = lambda ctx: " ".join(f"{each.type}:{each.text}" for each in ctx.history)  # noqa: E731
    supervisor = single(work, history_window=HistoryWindow(router=1, agents=1))
    assert ok(run(supervisor, "hi", history=history)).reply == "human:a ai:b human:c ai:d"


@pytest.mark.parametrize(
    ("window", "deciders", "agents"),
    [
        (None, range(15, 20), range(5, 20)),
        (HistoryWindow(router=0, agents=30), [], range(20)),
        (HistoryWindow(router=lambda messages: messages[:2], agents=1), [0, 1], [19]),
    ],
)
def test_routers_and_classifiers_share_one_window_and_agents_have_another(run, window, deciders, agents):
    model = ScriptedModel([pick("a", 0.0), go("a"), "ok"])
    surfaces = {"classifier": Classifier(model, min_confidence=0.5), "router": Router(model)}
    supervisor = desk(
        intents=described(a=Agent(model)), **surfaces, evaluate=lambda ctx: Verdict(True), history_window=window
    )
    ok(run(supervisor, "hi", history=LONG))
    assert [shown(request) for request in model.requests] == [list(deciders), list(deciders), list(agents)]


@pytest.mark.parametrize(
    ("window", "rest"), [(0, []), (1, ["b"]), (9, ["a", "b"]), (lambda each: each[-1:], ["b"]), (list, ["a", "b"])]
)
def test_a_window_keeps_a_leading_system_memo_once(run, window, rest):
    assert window_of(run, window, [("system", "memo"), ("user", "a"), ("ai", "b")]) == ["memo", *rest]


@pytest.mark.parametrize("window", [2, 3, 4, lambda each: each[-2:], lambda each: [each[1], each[4]]])
def test_a_window_never_separates_a_tool_call_from_its_results(run, window):
    assert window_of(run, window, EXCHANGE) == ["calling", "first", "second", "answer"]


def test_a_window_may_leave_a_whole_exchange_out(run):
    assert window_of(run, 1, EXCHANGE) == ["answer"]


def test_a_window_function_that_edits_its_list_harms_no_later_reader(run):
    history = list(EXCHANGE)
    assert window_of(run, lambda messages: [messages.pop()], history) == ["answer"]
    assert history == EXCHANGE


def test_a_window_function_must_give_messages(run):
    supervisor = single(Agent(ScriptedModel()), history_window=HistoryWindow(agents=len))
    assert "window" in failure(run(supervisor, "hi", history=LONG), "SUPERVISOR_FAILED")


def test_a_full_window_starts_at_a_users_message_and_a_greeting_gets_a_stand_in(run):
    model = ScriptedModel(["ok", "ok"])
    supervisor = single(Agent(model), history_window=HistoryWindow(agents=3))
    ok(run(supervisor, "hi", history=[("user", "a"), ("ai", "b"), ("user", "c"), ("ai", "d")]))
    ok(run(supervisor, "hi", history=[("ai", "Welcome"), ("user", "c")]))
    full, greeted = ([each.text for each in request.messages] for request in model.requests)
    assert (full, greeted) == (["c", "d", "hi"], ["(no text)", "Welcome", "c", "hi"])


def test_thousands_of_overlapping_exchanges_are_kept_whole():
    history = [HumanMessage("question"), AIMessage("", tool_calls=[{"name": "find", "args": {}, "id": "0"}])]
    for number in range(1, 2000):
        history += [AIMessage("", tool_calls=[{"name": "find", "args": {}, "id": f"{number}"}])]
        history += [ToolMessage(f"{number - 1}", tool_call_id=f"{number - 1}")]
    assert window_of(Supervisor.execute, 1, history)[1::2] == [f"{number}" for number in range(1999)]


def test_sending_a_history_leaves_the_callers_messages_as_they_were(run):
    history = [HumanMessage(["a", " "], name="Ada L"), *EXCHANGE[1:], *EXCHANGE[1:]]
    before = [message.model_copy(deep=True) for message in history]
    window_of(run, 20, history)
    assert history == before
