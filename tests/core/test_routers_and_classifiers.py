"""What deciding models are asked, and what becomes of their untidy answers."""

import json

import pytest
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from tests.core.helpers import billing, described, desk, failure, go, nothing, offered, ok, pick, raises, sources, steps
from warlock_graph import Agent, Classification, Classifier, Intent, Router, SystemPrompt, Verdict
from warlock_graph.testing import ScriptedModel

ONCE = {"evaluate": lambda ctx: Verdict(satisfied=True)}
SURFACES = {"router": (Router, go), "classifier": (Classifier, pick)}
UNTIDY = {
    "case and spaces": lambda answer: answer("  TECH "),
    "plain JSON": lambda answer: json.dumps(answer("tech")),
    "fenced": lambda answer: f"```json\n{json.dumps(answer('tech'))}\n```",
    "bare fence": lambda answer: f"```\n{json.dumps(answer('tech'))}\n```",
    "thinking": lambda answer: f"<think>{json.dumps(answer('billing'))}?</think>\n{json.dumps(answer('tech'))}",
    "thinking, opened by the template": lambda answer: f"Money? No.</think>{json.dumps(answer('tech'))}",
    "the closing tag in a value": lambda answer: json.dumps(answer("tech") | {"reasoning": "a </think> b"}),
    "thinking and fenced": lambda answer: f"\n<think>```a```</think>```json\n{json.dumps(answer('tech'))}```",
}
UNUSABLE = {
    "prose": (lambda answer: "I would say tech.", "JSON"),
    "empty": (lambda answer: "", "empty"),
    "refusal": (lambda answer: AIMessage("", additional_kwargs={"refusal": "No."}), "refusal"),
    "cut off": (lambda answer: json.dumps(answer("billing"))[:-2], "JSON"),
    "only thinking": (lambda answer: f"<think>```json\n{json.dumps(answer('billing'))}```", "reasoning"),
    "unknown name": (lambda answer: answer("sales"), "'sales'"),
    "a list": (lambda answer: "[1]", "object"),
    "missing field": (lambda answer: {"reasoning": "hm"}, "billing, tech, other"),
    "END before any work": (lambda answer: answer("END"), "'END'"),
}


def asking(surface, model, *, fallback=None, **options):
    return desk(**{surface: SURFACES[surface][0](model, **options)}, fallback=fallback, **ONCE)


def test_a_router_is_asked_for_reasoning_and_then_names(run):
    model = ScriptedModel([go("billing", "tech", why="both"), go("END")])
    result = ok(run(desk(router=Router(model)), "hi"))
    first, second = model.requests
    assert list(first.schema["properties"]) == first.schema["required"] == ["reasoning", "next"]
    assert (offered(first), offered(second)) == (["billing", "tech", "other"], ["billing", "tech", "other", "END"])
    decision = result.report.snapshots[0].decision
    assert (decision.source, decision.reasoning, result.report.path) == ("router", "both", [["billing", "tech"]])


def test_a_routers_prompt_has_the_whole_situation_after_a_constant_start(run):
    model = ScriptedModel([go("billing", "flaky"), go("END")])
    intents = {
        "billing": Intent(billing, description="Money\n  owed."),
        "flaky": Intent(raises(OSError("no line")), description="Fails.", on_error="continue"),
    }
    router = Router(model, system_prompt=SystemPrompt().persona("You triage."))
    supervisor = desk(intents=intents, router=router, goal="Calm them.", evaluate=lambda ctx: Verdict(feedback="hurry"))
    ok(run(supervisor, "charged twice", history=[("user", "hello again")]))
    (constant, _), (again, situation) = ([each.text for each in request.messages] for request in model.requests)
    assert constant == again
    for part in ("You triage.", "Calm them.", "\n- billing: Money owed.\n- flaky: Fails."):
        assert part in constant
    for part in ("hello again", 'billing: {"amount": 12.5}', "no line", "\namount: 12.5", "hurry", "charged twice"):
        assert part in situation


def test_a_router_sees_outputs_and_state_cut_to_a_stated_size(run):
    model = ScriptedModel([go("a"), go("END")])
    intents = {"a": Intent(lambda ctx: "x" * 50_000, stream_to="draft", description="Drafts.")}
    ok(run(desk(intents=intents, router=Router(model)), "hi"))
    assert len(model.requests[1].text) < 3000
    assert model.requests[1].text.count("of 50000 characters") == 2


def test_a_classifier_is_asked_once_for_reasoning_intent_and_confidence(run):
    model = ScriptedModel([pick("tech", 0.8)])
    result = ok(run(desk(classifier=Classifier(model, system_prompt="Be fair.")), "blank", history=[("ai", "Hello")]))
    (request,) = model.requests
    assert list(request.schema["properties"]) == ["reasoning", "intent", "confidence"]
    assert request.schema["properties"]["intent"]["enum"] == ["billing", "tech", "other"]
    assert all(part in request.text for part in ("Be fair.", "- tech: About tech.", "Hello", "blank"))
    assert (result.report.path, result.report.snapshots[0].decision.reasoning) == ([["tech"]], "because")


@pytest.mark.parametrize(("confidence", "intent"), [(0.7, "tech"), (0.69, "other"), (None, "other"), (40, "other")])
def test_a_classifier_abstains_below_min_confidence(run, confidence, intent):
    model = ScriptedModel([pick("tech", confidence)])
    assert ok(run(asking("classifier", model, min_confidence=0.7, fallback="other"), "hi")).report.path == [[intent]]


