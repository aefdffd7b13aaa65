"""A run stops when told to, without waiting for the step that it is in."""

import asyncio
import threading

import pytest

from tests.core.helpers import PATIENCE, Recorder, billing, desk, failure, ok, routed, single
from warlock_graph import Agent, Intent
from warlock_graph.testing import ScriptedModel


def cancelled(result):
    return failure(result, "SUPERVISOR_CANCELLED", "cancelled")


def test_a_timeout_returns_in_the_middle_of_a_step(run, stuck):
    assert "timed out" in cancelled(run(single(stuck.unit), "hi", timeout=0.1))
    assert not stuck.finished.is_set()


def test_cancel_returns_in_the_middle_of_a_step_with_the_progress_so_far(run, stuck):
    intents = {"billing": billing, "agent": Agent(ScriptedModel(["ok"])), "slow": stuck.unit}
    result = run(routed(intents), "hi", cancel=stuck.started)
    cancelled(result)
    assert (result.state.amount, result.report.path, result.usage.calls) == (12.5, [["billing"], ["agent"]], 1)
    assert not stuck.finished.is_set()


@pytest.mark.parametrize("callback", ["route", "classifier"])
def test_cancel_returns_in_the_middle_of_a_decision(run, stuck, callback):
    cancelled(run(desk(**{callback: stuck.unit}), "hi", cancel=stuck.started))
    assert not stuck.finished.is_set()


def test_on_error_continue_does_not_swallow_a_cancellation(run, stuck):
    cancelled(run(single(Intent(stuck.unit, on_error="continue", timeout=PATIENCE)), "hi", cancel=stuck.started))


def test_nothing_runs_if_cancel_is_already_set(run):
    cancel, ran = threading.Event(), []
    cancel.set()
    result = run(desk(route=ran.append), "hi", cancel=cancel)
    cancelled(result)
    assert (ran, result.input) == ([], "hi")


def test_no_step_starts_after_cancel_is_set(run):
    cancel, ran = threading.Event(), []
    cancelled(run(routed({"first": lambda ctx: cancel.set(), "second": ran.append}), "hi", cancel=cancel))
    assert ran == []


@pytest.mark.parametrize("timeout", [PATIENCE, float("inf")])
def test_limits_that_are_not_reached_change_nothing(run, timeout):
    assert ok(run(single(billing), "hi", timeout=timeout, cancel=threading.Event())).state.amount == 12.5


def test_a_cancelled_async_intent_is_unwound(run):
    started, unwound = threading.Event(), threading.Event()

    async def work(ctx):
        try:
            started.set()
            await asyncio.Event().wait()
        finally:
            unwound.set()

    cancelled(run(single(work), "hi", cancel=started))
    assert unwound.wait(PATIENCE)


def test_closing_a_stream_cancels_the_run(stuck):
    events = Recorder()
    stream = single(stuck.unit).stream("hi", on=events.on)
    next(stream)
    assert stuck.started.wait(PATIENCE)
    stream.close()
    cancelled(events[-1].data["result"])
    assert not stuck.finished.is_set()


def test_closing_an_async_stream_cancels_the_run(stuck):
    async def main():
        stream = single(stuck.unit).astream("hi", on=events.on)
        await anext(stream)
        assert await asyncio.to_thread(stuck.started.wait, PATIENCE)
        await stream.aclose()

    events = Recorder()
    asyncio.run(main())
    cancelled(events[-1].data["result"])
    assert not stuck.finished.is_set()


@pytest.mark.parametrize("streamed", [False, True])
def test_cancelling_the_task_cancels_the_run_and_propagates(stuck, streamed):
    supervisor, events = single(stuck.unit), Recorder()

    async def consume():
        return [event async for event in supervisor.astream("hi", on=events.on)]

    async def main():
        task = asyncio.ensure_future(consume() if streamed else supervisor.aexecute("hi", on=events.on))
        assert await asyncio.to_thread(stuck.started.wait, PATIENCE)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    cancelled(events[-1].data["result"])
    assert not stuck.finished.is_set()
