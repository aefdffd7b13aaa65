"""Who decides: evaluate, then `next`, then the first-iteration surfaces, then route or router."""

import threading

import pytest

from tests.core.helpers import (
    PATIENCE,
    described,
    desk,
    failure,
    go,
    nothing,
    offered,
    ok,
    raises,
    routed,
    sources,
    steps,
)
from warlock_graph import END, Agent, Intent, MaxIterationsError, Router, Supervisor, Verdict
from warlock_graph.testing import ScriptedModel

UNASKED = raises(AssertionError("a weaker surface was asked"))
BAD_TARGETS = {
    "unknown": "sales",
    "wrong case": "B",
    "empty": [],
    "END beside a name": ["b", END],
    "too many": ["a", "b", "c"],
    "no name": 7,
    "nested": [["b"]],
}


def verdicts(*given):
    return lambda ctx: given[ctx.iteration] if ctx.iteration < len(given) else None


def abc(a_next=None, b_next=None, **options):
    intents = {"a": Intent(nothing, next=a_next), "b": Intent(nothing, next=b_next), "c": nothing}
    return Supervisor(name="desk", intents=intents, **options)


def test_satisfied_ends_the_run_whatever_else_is_asked_for(run):
    evaluate = verdicts(Verdict(satisfied=True, reassign_to="c"))
    report = ok(run(abc(UNASKED, initial_intent="a", route=UNASKED, evaluate=evaluate), "hi")).report
    assert (report.path, report.terminated_by) == ([["a"]], "evaluate")


@pytest.mark.parametrize(("target", "dispatch"), [("c", ["c"]), (["c", "b", "c"], ["c", "b"])])
@pytest.mark.parametrize("satisfied", [None, False])
def test_reassign_to_beats_next_and_route(run, target, dispatch, satisfied):
    evaluate = verdicts(Verdict(satisfied=satisfied, reassign_to=target), Verdict(satisfied=True))
    result = ok(run(abc(UNASKED, initial_intent="a", route=UNASKED, evaluate=evaluate), "hi"))
    assert (result.report.path, sources(result)) == ([["a"], dispatch], ["initial", "evaluate"])


@pytest.mark.parametrize("verdict", [None, Verdict(), Verdict(feedback="more")])
def test_a_verdict_without_an_opinion_leaves_it_to_the_route(run, verdict):
    result = ok(run(abc(route=steps("a", "b"), evaluate=lambda ctx: verdict), "hi"))
    assert (sources(result), result.report.terminated_by) == (["route", "route"], "route")


def test_a_verdict_lasts_for_one_decision(run):
    router, agent = ScriptedModel([go("a"), go("a"), go("a"), go("END")]), ScriptedModel(["1", "2", "3"])
    evaluate = verdicts(Verdict(satisfied=False, feedback="cite the invoice"))
    ok(run(desk(intents=described(a=Agent(agent)), router=Router(router), evaluate=evaluate), "hi"))
    assert ["cite the invoice" in each.text for each in router.requests] == [False, True, False, False]
    assert ["cite the invoice" in each.text for each in agent.requests] == [False, True, False]
    assert ["END" in offered(each) for each in router.requests] == [False, False, True, True]


@pytest.mark.parametrize(
    "ending", [{"route": steps("a")}, {"route": steps("a", "b"), "a_next": END}, {"classifier": lambda ctx: "a"}]
)
def test_an_explicit_unsatisfied_forbids_every_other_end(run, ending):
    result = run(abc(**ending, evaluate=lambda ctx: Verdict(satisfied=False)), "hi")
    assert "reassign_to" in failure(result, "SUPERVISOR_UNSATISFIED")
    assert result.report.path == [["a"]]


@pytest.mark.parametrize("given", [True, {"satisfied": True}, "done"])
def test_evaluate_must_give_a_verdict(run, given):
    assert "Verdict" in failure(run(abc(route=steps("a"), evaluate=lambda ctx: given), "hi"), "SUPERVISOR_FAILED")


def test_evaluate_runs_once_per_iteration_and_sees_every_branch(run):
    seen = []
    ok(run(desk(route=steps(["billing", "tech"]), evaluate=lambda ctx: seen.append(ctx.state.model_dump())), "hi"))
    assert seen == [{"amount": 12.5, "cause": "stale cache"}]


@pytest.mark.parametrize("declared", ["b", ["b"], lambda ctx: "b", lambda ctx: ["b", "b"]])
def test_next_beats_the_route(run, declared):
    result = ok(run(abc(declared, END, initial_intent="a", route=UNASKED), "hi"))
    assert (result.report.path, sources(result)) == ([["a"], ["b"]], ["initial", "next"])
    assert result.report.terminated_by == "next"


def test_a_next_that_gives_none_leaves_it_to_the_route(run):
    assert sources(ok(run(abc(nothing, route=steps("a", "c")), "hi"))) == ["route", "route"]


def test_the_next_of_parallel_branches_is_joined_in_decision_order(run):
    evaluate = verdicts(None, Verdict(satisfied=True))
    result = ok(run(abc(["b", "c"], ["c", "a"], route=steps(["b", "c", "a"]), evaluate=evaluate), "hi"))
    assert result.report.path == [["b", "c", "a"], ["c", "a", "b"]]


