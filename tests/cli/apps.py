"""Definitions for the command to load."""

import threading

from langgraph.types import interrupt
from pydantic import BaseModel

from warlock_graph import END, Agent, Classifier, Intent, Orchestrator, Router, Summarize, Supervisor
from warlock_graph.testing import ScriptedModel


class Note(BaseModel):
    note: str


def noisy(ctx):
    print("noise")
    if ctx.input == "fail":
        raise RuntimeError("first\nsecond \x1b[2J")
    return ctx.input


def keyword(ctx):
    return next((name for name in ("billing", "tech") if name in ctx.input), None)


def pay(ctx):
    return f"paid: {interrupt({'amount': 5})!r}"


def hang(ctx):
    if ctx.context:
        return ctx.context
    print("hanging", flush=True)
    return threading.Event().wait()


def recall(ctx):
    return f"{ctx.input} after {[message.text for message in ctx.history]}"


echo = Supervisor(name="echo", intents={"say": Intent(noisy, next=END)}, route=lambda ctx: "say")
parrot = Supervisor(
    name="parrot",
    intents={
        "say": Intent(
            Agent(ScriptedModel(lambda request: request.messages[-1].text)), stream_to="reply", description="Repeats."
        )
    },
    classifier=Classifier(ScriptedModel(lambda _: {"reasoning": "[red]why\x1b[0m", "intent": "say", "confidence": 1})),
)
silent = Supervisor(
    name="silent",
    intents={"note": Intent(lambda ctx: {"note": ctx.context["who"]}, output=Note, next=END)},
    route=lambda ctx: "note",
)
desk = Supervisor(
    name="desk",
    intents={"billing": Intent(noisy, description="Money."), "tech": Intent(noisy, description="Errors.")},
    classifier=keyword,
)
careless = Supervisor(
    name="careless", intents={"a": Intent(noisy, description="Money.")}, router=Router("openai:gpt-4o-mini")
)


def make_bot(checkpointer=None):
    return Orchestrator(
        name="bot",
        intents={unit.__name__: Intent(unit, stream_to="reply", next=END) for unit in (pay, hang, recall)},
        route=lambda ctx: ctx.input if ctx.input in ("pay", "hang") else "recall",
        summarize=Summarize(after_turns=2, keep=2, summarizer=lambda messages: "MEMO"),
        checkpointer=checkpointer,
    )


forgetful = make_bot()
