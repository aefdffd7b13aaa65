"""An orchestrator as a tool of an outer agent. The app picks the session, and the model never does.

python -m examples.orchestrator_tool ["a message"]      needs OPENAI_API_KEY
"""

import argparse
import sys
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig

from examples import refund_bot
from examples.models import chat_models
from examples.printing import say
from warlock_graph import Orchestrator

DEMO_MESSAGE = "Ask the refund desk where order A-7711 is, and then whether that order can be refunded."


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


def main() -> int:
    parser = argparse.ArgumentParser(description="Talk to an agent that has the refund bot as a tool.")
    parser.add_argument("message", nargs="?", default=DEMO_MESSAGE)
    arguments = parser.parse_args()
    if (models := chat_models()) is None:
        sys.exit("This example needs OPENAI_API_KEY, because its outer agent is a model with tools.")
    desk = refund_bot.build()
    config = RunnableConfig(configurable={"customer_id": "ada"})
    say("Message:", arguments.message)
    messages = build(models.strong, desk).invoke({"messages": [("user", arguments.message)]}, config)["messages"]
    for answer in (each for each in messages if isinstance(each, ToolMessage)):
        say("Desk:", answer.text)
    say("Reply:", messages[-1].text)
    say("Session:", f"ada has had {len(desk.turns('ada'))} turn(s), and is about order {desk.state('ada').order_id}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