@pytest.mark.parametrize("dispatch", [["a", "b"], ["b", "a"]])
def test_any_end_among_parallel_branches_wins(run, dispatch):
    assert ok(run(abc("c", END, route=steps(dispatch, "c")), "hi")).report.path == [dispatch]


def test_joined_targets_count_against_max_fan_out(run):
    result = run(abc(["a", "b"], "c", route=steps(["a", "b"]), max_fan_out=2), "hi")
    assert "max_fan_out" in failure(result, "SUPERVISOR_INVALID_ROUTE")


@pytest.mark.parametrize(
    ("first", "source"), [({"initial_intent": "c"}, "initial"), ({"classifier": lambda ctx: "c"}, "classifier")]
)
def test_the_first_iteration_surfaces_decide_only_once(run, first, source):
    result = ok(run(abc(route=steps("a", "b"), **first), "hi"))
    assert (result.report.path, sources(result)) == ([["c"], ["b"]], [source, "route"])


def test_with_only_a_classifier_the_run_ends_after_its_chain(run):
    result = ok(run(abc("b", classifier=lambda ctx: "a"), "hi"))
    assert (result.report.path, result.report.terminated_by) == ([["a"], ["b"]], "classifier")


def test_a_route_may_end_before_anything_runs(run):
    result = ok(run(abc(route=steps(), evaluate=UNASKED), "hi"))
    assert (result.report.iterations, result.report.terminated_by, result.reply) == (0, "route", None)


def test_a_list_is_deduplicated_and_runs_in_parallel_up_to_max_fan_out(run):
    names = [f"intent{number}" for number in range(10)]
    meeting = threading.Barrier(10)
    supervisor = routed(dict.fromkeys(names, lambda ctx: meeting.wait(PATIENCE)), names + names)
    assert ok(run(supervisor, "hi")).report.path == [names]


def test_max_fan_out_is_ten_by_default(run):
    intents = {f"intent{number}": nothing for number in range(11)}
    assert "max_fan_out is 10" in failure(run(routed(intents, list(intents)), "hi"), "SUPERVISOR_INVALID_ROUTE")


@pytest.mark.parametrize("case", BAD_TARGETS)
def test_a_bad_target_from_any_callback_fails_with_the_valid_names(run, case):
    target = BAD_TARGETS[case]
    for options in (
        {"route": steps("a", target)},
        {"route": steps("a"), "a_next": lambda ctx: target},
        {"route": steps("a"), "evaluate": lambda ctx: Verdict(reassign_to=target)},
    ):
        result = run(abc(**options, max_fan_out=2), "hi")
        assert "a, b, c" in failure(result, "SUPERVISOR_INVALID_ROUTE")
        assert result.report.path == [["a"]]


def test_a_route_that_gives_none_is_invalid_even_with_a_fallback(run):
    assert "a, b, c" in failure(run(abc(route=nothing, fallback="c"), "hi"), "SUPERVISOR_INVALID_ROUTE")


def test_deciding_to_end_uses_no_iteration(run):
    assert ok(run(abc(route=steps("a", "b"), max_iterations=2), "hi")).report.iterations == 2
    by_router = desk(router=Router(ScriptedModel([go("tech"), go("END")])), max_iterations=1)
    assert ok(run(by_router, "hi")).report.terminated_by == "router"


def test_a_dispatch_past_the_cap_fails_and_shows_the_path(run):
    result = run(abc(route=steps("a", ["b", "c"], "a"), max_iterations=2), "hi")
    assert "a -> b + c" in failure(result, "SUPERVISOR_MAX_ITERATIONS", "max-iterations")
    assert isinstance(result.error, MaxIterationsError)
    assert result.report.path == [["a"], ["b", "c"]]


def test_the_cap_is_ten_by_default_and_binds_next_and_reassign_to(run):
    assert run(abc("a", route=steps("a")), "hi").report.iterations == 10
    assert run(abc(route=steps("a"), evaluate=lambda ctx: Verdict(reassign_to="a")), "hi").report.iterations == 10


@pytest.mark.parametrize(
    ("unit", "cause"),
    [
        (lambda ctx: {"order": 1}, "lookup returned keys but declares no output"),
        (lambda ctx: "some text", "lookup returned text but has no stream_to"),
        (Intent(raises(OSError("down")), on_error="continue"), "lookup keeps failing"),
        (nothing, "never satisfied"),
    ],
)
def test_the_cap_names_its_likely_cause(run, unit, cause):
    supervisor = routed({"lookup": unit}, *["lookup"] * 3, evaluate=lambda ctx: Verdict(False), max_iterations=2)
    assert cause in failure(run(supervisor, "hi"), "SUPERVISOR_MAX_ITERATIONS", "max-iterations")


def test_the_cap_comes_before_any_recursion_limit(run):
    supervisor = desk(router=Router(ScriptedModel(lambda request: go("other"))), max_iterations=12)
    result = run(supervisor, "hi", config={"recursion_limit": 5})
    assert "never chose END" in failure(result, "SUPERVISOR_MAX_ITERATIONS", "max-iterations")
    assert result.report.iterations == 12
