"""What we send is a conversation that every provider takes. The servers answer 400 to any other."""

from functools import reduce
from operator import add

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage

from tests.core.helpers import Refund, described, desk, go, ok, pick, single
from tests.providers.gemini_server import GeminiServer
from tests.providers.helpers import TOOLS_AS_TEXT, lookup, only, sent
from tests.support.model_server import Answer, call_tool
from warlock_graph import Agent, Classifier, Router, Verdict

pytestmark = TOOLS_AS_TEXT


def calling(*ids, text=""):
    return AIMessage(text, tool_calls=[{"name": "lookup", "args": {"item": "tea"}, "id": each} for each in ids])


def result(call_id, text):
    return ToolMessage(text, tool_call_id=call_id)


MALFORMED = AIMessage("", invalid_tool_calls=[{"name": "lookup", "args": '{"item": tea}', "id": "a", "error": None}])
ASK, DONE = HumanMessage("question"), AIMessage("done")
# Every text in square brackets must reach the provider.
HISTORIES = {
    "eight exchanges": [("user", "early"), ("ai", "early"), *[("user", "[question]"), ("ai", "[answer]")] * 7],
    "a greeting first": [AIMessage("[hello]")],
    "a memo": [SystemMessage("[memo]"), AIMessage("[answer]")],
    "a system message in the middle": [ASK, DONE, SystemMessage("[note]"), ASK, DONE],
    "a malformed call": [ASK, MALFORMED, result("a", "[not JSON]"), DONE],
    "a call after an answer": [ASK, AIMessage("[one moment]"), calling("a"), result("a", "[found]"), DONE],
    "a late result": [ASK, calling("a"), HumanMessage("[still there?]"), result("a", "[found]"), DONE],
    "an id used twice": [ASK, calling("a"), result("a", "[first]"), calling("a"), result("a", "[second]"), DONE],
    "a result twice": [ASK, calling("a"), result("a", "old"), result("a", "[new]"), DONE],
    "half an exchange": [result("lost", "?"), ASK, calling("a", "b", text="[looking]"), result("b", "[found]"), DONE],
    "blank messages": [HumanMessage(""), AIMessage(" "), ASK, AIMessage([{"type": "text", "text": ""}]), ASK, DONE],
    "a blank result": [ASK, calling("a"), result("a", ""), DONE],
    "other roles and names": [ChatMessage("[visit]", role="guest"), AIMessage("[welcome]", name="Front desk")],
}
UNITS = {
    "agent": lambda model: Agent(model, system_prompt="[prompt]"),
    "create_agent": lambda model: create_agent(model, [lookup], system_prompt="[prompt]"),
}


@pytest.mark.parametrize("unit", UNITS.values(), ids=UNITS)
@pytest.mark.parametrize("case", HISTORIES)
def test_a_history_is_taken_and_its_texts_arrive(server, case, unit):
    server.script(["ok"])
    history = HISTORIES[case]
    assert ok(single(unit(server.client)).execute("[input]", history=history)).reply == "ok"
    texts = [each[1] if isinstance(each, tuple) else each.text for each in history]
    expected = ["[prompt]", "[input]", *(text for text in texts if text.startswith("["))]
    assert [text for text in expected if text not in sent(server.requests[0])] == []


@pytest.mark.parametrize("message", ["", " \n"])
def test_a_blank_input_is_taken(server, message):
    server.script([pick("a"), "ok"])
    supervisor = desk(intents=described(a=Agent(server.client)), classifier=Classifier(server.client))
    assert ok(supervisor.execute(message)).reply == "ok"


def test_structured_calls_send_only_what_the_model_takes(run, server):
    server.script([go("a"), {"amount": 2}])
    intents = described(a=Agent(server.client, output=Refund))
    supervisor = desk(intents=intents, router=Router(server.client), evaluate=lambda ctx: Verdict(True))
    assert ok(run(supervisor, "hi")).state.amount == 2


@only("openai")
def test_json_mode_puts_its_schema_into_the_one_system_message(server):
    server.script([{"amount": 2}])
    ok(single(Agent(server.client, output=Refund, method="json_mode", system_prompt="Be fair.")).execute("hi"))
    assert all(part in server.requests[0].messages[0]["content"] for part in ("Be fair.", "amount"))


def test_a_setting_that_was_bound_to_a_model_reaches_a_structured_call(server):
    setting = "max_output_tokens" if isinstance(server, GeminiServer) else "max_tokens"
    server.script([{"amount": 2}])
    ok(single(Agent(server.client.bind(**{setting: 1234}), output=Refund)).execute("hi"))
    assert ": 1234" in sent(server.requests[0])


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("author", ["openai", "anthropic", "gemini", "bedrock"])
def test_one_providers_messages_can_be_sent_to_another(server, servers, author, streamed):
    looking = Answer("[looking]", None, call_tool("lookup", item="tea").tool_calls, "tool_calls", "Tea, then.")
    servers[author].script([looking, Answer("[in stock]", reasoning="It is there.")])
    model = servers[author].client.bind_tools([lookup])
    call, answer = (reduce(add, model.stream("question")) if streamed else model.invoke("question") for _ in range(2))
    server.script(["ok"])
    history = [ASK, call, result(call.tool_calls[0]["id"], "[found]"), answer]
    ok(single(Agent(server.client, tools=[lookup])).execute("hi", history=history))
    assert all(text in sent(server.requests[-1]) for text in ("[looking]", "[found]", "[in stock]"))


@pytest.mark.parametrize(
    ("name", "messages", "problem"),
    [
        ("openai", [SystemMessage("a"), SystemMessage("b"), ASK], "system"),
        ("openai", [ASK, MALFORMED, ASK], "tool call"),
        ("anthropic", [ASK, calling("a"), ASK], "tool_result"),
        ("anthropic", [HumanMessage(" ")], "white space"),
        ("gemini", [DONE, ASK], "start"),
        ("gemini", [ASK, DONE, calling("a"), result("a", "found")], "right after"),
        ("bedrock", [DONE, ASK], "start"),
    ],
)
def test_the_servers_really_refuse_what_breaks_their_rules(servers, name, messages, problem):
    servers[name].script(["ok"])
    with pytest.raises(Exception, match=problem):
        servers[name].client.invoke(messages)
