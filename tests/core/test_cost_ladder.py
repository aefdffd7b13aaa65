"""What each surface costs, in calls counted at the model."""

from tests.core.helpers import Diagnosis, Refund, go, ok, pick, steps
from warlock_graph import END, Agent, Classifier, Intent, Router, Supervisor, Verdict
from warlock_graph.testing import ScriptedModel

FACTS = [{"amount": 12.5}, {"cause": "stale cache"}]
REPLIED = {"evaluate": lambda ctx: Verdict(satisfied=bool(ctx.state.reply))}


def support(model, after_tech=None, after_reply=None, **options):
    intents = {
        "billing": Intent(Agent(model, output=Refund), description="Money."),
        "tech": Intent(Agent(model, output=Diagnosis), description="Errors.", next=after_tech),
        "resolver": Intent(Agent(model), stream_to="reply", description="Replies.", next=after_reply),
    }
    return Supervisor(name="support", intents=intents, **options)


def calls(result, model):
    model.assert_finished()
    assert (ok(result).reply, result.usage.calls) == ("Sorted.", len(model.requests))
    return {role: count.calls for role, count in result.usage.by_role.items()}


def test_a_rule_spends_nothing_on_routing(run):
    model = ScriptedModel([*FACTS, "Sorted."])
    result = run(support(model, route=steps("billing", "tech", "resolver")), "hi")
    assert calls(result, model) == {"billing": 1, "tech": 1, "resolver": 1}


def test_a_classifier_run_is_two_calls_in_all(run):
    model = ScriptedModel([pick("resolver"), "Sorted."])
    assert calls(run(support(model, classifier=Classifier(model)), "hi"), model) == {"classifier": 1, "resolver": 1}


def test_a_rule_ahead_of_a_classifier_saves_its_call(run):
    model = ScriptedModel(["Sorted."])
    result = run(support(model, classifier=[lambda ctx: "resolver", Classifier(model)]), "hi")
    assert calls(result, model) == {"resolver": 1}


def test_a_router_left_to_itself_pays_one_more_call_to_end(run):
    model = ScriptedModel([go("billing"), FACTS[0], go("resolver"), "Sorted.", go("END")])
    assert calls(run(support(model, router=Router(model)), "hi"), model) == {"router": 3, "billing": 1, "resolver": 1}


def test_a_router_run_that_evaluate_ends_makes_no_last_call(run):
    model = ScriptedModel([go("billing"), FACTS[0], go("resolver"), "Sorted."])
    result = run(support(model, router=Router(model), **REPLIED), "hi")
    assert calls(result, model) == {"router": 2, "billing": 1, "resolver": 1}


def test_next_and_initial_intent_each_save_a_router_call(run):
    model = ScriptedModel([FACTS[1], "Sorted."])
    result = run(support(model, "resolver", END, router=Router(model), initial_intent="tech"), "hi")
    assert calls(result, model) == {"tech": 1, "resolver": 1}
