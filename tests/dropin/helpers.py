"""Small supervisors and graphs that several of these test files use."""

from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from pydantic import BaseModel

from warlock_graph import Intent, Orchestrator, Supervisor

THREAD = {"configurable": {"thread_id": "one"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


class Tally(BaseModel):
    count: int = 0
    reply: str | None = None


def only(unit, kind=Supervisor, *, intent=None, **options):
    """A supervisor whose one intent, `work`, runs once."""
    intents = {"work": Intent(unit, next=END, **(intent or {}))}
    return kind(**{"name": "desk", "intents": intents, "route": lambda ctx: "work", **options})


def replying(unit, kind=Supervisor, **options):
    return only(unit, kind, intent={"stream_to": "reply"}, **options)


def echo(ctx):
    return f"re: {ctx.input}"


def count(ctx) -> Tally:
    return Tally(count=ctx.state.count + 1, reply=f"{ctx.input} #{ctx.state.count + 1}")


def counter(kind=Orchestrator, **options):
    """It fails on the input "boom", after the count has been written."""

    def evaluate(ctx):
        if ctx.input == "boom":
            raise RuntimeError("boom")

    return only(count, kind, state_schema=Tally, evaluate=evaluate, **options)


def saved(definition, **options):
    return definition.compile(checkpointer=InMemorySaver(), **options)


def one_node(node, schema=MessagesState, *, name="support", **options):
    return StateGraph(schema).add_node(name, node).add_edge(START, name).compile(**options)


def parent_of(child, schema=MessagesState, **options):
    return one_node(child, schema, checkpointer=InMemorySaver(), **options)


def say(text):
    return {"messages": [("user", text)]}


def texts(messages):
    return [each.text for each in messages]


def costing(text, tokens, **fields):
    usage = {"input_tokens": tokens, "output_tokens": 1, "total_tokens": tokens + 1}
    return AIMessage(text, usage_metadata=usage, **fields)


def picks(*names):
    return {"reasoning": "routing talk", "next": list(names)}


def streamed(graph, given, config=THREAD, *, subgraphs=False):
    """The messages and chunks of `stream_mode="messages"`."""
    parts = graph.stream(given, config, stream_mode="messages", subgraphs=subgraphs)
    return [part[1][0] if subgraphs else part[0] for part in parts]
