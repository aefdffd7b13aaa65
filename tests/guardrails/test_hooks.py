"""Middleware of one's own."""

from itertools import pairwise

import pytest

from tests.core.helpers import ok, single
from tests.guardrails.helpers import Replied
from warlock_graph import Agent, Guard, Intent, Middleware, Redact, Rewrite
from warlock_graph.testing import ScriptedModel


def wrapped(*middleware, unit=lambda ctx: f"{ctx.input} |"):
    return single(Intent(unit, stream_to="reply"), state_schema=Replied, middleware=middleware)


class Signs(Middleware):
    def __init__(self, mark):
        self.mark = mark

    def before(self, ctx):
        return Rewrite(f"{ctx.input} {self.mark}")

    def after(self, ctx, reply):
        return Rewrite(f"{reply} {self.mark}")


def test_the_first_in_the_list_is_outermost(run):
    assert ok(run(wrapped(Signs("outer"), Signs("inner")), "hi")).reply == "hi outer inner | inner outer"


@pytest.mark.parametrize("hook", ["before", "after"])
def test_a_hook_that_raises_fails_the_run_and_lets_no_reply_out(hook, run):
    error = ConnectionError("down")

    def down(*_):
        raise error

    result = run(wrapped(type("Down", (Middleware,), {hook: down})()), "hi")
    assert (result.report.status, result.error.__cause__) == ("failed", error)
    assert not result.reply


def test_hooks_are_nodes_in_the_drawing():
    drawing = wrapped(Redact("email"), Guard(bool, reply="No.")).compile().get_graph()
    path = ["intake", "Redact.before", "Guard.before", "work", "evaluate", "Redact.after", "finish"]
    assert set(pairwise(path)) <= {(each.source, each.target) for each in drawing.edges}


def test_a_hook_sees_what_the_run_has_spent_so_far(run):
    seen = []

    class Counts(Middleware):
        def before(self, ctx):
            seen.append(ctx.usage)

        def after(self, ctx, reply):
            seen.append(ctx.usage)

    result = ok(run(wrapped(Counts(), unit=Agent(ScriptedModel(["Hello."]))), "hi"))
    assert ([each.calls for each in seen], seen[-1]) == ([0, 1], result.usage)
