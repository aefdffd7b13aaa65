"""A refund bot whose sessions outlive its process.

python -m examples.refund_bot                            the story, in a throwaway session
python -m examples.refund_bot "a message" --session ID   one turn of a session that is kept
"""

import argparse
import multiprocessing
import os
import re
import sys
import tempfile
import time
from decimal import Decimal
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from examples.models import NO_MODEL, chat_models
from examples.printing import say, show
from warlock_adapters.postgres import PostgresCheckpointer
from warlock_adapters.sqlite import SqliteCheckpointer
from warlock_graph import END, Agent, Context, Intent, Orchestrator, Summarize, Transcript

Category = Literal["refund", "shipping", "other"]


class Order(BaseModel):
    id: str
    item: str
    total: Decimal
    status: Literal["processing", "shipped", "delivered"]


ORDERS = [
    Order(id="A-7711", item="desk lamp", total=Decimal("59.90"), status="processing"),
    Order(id="A-7712", item="office chair", total=Decimal("249.00"), status="shipped"),
    Order(id="B-1020", item="notebook set", total=Decimal("14.50"), status="delivered"),
]


class Case(BaseModel):
    category: Category | None = None
    order_id: str | None = None
    """The latest number that was looked up, whether or not there is such an order."""
    order: Order | None = None
    refundable: bool | None = None
    reply: str | None = None


class Classified(BaseModel):
    category: Category


class LookedUp(BaseModel):
    order_id: str | None
    order: Order | None
    refundable: bool | None


class Decided(BaseModel):
    refundable: bool


def says(ctx: Context, words: str) -> bool:
    return re.search(words, str(ctx.input), re.IGNORECASE) is not None


def order_named(ctx: Context) -> str | None:
    named = re.findall(r"\b[A-Z]-\d{4}\b", str(ctx.input).upper())
    return str(named[-1]) if named else None


def asks_for_refund(ctx: Context) -> bool:
    return says(ctx, r"refund|money back|\breturn|cancel")


def route(ctx: Context) -> str:
    """The state outlives a turn, so each test asks what this message changes, and not only what is missing."""
    case: Case = ctx.state
    new_order = order_named(ctx) not in (None, case.order_id)
    new_topic = case.category is None or new_order or (case.category != "refund" and asks_for_refund(ctx))
    if new_topic and ctx.iteration == 0:
        return "classify"
    if new_order:  # Not "no order yet", which would loop when none is named or found.
        return "lookup"
    if case.category == "refund" and case.order is not None and case.refundable is None:
        return "decide"
    return "compose"  # Its `next` ends every turn, whatever the category.


def classify(ctx: Context) -> Classified:
    if asks_for_refund(ctx):
        return Classified(category="refund")
    if says(ctx, r"where|ship|deliver|track|arriv"):
        return Classified(category="shipping")
    return Classified(category=ctx.state.category or "other")  # "And A-7712?" carries on with the same question.


def lookup(ctx: Context) -> LookedUp:
    number = order_named(ctx)
    order = next((each for each in ORDERS if each.id == number), None)
    return LookedUp(order_id=number, order=order, refundable=None)  # The explicit None clears the last order's verdict.


def decide(ctx: Context) -> Decided:
    return Decided(refundable=ctx.state.order.status == "processing")


def compose(ctx: Context) -> str:
    case: Case = ctx.state
    order = case.order
    if order is None and case.order_id is not None:
        return f"I cannot find order {case.order_id}. Could you check the number?"
    if order is None:
        return "Which order is this about? Its number looks like A-1234."
    about = f"Order {order.id} ({order.item}, ${order.total}) is {order.status}"
    if case.category == "other" and says(ctx, "address"):
        return f"{about}. You can change your address under Account > Addresses, until an order ships."
    if case.category != "refund":
        return f"{about}."
    if not case.refundable:
        return f"{about}, so it can no longer be refunded."
    if ctx.ran("decide"):
        return f"{about}, so it can be refunded. Shall I go ahead?"
    return f"A refund of ${order.total} for order {order.id} takes 3 to 5 business days to reach your card."


