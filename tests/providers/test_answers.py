"""A model that did not answer is not a success, in any provider's words, streamed or not."""

import json

import pytest
from langchain.agents import create_agent
from langgraph.types import RetryPolicy

from tests.core.helpers import Refund, desk, failure, go, ok, pick, single
from tests.providers.gemini_server import PROMPT_BLOCKED
from tests.providers.helpers import lookup, only, reply_of, sent
from tests.support.model_server import COMPLETION_TOKENS, PROMPT_TOKENS, Answer, call_tool
from warlock_graph import Agent, Classifier, Intent, Orchestrator, Router, Verdict

INVALID = "SCHEMA_VALIDATION_FAILED"
ONCE = {"evaluate": lambda ctx: Verdict(True)}
UNITS = {
    "agent": Agent,
    "agent with tools": lambda model: Agent(model, tools=[lookup]),
    "create_agent": lambda model: create_agent(model, [lookup]),
}
UNFINISHED = {
    "no text": (Answer("", finish_reason="length"), "cut off"),
    "only reasoning": (Answer(reasoning="Let me see", finish_reason="length"), "cut off"),
    "half a text": (Answer("Your refund is", finish_reason="length"), "cut off"),
    "filtered": (Answer("", finish_reason="content_filter"), "filter|refusal"),
}

either_way = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
any_unit = pytest.mark.parametrize("unit", UNITS.values(), ids=UNITS)


def execute(supervisor, *args, **options):
    return supervisor.execute(*args, **options)


@either_way
def test_a_finished_answer_is_the_reply_without_its_reasoning(run, server, streamed):
    server.script([Answer("It is paid.", reasoning="They ask about money.")])
    result, deltas = reply_of(run, Agent(server.client), streamed)
    assert (ok(result).reply, deltas) == ("It is paid.", "It is paid." * streamed)
    assert (server.requests[0].streamed, result.usage.total_tokens) == (streamed, PROMPT_TOKENS + COMPLETION_TOKENS)


@either_way
@any_unit
@pytest.mark.parametrize("case", UNFINISHED)
def test_an_unfinished_answer_is_a_failure_that_names_the_cause(server, case, unit, streamed):
    answer, causes = UNFINISHED[case]
    server.script([answer])
    message = failure(reply_of(execute, unit(server.client), streamed)[0], INVALID)
    assert any(cause in message for cause in causes.split("|"))


@either_way
@pytest.mark.parametrize(
    ("server", "reason", "cause"),
    [
        ("anthropic", "model_context_window_exceeded", "cut off"),
        ("anthropic", "pause_turn", "paused"),
        ("bedrock", "model_context_window_exceeded", "cut off"),
        ("bedrock", "guardrail_intervened", "filter"),
        ("bedrock", "malformed_tool_use", "malformed"),
        ("gemini", "RECITATION", "filter"),
        ("gemini", "IMAGE_SAFETY", "filter"),
        ("gemini", "MALFORMED_FUNCTION_CALL", "malformed"),
        ("gemini", "OTHER", "OTHER"),
        ("gemini", PROMPT_BLOCKED, "filter"),
    ],
    indirect=["server"],
)
def test_so_is_one_that_ends_for_a_reason_of_the_providers_own(server, reason, cause, streamed):
    server.script([Answer(finish_reason=reason)])
    assert cause in failure(reply_of(execute, Agent(server.client), streamed)[0], INVALID)


@only("bedrock")
def test_what_a_bedrock_guardrail_was_set_up_to_say_is_the_reply(server):
    server.script([Answer("Ask me about flights.", finish_reason="guardrail_intervened")])
    assert ok(reply_of(execute, Agent(server.client))[0]).reply == "Ask me about flights."


def test_a_model_may_choose_to_say_nothing(server):
    server.script([""])
    assert not ok(reply_of(execute, Agent(server.client))[0]).reply


def test_a_default_retry_policy_asks_again_after_a_cut_off(run, server):
    server.script([Answer("", finish_reason="length"), "Paid."])
    result, _ = reply_of(run, Agent(server.client), retry=RetryPolicy(initial_interval=0, jitter=False))
    assert (ok(result).reply, result.usage.calls) == ("Paid.", 2)


@only("openai")
def test_a_cut_off_turn_is_not_replayed(server):
    server.script([Answer("", finish_reason="length"), "Paid."])
    bot = Orchestrator(name="bot", intents={"a": Agent(server.client)}, route=lambda ctx: "a", **ONCE)
    first, again = (bot.execute("hi", session_id="s", turn_id="one") for _ in range(2))
    assert (first.error.code, again.reply) == (INVALID, "Paid.")


