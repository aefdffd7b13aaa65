"""Graphs, Runnables and other supervisors as intents."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.types import Command, interrupt
from pydantic import BaseModel
from typing_extensions import TypedDict

from tests.dropin.helpers import IMAGE, THREAD, costing, echo, one_node, only, picks, replying, saved, say, texts
from warlock_graph import END, Agent, ConfigError, Intent, Orchestrator, Router, Supervisor
from warlock_graph.testing import ScriptedModel, tool_call


class Refund(BaseModel):
    amount: float


class Diagnosis(BaseModel):
    cause: str


class Sum(TypedDict, total=False):
    numbers: list[int]
    total: int


@tool(response_format="content_and_artifact")
def look_up() -> tuple[str, dict]:
    """Find the order."""
    return "found", {"order": 7}


def structured(answers, schema, **options):
    return create_agent(ScriptedModel(answers), [look_up], response_format=ToolStrategy(schema), **options)


def test_a_create_agent_graph_gets_the_history_and_the_input_and_gives_its_last_text(run):
    model = ScriptedModel([tool_call("look_up"), "It shipped."])
    desk = replying(create_agent(model, [look_up], system_prompt="Be brief."))
    result = run(desk, "where is it", history=[("user", "hi"), ("ai", "hello")])
    assert texts(model.requests[0].messages) == ["Be brief.", "hi", "hello", "where is it"]
    assert (result.reply, result.usage.by_role["work"].calls) == ("It shipped.", 2)
    assert result.report.snapshots[0].results["work"].artifacts == {"order": 7}


def test_a_graph_that_says_nothing_does_not_answer_with_the_history(run):
    result = run(only(one_node(lambda state: {})), "a", history=[("ai", "an old answer")])
    assert (result.error, result.reply) == (None, None)


@pytest.mark.parametrize("host", ["supervisor", "orchestrator", "bare"])
def test_two_create_agent_intents_with_structured_output_fan_out(form, host):
    intents = {
        "billing": Intent(structured([tool_call("look_up"), {"amount": 9.5}], Refund), output=Refund, next=END),
        "tech": Intent(structured([tool_call("look_up"), {"cause": "cache"}], Diagnosis), output=Diagnosis),
    }
    options = {"name": "desk", "intents": intents, "route": lambda ctx: ["billing", "tech"]}
    if host == "bare":
        state = form(saved(Supervisor(**options))).invoke({"input": "a"}, THREAD)
    elif host == "supervisor":
        state = form(Supervisor(**options)).execute("a").data.model_dump()
    else:
        state = form(Orchestrator(**options)).execute("a", session_id="s").data.model_dump()
    assert state == {"amount": 9.5, "cause": "cache"}


def test_a_structured_response_with_no_declared_output_merges_nothing(run):
    result = run(only(structured([{"amount": 9.5}], Refund)), "a")
    assert (result.state.model_dump(), result.report.snapshots[0].results["work"].output) == ({}, {"amount": 9.5})


def test_a_messages_graph_with_a_pydantic_state_and_no_reducer_works(run):
    class Chat(BaseModel):
        messages: list = []

    graph = one_node(lambda state: {"messages": [*state.messages, {"role": "assistant", "content": "hi"}]}, Chat)
    assert run(replying(graph), "a").reply == "hi"


@pytest.mark.parametrize(
    "wrap",
    [
        lambda graph: graph.with_config(tags=["mine"]),
        lambda graph: graph.with_retry(),
        lambda graph: graph.with_fallbacks([graph]),
    ],
    ids=["with_config", "with_retry", "with_fallbacks"],
)
def test_a_wrapped_agent_graph_still_gets_messages(run, wrap):
    result = run(replying(wrap(create_agent(ScriptedModel(["hello"]), []))), "a")
    assert (result.error, result.reply) == (None, "hello")


def test_a_wrapped_agent_graph_is_retried_or_falls_back(form):
    def failing_once():
        return create_agent(ScriptedModel([ConnectionError("down"), "hello"]), [])

    assert form(replying(failing_once().with_retry(wait_exponential_jitter=False))).execute("a").reply == "hello"
    apology = RunnableLambda(lambda given: {"messages": [AIMessage("sorry")]})
    assert form(replying(failing_once().with_fallbacks([apology]))).execute("a").reply == "sorry"


def test_another_graph_gets_the_input_and_gives_its_result(run):
    adder = one_node(lambda state: {"total": sum(state["numbers"])}, Sum)
    assert run(only(adder, intent={"output": Sum}), {"numbers": [1, 2]}).state.total == 3
    shaped = only(adder, intent={"output": Sum, "input": lambda ctx: {"numbers": [len(ctx.input)]}})
    assert run(shaped, "four").state.total == 4


def test_a_runnable_gets_the_input_and_gives_its_result(run):
    model = ScriptedModel(lambda request: request.text.upper())
    assert run(replying(ChatPromptTemplate([("user", "say {word}")]) | model), {"word": "hi"}).reply == "SAY HI"
    assert (
        run(only(RunnableLambda(lambda text: {"amount": len(text)}), intent={"output": Refund}), "abc").state.amount
        == 3
    )


def test_a_functional_api_workflow_is_a_unit(run):
    @entrypoint()
    def shout(text):
        return text.upper()

    assert run(replying(shout), "hi").reply == "HI"


def test_an_async_only_runnable_runs_under_every_form(run):
    async def shout(text):
        return text.upper()

    result = run(replying(RunnableLambda(shout)), "hi")
    assert (result.error, result.reply) == (None, "HI")


def test_context_reaches_a_nested_graph_as_runtime_context(run):
    graph = one_node(lambda state, runtime: {"messages": [AIMessage(runtime.context["user"])]})
    assert run(replying(replying(graph)), "a", context={"user": "ada"}).reply == "ada"


def test_a_tool_that_hands_off_to_no_intent_is_not_taken_for_success(run):
    @tool
    def transfer() -> Command:
        """Hand over to another agent."""
        return Command(goto="elsewhere", graph=Command.PARENT)

    result = run(replying(create_agent(ScriptedModel([tool_call("transfer")]), [transfer])), "a")
    assert (result.error.code, "'elsewhere'" in str(result.error)) == ("SUPERVISOR_INVALID_ROUTE", True)


def test_a_nested_supervisor_gets_the_input_and_history_and_gives_its_data(run):
    def price(ctx) -> Refund:
        return Refund(amount=len(ctx.input) + len(ctx.history))

    result = run(only(only(price, output=Refund)), "abc", history=[("user", "x")])
    assert dict(result.state) == {"amount": 4}


def test_a_nested_supervisors_failure_fails_the_intent_and_keeps_its_cause(run):
    error = run(only(only(lambda ctx: 1 / 0, name="inner")), "a").error
    assert error.code == "SUPERVISOR_INTENT_FAILED"
    assert isinstance(error.__cause__.__cause__, ZeroDivisionError)


def test_an_image_reaches_the_agents_of_a_nested_supervisor(form):
    model = ScriptedModel(["a cat"])
    form(replying(replying(Agent(model))).compile()).invoke({"messages": [HumanMessage([IMAGE])]})
    assert model.requests[0].messages[-1].content == [IMAGE]


def spending(name, tokens):
    decision = costing("", tokens, tool_calls=[{"name": "route", "args": picks("work"), "id": "1"}])
    intents = {"work": Intent(Agent(ScriptedModel([costing("ok", tokens)])), description="Works.", next=END)}
    return Supervisor(name=name, intents=intents, router=Router(ScriptedModel([decision])))


@pytest.mark.parametrize("bare", [False, True], ids=["execute", "bare"])
def test_usage_from_nested_supervisors_adds_up(form, bare):
    intents = {
        "a": spending("a", 10),
        "b": Intent(only(spending("b", 100)), next=END),
        "c": spending("c", 1000).compile(),
    }
    desk = Supervisor(name="desk", intents=intents, route=lambda ctx: list(intents))
    if bare:
        usage = list(form(desk.compile()).stream({"input": "x"}, stream_mode="custom"))[-1].data["result"].usage
    else:
        usage = form(desk).execute("x").usage
    assert (usage.input_tokens, usage.output_tokens, usage.calls) == (2220, 6, 6)
    assert {role: each.input_tokens for role, each in usage.by_role.items()} == {"a": 20, "b": 200, "c": 2000}


def test_one_supervisor_can_be_two_parallel_intents_and_run_again(form):
    inner = only(echo)
    intents = {name: Intent(inner, input=lambda ctx, name=name: f"{name}{ctx.iteration}") for name in "ab"}
    desk = Orchestrator(name="desk", intents=intents, route=lambda ctx: ["a", "b"] if ctx.iteration < 2 else END)
    assert form(desk).execute("x", session_id="s").reply == "re: a1\n\nre: b1"


def test_an_interrupt_in_a_nested_supervisor_resumes_without_repeating_its_finished_intents(form):
    ran = []
    intents = {
        "first": Intent(lambda ctx: ran.append(1), next="ask"),
        "ask": Intent(lambda ctx: interrupt("?"), stream_to="reply", next=END),
    }
    desk = form(replying(Supervisor(name="inner", intents=intents, route=lambda ctx: "first"), Orchestrator))
    (question,) = desk.execute("a", session_id="s").interrupts
    assert question.intent == "work"
    assert (desk.resume("s", answers={question.id: "yes"}).reply, ran) == ("yes", [1])


def test_the_human_in_the_loop_middleware_pauses_a_turn(form):
    model = ScriptedModel([tool_call("look_up"), "done"])
    agent = create_agent(model, [look_up], middleware=[HumanInTheLoopMiddleware({"look_up": True})])
    desk = form(replying(agent, Orchestrator))
    (question,) = desk.execute("a", session_id="s").interrupts
    result = desk.resume("s", answers={question.id: {"decisions": [{"type": "approve"}]}})
    assert (result.reply, result.usage.calls) == ("done", 2)


def test_an_orchestrator_and_an_uncompiled_graph_are_refused_as_units():
    for unit in (only(echo, Orchestrator), only(echo).builder()):
        with pytest.raises(ConfigError, match="work"):
            only(unit)


def test_a_function_may_call_a_graph_that_has_no_checkpointer(form):
    adder = one_node(lambda state: {"total": sum(state["numbers"])}, Sum, checkpointer=False)
    desk = only(lambda ctx: adder.invoke({"numbers": [1, 2]}), Orchestrator, intent={"output": Sum})
    result = form(desk).execute("a", session_id="s")
    assert (result.error, result.state.total) == (None, 3)


def test_an_agents_tool_may_call_a_graph_that_has_no_checkpointer(form):
    @tool
    def ask_colleague() -> str:
        """Ask another agent."""
        return create_agent(ScriptedModel(["yes"]), [], checkpointer=False).invoke(say("?"))["messages"][-1].text

    model = ScriptedModel([tool_call("ask_colleague"), lambda request: request.messages[-1].text])
    result = form(replying(Agent(model, tools=[ask_colleague]), Orchestrator)).execute("a", session_id="s")
    assert (result.error, result.reply) == (None, "yes")


SAVERS = {"none": lambda: None, "false": lambda: False, "true": lambda: True, "own": InMemorySaver}


@pytest.mark.parametrize("saver", ["none", "true", "own"])
def test_a_graph_that_saves_its_steps_pauses_and_resumes_an_orchestrators_turn(form, saver):
    graph = one_node(lambda state: {"messages": [AIMessage(interrupt("?"))]}, checkpointer=SAVERS[saver]())
    desk = form(replying(graph, Orchestrator))
    for answer in ("yes", "no"):
        (question,) = desk.execute("a", session_id="s").interrupts
        assert desk.resume("s", answers={question.id: answer}).reply == answer


@pytest.mark.parametrize("saver", SAVERS)
class TestAGraphCompiledWithAnyCheckpointer:
    def test_answers_under_a_supervisor(self, run, saver):
        agent = create_agent(ScriptedModel(["hello"]), [], checkpointer=SAVERS[saver]())
        result = run(replying(agent), "a")
        assert (result.error, result.reply) == (None, "hello")

    def test_sees_each_message_of_an_orchestrators_history_once(self, form, saver):
        model = ScriptedModel(["one", "two"])
        desk = form(replying(create_agent(model, [], checkpointer=SAVERS[saver]()), Orchestrator))
        desk.execute("a", session_id="s").raise_for_error()
        assert desk.execute("b", session_id="s", history=[("user", "a"), ("ai", "one")]).reply == "two"
        assert texts(model.requests[1].messages) == ["a", "one", "b"]

    def test_keeps_nothing_from_a_turn_that_rolled_back(self, form, saver):
        model = ScriptedModel([ConnectionError("down"), "two"])
        desk = form(replying(create_agent(model, [], checkpointer=SAVERS[saver]()), Orchestrator))
        assert desk.execute("a", session_id="s").error.code == "SUPERVISOR_INTENT_FAILED"
        assert desk.execute("b", session_id="s").reply == "two"
        assert texts(model.requests[1].messages) == ["b"]

    def test_answers_each_turn_of_a_bare_thread(self, form, saver):
        agent = create_agent(ScriptedModel(["one", "two"]), [], checkpointer=SAVERS[saver]())
        graph = form(saved(replying(agent, Orchestrator)))
        graph.invoke(say("a"), THREAD)
        assert texts(graph.invoke(say("b"), THREAD)["messages"]) == ["a", "one", "b", "two"]
