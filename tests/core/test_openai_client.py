"""The real `ChatOpenAI`, against a loopback server that enforces OpenAI's rules and misbehaves on demand."""

from datetime import date
from decimal import Decimal
from typing import Generic, Literal, NotRequired, TypedDict, TypeVar

import openai
import pytest
from langchain_core.messages import AIMessage, ToolMessage
from pydantic import BaseModel, Field, HttpUrl, create_model

from tests.core.helpers import Recorder, Refund, described, desk, failure, go, ok, pick, single
from tests.support import openai_server as fake
from warlock_graph import Agent, Classifier, Intent, Router, Verdict

T = TypeVar("T")
CALL = fake.PROMPT_TOKENS + fake.COMPLETION_TOKENS
SURFACES = {"router": (Router, go), "classifier": (Classifier, pick)}
SPOILT = {"refusal": lambda value: fake.refusal(), "empty": lambda value: fake.EMPTY, "cut off": fake.cut_off}


class Line(BaseModel):
    price: Decimal
    note: str | None = None


class Invoice(BaseModel):
    first: Line = Field(description="A reference with a sibling keyword.")
    lines: list[Line] = []
    due: date | None = None
    link: HttpUrl | None = None
    state: Literal["open", "paid"] = "open"
    tags: set[str] = set()


class Ticket(TypedDict):
    title: str
    owner: NotRequired[str]


class Box(BaseModel, Generic[T]):
    content: T


def lookup(invoice: int, verbose: bool = False) -> str:
    """Find an invoice."""
    return f"Invoice {invoice} is paid."


@pytest.fixture(scope="module")
def shared_server():
    with fake.OpenAIServer() as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.requests.clear()
    shared_server.problems.clear()
    yield shared_server
    assert shared_server.problems == []


def deciding(surface, model, **options):
    return desk(**{surface: SURFACES[surface][0](model, **options)}, evaluate=lambda ctx: Verdict(True))


def test_a_routed_run_uses_strict_schemas_and_counts_every_token(run, server):
    server.script([go("facts"), {"amount": 2}, go("writer"), "All is well."])
    model, events = server.model(), Recorder()
    intents = {
        **described(facts=Agent(model, output=Refund)),
        "writer": Intent(Agent(model), stream_to="reply", description="Replies."),
    }
    supervisor = desk(intents=intents, router=Router(model), evaluate=lambda ctx: Verdict(bool(ctx.state.reply)))
    result = ok(run(supervisor, "hi", on=events.on))
    assert (result.state.amount, events.deltas) == (2, ["All", " is", " well."])
    assert [request.json_schema["strict"] for request in server.requests[:3]] == [True] * 3
    assert [request.streamed for request in server.requests] == [False, False, False, True]
    assert (result.usage.calls, result.usage.total_tokens) == (4, 4 * CALL)


