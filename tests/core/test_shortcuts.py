"""A run that nobody traces takes fewer steps, and gives what a traced one gives."""

import operator
from contextvars import ContextVar
from typing import Annotated

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.config import get_config
from langgraph.types import interrupt
from pydantic import BaseModel

from warlock_adapters.otel import instrument
from warlock_graph import END, Intent, Supervisor, Task


class Notes(BaseModel):
    raw: bytes | None = b"\x00"
    seen: Annotated[list[str], operator.add] = []


def fail(ctx):
    raise KeyError("lost")


@pytest.mark.parametrize("first", ["write", "clear", "fail", Task("write", "x"), ["write", "fail"]], ids=str)
def test_evaluate_sees_the_same_either_way(run, first):
    def observed(**config):
        views, steps = [], []

        def evaluate(ctx):
            errors = {name: repr(each.error and each.error.__cause__) for name, each in ctx.results.items()}
            views.append((ctx.state, errors))
            steps.append(get_config()["metadata"]["langgraph_node"])

        intents = {
            "write": Intent(lambda ctx: {"raw": b"\xff", "seen": ["write"]}, output=Notes),
            "clear": Intent(lambda ctx: {"raw": None}, output=Notes),
            "fail": Intent(fail, on_error="continue"),
        }
        supervisor = Supervisor(
            name="s", intents=intents, state_schema=Notes, evaluate=evaluate, input_keys=["raw"],
            route=lambda ctx: [first, "write", END][ctx.iteration],
        )  # fmt: skip
        result = run(supervisor, "hi", config=config)
        return (views, result.state, result.error, result.report.path), steps[-1]

    (quick, quick_step), (traced, traced_step) = observed(), observed(callbacks=[BaseCallbackHandler()])
    assert quick == traced
    assert (quick[2], quick_step, traced_step) == (None, "write", "evaluate")


def test_evaluate_has_its_own_step_only_while_spans_are_made(run):
    steps = []
    supervisor = Supervisor(
        name="s", intents={"a": lambda ctx: None}, route=lambda ctx: END if ctx.iteration else "a",
        evaluate=lambda ctx: steps.append(get_config()["metadata"]["langgraph_node"]),
    )  # fmt: skip
    stop = instrument()
    try:
        run(supervisor, "hi")
    finally:
        stop()
    run(supervisor, "hi")
    assert steps == ["evaluate", "a"]


def test_evaluate_has_its_own_context_and_its_own_name(run):
    mark, seen = ContextVar("mark", default="unset"), []

    async def work(ctx):
        mark.set("set")

    def evaluate(ctx):
        seen.append(mark.get())
        interrupt("Sure?")

    for unit in (work, lambda ctx: mark.set("set") and None):
        result = run(Supervisor(name="s", intents={"a": unit}, route=lambda ctx: "a", evaluate=evaluate), "hi")
        assert "'evaluate' called interrupt()" in str(result.error)
    assert seen == ["unset", "unset"]
