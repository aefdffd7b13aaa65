import json
from decimal import Decimal

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.errors import GraphRecursionError
from langgraph.graph import StateGraph
from pydantic import BaseModel

from tests.dropin.helpers import IMAGE, THREAD, counter, echo, one_node, only, replying, saved, say, texts
from warlock_graph import END, Agent, ConfigError, Intent, MaxIterationsError, Router, Supervisor, WarlockError
from warlock_graph.testing import ScriptedModel


class Account(BaseModel):
    customer: str = "nobody"
    approved: bool = False
    reply: str | None = None


def account_desk(**options):
    def describe(ctx):
        return f"{ctx.state.customer} {ctx.state.approved}"

    return replying(describe, state_schema=Account, input_keys=["customer"], **options)


def recording():
    seen = []
    return seen, replying(lambda ctx: seen.append((ctx.input, texts(ctx.history))) or "ok")


def test_input_alone_gives_the_keys_that_intents_write_and_no_message(form):
    assert form(replying(echo).compile()).invoke({"input": "hi"}) == {"reply": "re: hi"}


@pytest.mark.parametrize("value", [{"order": [1, None]}, [1, 2], 0, "", False, "nul \x00 and \ud800"])
def test_any_json_like_input_reaches_the_intent(form, value):
    seen, desk = recording()
    form(saved(desk)).invoke({"input": value}, THREAD)
    assert seen == [(value, [])]


def test_the_last_human_message_is_the_input_and_those_before_it_the_history(form):
    seen, desk = recording()
    out = form(desk.compile()).invoke({"messages": [("user", "a"), ("ai", "b"), ("user", "c"), ("ai", "after")]})
    assert seen == [("c", ["a", "b"])]
    assert texts(out["messages"]) == ["a", "b", "c", "after", "ok"]
    assert type(out["messages"][-1]) is AIMessage


def test_input_wins_over_the_last_human_message(form):
    seen, desk = recording()
    out = form(desk.compile()).invoke({"input": "this", "messages": [("user", "a"), ("ai", "b"), ("user", "c")]})
    assert seen == [("this", ["a", "b"])]
    assert texts(out["messages"]) == ["a", "b", "c", "ok"]


@pytest.mark.parametrize(
    "messages",
    [
        "hello",
        ["hello"],
        HumanMessage("hello"),
        [("human", "hello")],
        [["user", "hello"]],
        [{"role": "user", "content": "hello"}],
        [{"type": "human", "content": "hello", "id": "m1"}],
        [{"role": "user", "content": [{"type": "text", "text": "hel"}, {"type": "text", "text": "lo"}]}],
        [HumanMessage(["hel", {"type": "text", "text": "lo"}, IMAGE])],
    ],
    ids=["text", "texts", "message", "pair", "JSON pair", "role dict", "type dict", "blocks", "blocks with an image"],
)
def test_messages_are_taken_as_apps_send_them(form, messages):
    out = form(saved(replying(echo))).invoke({"messages": messages}, THREAD)
    assert texts(out["messages"]) == ["hello", "re: hello"]


@pytest.mark.parametrize("words", [[{"type": "text", "text": "what is this"}], []], ids=["with text", "alone"])
def test_an_image_is_passed_on_to_agents_and_not_to_the_router(form, words):
    router, agent = ScriptedModel([{"reasoning": "", "next": ["look"]}]), ScriptedModel(["a cat"])
    desk = Supervisor(
        name="desk", intents={"look": Intent(Agent(agent), description="Looks.", next=END)}, router=Router(router)
    )
    out = form(saved(desk)).invoke({"messages": [HumanMessage([*words, IMAGE])]}, THREAD)
    assert agent.requests[0].messages[-1].content == [*words, IMAGE]
    assert "base64" not in repr(router.requests[0].messages)
    assert out["messages"][-1].text == "a cat"


def test_a_thread_that_another_graph_wrote_is_history(form):
    calls = [{"name": "look", "args": {}, "id": "answered"}, {"name": "look", "args": {}, "id": "dangling"}]
    written = [AIMessage("", tool_calls=calls), ToolMessage("found", tool_call_id="answered"), AIMessage("done")]
    model = ScriptedModel(["welcome back"])
    graph = saved(replying(Agent(model)))
    other = one_node(lambda state: {"messages": written}, checkpointer=graph.checkpointer)
    other.invoke({"messages": [SystemMessage("Be kind."), HumanMessage("first")]}, THREAD)

    out = form(graph).invoke(say("second"), THREAD)

    assert texts(out["messages"]) == ["Be kind.", "first", "", "found", "done", "second", "welcome back"]
    sent = model.requests[0].messages
    assert texts(sent) == ["Be kind.", "first", "", "found", "done", "second"]
    assert [call["id"] for call in sent[2].tool_calls] == ["answered"]


