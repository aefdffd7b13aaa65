"""Specialists that stay in charge, and that pass the work on."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from tests.core.helpers import Recorder, failure, go, nothing, offered, ok, pick, routed, sources, steps
from tests.sessions.desk import Crash, answers
from warlock_graph import (
    END,
    Agent,
    Classifier,
    ConfigError,
    Handoff,
    Intent,
    Orchestrator,
    Router,
    Supervisor,
    Task,
    Verdict,
)
from warlock_graph.cli.drawing import mermaid
from warlock_graph.testing import ScriptedModel, tool_call


def specialist(name, **options):
    """It gives back any message that names another."""

    def answer(ctx):
        return Handoff(note="not mine") if ctx.input.startswith("about") and name not in ctx.input else f"{name} here"

    return Intent(answer, description=f"About {name}.", stream_to="reply", sticky=True, **options)


def desk(model, **options):
    intents = {"seats": specialist("seats"), "bags": specialist("bags")}
    return Orchestrator(**{"name": "desk", "intents": intents, "classifier": Classifier(model), **options})


def test_five_turns_with_one_specialist_make_one_routing_call(form, checkpointer):
    model = ScriptedModel([pick("seats")])
    results = [form(desk(model, checkpointer=checkpointer)).execute("yes", session_id="s") for _ in range(5)]
    assert [(each.reply, each.active) for each in results] == [("seats here", "seats")] * 5
    assert [sources(each) for each in results] == [["classifier"], *[["active"]] * 4]
    model.assert_finished()


@pytest.mark.parametrize("surface", ["classifier", "router"])
def test_a_change_of_subject_reaches_the_right_specialist_in_the_same_turn(form, surface):
    model = ScriptedModel([*map(pick if surface == "classifier" else go, ["seats", "bags"])])
    bot = form(desk(model) if surface == "classifier" else desk(model, classifier=None, router=Router(model)))
    bot.execute("about seats", session_id="s")
    result = bot.execute("about bags", session_id="s")
    assert (result.reply, result.active, result.report.path) == ("bags here", "bags", [["seats"], ["bags"]])
    schema = model.requests[1].schema["properties"]
    assert (offered(model.requests[1]) if surface == "router" else schema["intent"]["enum"]) == ["bags"]
    assert sources(bot.execute("thanks", session_id="s")) == ["active"]


def test_callbacks_see_the_active_intent_and_the_last_path():
    seen = []

    def seats(ctx):
        seen.append((ctx.active, ctx.last_path))
        return Handoff() if ctx.input == "other" else None

    def route(ctx):
        seen.append(ctx.active)
        return "faq" if ctx.ran("seats") else "seats"

    intents = {"seats": Intent(seats, sticky=True), "faq": Intent(nothing, next=END)}
    bot = Orchestrator(name="desk", intents=intents, route=route)
    assert [bot.execute(text, session_id="s").active for text in ("hi", "other")] == ["seats", None]
    assert seen == [None, (None, []), ("seats", [["seats"]]), None]


def test_a_failed_turn_leaves_the_active_intent_as_it_was():
    def seats(ctx):
        return Handoff("broken") if ctx.input == "break" else "ok"

    intents = {"seats": Intent(seats, sticky=True), "broken": Intent(lambda ctx: 1 / 0, sticky=True)}
    bot = Orchestrator(name="desk", intents=intents, route=lambda ctx: "seats")
    results = [bot.execute(text, session_id="s") for text in ("hi", "break", "hi")]
    assert [(each.report.status, each.active) for each in results[1:]] == [
        ("failed", "seats"),
        ("awaiting-input", "seats"),
    ]
    assert sources(results[2]) == ["active"]


@pytest.mark.parametrize("seats", [{}, {"seats": Intent(nothing, description="No longer sticky.")}])
def test_an_active_intent_that_a_deploy_removed_is_forgotten(seats):
    saver, model = InMemorySaver(), ScriptedModel([pick("seats"), pick("bags")])
    desk(model, checkpointer=saver).execute("hi", session_id="s")
    result = desk(model, checkpointer=saver, intents={"bags": specialist("bags"), **seats}).execute(
        "hi", session_id="s"
    )
    assert (result.error, result.active, sources(result)) == (None, "bags", ["classifier"])


def test_a_compiled_orchestrator_keeps_its_active_intent_on_the_thread():
    model = ScriptedModel([pick("seats"), pick("bags")])
    graph, thread = desk(model).compile(checkpointer=InMemorySaver()), {"configurable": {"thread_id": "t"}}
    replies = [graph.invoke({"messages": [("user", text)]}, thread)["reply"] for text in ("hi", "yes", "about bags")]
    assert replies == ["seats here", "seats here", "bags here"]
    model.assert_finished()


def team(first, **options):
    others = {name: Intent(lambda ctx, name=name: name, next=END) for name in ("b", "c")}
    return routed({"a": first, **others}, "a", **options)


def test_a_handoff_outranks_next_and_evaluate_outranks_a_handoff(run):
    first = Intent(lambda ctx: Handoff("b"), next="c")
    result = ok(run(team(first), "hi"))
    assert (result.reply, sources(result)) == ("b", ["route", "handoff"])
    reassign = team(first, evaluate=lambda ctx: Verdict(reassign_to="c") if ctx.iteration == 0 else None)
    assert ok(run(reassign, "hi")).reply == "c"
    assert ok(run(team(first, evaluate=lambda ctx: Verdict(True)), "hi")).report.path == [["a"]]


@pytest.mark.parametrize(("options", "path"), [({}, ["a"]), ({"next": "b"}, ["a", "b"])])
def test_a_sticky_intent_ends_the_run_unless_next_says_otherwise(run, options, path):
    intents = {"a": Intent(nothing, sticky=True, **options), "b": Intent(nothing, next=END)}
    assert ok(run(routed(intents, "a", "a"), "hi")).report.path == [[name] for name in path]


def test_an_unsatisfied_evaluate_takes_the_run_past_a_sticky_intent(run):
    intents = {"a": Intent(nothing, sticky=True), "b": nothing}
    result = ok(run(routed(intents, evaluate=lambda ctx: Verdict(ctx.ran("b"))), "hi"))
    assert (result.report.path, result.active) == ([["a"], ["b"]], None)


def test_a_handoff_works_in_a_turn_of_one_dispatch():
    intents = {"a": lambda ctx: Handoff("b"), "b": lambda ctx: "b"}
    assert (
        Orchestrator(name="d", intents=intents, route=steps("a"), iterate=False).execute("hi", session_id="s").reply
        == "b"
    )


def test_the_note_reaches_the_agent_that_takes_over(run):
    model = ScriptedModel(["done"])
    ok(run(routed({"a": lambda ctx: Handoff("b", "seat 4A is taken"), "b": Agent(model)}, "a"), "hi"))
    assert "seat 4A is taken" in model.requests[0].text


def test_an_unknown_target_and_a_loop_are_named(run):
    assert "'sales'" in failure(run(team(lambda ctx: Handoff("sales")), "hi"), "SUPERVISOR_INVALID_ROUTE")
    loop = routed({"a": lambda ctx: Handoff("b"), "b": lambda ctx: Handoff("a")}, "a", max_iterations=4)
    assert "handoff loop among a, b" in failure(run(loop, "hi"), "SUPERVISOR_MAX_ITERATIONS", "max-iterations")


def test_work_that_everyone_gives_back_fails_without_another_call():
    model = ScriptedModel([pick("seats"), pick("bags")])
    assert "Every intent gave" in failure(desk(model).execute("about food", session_id="s"), "SUPERVISOR_INVALID_ROUTE")
    model.assert_finished()


@pytest.mark.parametrize("target", ["sales", "a"])
def test_hands_to_must_name_another_intent(target):
    with pytest.raises(ConfigError, match=f"hands to '{target}'"):
        team(Intent(nothing, hands_to=[target]))


def test_a_crash_after_a_handoff_repeats_no_model_call(form, checkpointer):
    model, faults = ScriptedModel([pick("seats"), tool_call("transfer_to_bags")]), [Crash]

    def bags(ctx):
        if faults:
            raise faults.pop()
        return f"bags: {interrupt('which?')}"

    seats = Intent(Agent(model), description="Seats.", stream_to="reply", hands_to=["bags"])
    intents = {"seats": seats, "bags": Intent(bags, description="Bags.", stream_to="reply")}
    with pytest.raises(Crash):
        desk(model, intents=intents, checkpointer=checkpointer).execute("hi", session_id="s")
    bot = form(desk(model, intents=intents, checkpointer=checkpointer))
    result = bot.resume("s", answers=answers(bot.resume("s"), "red"))
    assert (result.reply, sources(result)) == ("bags: red", ["classifier", "handoff"])
    model.assert_finished()


def test_an_undeclared_handoff_survives_a_pause_in_a_compiled_graph():
    intents = {"a": lambda ctx: Handoff("b"), "b": Intent(lambda ctx: interrupt("ok?"), stream_to="reply")}
    graph = Supervisor(name="d", intents=intents, classifier=lambda ctx: "a").compile(checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "t"}}
    graph.invoke({"input": "hi"}, thread)
    assert graph.invoke(Command(resume="yes"), thread)["reply"] == "yes"


def test_handoffs_and_the_active_intent_are_drawn_and_reported():
    intents = {
        "seats": specialist("seats", hands_to=["bags"]),
        "bags": specialist("bags"),
        "faq": Intent(nothing, description="Rules."),
    }
    drawing = mermaid(desk(ScriptedModel(), intents=intents))
    for arrow in (
        'evaluate -. "handoff" .-> intent_bags',
        'intake -. "active" .-> intent_seats',
        '"handed back" .-> classifier',
    ):
        assert arrow in drawing
    events = Recorder()
    team(lambda ctx: Handoff("b")).execute("hi", on=events.on)
    assert [each["source"] for each in events.of("decided")] == ["route", "handoff", "next"]


def test_a_task_goes_with_its_handoff(run):
    intents = {"a": lambda ctx: Handoff("b"), "b": lambda ctx: ctx.task}
    assert ok(run(routed(intents, [Task("a", "x"), Task("a", "y")]), "hi")).reply == "x\n\ny"


def test_work_that_is_given_back_and_then_ended_is_logged(caplog):
    assert ok(routed({"a": lambda ctx: Handoff()}).execute("hi")).reply is None
    assert "given back" in caplog.text
