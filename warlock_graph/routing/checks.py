"""Finds what is valid in a declaration but quietly costs money or corrupts output. It calls nothing."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from warlock_graph.graph import edges
from warlock_graph.routing.lost_results import lost_results
from warlock_graph.spec.declarations import Agent, Classifier
from warlock_graph.spec.plan import ROUTER, Learned, Plan
from warlock_graph.spec.targets import first_collision, targets_of

ALIKE = 0.7
"""The share of telling words from which two descriptions count as nearly the same."""

_WORD = re.compile(r"[^\W_]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ies|ed|es|er|ers|s|e|y)$")
_FILLER = """a an the this that it is are be of for to with and or in on about all any use when user customer agent
    intent specialist assistant expert handle handler deal do does help answer related question request query
    issue message task thing stuff matter inquiry topic"""


@dataclass(frozen=True)
class Finding:
    """Something that `check()` advises changing."""

    code: str
    message: str
    fix: str

    def __str__(self) -> str:
        return f"{self.code}: {self.message} {self.fix}"


def check(plan: Plan, *, default_cap: bool) -> list[Finding]:
    return [
        *_router_loop(plan, default_cap),
        *_descriptions(plan),
        *_shared_keys(plan),
        *_fixed_fan_outs(plan),
        *(Finding("RESULT_GOES_NOWHERE", message, fix) for message, fix in lost_results(plan)),
        *_examples(plan),
        *_unreachable_rungs(plan),
    ]


def _router_loop(plan: Plan, default_cap: bool) -> Iterator[Finding]:
    if ROUTER not in edges.after_evaluate(plan):
        return
    if plan.evaluate is None:
        yield Finding(
            "ROUTER_WITHOUT_EVALUATE",
            "Only the router can say that the work is done, which takes one more model call and rests on its opinion.",
            "Add evaluate=, returning Verdict(satisfied=True) once the state holds what you need.",
        )
    if default_cap:
        yield Finding(
            "ROUTER_DEFAULT_CAP",
            f"A router that goes in circles gets the default {plan.max_iterations} iterations, each with a model call.",
            "Set max_iterations to the longest path that you expect.",
        )


def _descriptions(plan: Plan) -> Iterator[Finding]:
    if not (plan.router or any(isinstance(rung, Classifier | Agent) for rung in plan.classifiers)):
        return  # No model reads them.
    filler = _stems(_FILLER)
    telling = {name: _stems(each.description) - filler for name, each in plan.intents.items() if each.description}
    for name, words in telling.items():
        if words <= _stems(name) | _stems(_CAMEL_HUMP.sub(" ", name)):
            yield Finding(
                "DESCRIPTION_RESTATES_NAME",
                f"The description of {name!r} says no more than its name, so a model has to guess when to choose it.",
                "Say which messages belong to it, in the words that users write.",
            )
    for (one, words), (other, others) in combinations(telling.items(), 2):
        same = plan.intents[one].description == plan.intents[other].description
        if same or (words and len(words & others) >= ALIKE * len(words | others)):
            yield Finding(
                "DESCRIPTIONS_ALIKE",
                f"The descriptions of {one!r} and {other!r} are nearly the same, so a model will mix them up.",
                "Say in each what sets it apart, or merge the two intents.",
            )


def _stems(text: str) -> set[str]:
    return {_ENDING.sub("", word) for word in _WORD.findall(text.casefold())}


def _shared_keys(plan: Plan) -> Iterator[Finding]:
    first = edges.after_classifier(plan) if plan.classifiers else edges.after_intake(plan)
    if plan.max_fan_out == 1 or ROUTER not in first | edges.after_evaluate(plan):
        return
    for name, key in plan.shape.keys.items():
        writers = [intent for intent in plan.intents.values() if name in intent.keys]
        if len(writers) > 1 and key.reducer is None:
            certain = all(name in intent.required for intent in writers)
            outcome = "Its answer is then refused and asked again" if certain else "The run fails if two of them set it"
            yield Finding(
                "SHARED_KEY",
                f"{_listed(each.name for each in writers)} write {name!r}, and the router may run them together. "
                f"{outcome}.",
                "Give them separate keys, give the key a reducer in state_schema, or set max_fan_out=1.",
            )


def _fixed_fan_outs(plan: Plan) -> Iterator[Finding]:
    fan_outs: dict[str, Sequence[str]] = {"`initial_intent`": plan.initial}
    for name, intent in plan.intents.items():
        if intent.declared.next is not None and not callable(intent.declared.next):
            fan_outs[f"`next` of {name!r}"] = targets_of(plan, intent.declared.next)
    for what, names in fan_outs.items():
        if collision := first_collision(plan, {name: plan.intents[name].keys for name in names}):
            yield Finding(
                "SHARED_KEY",
                f"Under {what}, {collision}. The run fails if two of them set it.",
                "Run them one after the other, give them separate keys, or give the key a reducer in state_schema.",
            )


def _examples(plan: Plan) -> Iterator[Finding]:
    learners = [rung for rung in plan.classifiers if isinstance(rung, Learned)]
    for shortfall in dict.fromkeys(filter(None, (rung.shortfall() for rung in learners))):
        yield Finding("TOO_FEW_EXAMPLES", shortfall, "Add real messages to Intent(examples=...), or lower `precision`.")
    owners: dict[str, list[str]] = {}
    for name, intent in plan.intents.items() if learners else ():
        for wording in dict.fromkeys(" ".join(text.casefold().split()) for text in intent.declared.examples):
            owners.setdefault(wording, []).append(name)
    for wording, names in owners.items():
        if wording and len(names) > 1:
            yield Finding(
                "EXAMPLE_IN_TWO_INTENTS",
                f"{wording[:80]!r} is an example of {_listed(names)}, which makes the classifier less sure of each.",
                "Keep it under one intent.",
            )


def _unreachable_rungs(plan: Plan) -> Iterator[Finding]:
    for position, rung in enumerate(plan.classifiers[:-1], 1):
        if isinstance(rung, Classifier) and not rung.min_confidence:
            yield Finding(
                "UNREACHABLE_RUNG",
                f"Entry {position} of `classifier` is a model that never abstains, so those after it are never asked.",
                "Put the cheapest first and the model last, or give it a min_confidence.",
            )
            return


def _listed(names: Iterable[str]) -> str:
    *most, last = map(repr, names)
    return f"{', '.join(most)} and {last}"