@pytest.mark.parametrize("given", [{}, {"messages": []}, {"messages": [("ai", "hello")]}, {"input": None}], ids=repr)
def test_nothing_to_answer_is_invalid_input(form, given):
    with pytest.raises(WarlockError) as caught:
        form(replying(echo).compile()).invoke(given)
    assert caught.value.code == "INVALID_INPUT"


def test_a_caller_can_set_the_input_keys_and_no_others(form):
    given = {"input": "hi", "customer": "ada", "approved": True, "reply": "forged", "_warlock_input_customer": "eve"}
    assert form(account_desk().compile()).invoke(given) == {"reply": "ada False"}


@pytest.mark.parametrize(
    "given", [{"input": "hi", "customer": ["ada"]}, {"input": "x" * 1_100_000}], ids=["type", "size"]
)
def test_bad_input_is_invalid_and_the_thread_stays_usable(form, given):
    graph = form(saved(account_desk()))
    with pytest.raises(WarlockError) as caught:
        graph.invoke(given, THREAD)
    assert caught.value.code == "INVALID_INPUT"
    assert graph.invoke(say("hi"), THREAD)["reply"] == "nobody False"


def test_the_schemas_show_only_public_keys():
    graph = account_desk().compile(report_key="report")
    assert set(graph.get_input_jsonschema()["properties"]) == {"input", "messages", "customer"}
    assert not graph.get_input_jsonschema().get("required")
    assert set(graph.get_output_jsonschema()["properties"]) == {"reply", "messages", "report"}


def test_the_output_has_the_keys_of_output_with_their_types_and_defaults(form):
    class Priced(BaseModel):
        total: Decimal
        cost: Decimal

    class Public(BaseModel):
        total: Decimal
        currency: str = "EUR"

    desk = only(lambda ctx: {"total": "9.50", "cost": "1"}, intent={"output": Priced}, output=Public)
    assert form(saved(desk)).invoke({"input": "x"}, THREAD) == {"total": Decimal("9.50"), "currency": "EUR"}


def test_without_a_reply_no_message_is_added(form):
    assert texts(form(only(lambda ctx: None).compile()).invoke(say("hi"))["messages"]) == ["hi"]


def test_unmerged_text_is_the_reply(form):
    assert texts(form(only(echo).compile()).invoke(say("hi"))["messages"]) == ["hi", "re: hi"]


def test_the_report_is_json_under_report_key(form):
    out = form(replying(echo).compile(report_key="report")).invoke({"input": "hi"})
    report = json.loads(json.dumps(out["report"]))
    assert (report["status"], report["path"], report["terminated_by"]) == ("completed", [["work"]], "next")


@pytest.mark.parametrize("key", ["reply", "messages", "input", "_warlock_run", ""])
def test_a_report_key_that_is_taken_is_refused(key):
    with pytest.raises(ConfigError, match="report_key"):
        replying(echo).compile(report_key=key)


@pytest.mark.parametrize("mode", ["values", "updates"])
def test_bookkeeping_is_in_no_stream_and_no_state(form, mode):
    graph = form(saved(counter()))
    parts = list(graph.stream(say("hi"), THREAD, stream_mode=mode))
    assert "hi #1" in repr(parts)
    assert "_warlock" not in repr([parts, graph.get_state(THREAD).values])


def test_the_builder_is_an_uncompiled_graph_that_runs_the_same(form):
    builder = replying(echo).builder()
    assert isinstance(builder, StateGraph)
    assert form(builder.compile()).invoke({"input": "hi"}) == {"reply": "re: hi"}


def test_compile_has_no_checkpointer_unless_given_one_and_passes_its_arguments_on():
    assert counter().compile().checkpointer is None
    assert (counter().compile().name, counter().compile(name="other").name) == ("desk", "other")


def test_a_failure_raises_its_warlock_error_with_the_cause(form):
    with pytest.raises(WarlockError) as caught:
        form(only(lambda ctx: 1 / 0).compile()).invoke({"input": "hi"})
    assert caught.value.code == "SUPERVISOR_INTENT_FAILED"
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_max_iterations_and_the_callers_recursion_limit_both_apply(form):
    graph = form(Supervisor(name="loop", intents={"work": echo}, route=lambda ctx: "work").compile())
    with pytest.raises(MaxIterationsError):
        graph.invoke({"input": "hi"})
    with pytest.raises(GraphRecursionError):
        graph.invoke({"input": "hi"}, {"recursion_limit": 5})


def test_a_batch_keeps_its_runs_apart(form):
    outputs = form(replying(echo).compile()).batch([{"input": str(n)} for n in range(6)])
    assert outputs == [{"reply": f"re: {n}"} for n in range(6)]
