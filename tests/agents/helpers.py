"""Parts that the tests of agents share."""

import operator
from typing import Annotated

from langchain.agents import AgentState, create_agent
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.types import Command
from pydantic import BaseModel

from warlock_graph import END, Agent, Intent, Supervisor


class Trip(BaseModel):
    seat: str | None = None
    plan: str = "free"
    notes: Annotated[list[str], operator.add] = []
    reply: str | None = None


class TripState(AgentState):
    seat: str
    plan: str
    notes: Annotated[list[str], operator.add]


def updating(runtime, said="ok", **update):
    return Command(update={**update, "messages": [ToolMessage(said, tool_call_id=runtime.tool_call_id)]})


@tool
def set_seat(seat: str, runtime: ToolRuntime) -> Command:
    """Change the seat."""
    return updating(runtime, f"Now in {seat}.", seat=seat)


@tool
def note(text: str, runtime: ToolRuntime) -> Command:
    """Keep a note."""
    return updating(runtime, notes=[text])


@tool
def look_up(order: int = 1) -> str:
    """Find an order."""
    return f"Order {order} has shipped."


def call(name, /, **args):
    """One tool call, with an id that is the same in every run."""
    return {"name": name, "args": args, "id": "-".join([name, *map(str, args.values())])[:40]}


def calls(*each, text=""):
    return AIMessage(text, tool_calls=list(each))


def repeats_the_result(request):
    return request.messages[-1].text


def as_agent(model, tools, **options):
    return Agent(model, tools=tools, **options)


def as_graph(model, tools, **options):
    return create_agent(model, tools, **{"state_schema": TripState, **options})


def desk(unit, kind=Supervisor, intent=None, **options):
    """A supervisor whose one intent, `work`, writes the reply."""
    intents = {"work": Intent(unit, **{"stream_to": "reply", "next": END, **(intent or {})})}
    return kind(**{"name": "desk", "intents": intents, "route": lambda ctx: "work", "state_schema": Trip, **options})


def side_by_side(kind=Supervisor, state_schema=Trip, **units):
    intents = {name: Intent(unit, next=END) for name, unit in units.items()}
    return kind(name="desk", intents=intents, route=lambda ctx: list(units), state_schema=state_schema)
