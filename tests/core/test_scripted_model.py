"""The chat model that users' own tests are given."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage

from tests.core.helpers import Refund, failure, single
from warlock_graph import Agent
from warlock_graph.testing import ScriptedModel, UnexpectedRequest, tool_call


def double(number: int) -> int:
    """Twice the number."""
    return 2 * number


def test_it_answers_in_order_and_records_what_it_was_asked(form):
    model = ScriptedModel(["text", AIMessage("message"), {"a": 1}, lambda request: request.text.upper()])
    assert [form(model).invoke(text).text for text in "wxyz"] == ["text", "message", '{"a": 1}', "Z"]
    assert [(each.text, each.tools, each.schema) for each in model.requests] == [(text, [], None) for text in "wxyz"]
    model.assert_finished()


def test_a_function_answers_any_number_of_calls():
    model = ScriptedModel(lambda request: request.text[::-1])
    assert [each.text for each in model.batch(["ab", "cd", "ef"])] == ["ba", "dc", "fe"]


def test_an_exception_in_the_script_is_raised(form):
    with pytest.raises(ConnectionError, match="down"):
        form(ScriptedModel([ConnectionError("down")])).invoke("x")


def test_it_fails_on_an_unexpected_call(form):
    with pytest.raises(UnexpectedRequest, match="Call 1"):
        form(ScriptedModel()).invoke("x")


def test_assert_finished_reports_leftovers_and_a_call_too_many_that_a_run_caught(run):
    with pytest.raises(AssertionError, match=r"1 answer.*0 call"):
        ScriptedModel(["unused"]).assert_finished()
    model = ScriptedModel()
    assert "not expected" in failure(run(single(Agent(model)), "hi"), "SUPERVISOR_INTENT_FAILED")
    with pytest.raises(AssertionError, match=r"0 answer.*1 call"):
        model.assert_finished()


def test_a_script_must_be_a_list_of_usable_answers():
    with pytest.raises(TypeError, match="list"):
        ScriptedModel("hello")
    with pytest.raises(TypeError, match="not int"):
        ScriptedModel([7]).invoke("x")


@pytest.mark.parametrize("answer", [{"amount": 2}, Refund(amount=2)])
@pytest.mark.parametrize("options", [{}, {"method": "json_schema"}, {"method": "function_calling", "strict": True}])
def test_it_gives_structured_output(form, answer, options):
    model = ScriptedModel([answer])
    assert form(model.with_structured_output(Refund, **options)).invoke("x") == Refund(amount=2)
    assert model.requests[0].schema["required"] == ["amount"]


def test_it_drives_langchains_own_agent(form):
    model = ScriptedModel([tool_call("double", number=4), lambda request: {"amount": request.messages[-1].text}])
    final = form(create_agent(model, [double], response_format=Refund)).invoke({"messages": ["x"]})
    assert final["structured_response"] == Refund(amount=8)
    assert model.requests[0].tools[0]["name"] == "double"


def test_its_chunks_add_up_to_its_answer_with_tool_calls_and_usage(form):
    answer = AIMessage(" one  two\n", tool_calls=tool_call("double", number=1).tool_calls)
    first, *rest = form(ScriptedModel([answer])).stream("x")
    whole = sum(rest, first)
    assert (first.text, whole.text, whole.tool_calls) == (" one", answer.text, answer.tool_calls)
    assert whole.usage_metadata == ScriptedModel([answer]).invoke("x").usage_metadata


def test_usage_is_estimated_unless_the_answer_has_its_own():
    own = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}
    model = ScriptedModel(["a", "a", AIMessage("a", usage_metadata=own)])
    short, long, given = (model.invoke(text).usage_metadata for text in ("x", "x " * 100, "x"))
    assert 0 < short["input_tokens"] < long["input_tokens"]
    assert given == own


def test_each_answer_is_given_once_across_threads():
    answers = [str(number) for number in range(40)]
    model = ScriptedModel(answers)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(each.text for each in pool.map(model.invoke, answers)) == sorted(answers)
