"""Makes the first decision on labelled messages, with the graph's own deciding code and no graph around it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from time import perf_counter
from typing import Any

from langchain_core.runnables import RunnableConfig

from warlock_graph.effects import Steps, call, either
from warlock_graph.errors import WarlockError
from warlock_graph.events import Emitter
from warlock_graph.graph.intake import intake
from warlock_graph.routing.scores import Cost, Score, ScoredCase, tally
from warlock_graph.routing.semantic import LearnedClassifier
from warlock_graph.run import Call, Options
from warlock_graph.spec.answers import Classification
from warlock_graph.spec.declarations import Agent, Classifier
from warlock_graph.spec.plan import CLASSIFIER, ROUTER, Learned, Plan
from warlock_graph.state.encoding import decode
from warlock_graph.state.limits import invalid
from warlock_graph.state.progress import Progress
from warlock_graph.steps.choosing import Rung
from warlock_graph.steps.deciding import Decider
from warlock_graph.steps.invocation import as_warlock_error
from warlock_graph.steps.scene import Request, Scene
from warlock_graph.usage import Meter

FALLBACK = "fallback"
SESSION_ID = "score"  # What an orchestrator's callbacks see. No such session is read or made.


def score(
    plan: Plan,
    cases: Iterable[Sequence[Any]],
    context: Any,
    config: RunnableConfig | None,
    on_case: Callable[[ScoredCase], object] | None,
) -> Steps[Score]:
    labelled, ladder = _labelled(plan, cases), _Ladder(plan)
    for rung in plan.classifiers:
        if isinstance(rung, Learned):  # It fits on first use, which is no part of a message's latency.
            yield from either(rung.classify, rung.aclassify, "hello")
    scored = []
    for text, expected in labelled:
        scored.append((yield from ladder.judge(Options(input=text, context=context, config=config), expected)))
        if on_case is not None:
            yield from call(on_case, scored[-1])
    return tally(scored, ladder.names)


@dataclass
class _Trail:
    """What the classifiers did with one message."""

    costs: dict[str, Cost] = field(default_factory=dict)
    abstentions: int = 0


class _Ladder:
    """A decider whose classifiers are watched. It takes one message at a time."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._decider, self._trail = plan, Decider(plan), _Trail()
        self._last_resort = _last_resort(plan)
        after = list(dict.fromkeys(filter(None, [self._last_resort, plan.fallback and FALLBACK])))
        own = _numbered(map(_name_of, plan.classifiers), taken=after)
        self._decider.rungs = [partial(self._watch, *each) for each in zip(own, self._decider.rungs, strict=True)]
        self.names = [*own, *after]

    def judge(self, options: Options, expected: str | None) -> Steps[ScoredCase]:
        plan, error, self._trail = self._plan, None, _Trail()
        session_id = SESSION_ID if plan.session else None
        request = Request(
            plan=plan, events=Emitter([]), input=options.input, context=options.context, session_id=session_id
        )
        scene, started = Scene(request, Progress.unstarted(plan), {}, {}), perf_counter()
        try:
            yield from self._decide(Call(options, request), scene)
        except Exception as raised:
            error = as_warlock_error(raised)
        if self._trail.abstentions == len(plan.classifiers):
            if self._last_resort is None:
                error = None  # A run would fail here, but for a message that has no intent this is the right answer.
            else:
                self._charge_the_rest(self._last_resort, Cost(perf_counter() - started, _tokens(request.meter)))
        return self._case(scene, expected, error)

    def _decide(self, accepted: Call, scene: Scene) -> Steps[None]:
        accepted.accept()
        scene.config = accepted.config
        yield from intake(self._decider, scene)
        if scene.run["ask"] == CLASSIFIER:
            yield from self._decider.by_classifier(scene)
        if scene.run["ask"] == ROUTER:
            yield from self._decider.by_router(scene)

    def _watch(self, name: str, rung: Rung, scene: Scene) -> Steps[Classification | None]:
        started, before = perf_counter(), _tokens(scene.request.meter)
        try:
            picked = yield from rung(scene)
        finally:
            self._trail.costs[name] = Cost(perf_counter() - started, _tokens(scene.request.meter) - before)
        self._trail.abstentions += picked is None
        return picked

    def _charge_the_rest(self, name: str, total: Cost) -> None:
        spent = self._trail.costs.values()
        seconds, tokens = sum(each.seconds for each in spent), sum(each.tokens for each in spent)
        self._trail.costs[name] = Cost(total.seconds - seconds, total.tokens - tokens)

    def _case(self, scene: Scene, expected: str | None, error: WarlockError | None) -> ScoredCase:
        decision, costs, rung = scene.run["decision"], self._trail.costs, None
        targets = decision["next"] if decision else []
        if decision is not None:
            if decision["source"] == FALLBACK:
                costs.setdefault(FALLBACK, Cost())
            rung = list(costs)[-1]
        right = targets in ([], [self._plan.fallback]) if expected is None else expected in targets
        return ScoredCase(
            text=scene.request.input,
            expected=expected,
            picked=" + ".join(targets) or None,
            rung=rung,
            correct=right and error is None,
            reasoning=decode(decision["reasoning"]) if decision else None,
            error=error,
            costs=costs,
        )


def _last_resort(plan: Plan) -> str | None:
    """What decides when there is no classifier, or when all of them abstain."""
    if plan.classifiers and plan.fallback:
        return FALLBACK
    return "initial" if plan.initial else "route" if plan.route else ROUTER if plan.router else None


def _name_of(rung: Any) -> str:
    if isinstance(rung, LearnedClassifier):
        return "semantic"
    if isinstance(rung, Classifier):
        return CLASSIFIER
    if isinstance(rung, Agent):
        return rung.name or "agent"
    name = getattr(getattr(rung, "func", rung), "__name__", type(rung).__name__)
    return "rule" if name == "<lambda>" else name


def _numbered(names: Iterable[str], taken: Sequence[str]) -> list[str]:
    distinct: list[str] = []
    for name in names:
        candidate, number = name, 1
        while candidate in distinct or candidate in taken:
            number += 1
            candidate = f"{name} {number}"
        distinct.append(candidate)
    return distinct


def _tokens(meter: Meter) -> int:
    return sum(total for _, _, total, _ in meter.counts.values())


def _labelled(plan: Plan, cases: Any) -> list[tuple[Any, str | None]]:
    """Checked before anything is asked, so that a typo in the last label costs no tokens."""
    if not isinstance(cases, Iterable) or isinstance(cases, str | bytes | Mapping):
        raise invalid(f"`cases` must be a list of (text, intent or None) pairs, not a {type(cases).__name__}.")
    labelled = []
    for number, case in enumerate(cases, 1):
        if not isinstance(case, tuple | list) or len(case) != 2:
            raise invalid(f"Case {number} is not a (text, intent or None) pair.")
        label = case[1].value if isinstance(case[1], Enum) else case[1]
        if label is not None and not (isinstance(label, str) and label in plan.intents):
            raise invalid(
                f"Case {number} is labelled {label!r:.80}, which is not an intent. "
                f"Use one of {', '.join(plan.intents)}, or None for a message that has no intent."
            )
        labelled.append((case[0], label))
    if not labelled:
        raise invalid("There are no cases to score. Pass (text, intent or None) pairs.")
    return labelled
