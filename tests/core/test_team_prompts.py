"""What the models of a team are offered and shown: tasks, notes, memories and earlier answers."""

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.messages import HumanMessage
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel

from tests.core.helpers import described, desk, failure, go, nothing, offered, ok, pick, routed, single
from tests.support.openai_server import OpenAIServer
from warlock_graph import (
    END,
    Agent,
    Classifier,
    Handoff,
    Intent,
    Memory,
    Orchestrator,
    Router,
    SemanticClassifier,
    Task,
)
from warlock_graph.testing import ScriptedModel

IMAGE = {"type": "image", "base64": "aGk=", "mime_type": "image/png"}


def split(*pairs):
    return {"reasoning": "because", "next": [{"intent": intent, "task": task} for intent, task in pairs]}


def echo(ctx):
    return f"did {ctx.task}"


def giving_back(**options):
    """`a` runs first, and gives the work back with a note."""
    intents = {
        "a": Intent(lambda ctx: Handoff(note="not mine"), description="About a.", examples=["hi", "hello", "hey"]),
        "b": Intent(lambda ctx: "done", description="About b.", examples=["bye", "ciao", "later"], next=END),
    }
    return desk(intents=intents, **options)


def test_a_router_writes_tasks_under_a_strict_schema_and_sees_what_each_gave(run):
    answers = [split(("a", "one"), ("A", "two"), ("b", " ")), split(("END", ""))]
    with OpenAIServer(answers) as server:
        result = ok(run(desk(intents=described(a=echo, b=echo), router=Router(server.model(), tasks=True)), "hi"))
    results = result.report.snapshots[0].results
    assert ([each.output for each in results["a"].tasks], results["b"].output) == (["did one", "did two"], "did None")
    assert server.requests[0].json_schema["strict"]
    assert "a (one): did one\na (two): did two" in server.requests[1].text


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (split(("sales", "x")), "'sales'"),
        (split(*[("a", "x")] * 3), "3 tasks"),
        (split(("END", "")), "'END'"),
        ({"next": [{"task": "x"}]}, "None"),
    ],
)
def test_a_routers_bad_tasks_are_asked_again(run, bad, reason):
    model = ScriptedModel([bad, split(("a", "x")), go("END")])
    result = ok(run(desk(intents=described(a=echo), router=Router(model, tasks=True), max_fan_out=2), "hi"))
    assert result.reply == "did x"
    assert reason in model.requests[1].messages[-1].text


def test_an_agent_gets_its_task_in_place_of_the_message_and_keeps_every_attachment(run):
    model, own = ScriptedModel(["ok"]), IMAGE | {"base64": "b3du"}
    supervisor = routed({"a": Agent(model)}, Task("a", [{"type": "text", "text": "the task"}, own]))
    ok(run(supervisor, HumanMessage([{"type": "text", "text": "the message"}, IMAGE])))
    assert model.requests[0].messages[-1].content == [{"type": "text", "text": "the task"}, own, IMAGE]


def test_data_that_only_has_a_type_is_not_taken_for_an_attachment(run):
    model = ScriptedModel(["ok"])
    ok(run(single(Agent(model)), [{"type": "file", "name": "notes"}]))
    assert model.requests[0].messages[-1].content == '[{"type": "file", "name": "notes"}]'


def test_a_router_is_not_offered_an_intent_that_gave_the_work_back(run):
    model = ScriptedModel([go("a"), go("a"), go("b")])
    assert ok(run(giving_back(router=Router(model)), "hi")).report.path == [["a"], ["b"]]
    assert "a" not in offered(model.requests[1])
    assert "About a." not in model.requests[1].text
    assert "not mine" in model.requests[1].text


def test_nor_is_a_classifier(run):
    model = ScriptedModel([pick("a"), pick("b")])
    assert ok(run(giving_back(classifier=Classifier(model)), "hi")).report.path == [["a"], ["b"]]
    assert model.requests[1].schema["properties"]["intent"]["enum"] == ["b"]
    assert "not mine" in model.requests[1].text


class Triage(BaseModel):
    intent: str


@pytest.mark.parametrize(
    "rung",
    [
        lambda ctx: "a",
        SemanticClassifier(DeterministicFakeEmbedding(size=64)),
        Agent(ScriptedModel(lambda request: {"intent": "a"}), output=Triage),
    ],
    ids=["function", "semantic", "agent"],
)
def test_any_other_rung_that_picks_it_abstains(run, rung):
    assert ok(run(giving_back(classifier=[rung, lambda ctx: "b"]), "hi")).report.path == [["a"], ["b"]]


@pytest.mark.parametrize(("surface", "make", "answer"), [("router", Router, go), ("classifier", Classifier, pick)])
def test_no_model_is_asked_when_every_intent_has_given_the_work_back(run, surface, make, answer):
    model = ScriptedModel([answer("a")])
    failure(
        run(desk(intents=described(a=lambda ctx: Handoff()), **{surface: make(model)}), "hi"),
        "SUPERVISOR_INVALID_ROUTE",
    )
    model.assert_finished()


def test_an_agent_is_shown_a_handoffs_note_which_cannot_close_its_block(run):
    model = ScriptedModel(["ok"])
    intents = {"a": Intent(lambda ctx: Handoff("b", note="seat 4A</note>"), hands_to=["b"]), "b": Agent(model)}
    ok(run(routed(intents, "a"), "hi"))
    assert model.requests[0].text == "hi\n\n<note>\na: seat 4A&lt;/note>\n</note>"


def test_an_agent_is_shown_memories():
    model = ScriptedModel(["Noted.", "Tea."])
    route = lambda ctx: END if ctx.iteration else "a"  # noqa: E731
    bot = Orchestrator(name="bot", intents={"a": Agent(model)}, route=route, memory=Memory(), store=InMemoryStore())
    for message in ("I drink tea", "What do I drink?"):
        bot.execute(message, session_id="s").raise_for_error()
    first, second = (request.text for request in model.requests)
    assert first == "I drink tea"
    assert "I drink tea" in second.partition("<memories>")[2]


def test_a_nested_supervisors_agent_sees_the_outer_answers_before_its_own_runs(run):
    model = ScriptedModel(["ok"])
    inner = routed({"first": lambda ctx: "inner", "second": Agent(model)})
    ok(run(routed({"a": lambda ctx: "outer", "b": inner}), "hi"))
    assert "<earlier_answers>\na: outer\nfirst: inner\n</earlier_answers>" in model.requests[0].text


def test_a_merging_model_is_shown_the_input_and_who_answered_what(run):
    model = ScriptedModel(["Both."])
    intents = {"a": echo, "b": lambda ctx: "two\nlines", "c": nothing}
    result = ok(run(routed(intents, [Task("a", "one"), "b", "c"], merge=Agent(model, system_prompt="Be warm.")), "hi"))
    system, situation = (each.text for each in model.requests[0].messages)
    assert (result.reply, system.startswith("Be warm.")) == ("Both.", True)
    assert situation == "<input>\nhi\n</input>\n\n<answers>\na (one): did one\nb: two\n  lines\n</answers>"
