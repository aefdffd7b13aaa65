"""Intents that fail: siblings, `on_error`, retries and their own timeouts."""

import asyncio
import threading

import pytest
from langgraph.types import RetryPolicy

from tests.core.helpers import PATIENCE, Recorder, Refund, billing, desk, failure, nothing, ok, raises, routed, single
from warlock_graph import END, Agent, Intent
from warlock_graph.testing import ScriptedModel


def policy(**options):
    return RetryPolicy(initial_interval=0, jitter=False, **options)


def flaky(error, failures, attempts):
    def work(ctx):
        attempts.append(ctx.idempotency_key)
        if len(attempts) <= failures:
            raise error
        return "done"

    return work


def test_a_failing_intent_fails_the_run_after_its_siblings_finish(run):
    cause, failed, evaluated = OSError("no line"), threading.Event(), []

    def slow(ctx) -> Refund:
        assert failed.wait(PATIENCE)
        return Refund(amount=1)

    supervisor = routed({"bad": raises(cause), "slow": slow}, ["bad", "slow"], evaluate=evaluated.append)
    result = run(supervisor, "hi", on={"supervisor.intent.failed": lambda event: failed.set()})
    assert "'bad'" in failure(result, "SUPERVISOR_INTENT_FAILED")
    assert (result.error.__cause__, result.state.amount, evaluated) == (cause, 1, [])


def test_with_continue_the_run_goes_on_and_the_error_is_kept(run):
    cause, seen = OSError("no line"), []
    intents = {"bad": Intent(raises(cause), on_error="continue"), "billing": billing, "after": seen.append}
    result = ok(run(routed(intents, ["bad", "billing"], "after"), "hi"))
    for kept in (seen[0].results["bad"], result.report.snapshots[0].results["bad"]):
        assert (kept.error.code, kept.error.__cause__, kept.output) == ("SUPERVISOR_INTENT_FAILED", cause, None)
    assert result.state.amount == 12.5


@pytest.mark.parametrize("error", [StopIteration(), StopAsyncIteration(), TimeoutError(), RecursionError()])
def test_an_exception_with_a_meaning_of_its_own_is_still_just_a_failure(run, error):
    assert "'work'" in failure(run(single(raises(error)), "hi"), "SUPERVISOR_INTENT_FAILED")


def test_an_intent_whose_own_task_was_cancelled_fails_and_does_not_cancel_the_caller(run):
    async def work(ctx):
        helper = asyncio.ensure_future(asyncio.Event().wait())
        helper.cancel()
        await helper

    assert run(single(work), "hi").report.status == "failed"


def test_another_runs_error_raised_in_an_intent_is_that_intents_failure(run):
    inner = desk(route=raises(OSError("inner route")))
    result = run(single(lambda ctx: inner.execute("hi").raise_for_error()), "hi")
    assert "'work'" in failure(result, "SUPERVISOR_INTENT_FAILED")


def test_a_retry_runs_the_same_step_again_without_using_an_iteration(run):
    attempts, events = [], Recorder()
    supervisor = single(Intent(flaky(ConnectionError(), 2, attempts), retry=policy()), max_iterations=1)
    assert ok(run(supervisor, "hi", on=events.on)).reply == "done"
    assert (attempts, events.of("intent.failed")) == ([attempts[0]] * 3, [])


@pytest.mark.parametrize(
    ("error", "retry", "expected"),
    [
        (ConnectionError(), None, 1),
        (ConnectionError(), policy(max_attempts=2), 2),
        (ValueError(), policy(), 1),
        (ValueError(), policy(retry_on=ValueError), 3),
        (ValueError(), policy(retry_on=[KeyError, ValueError]), 3),
        (ConnectionError(), policy(retry_on=KeyError), 1),
        (ValueError("again"), policy(retry_on=lambda error: str(error) == "again"), 3),
    ],
)
def test_the_retry_policy_says_what_is_retried_and_how_often(run, error, retry, expected):
    attempts = []
    result = run(single(Intent(flaky(error, 9, attempts), retry=retry)), "hi")
    failure(result, "SUPERVISOR_INTENT_FAILED")
    assert (len(attempts), result.error.__cause__) == (expected, error)


def test_on_error_and_next_apply_once_the_retries_are_spent(run):
    attempts = []
    bad = Intent(flaky(ConnectionError(), 9, attempts), retry=policy(), on_error="continue", next="after")
    result = ok(run(routed({"bad": bad, "after": Intent(nothing, next=END)}, "bad"), "hi"))
    assert (len(attempts), result.report.path) == (3, [["bad"], ["after"]])


def test_a_retry_starts_with_no_artifacts_and_every_attempts_tokens_count(run):
    model = ScriptedModel(["first", "second"])

    def work(ctx):
        ctx.artifacts[model.invoke("x").text] = True
        if "second" not in ctx.artifacts:
            raise ConnectionError

    result = ok(run(single(Intent(work, retry=policy())), "hi"))
    assert (result.report.snapshots[0].results["work"].artifacts, result.usage.calls) == ({"second": True}, 2)


def test_an_agents_invalid_output_can_be_retried(run):
    agent = Agent(ScriptedModel(["prose", {"amount": "lots"}, {"amount": 1}]), output=Refund)
    assert ok(run(single(Intent(agent, retry=policy(retry_on=ValueError))), "hi")).state.amount == 1


def test_an_intent_that_outlasts_its_timeout_fails_and_its_sibling_lands(run, stuck):
    result = run(routed({"slow": Intent(stuck.unit, timeout=0.05), "billing": billing}, ["slow", "billing"]), "hi")
    assert "timed out" in failure(result, "SUPERVISOR_INTENT_FAILED")
    assert isinstance(result.error.__cause__, TimeoutError)
    assert (result.state.amount, stuck.finished.is_set()) == (12.5, False)


def test_a_timeout_is_per_attempt_and_is_retried(run, stuck):
    events = Recorder()
    intent = Intent(stuck.unit, timeout=0.02, retry=policy(max_attempts=2), on_error="continue")
    ok(run(single(intent), "hi", on=events.on))
    assert (len(events.of("intent.starting")), len(events.of("intent.failed"))) == (2, 1)


def test_an_intent_within_its_timeout_is_as_without_one(run):
    result = ok(run(single(Intent(Agent(ScriptedModel(["quick"])), timeout=PATIENCE)), "hi"))
    assert (result.reply, result.usage.by_role["work"].calls) == ("quick", 1)
