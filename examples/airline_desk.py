"""Three specialists that stay in charge, hand over, and ask before they change a seat.

warlock-graph chat examples.airline_desk:bot
"""

from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langgraph.types import Command
from pydantic import BaseModel

from examples.models import chat_models
from examples.stand_ins import airline_stand_in
from warlock_graph import Agent, Budget, Classifier, Intent, Orchestrator, Transcript

cheap, strong = chat_models() or (airline_stand_in, airline_stand_in)


class Trip(BaseModel):
    seat: str = "23C"
    reply: str | None = None


def look_up_rules() -> str:
    """The airline's rules on check-in, pets and food."""
    return "Check-in closes 45 minutes before departure. Small pets fly in the cabin."


def track_bag() -> str:
    """Where the customer's checked bag is."""
    return "The bag was loaded at Oslo at 09:40."


def change_seat(seat: str, runtime: ToolRuntime) -> Command[None]:
    """Move the customer to a seat, such as 4A."""
    done = ToolMessage(f"The seat is now {seat}.", tool_call_id=runtime.tool_call_id)
    return Command(update={"seat": seat, "messages": [done]})


bot = Orchestrator(
    name="airline",
    state_schema=Trip,
    intents={
        "faq": Intent(
            Agent(cheap, system_prompt="Answer questions from the airline's rules.", tools=[look_up_rules]),
            description="Rules: check-in, pets, food, and anything that fits nowhere else.",
            stream_to="reply",
        ),
        "seats": Intent(
            Agent(strong, system_prompt="Help with seats.", tools=[change_seat], confirm=["change_seat"]),
            description="Choosing or changing a seat: window, aisle, legroom.",
            stream_to="reply",
            sticky=True,
            hands_to=["bags"],
        ),
        "bags": Intent(
            Agent(strong, system_prompt="Help with luggage.", tools=[track_bag]),
            description="A bag or luggage that is checked, late or lost.",
            stream_to="reply",
            sticky=True,
            hands_to=["seats"],
        ),
    },
    classifier=Classifier(cheap),
    budget=Budget(calls=12),
    transcript=Transcript(),
)
graph = bot.compile()
