"""What `langgraph dev` serves to test_remote_graph.py."""

import operator
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt


class Talk(MessagesState):
    plan: str
    notes: Annotated[list[str], operator.add]


class Sum(TypedDict, total=False):
    numbers: list[int]
    total: int


async def talk(state: Talk, runtime: Runtime):
    heard = [each.text.partition("\n")[0] for each in state["messages"]]
    if heard[-1] == "fail":
        raise ValueError("no such flight")
    if heard[-1] == "ask":
        heard += [interrupt("Which day?"), interrupt("Which hour?")]
    said = f"{' | '.join(heard)} ({state.get('plan')}, {(runtime.context or {}).get('user')})"
    return {"messages": [AIMessage(said)], "notes": ["heard"]}


async def add(state: Sum):
    return {"total": sum(state["numbers"])}


talker = StateGraph(Talk).add_node(talk).add_edge(START, "talk").compile()
adder = StateGraph(Sum).add_node(add).add_edge(START, "add").compile()
