"""A refund bot whose sessions outlive its process, and which pays once even if it is killed while paying.

python -m examples.refund_bot                            the story, in a throwaway session
python -m examples.refund_bot "a message" --session ID   one turn of a session that is kept
"""

import os
from typing import Any, Literal

from pydantic import BaseModel

from examples import stand_ins
from examples.models import chat_models
from examples.shop import Order, Payments, asks_for_refund, find_order, order_named, says
from warlock_adapters.postgres import PostgresCheckpointer
from warlock_adapters.sqlite import SqliteCheckpointer
from warlock_graph import END, Agent, Context, Intent, Orchestrator, Summarize, Transcript

Category = Literal["refund", "shipping", "other"]


class Case(BaseModel):
    category: Category | None = None
    order_id: str | None = None
    """The latest number that was looked up, whether or not there is such an order."""
    order: Order | None = None
    refundable: bool | None = None
    refunded: list[str] = []
    reply: str | None = None


class Classified(BaseModel):
    category: Category


class LookedUp(BaseModel):
    order_id: str | None
    order: Order | None
    refundable: bool | None


class Decided(BaseModel):
    refundable: bool


class Paid(BaseModel):
    refunded: list[str]


def route(ctx: Context) -> str:
    """The state outlives a turn, so each test asks what this message changes, and not only what is missing."""
    case: Case = ctx.state
    new_order = order_named(ctx.input) not in (None, case.order_id)
    new_topic = case.category is None or new_order or (case.category != "refund" and asks_for_refund(ctx.input))
    if new_topic and ctx.iteration == 0:
        return "classify"
    if new_order:  # Not "no order yet", which would loop when none is named or found.
        return "lookup"
    if case.category == "refund" and case.order is not None and case.refundable is None:
        return "decide"
    on_offer = case.category == "refund" and case.refundable and case.order_id not in case.refunded
    if on_offer and ctx.iteration == 0 and says(ctx.input, r"^\W*(yes|go ahead)\b"):
        return "pay"
    return "compose"


def lookup(ctx: Context) -> LookedUp:
    number = order_named(ctx.input)
    return LookedUp(order_id=number, order=find_order(number), refundable=None)  # None clears the last verdict.


def decide(ctx: Context) -> Decided:
    return Decided(refundable=ctx.state.order.status == "processing")


def build(checkpointer: Any = None, payments: Payments | None = None) -> Orchestrator:
    provider = payments or Payments()

    def pay(ctx: Context) -> Paid:
        provider.refund(ctx.state.order, ctx.idempotency_key)  # After a crash this runs again, with the same key.
        return Paid(refunded=[*ctx.state.refunded, ctx.state.order.id])

    classify: Any = stand_ins.classify_request
    compose: Any = stand_ins.compose_reply
    if models := chat_models():
        classify = Agent(models.cheap, system_prompt="Classify the customer's current request.")
        prompt = (
            "You answer for a web shop, briefly and only from the state. If there is no order, ask for its number. "
            "If it is refundable and not yet refunded, ask for a yes. Refunds take 3 to 5 business days."
        )
        compose = Agent(models.strong, system_prompt=prompt)
    return Orchestrator(
        name="refund-bot",
        intents={
            "classify": Intent(
                classify, output=Classified, description="Sorts the request: refund, shipping or other."
            ),
            "lookup": Intent(lookup, description="Finds the order that the message names."),
            "decide": Intent(decide, description="An order is refundable while it is still processing."),
            "pay": Intent(pay, description="Pays the refund that the customer has agreed to.", next="compose"),
            "compose": Intent(compose, description="Writes the reply.", stream_to="reply", next=END),
        },
        route=route,
        state_schema=Case,
        transcript=Transcript(),
        summarize=Summarize(after_turns=2, keep=2, summarizer=models.cheap if models else stand_ins.list_requests),
        checkpointer=checkpointer,
    )


dsn = os.environ.get("DATABASE_URL")
bot = build(PostgresCheckpointer(dsn) if dsn else SqliteCheckpointer("refund_bot.db"))
graph = bot.compile()

if __name__ == "__main__":
    from examples.demo import run_refund_bot

    run_refund_bot()
