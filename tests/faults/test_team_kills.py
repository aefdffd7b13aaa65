"""SIGKILL among tasks, and between a handoff and its target."""

import psycopg
import pytest

from tests.faults.workers import CLEAN, SHORT_LEASE, eventually
from warlock_graph import END, Agent, Intent, Orchestrator, Redact, Task
from warlock_graph.testing import ScriptedModel, tool_call


def researchers(at, record, **options):
    def research(ctx):
        record(ctx.input, ctx.task, ctx.idempotency_key)
        at(ctx.task)
        return ctx.task

    intents = {"research": Intent(research, stream_to="reply", next=END)}
    return Orchestrator(
        name="team", intents=intents, route=lambda ctx: [Task("research", each) for each in "abcde"], **options
    )


def desk(at, record, **options):
    def transfer(request):
        record("hi", "model")
        return tool_call("transfer_to_bags")

    def bags(ctx):
        at("bags")
        return "On board."

    intents = {"seats": Intent(Agent(ScriptedModel(transfer)), hands_to=["bags"]), "bags": Intent(bags, next=END)}
    on = {"supervisor.iteration.completed": lambda event: at("handed off")}
    return Orchestrator(name="team", intents=intents, route=lambda ctx: "seats", on=on, **options)


def saved_results(dsn):
    with psycopg.connect(dsn) as database:
        return database.execute(
            "SELECT count(*) FROM checkpoint_writes WHERE channel = '_warlock_branches'"
        ).fetchone()[0]


def redacting_researchers(at, record, **options):
    return researchers(at, record, middleware=[Redact("credit_card")], **options)


@pytest.mark.parametrize("bot", [researchers, redacting_researchers])
def test_a_kill_among_five_tasks_repeats_only_the_unfinished_one_with_the_same_key(spawn, dsn, runs, bot):
    victim = spawn(dsn, bot, stop_at="c", lease=SHORT_LEASE).send("hi").stopped()
    eventually(lambda: saved_results(dsn) == 4)
    victim.kill()

    result = spawn(dsn, bot).turn("hi")

    assert (result.outcome, result.reply.split()) == (CLEAN, list("abcde"))
    assert runs("hi") == {"a": 1, "b": 1, "c": 2, "d": 1, "e": 1}


@pytest.mark.parametrize("point", ["handed off", "bags"])
def test_a_kill_between_a_handoff_and_its_target_repeats_no_model_call(spawn, dsn, runs, point):
    spawn(dsn, desk, stop_at=point, lease=SHORT_LEASE).send("hi").stopped().kill()

    result = spawn(dsn, desk).turn("hi")

    assert (result.outcome, result.reply, result.path, result.calls) == (CLEAN, "On board.", [["seats"], ["bags"]], 1)
    assert runs("hi") == {"model": 1}
