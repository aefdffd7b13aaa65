"""A supervisor as one node of an existing `MessagesState` app, beside a `create_agent` specialist with tools.

python -m examples.parent_graph ["a message" ...]       needs OPENAI_API_KEY
"""

import re
from typing import Any, Literal

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph

from examples.support_triage import support

PARCELS = {"P-100": "out for delivery today", "P-200": "held at the depot in Leeds"}


@tool
def track_parcel(number: str) -> str:
    """Say where a parcel is. Its number looks like P-100."""
    return PARCELS.get(number.strip().upper(), "There is no parcel with that number.")


def front_door(state: MessagesState) -> Literal["shipping", "support"]:
    return "shipping" if re.search(r"parcel|\bP-\d+", state["messages"][-1].text, re.IGNORECASE) else "support"


def build(model: BaseChatModel) -> CompiledStateGraph[MessagesState, Any, MessagesState, MessagesState]:
    app = StateGraph(MessagesState)
    app.add_node("shipping", create_agent(model, [track_parcel], system_prompt="You track parcels. Be brief."))
    app.add_node("support", support.compile())  # It reads `messages`, and adds one reply to them.
    app.add_conditional_edges(START, front_door)
    return app.compile(checkpointer=InMemorySaver())


if __name__ == "__main__":
    from examples.demo import run_parent_graph

    run_parent_graph()