def list_requests(messages: list[BaseMessage]) -> str:
    """A summarizer that needs no model: the end of what the customer has said."""
    return "Earlier, the customer said: " + " ".join(each.text for each in messages if each.type == "human")[-500:]


def build(checkpointer: SqliteCheckpointer | PostgresCheckpointer | None = None) -> Orchestrator:
    classifier: Any = classify
    composer: Any = compose
    if models := chat_models():
        classifier = Agent(models.cheap, output=Classified, system_prompt="Classify the customer's current request.")
        prompt = "You answer for a web shop, briefly and only from the state. Refunds take 3 to 5 business days."
        composer = Agent(models.strong, system_prompt=f"{prompt} If there is no order, ask for its number.")
    return Orchestrator(
        name="refund-bot",
        intents={
            "classify": Intent(classifier, description="Sorts the request: refund, shipping or other."),
            "lookup": Intent(lookup, description="Finds the order that the message names."),
            "decide": Intent(decide, description="An order is refundable while it is still processing."),
            "compose": Intent(composer, description="Writes the reply.", stream_to="reply", next=END),
        },
        route=route,
        state_schema=Case,
        transcript=Transcript(),
        summarize=Summarize(after_turns=2, keep=2, summarizer=models.cheap if models else list_requests),
        checkpointer=checkpointer,
    )


def open_store(folder: Path) -> SqliteCheckpointer | PostgresCheckpointer:
    dsn = os.environ.get("DATABASE_URL")
    return PostgresCheckpointer(dsn) if dsn else SqliteCheckpointer(folder / "refund_bot.db")


bot = build(open_store(Path()))
graph = bot.compile()


def serve(folder: Path, session_id: str, turns: list[tuple[str, dict[str, str] | None]]) -> bool:
    """What a worker does from start-up on. False if a turn failed."""
    with open_store(folder) as store:
        bot = build(store)
        bot.drain()
        for message, patch in turns:
            memos: list[Any] = []
            on = {"orchestrator.compaction.applied": memos.append}
            result = bot.execute(message, session_id=session_id, state=patch, on=on)
            print()
            say(f"Turn {(result.turn_index or 0) + 1}:", message + (f"   (state={patch})" if patch else ""))
            show(result)
            for memo in memos:
                say("Memo:", f"{memo.data['replaced']} messages became one memo for the models")
            if result.error is not None:
                return False
    return True


def first_worker(folder: Path, session_id: str, served: Event) -> None:
    turns = [
        ("I would like a refund for order A-7711.", None),
        ("Yes please. How long does it take?", None),
        ("I also need to change my address.", {"category": "other"}),
    ]
    serve(folder, session_id, turns)
    sys.stdout.flush()
    served.set()
    time.sleep(60)  # Until it is killed.


def story() -> bool:
    processes, session_id = multiprocessing.get_context("spawn"), f"story-{uuid4().hex[:8]}"
    with tempfile.TemporaryDirectory() as folder:
        served = processes.Event()
        worker = processes.Process(target=first_worker, args=(Path(folder), session_id, served))
        worker.start()
        while worker.is_alive() and not served.wait(0.1):
            pass
        worker.kill()
        worker.join()
        print("\n-- That process was killed. Another takes over. --")
        return served.is_set() and serve(Path(folder), session_id, [("Remind me, which order was that?", None)])


def main() -> int:
    parser = argparse.ArgumentParser(description="A refund bot with durable sessions.")
    parser.add_argument("message", nargs="?", help="without one, a four-turn story is played")
    parser.add_argument("--session", default="demo")
    arguments = parser.parse_args()
    if chat_models() is None:
        print(NO_MODEL, flush=True)
    succeeded = story() if arguments.message is None else serve(Path(), arguments.session, [(arguments.message, None)])
    return int(not succeeded)


if __name__ == "__main__":
    sys.exit(main())
