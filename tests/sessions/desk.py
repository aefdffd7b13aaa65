"""A small bot whose intents record their calls, and misbehave on request."""

import operator
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Annotated

import pytest
from langgraph.types import interrupt
from pydantic import BaseModel

from warlock_graph import END, Intent, Transcript

PATIENCE = 30


class Crash(BaseException):
    """Nothing catches it, so the turn is left as a dead worker would leave it."""


def crash():
    raise Crash


def fail():
    raise RuntimeError("out of order")


def crashes(method, *args, **options):
    with pytest.raises(Crash):
        method(*args, **options)


def in_order(*steps):
    """A route that dispatches each step once. A step is a name or a list of names."""
    return lambda ctx: steps[ctx.iteration] if ctx.iteration < len(steps) else END


def outcome(result):
    return result.report.status, result.error and result.error.code


def answers(result, value):
    return {question.id: value for question in result.interrupts}


def texts(messages):
    return [message.text for message in messages]


def said(bot, session_id="s", **page):
    return texts(entry.message for entry in bot.messages(session_id, **page))


def listed(bot, session_id="s"):
    return [(entry.message.text, entry.status) for entry in bot.messages(session_id)]


CLEAN = ("awaiting-input", None)
INTERRUPTED = ("interrupted", None)
INVALID = ("rejected", "INVALID_INPUT")


class DeskState(BaseModel):
    notes: Annotated[list[str], operator.add] = []
    topic: str = "general"
    reply: str | None = None


class Noted(BaseModel):
    notes: list[str]


class Desk:
    """`note` adds the input to the state, and `answer` replies. A refund waits for approval."""

    def __init__(self, store):
        self.store = store
        self.calls = []
        self._faults = defaultdict(list)

    def bot(self, **changes):
        intents = {"note": Intent(self.note, output=Noted), "answer": Intent(self.answer, stream_to="reply")}
        return self.store.bot(**{"intents": intents, "route": self.route, "state_schema": DeskState, **changes})

    def chat(self, **changes):
        return self.bot(**{"transcript": Transcript(), **changes})

    def route(self, ctx):
        if ctx.state.reply:
            return END
        return "answer" if ctx.ran("note") else "note"

    def note(self, ctx):
        self.enter("note", ctx)
        return {"notes": [ctx.input]}

    def answer(self, ctx):
        self.enter("answer", ctx)
        if not ctx.input.startswith("refund"):
            return f"re: {ctx.input}"
        approval = interrupt({"approve": ctx.input})
        self.enter("pay", ctx)
        return f"{ctx.input}: {approval}"

    def enter(self, place, ctx):
        self.calls.append((place, ctx))
        if self._faults[place]:
            self._faults[place].pop(0)()

    def next_time(self, place, *faults):
        self._faults[place] += faults

    def seen(self, place):
        return [ctx for where, ctx in self.calls if where == place]

    @property
    def trail(self):
        return [f"{place} {ctx.input}" for place, ctx in self.calls]

    def crashed(self, bot, text="lost", session_id="s", **options):
        self.next_time("answer", crash)
        crashes(bot.execute, text, session_id=session_id, **options)

    @contextmanager
    def running(self, bot, text="slow", session_id="s", **options):
        """Holds a turn inside `answer` until the block ends."""
        entered, released = threading.Event(), threading.Event()
        self.next_time("answer", lambda: entered.set() or released.wait(PATIENCE))
        with ThreadPoolExecutor() as threads:
            turn = threads.submit(bot.execute, text, session_id=session_id, **options)
            try:
                assert entered.wait(PATIENCE)
                yield Running(turn, threads)
            finally:
                released.set()


class Running:
    def __init__(self, turn, threads):
        self.result, self._threads = turn.result, threads

    def queue(self, method, *args, **options):
        """Start a call that must not return while the turn is held."""
        queued = self._threads.submit(method, *args, **options)
        assert not wait([queued], timeout=0.03).done
        return queued