@pytest.mark.parametrize("tools", [[], [lookup]], ids=["no tools", "tools"])
@pytest.mark.parametrize("as_call", [False, True], ids=["as text", "as a call"])
def test_half_of_a_structured_answer_is_never_stored(run, server, as_call, tools):
    half = '{"amount": 4'
    form = {"tool_calls": (("Refund", half),)} if as_call else {"content": half}
    server.script([Answer(**form, finish_reason="length")])
    result = run(single(Agent(server.client, output=Refund, tools=tools)), "hi")
    assert "cut off" in failure(result, INVALID)
    assert result.state.amount is None


@either_way
def test_half_of_a_tool_call_is_never_run(server, streamed):
    ordered = []

    def order(item: str) -> None:
        """Order an item."""
        ordered.append(item)

    server.script([Answer(tool_calls=(("order", '{"item": "tea'),), finish_reason="length")])
    assert "cut off" in failure(reply_of(execute, Agent(server.client, tools=[order]), streamed)[0], INVALID)
    assert ordered == []


@pytest.mark.parametrize("case", UNFINISHED)
def test_a_router_is_asked_again_after_an_unfinished_answer(server, case):
    server.script([UNFINISHED[case][0], go("tech")])
    assert ok(desk(router=Router(server.client), **ONCE).execute("hi")).report.path == [["tech"]]
    assert any(cause in sent(server.requests[1]) for cause in UNFINISHED[case][1].split("|"))


@only("openai")
@either_way
@pytest.mark.parametrize("tools", [[], [lookup]], ids=["no tools", "tools"])
def test_a_refusal_is_the_reply_whether_or_not_it_is_streamed(run, server, tools, streamed):
    server.script(lambda request: Answer(refusal="I cannot."))
    result, deltas = reply_of(run, Agent(server.client, tools=tools), streamed)
    assert (ok(result).reply, deltas, result.usage.calls) == ("I cannot.", "I cannot." * streamed, 1 + streamed)


@only("openai")
def test_a_streamed_refusal_in_a_graph_of_the_users_is_a_failure(server):
    server.script([Answer(refusal="I cannot.")])
    assert "refusal" in failure(reply_of(execute, create_agent(server.client), streamed=True)[0], INVALID)


@only("openai")
@either_way
def test_a_model_is_told_of_a_malformed_tool_call_and_tries_again(run, server, streamed):
    malformed = Answer(tool_calls=(("lookup", '{"item": tea}'),), finish_reason="tool_calls")
    server.script([malformed, call_tool("lookup", item="tea"), lambda request: request.messages[-1]["content"]])
    assert ok(reply_of(run, Agent(server.client, tools=[lookup]), streamed)[0]).reply == "There is tea."


@only("openai")
@pytest.mark.parametrize("unit", ["agent with tools", "create_agent"])
def test_a_model_that_never_mends_its_tool_call_fails(server, unit):
    server.script(lambda request: Answer(tool_calls=(("lookup", '{"item": tea}'),), finish_reason="tool_calls"))
    assert "tool call" in failure(reply_of(execute, UNITS[unit](server.client))[0], INVALID)
    assert len(server.requests) <= 5


@only("openai")
def test_reasoning_whose_tag_the_chat_template_opened_is_no_part_of_an_answer(run, server):
    server.script([f"It is about money.</think>{json.dumps(pick('a'))}", "They paid.</think>\n\nIt is paid."])
    intents = {"a": Intent(Agent(server.client), description="Money.")}
    assert ok(run(desk(intents=intents, classifier=Classifier(server.client)), "hi")).reply == "It is paid."


@pytest.mark.filterwarnings("ignore:.*structured output.*forced tool calling")
@pytest.mark.parametrize(
    ("server", "options"),
    [
        ("anthropic", {"thinking": {"type": "enabled", "budget_tokens": 1024}}),
        (
            "bedrock",
            {
                "name": "anthropic.claude-sonnet-4-20250514-v1:0",
                "additional_model_request_fields": {"thinking": {"type": "enabled", "budget_tokens": 1024}},
            },
        ),
    ],
    indirect=["server"],
)
def test_json_as_text_from_claude_with_thinking_on_is_read_or_repaired(run, server, options):
    as_text = Answer(json.dumps(pick("tech")), reasoning="It will not load.")
    server.script([as_text, "Tech, I think.", as_text, "Tech.", "Tech!"])
    supervisor = desk(classifier=Classifier(server.model(**options)), fallback="other")
    results = [ok(run(supervisor, "hi")) for _ in range(3)]
    assert [(each.report.path, each.usage.calls) for each in results] == [
        ([["tech"]], 1),
        ([["tech"]], 2),
        ([["other"]], 2),
    ]
