"""An orchestrator as a tool of an outer agent. The app picks the session, and the model never does.

python -m examples.orchestrator_tool ["a message"]      needs OPENAI_API_KEY
"""

from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableConfig

from warlock_graph import Orchestrator


def customer_of(config: RunnableConfig) -> str:
    """Set this from the signed-in user. Whoever sets it reads and changes that customer's session."""
    return str(config["configurable"]["customer_id"])


def build(model: BaseChatModel, desk: Orchestrator) -> Runnable[Any, Any]:
    refund_desk = desk.as_tool(
        name="refund_desk",
        description="Answers one question about an order or a refund. It remembers the last order it was asked about.",
        session=customer_of,
    )
    return create_agent(model, [refund_desk], system_prompt="You are a web shop's assistant. Be brief.")


if __name__ == "__main__":
    from examples.demo import run_orchestrator_tool

    run_orchestrator_tool()
