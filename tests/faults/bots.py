"""The orchestrators that workers run. `at(point)` is where a test may stop one; `did` records a side effect."""

import operator
from functools import partial
from typing import Annotated

from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.types import interrupt
from pydantic import BaseModel, create_model

from warlock_graph import END, Intent, Orchestrator, Router, Verdict
from warlock_graph.testing import ScriptedModel, tool_call

ORDER_STEPS = ("reserve", "charge", "notify", "confirm")


class Account(BaseModel):
    applied: Annotated[list[str], operator.add] = []
    reserve: str = ""
    charge: str = ""
    notify: str = ""
    reply: str | None = None


class Confirmed(BaseModel):
    applied: list[str]
    reply: str


def writing(key, function):
    return Intent(function, output=create_model(key.title(), **{key: (str, ...)}), description=f"Does the {key}.")


def order(at, did, **options):
    """reserve, then charge beside notify, then confirm, whose reply shows which turn each of the others ran for."""

    def step(name, ctx):
        did(ctx.input, name, ctx.idempotency_key)
        at(name)
        reply = f"{ctx.state.reserve} {ctx.state.charge} {ctx.state.notify}"
        return {"applied": [ctx.input], "reply": reply} if name == "confirm" else {name: ctx.input}

    def route(ctx):
        at(f"route {ctx.iteration}")
        return ["reserve", ["charge", "notify"], "confirm", END][ctx.iteration]

    return Orchestrator(
        name="order",
        intents={name: writing(name, partial(step, name)) for name in ORDER_STEPS[:-1]}
        | {"confirm": Intent(partial(step, "confirm"), output=Confirmed)},
        route=route,
        evaluate=lambda ctx: at(f"evaluate {ctx.iteration}"),
        state_schema=Account,
        on={
            "orchestrator.session.loaded": lambda event: at("loaded"),
            "orchestrator.checkpoint.persisted": lambda event: at("persisted"),
        },
        **options,
    )


def approval(at, did, **options):
    """The input names the intents that run side by side. Each asks before it acts."""

    def ask(name, ctx):
        at(f"{name} starts")
        answer = interrupt(f"{name}?")
        did(ctx.input, name, ctx.idempotency_key)
        at(name)
        return {name: answer}

    def confirm(ctx):
        at("confirm")
        return f"{ctx.state.refund} {ctx.state.credit}"

    return Orchestrator(
        name="approval",
        intents={name: writing(name, partial(ask, name)) for name in ("refund", "credit")}
        | {"confirm": Intent(confirm, stream_to="reply")},
        route=lambda ctx: [ctx.input.split(), "confirm", END][ctx.iteration],
        **options,
    )


def two_questions(at, did, **options):
    def ask_twice(ctx):
        first = interrupt("first?")
        at("between")
        second = interrupt("second?")
        at("after both")
        return f"{first} {second}"

    intents = {"ask": Intent(ask_twice, stream_to="reply")}
    return Orchestrator(name="questions", intents=intents, route=lambda ctx: END if ctx.iteration else "ask", **options)


def agent(at, did, **options):
    """A router picks a `create_agent` graph, which calls two tools in turn and then answers."""

    def step(name, answer):
        did("", name)
        at(name)
        return answer

    @tool
    def pack() -> str:
        """Pack the parcel."""
        return step("pack", "packed")

    @tool
    def ship() -> str:
        """Ship the parcel."""
        return step("ship", "shipped")

    def think(request):
        done = [message.text for message in request.messages if isinstance(message, ToolMessage)]
        return step(f"model {len(done)}", [tool_call("pack"), tool_call("ship"), " and ".join(done)][len(done)])

    clerk = create_agent(ScriptedModel(think), [pack, ship])
    return Orchestrator(
        name="agent",
        intents={"clerk": Intent(clerk, stream_to="reply", description="Sends parcels.")},
        router=Router(ScriptedModel(lambda request: step("router", {"reasoning": "a parcel", "next": ["clerk"]}))),
        evaluate=lambda ctx: Verdict(satisfied=bool(ctx.state.reply)),
        **options,
    )