def test_the_first_classifier_that_does_not_abstain_decides(run):
    seen, unsure, unasked = [], ScriptedModel([pick("billing", 0.1)]), ScriptedModel()
    sure = Classification("tech", confidence=0.6, reasoning="a keyword")
    rungs = [nothing, Classifier(unsure, min_confidence=0.5), lambda ctx: sure, Classifier(unasked)]
    result = ok(run(desk(classifier=rungs, evaluate=lambda ctx: seen.append(ctx.classification)), "hi"))
    assert (result.report.path, seen, unasked.requests) == ([["tech"]], [sure], [])


def test_an_agent_with_an_intent_field_is_a_classifier(run):
    class Triage(BaseModel):
        intent: str

    model = ScriptedModel([{"intent": "Tech"}])
    result = ok(run(desk(classifier=Agent(model, output=Triage, system_prompt="Triage.")), "hi"))
    assert (result.report.path, list(result.usage.by_role)) == ([["tech"]], ["classifier"])
    assert model.requests[0].text.startswith("Triage.")


def test_when_all_abstain_the_fallback_comes_before_the_route(run):
    result = ok(run(desk(classifier=[nothing, nothing], fallback="other", route=steps("tech")), "hi"))
    assert (result.report.path, sources(result)) == ([["other"]], ["fallback"])
    assert ok(run(desk(classifier=nothing, fallback="other"), "hi")).report.terminated_by == "fallback"


def test_when_all_abstain_without_a_fallback_the_route_or_router_decides(run):
    assert sources(ok(run(desk(classifier=nothing, route=steps("tech")), "hi"))) == ["route"]
    model = ScriptedModel([go("tech")])
    assert sources(ok(run(desk(classifier=nothing, router=Router(model), **ONCE), "hi"))) == ["router"]
    assert "END" not in offered(model.requests[0])


@pytest.mark.parametrize("given", [None, "sales", Classification("sales"), ["billing", "tech"]])
def test_a_lone_classifier_function_must_pick_one_intent(run, given):
    assert "billing, tech, other" in failure(run(desk(classifier=lambda ctx: given), "hi"), "SUPERVISOR_INVALID_ROUTE")


@pytest.mark.parametrize("case", UNTIDY)
@pytest.mark.parametrize("surface", SURFACES)
def test_an_untidy_answer_is_accepted_without_another_call(run, surface, case):
    result = ok(run(asking(surface, ScriptedModel([UNTIDY[case](SURFACES[surface][1])])), "hi"))
    assert (result.report.path, result.usage.calls) == ([["tech"]], 1)


@pytest.mark.parametrize("case", UNUSABLE)
@pytest.mark.parametrize("surface", SURFACES)
def test_an_unusable_answer_is_asked_again_with_the_reason(run, surface, case):
    answer, (spoil, reason) = SURFACES[surface][1], UNUSABLE[case]
    model = ScriptedModel([spoil(answer), answer("tech")])
    result = ok(run(asking(surface, model), "hi"))
    first, second = model.requests
    assert reason in second.text.removeprefix(first.text)
    assert (result.report.path, result.usage.by_role[surface].calls) == ([["tech"]], 2)


@pytest.mark.parametrize(
    ("bad", "reason"), [(go("a", "b"), "'amount'"), (go(), "empty"), (go("a", "END"), "END"), (go(*"acd"), "fan_out")]
)
def test_a_routers_bad_fan_out_is_asked_again(run, bad, reason):
    model = ScriptedModel([go("c"), bad, go("a"), go("end")])
    intents = described(a=billing, b=billing, c=nothing, d=nothing)
    result = ok(run(desk(intents=intents, router=Router(model), max_fan_out=2), "hi"))
    assert result.report.path == [["c"], ["a"]]
    assert reason in model.requests[2].messages[-1].text


def test_a_router_cannot_end_a_run_that_evaluate_is_unsatisfied_with(run):
    model = ScriptedModel([go("tech"), go("END"), go("billing")])
    result = ok(run(desk(router=Router(model), evaluate=lambda ctx: Verdict(ctx.ran("billing"))), "hi"))
    assert result.report.path == [["tech"], ["billing"]]


@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.parametrize("surface", SURFACES)
def test_after_its_retries_the_fallback_runs_or_the_route_is_invalid(run, surface, retries):
    model = ScriptedModel(lambda request: "prose")
    saved = ok(run(asking(surface, model, retries=retries, fallback="other"), "hi"))
    assert (saved.report.path, sources(saved), saved.usage.calls) == ([["other"]], ["fallback"], retries + 1)
    lost = run(asking(surface, model, retries=retries), "hi")
    assert "fallback=" in failure(lost, "SUPERVISOR_INVALID_ROUTE")
    assert (lost.usage.calls, lost.usage.total_tokens) == (retries + 1, saved.usage.total_tokens)


@pytest.mark.parametrize("surface", SURFACES)
def test_a_providers_failure_is_neither_repaired_nor_hidden_by_the_fallback(run, surface):
    outage = ConnectionError("provider down")
    model = ScriptedModel([outage])
    result = run(asking(surface, model, fallback="other"), "hi")
    assert surface in failure(result, "SUPERVISOR_FAILED")
    assert (result.error.__cause__, len(model.requests)) == (outage, 1)
