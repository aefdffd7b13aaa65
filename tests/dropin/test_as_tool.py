import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt
from pydantic import BaseModel

from tests.dropin.helpers import THREAD, counter, echo, only, replying, say
from warlock_graph import ConfigError, Orchestrator, Supervisor, WarlockError
from warlock_graph.testing import ScriptedModel, tool_call


def customer_of(config):
    return config["configurable"]["customer"]


def tool_answers(state):
    return [each.text for each in state["messages"] if each.type == "tool"]


@pytest.mark.parametrize("kind", [Supervisor, Orchestrator])
def test_the_tool_has_one_argument_and_answers_with_the_reply(form, kind):
    tool = replying(echo, kind, name="help desk", goal="Answers customers.").as_tool()
    assert (tool.name, tool.description, list(tool.args)) == ("help_desk", "Answers customers.", ["message"])
    assert form(tool).invoke({"message": "hi"}) == "re: hi"


def test_the_name_and_description_can_be_given():
    tool = replying(echo).as_tool(name="ask", description="Asks.")
    assert (tool.name, tool.description) == ("ask", "Asks.")


def test_without_a_reply_the_tool_answers_with_the_output_and_no_other_state(form):
    class Priced(BaseModel):
        total: int
        cost: int

    class Public(BaseModel):
        total: int

    tool = only(lambda ctx: {"total": 9, "cost": 1}, intent={"output": Priced}, output=Public).as_tool()
    assert form(tool).invoke({"message": "hi"}) == '{"total": 9}'


def test_without_a_session_each_call_starts_fresh_and_leaves_nothing(form):
    desk = counter()
    assert [form(desk.as_tool()).invoke({"message": "a"}) for _ in range(2)] == ["a #1", "a #1"]
    assert desk.sessions() == []


@pytest.mark.parametrize("together", [False, True], ids=["one after the other", "in parallel"])
def test_two_calls_in_one_outer_run_both_take_effect_in_the_right_session(form, together):
    calls = [tool_call("desk", message="a"), tool_call("desk", message="a")]
    if together:
        calls = [AIMessage("", tool_calls=[each.tool_calls[0] for each in calls])]
    desk = counter()
    outer = create_agent(
        ScriptedModel([*calls, "done"]), [desk.as_tool(session=customer_of)], checkpointer=InMemorySaver()
    )
    config = {"configurable": {"thread_id": "outer", "customer": "ada"}, "metadata": {"run_id": "the same for both"}}
    assert sorted(tool_answers(form(outer).invoke(say("go"), config))) == ["a #1", "a #2"]
    assert (desk.sessions(), desk.state("ada").count) == (["ada"], 2)


def test_a_model_cannot_choose_the_session(form):
    desk = counter()
    model = ScriptedModel([tool_call("desk", message="a", session="eve", session_id="eve", config={"x": 1}), "done"])
    form(create_agent(model, [desk.as_tool(session="ada")])).invoke(say("go"))
    assert desk.sessions() == ["ada"]
    assert list(model.requests[0].tools[0]["parameters"]["properties"]) == ["message"]


def test_the_outer_thread_id_can_name_the_session(form):
    desk = counter()
    tool = desk.as_tool(session=lambda config: config["configurable"]["thread_id"])
    form(create_agent(ScriptedModel([tool_call("desk", message="a"), "done"]), [tool])).invoke(say("go"), THREAD)
    assert desk.sessions() == ["one"]


def test_a_session_function_that_gives_no_id_runs_nothing(form):
    desk = counter()
    with pytest.raises(WarlockError) as caught:
        form(desk.as_tool(session=lambda config: None)).invoke({"message": "a"})
    assert (caught.value.code, desk.sessions()) == ("INVALID_INPUT", [])


def test_an_unusable_session_is_refused_at_once():
    with pytest.raises(ConfigError, match="session"):
        counter().as_tool(session=7)


def test_the_outer_context_reaches_the_intents(form):
    tool = replying(lambda ctx: ctx.context["user"]).as_tool()
    outer = create_agent(ScriptedModel([tool_call("desk", message="a"), "done"]), [tool])
    assert tool_answers(form(outer).invoke(say("go"), context={"user": "ada"})) == ["ada"]


@pytest.mark.parametrize("kind", [Supervisor, Orchestrator])
def test_a_failed_run_raises(form, kind):
    with pytest.raises(WarlockError, match="boom"):
        form(counter(kind).as_tool()).invoke({"message": "boom"})


def test_a_paused_session_says_what_it_waits_for_and_can_be_resumed(form):
    desk = replying(lambda ctx: interrupt("pay 500?"), Orchestrator)
    assert "pay 500?" in form(desk.as_tool(session="ada")).invoke({"message": "a"})
    (question,) = desk.resume("ada").interrupts
    assert desk.resume("ada", answers={question.id: "paid"}).reply == "paid"


def test_a_throwaway_session_cannot_pause(form):
    desk = replying(lambda ctx: interrupt("?"), Orchestrator)
    with pytest.raises(WarlockError, match="session="):
        form(desk.as_tool()).invoke({"message": "a"})
    assert desk.sessions() == []
