"""A model that did not answer is not a success. These go through OpenAI's real client."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware, SummarizationMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from pydantic import BaseModel

from tests.agents.helpers import call, calls, desk, look_up
from tests.core.helpers import Recorder, failure, ok
from tests.support.openai_server import Answer, OpenAIServer, call_tool, refusal
from warlock_graph import Agent
from warlock_graph.testing import ScriptedModel

MALFORMED = Answer(tool_calls=(("look_up", '{"order": tea}'),), finish_reason="tool_calls")


@pytest.fixture
def server():
    with OpenAIServer() as running:
        yield running
    assert running.problems == []


@pytest.mark.parametrize("last", ["", "It has shi"])
def test_an_answer_that_was_cut_off_after_a_tool_call_fails(run, build, server, last):
    server.script([call_tool("look_up"), Answer(last, finish_reason="length")])
    assert "cut off" in str(run(desk(build(server.model(), [look_up])), "hi").error)


def test_a_tool_does_not_run_on_half_of_its_arguments(run, server):
    paid = []

    @tool
    def pay(amount: int) -> None:
        """Pay."""
        paid.append(amount)

    server.script([Answer(tool_calls=(("pay", '{"amount": 4'),), finish_reason="length")])
    assert "cut off" in str(run(desk(Agent(server.model(), tools=[pay])), "hi").error)
    assert paid == []


def test_a_malformed_tool_call_is_asked_for_again(run, server):
    server.script([MALFORMED, call_tool("look_up", order=7), "It has shipped."])
    result = ok(run(desk(Agent(server.model(), tools=[look_up])), "hi"))
    assert result.reply == "It has shipped."
    assert "Order 7" in server.requests[-1].text


def test_malformed_tool_calls_are_asked_for_again_only_twice(server):
    server.script(lambda request: MALFORMED)
    result = desk(Agent(server.model(), tools=[look_up])).execute("hi")
    assert ("malformed" in str(result.error), len(server.requests)) == (True, 3)
    assert 'look_up({"order": tea})' in server.requests[1].text


def test_a_graph_that_ends_on_a_malformed_tool_call_fails(server):
    server.script([MALFORMED])
    assert "not valid JSON" in str(desk(create_agent(server.model(), [look_up])).execute("hi").error)


def test_a_refusal_in_a_tool_loop_is_the_reply_streamed_or_not(run, server):
    server.script(lambda request: refusal("I cannot."))
    events = Recorder()
    assert ok(run(desk(Agent(server.model(), tools=[look_up])), "hi", on=events.on)).reply == "I cannot."
    assert events.deltas == ["I cannot."]
    assert ok(desk(create_agent(server.model(), [look_up])).execute("hi")).reply == "I cannot."


def test_a_graphs_streamed_refusal_whose_words_the_client_dropped_fails(server):
    server.script([refusal()])
    assert "refusal" in str(desk(create_agent(server.model(), [look_up])).execute("hi", on=Recorder().on).error)


def test_an_empty_answer_under_an_output_fails():
    class Fare(BaseModel):
        amount: float | None = None

    agent = Agent(ScriptedModel([""]), tools=[look_up], output=Fare)
    result = desk(agent, intent={"stream_to": None}, state_schema=None).execute("hi")
    assert "empty" in failure(result, "SCHEMA_VALIDATION_FAILED")


def streamed(unit, **options):
    events = Recorder()
    return ok(desk(unit).execute("hi", on=events.on, **options)).reply, "".join(events.deltas)


def test_reasoning_is_neither_streamed_nor_the_answer(build):
    script = [calls(call("look_up"), text="<think>I should look.</think>"), "<think>It shipped.</think> Shipped."]
    assert streamed(build(ScriptedModel(script), [look_up])) == ("Shipped.", "Shipped.")
    assert streamed(Agent(ScriptedModel(script[1:]))) == ("Shipped.", "Shipped.")


def test_a_model_that_said_it_all_beside_its_tool_call_has_answered(build):
    model = ScriptedModel([calls(call("look_up"), text="It is on its way."), AIMessage("")])
    assert streamed(build(model, [look_up])) == ("It is on its way.", "It is on its way.")


def test_a_direct_result_is_streamed_after_the_words_before_it(build):
    direct = look_up.model_copy(update={"return_direct": True})
    model = ScriptedModel([calls(call("look_up"), text="Looking.")])
    assert streamed(build(model, [direct])) == ("Order 1 has shipped.", "Looking.\n\nOrder 1 has shipped.")


def test_what_middleware_writes_or_redacts_is_not_streamed(build):
    model = ScriptedModel(["A summary.", "Ask bob@example.com"])
    summary = SummarizationMiddleware(model, trigger=("messages", 3), keep=("messages", 1))
    unit = build(model, [], middleware=[summary, PIIMiddleware("email", apply_to_output=True)])
    assert streamed(unit, history=[("user", "a"), ("ai", "b")]) == ("Ask [REDACTED_EMAIL]",) * 2
