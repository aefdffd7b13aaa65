"""The soak's bot, and the worker process that runs its turns."""

import asyncio
import logging
import operator
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from typing import Annotated, Any

from langgraph.types import interrupt
from pydantic import BaseModel

from benchmarks.soak_ledger import Ledger
from warlock_adapters.postgres import PostgresCheckpointer
from warlock_graph import END, Context, Intent, Orchestrator, TurnResult, WarlockError

STEPS = ("reserve", "charge", "notify", "confirm")
SLOTS = 4  # The deliveries that one worker has at a time.
CLEAN = "awaiting-input"

_INTENT_SECONDS = 0.01


@dataclass(frozen=True)
class Delivery:
    session: str
    turn: str
    needs_approval: bool = False
    answers: dict[str, Any] | None = None


@dataclass(frozen=True)
class Receipt:
    """What a worker reports. `outcome` is the error's code, or else the status."""

    turn: str | None
    outcome: str
    index: int | None = None
    reply: str | None = None
    replayed: bool = False
    questions: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Setup:
    dsn: str
    ledger: Ledger
    lease_seconds: float
    keep: int


class Account(BaseModel):
    applied: Annotated[list[str], operator.add] = []
    count: int = 0
    reserve: str = ""
    charge: str = ""
    notify: str = ""
    reply: str | None = None


def expected_reply(turn: str, index: int | None) -> str:
    return f"{turn} {turn} {turn} after {index}"


def build(setup: Setup, checkpointer: PostgresCheckpointer) -> Orchestrator:
    """One intent, then two side by side, then one that shows whose results it saw."""

    def step(name: str, ctx: Context) -> dict[str, Any]:
        turn, state = ctx.input["turn"], ctx.state
        if name == "charge" and ctx.input["needs_approval"]:
            interrupt("Charge?")
        setup.ledger.record(turn, name, ctx.idempotency_key)
        time.sleep(_INTENT_SECONDS)  # The time between an effect and its save, for a fault to land in.
        if name != "confirm":
            return {name: turn}
        reply = f"{state.reserve} {state.charge} {state.notify} after {state.count}"
        return {"applied": [turn], "count": state.count + 1, "reply": reply}

    class Reserved(BaseModel):
        reserve: str

    class Charged(BaseModel):
        charge: str

    class Notified(BaseModel):
        notify: str

    class Confirmed(BaseModel):
        applied: list[str]
        count: int
        reply: str

    outputs = zip(STEPS, (Reserved, Charged, Notified, Confirmed), strict=True)
    path: list[Any] = ["reserve", ["charge", "notify"], "confirm", END]
    return Orchestrator(
        name="soak",
        intents={name: Intent(partial(step, name), output=output) for name, output in outputs},
        route=lambda ctx: path[ctx.iteration],
        state_schema=Account,
        checkpointer=checkpointer,
        keep_snapshots=setup.keep,
        lock_timeout=2 * setup.lease_seconds,
    )


def receipt_of(result: TurnResult | None) -> Receipt:
    if result is None:
        return Receipt(None, "no result")
    outcome = result.error.code if result.error else result.report.status
    questions = [each.id for each in result.interrupts]
    return Receipt(result.turn_id, outcome, result.turn_index, result.reply, result.replayed, questions)


def deliver(bot: Orchestrator, delivery: Delivery, prefix: str = "") -> Any:
    """The result, or with the prefix "a" an awaitable of it."""
    if delivery.answers:
        return getattr(bot, f"{prefix}resume")(delivery.session, answers=delivery.answers)
    message = {"turn": delivery.turn, "needs_approval": delivery.needs_approval}
    return getattr(bot, f"{prefix}execute")(message, session_id=delivery.session, turn_id=delivery.turn)


def serve(pipe: Connection, setup: Setup, use_async: bool) -> None:
    logging.disable(logging.WARNING)  # Each restart makes every pool warn.
    with PostgresCheckpointer(setup.dsn, lease_seconds=setup.lease_seconds) as checkpointer, suppress(EOFError):
        asyncio.run(_serve(pipe, build(setup, checkpointer), use_async))


async def _serve(pipe: Connection, bot: Orchestrator, use_async: bool) -> None:
    async def drain() -> None:
        with suppress(WarlockError):  # Postgres may be down. Redelivery finishes those turns too.
            await (bot.adrain() if use_async else asyncio.to_thread(bot.drain))

    async def handle(number: int, delivery: Delivery) -> None:
        try:
            result = await (deliver(bot, delivery, "a") if use_async else asyncio.to_thread(deliver, bot, delivery))
            receipt = receipt_of(result)
        except Exception as error:
            receipt = Receipt(delivery.turn, f"raised {error!r}")
        pipe.send((number, receipt))

    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(SLOTS + 2))
    tasks = {asyncio.create_task(drain())}
    while True:
        task = asyncio.create_task(handle(*await asyncio.to_thread(pipe.recv)))
        tasks.add(task)
        task.add_done_callback(tasks.discard)