def test_a_model_may_be_given_by_name(run, server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    server.script([pick("a"), "Hello."])
    result = run(desk(intents=described(a=Agent("openai:gpt-4o")), classifier=Classifier("openai:gpt-4o-mini")), "hi")
    assert (ok(result).reply, result.usage.total_tokens) == ("Hello.", 2 * CALL)
    assert [request.model for request in server.requests] == ["gpt-4o-mini", "gpt-4o"]


@pytest.mark.parametrize(
    ("schema", "answer", "expected", "strict"),
    [
        (Invoice, {"first": {"price": "0.10", "note": None}, "due": None}, Line(price="0.10"), True),
        (Ticket, {"title": "Blank", "owner": None}, "Blank", True),
        (Box[int], {"content": 1}, 1, True),
        (create_model("Open", counts=dict[str, int]), {"counts": {"a": 1}}, {"a": 1}, False),
    ],
)
@pytest.mark.parametrize("tools", [[], [lookup]], ids=["no tools", "tools"])
def test_users_schemas_are_sent_in_a_form_that_the_server_takes(run, server, schema, answer, expected, strict, tools):
    server.script([answer])
    result = ok(run(single(Agent(server.model(), output=schema, tools=tools)), "hi"))
    assert getattr(result.state, next(iter(answer))) == expected
    assert tools or bool(server.requests[0].json_schema.get("strict")) is strict


@pytest.mark.parametrize("surface", SURFACES)
def test_fenced_json_is_accepted(run, server, surface):
    server.script([fake.fenced(SURFACES[surface][1]("tech"))])
    assert ok(run(deciding(surface, server.model()), "hi")).report.path == [["tech"]]


@pytest.mark.parametrize("tools", [[], [lookup]], ids=["no tools", "tools"])
def test_an_agents_fenced_json_is_accepted(run, server, tools):
    server.script([fake.fenced({"amount": 2})])
    assert ok(run(single(Agent(server.model(), output=Refund, tools=tools)), "hi")).state.amount == 2


@pytest.mark.parametrize("case", SPOILT)
@pytest.mark.parametrize(
    ("surface", "method", "streaming"),
    [("router", None, False), ("classifier", None, True), ("router", "function_calling", False)],
)
def test_a_spoilt_decision_is_asked_again_and_both_calls_count(run, server, case, surface, method, streaming):
    answer = SURFACES[surface][1]
    server.script([SPOILT[case](answer("billing")), answer("tech")])
    result = ok(run(deciding(surface, server.model(streaming=streaming), method=method), "hi"))
    assert (result.report.path, result.usage.calls, result.usage.total_tokens) == ([["tech"]], 2, 2 * CALL)


@pytest.mark.parametrize("case", SPOILT)
@pytest.mark.parametrize("tools", [[], [lookup]], ids=["no tools", "tools"])
def test_an_agents_spoilt_output_fails_validation(run, server, case, tools):
    server.script([SPOILT[case]({"amount": 2})])
    result = run(single(Agent(server.model(), output=Refund, tools=tools)), "hi")
    failure(result, "SCHEMA_VALIDATION_FAILED")
    assert result.usage.total_tokens == CALL


@pytest.mark.parametrize("surface", SURFACES)
def test_a_rate_limit_is_a_providers_failure(run, server, surface):
    server.script([fake.RATE_LIMITED])
    result = run(deciding(surface, server.model()), "hi")
    assert fake.API_KEY not in failure(result, "SUPERVISOR_FAILED")
    assert isinstance(result.error.__cause__, openai.RateLimitError)


def test_the_clients_own_retries_ride_out_a_rate_limit(run, server):
    server.script([fake.RATE_LIMITED, go("tech")])
    assert ok(run(deciding("router", server.model(max_retries=1)), "hi")).usage.calls == 1


@pytest.mark.parametrize(
    ("build", "code"),
    [
        (lambda model: deciding("router", model), "SUPERVISOR_FAILED"),
        (lambda model: deciding("classifier", model), "SUPERVISOR_FAILED"),
        (lambda model: single(Agent(model, output=Refund)), "SUPERVISOR_INTENT_FAILED"),
        (lambda model: single(Agent(model, output=Refund, tools=[lookup])), "SUPERVISOR_INTENT_FAILED"),
    ],
)
def test_a_server_without_json_schema_gets_an_error_that_names_method(run, server, build, code):
    server.script([fake.NO_JSON_SCHEMA])
    assert "method=" in failure(run(build(server.model()), "hi"), code)


@pytest.mark.parametrize("method", ["function_calling", "json_mode"])
@pytest.mark.parametrize("tools", [[], [lookup]], ids=["no tools", "tools"])
def test_the_methods_that_the_error_suggests_work_on_such_a_server(run, method, tools):
    with fake.OpenAIServer([go("a"), {"amount": 2}, go("END")], json_schema=False) as server:
        agent = Agent(server.model(), output=Refund, method=method, tools=tools)
        supervisor = desk(intents=described(a=agent), router=Router(server.model(), method=method))
        assert ok(run(supervisor, "hi")).state.amount == 2


def test_an_agent_with_any_name_calls_tools_and_streams_its_answer(run, server):
    server.script([fake.call_tool("lookup", invoice=7), lambda request: request.messages[-1]["content"]])
    events, agent = Recorder(), Agent(server.model(), name="Billing agent", tools=[lookup])
    result = ok(run(single(Intent(agent, stream_to="reply")), "hi", on=events.on))
    assert (result.reply, result.usage.total_tokens) == ("Invoice 7 is paid.", 2 * CALL)
    assert events.deltas == ["Invoice", " 7", " is", " paid."]


@pytest.mark.parametrize("tools", [[], [lookup]], ids=["no tools", "tools"])
def test_a_text_agents_refusal_is_its_reply(run, server, tools):
    server.script([fake.refusal("I cannot.")])
    assert ok(run(single(Agent(server.model(), tools=tools)), "hi")).reply == "I cannot."


def test_a_model_called_inside_a_streamed_function_is_counted(run, server):
    server.script(["one two"])
    model = server.model(stream_usage=True)
    result = ok(run(single(Intent(lambda ctx: model.invoke("x").text, stream_to="reply")), "hi"))
    assert (result.reply, result.usage.total_tokens) == ("one two", CALL)


def test_odd_text_and_a_ragged_history_reach_the_server_in_a_valid_request(run, server):
    text = "\x00 \ud800 {x} 🙂"
    calls = [{"name": "lookup", "args": {"text": text}, "id": name} for name in ("answered", "unanswered")]
    history = [
        ToolMessage("no call", tool_call_id="lost"),
        AIMessage(text, tool_calls=calls),
        ToolMessage(text, tool_call_id="answered"),
    ]
    server.script([pick("a"), "ok"])
    model = server.model()
    intents = described(a=Agent(model, system_prompt=text))
    ok(run(desk(intents=intents, classifier=Classifier(model)), text, history=history))
    assert all("{x} 🙂" in request.text for request in server.requests)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"required": []}, "required"),
        ({"additionalProperties": True}, "additionalProperties"),
        ({"anyOf": []}, "root"),
        ({"properties": {"a": {"type": "object"}}}, "#/a"),
        ({"properties": {"a": {"allOf": []}}}, "allOf"),
        ({"properties": {"a": {"type": "string", "format": "uri"}}}, "uri"),
        ({"properties": {"a": {"enum": list(range(1001))}}}, "enum values"),
    ],
)
def test_the_server_really_refuses_what_strict_mode_forbids(change, problem):
    valid = {
        "type": "object",
        "properties": {"a": {"type": "string"}},
        "required": ["a"],
        "additionalProperties": False,
    }
    response_format = {"type": "json_schema", "json_schema": {"name": "a", "strict": True, "schema": valid | change}}
    with fake.OpenAIServer(["{}"]) as server, pytest.raises(openai.BadRequestError, match=problem):
        server.model().root_client.chat.completions.create(model="any", messages=[], response_format=response_format)
