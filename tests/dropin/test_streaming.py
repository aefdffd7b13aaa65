import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.tools import tool

from tests.dropin.helpers import THREAD, one_node, parent_of, picks, replying, saved, say, streamed, texts
from warlock_graph import END, Agent, Classifier, Intent, Orchestrator, Router, Supervisor
from warlock_graph.testing import ScriptedModel, tool_call

REPLY = "Your refund is on its way"


def saying(text, **options):
    return ScriptedModel(lambda request: text, **options)


@tool
def look_up() -> str:
    """Find the order."""
    return saying("tool talk").invoke("where is it").text


@tool("look_up")
def look_up_quietly() -> str:
    """Find the order. LangGraph streams a model call in a `create_agent` writer's tools unless it has this tag."""
    return saying("tool talk", tags=["nostream"]).invoke("where is it").text


def looks_up_then_says(text):
    return ScriptedModel(lambda request: text if request.messages[-1].type == "tool" else tool_call("look_up"))


def routed(writer, kind=Supervisor):
    """A classifier, three kinds of background work and a router, all of which talk, and then the writer."""
    background = {
        "agent": Agent(saying("agent talk")),
        "graph": create_agent(looks_up_then_says("graph talk"), [look_up]),
        "nested": replying(Agent(saying("nested talk"))),
    }
    intents = {name: Intent(unit, description="Works.") for name, unit in background.items()}
    intents["first"] = Intent(
        lambda ctx: saying("function talk").invoke("x"), description="Starts.", next=[*background]
    )
    intents["write"] = Intent(writer, description="Replies.", stream_to="reply", next=END)
    classifier = Classifier(saying({"reasoning": "routing talk", "intent": "first", "confidence": 1}))
    return kind(name="desk", intents=intents, classifier=classifier, router=Router(saying(picks("write"))))


WRITERS = {
    "Agent": lambda: Agent(saying(REPLY)),
    "function": lambda: lambda ctx: REPLY,
    "function with a model": lambda: lambda ctx: saying(REPLY).invoke("x").text,
    "chain": lambda: saying(REPLY) | StrOutputParser(),
    "create_agent": lambda: create_agent(looks_up_then_says(REPLY), [look_up_quietly]),
    "Agent with tools": lambda: Agent(looks_up_then_says(REPLY), tools=[look_up]),
    "graph without a model": lambda: one_node(lambda state: {"messages": [AIMessage(REPLY)]}),
    "supervisor": lambda: routed(Agent(saying(REPLY))),
    "compiled supervisor": lambda: routed(Agent(saying(REPLY))).compile(),
}


@pytest.mark.parametrize("subgraphs", [False, True], ids=["flat", "subgraphs"])
@pytest.mark.parametrize("host", [saved, lambda desk: parent_of(desk.compile())], ids=["alone", "nested"])
@pytest.mark.parametrize("writer", WRITERS)
def test_the_messages_stream_carries_the_reply_once_and_nothing_else(form, writer, host, subgraphs):
    graph = form(host(routed(WRITERS[writer]())))
    assert "".join(texts(streamed(graph, say("a"), subgraphs=subgraphs))) == REPLY


@pytest.mark.parametrize("subgraphs", [False, True], ids=["flat", "subgraphs"])
def test_a_nested_orchestrator_streams_only_the_new_reply_on_later_turns(form, subgraphs):
    app = form(parent_of(routed(Agent(saying(REPLY)), Orchestrator).compile(checkpointer=True)))
    for text in "ab":
        chunks = streamed(app, say(text), subgraphs=subgraphs)
        assert "".join(texts(chunks)) == REPLY
        assert {each.id for each in chunks} == {app.get_state(THREAD).values["messages"][-1].id}
        assert (len(chunks) > 1) == subgraphs


def test_a_cached_reply_is_streamed_once_and_replaces_no_earlier_message(form):
    model = saying(REPLY, cache=InMemoryCache())
    graph = form(saved(replying(lambda ctx: model.invoke("the same prompt").text)))
    for text in "ab":
        assert "".join(texts(streamed(graph, say(text)))) == REPLY
    assert texts(graph.get_state(THREAD).values["messages"]) == ["a", REPLY, "b", REPLY]
    assert len(model.requests) == 1


@pytest.mark.parametrize("writer", WRITERS)
def test_the_custom_stream_carries_this_supervisors_events(form, writer):
    events = list(form(routed(WRITERS[writer]()).compile()).stream(say("a"), stream_mode="custom"))
    deltas = [each.data for each in events if each.type == "supervisor.intent.streaming"]
    assert "".join(each["delta"] for each in deltas) == REPLY
    assert {each["intent"] for each in deltas} == {"write"}
    assert (events[0].type, events[-1].type) == ("supervisor.starting", "supervisor.completed")
    assert events[-1].data["result"].reply == REPLY


def test_streaming_events_leave_out_a_model_in_the_writers_tools_even_without_a_tag(form):
    desk = replying(create_agent(looks_up_then_says(REPLY), [look_up]))
    events = form(desk.compile()).stream(say("a"), stream_mode="custom")
    assert "".join(each.data.get("delta", "") for each in events) == REPLY


def test_events_reach_a_parent_that_streams_subgraphs(form):
    app = form(parent_of(routed(Agent(saying(REPLY))).compile()))
    events = [event for _, event in app.stream(say("a"), THREAD, stream_mode="custom", subgraphs=True)]
    assert [each.data["source"] for each in events if each.type == "supervisor.decided"] == [
        "classifier",
        "next",
        "router",
        "next",
    ]


def test_astream_events_shows_the_writers_tokens_under_its_run_name():
    async def tokens():
        events = routed(Agent(saying(REPLY))).compile().astream_events(say("a"), include_names=["desk.write"])
        return [each["data"]["chunk"].text async for each in events if each["event"] == "on_chat_model_stream"]

    assert "".join(asyncio.run(tokens())) == REPLY


@pytest.mark.parametrize("subgraphs", [False, True], ids=["flat", "subgraphs"])
def test_a_supervisor_used_as_a_tool_leaks_no_background_talk_into_the_outer_stream(form, subgraphs):
    outer = create_agent(
        ScriptedModel([tool_call("desk", message="a"), "done"]), [routed(Agent(saying(REPLY))).as_tool()]
    )
    assert "".join(texts(streamed(form(outer), say("a"), subgraphs=subgraphs))) == f"{REPLY}done"
