"""Splits a question into tasks that run side by side, and merges one reply.

warlock-graph run examples.research_assistant:assistant "How deep is Baikal, and how long is the Nile?"
"""

from examples.models import chat_models
from examples.stand_ins import research_stand_in
from warlock_graph import END, Agent, Budget, Intent, Router, Supervisor

cheap, strong = chat_models() or (research_stand_in, research_stand_in)

NOTES = {
    "baikal": "Lake Baikal is 1,642 m deep.",
    "nile": "The Nile is about 6,650 km long.",
    "everest": "Mount Everest is 8,849 m high.",
}


def search_notes(query: str) -> str:
    """Find notes about a place."""
    return " ".join(note for place, note in NOTES.items() if place in query.lower()) or "There is no note on that."


assistant = Supervisor(
    name="research",
    intents={
        "research": Intent(
            Agent(cheap, system_prompt="Answer one question from the notes, in a sentence.", tools=[search_notes]),
            description="Looks up one fact. Give it one task for each fact that is asked for.",
            stream_to="reply",
            next=END,
        )
    },
    router=Router(cheap, tasks=True),
    merge=strong,
    budget=Budget(calls=30),
)
graph = assistant.compile()
