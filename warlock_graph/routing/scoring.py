"""Makes the first decision on labelled messages, with the graph's own deciding code and no graph around it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from time import perf_counter
from typing import Any

from langchain_core.runnables import RunnableConfig

from warlock_graph._config.config import CLASSIFIER, ROUTER, Learned, SupervisorConfig
from warlock_graph._graph.host import ExecuteHost
from warlock_graph._graph.nodes.decide import Decider
from warlock_graph._graph.nodes.intake import intake
from warlock_graph._models.choosing import Rung
from warlock_graph._runtime.drivers import Steps, call, either
from warlock_graph._runtime.execution import accept
from warlock_graph._runtime.invocation import as_warlock_error
from warlock_graph._runtime.meter import Meter
from warlock_graph._runtime.node_context import NodeContext
from warlock_graph._runtime.run_context import RunContext
from warlock_graph._runtime.run_state import RunState
from warlock_graph._state.encoding import decode
from warlock_graph.declarations import Agent, Classifier
from warlock_graph.errors import WarlockError, invalid
from warlock_graph.results import Classification
from warlock_graph.routing.scores import Cost, Score, ScoredCase, tally
from warlock_graph.usage import usage_of

FALLBACK = "fallback"
SESSION_ID = "score"  # What an orchestrator's callbacks see. No such session is read or made.


def score(
    supervisor: SupervisorConfig,
    cases: Iterable[Sequence[Any]],
    context: Any,
    config: RunnableConfig | None,
    on_case: Callable[[ScoredCase], object] | None,
) -> Steps[Score]:
    labelled, ladder = _labelled(supervisor, cases), _Ladder(supervisor)
    for rung in supervisor.classifiers:
        if isinstance(rung, Learned):  # It fits on first use, which is no part of a message's latency.
            yield from either(rung.classify, rung.aclassify, "hello")
    scored = []
    for text, expected in labelled:
        scored.append((yield from ladder.judge(RunContext(supervisor, text, context=context, config=config), expected)))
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

    def __init__(self, supervisor: SupervisorConfig) -> None:
        self._config, self._decider, self._trail = supervisor, Decider(supervisor), _Trail()
        self._last_resort = _last_resort(supervisor)
        after = list(dict.fromkeys(filter(None, [self._last_resort, supervisor.fallback and FALLBACK])))
        own = _numbered(map(_name_of, supervisor.classifiers), taken=after)
        self._decider.rungs = [partial(self._watch, *each) for each in zip(own, self._decider.rungs, strict=True)]
        self.names = [*own, *after]

    def judge(self, run: RunContext, expected: str | None) -> Steps[ScoredCase]:
        supervisor, error, self._trail = self._config, None, _Trail()
        run.session_id = SESSION_ID if supervisor.session else None
        node, started = NodeContext(run, RunState.unstarted(supervisor), {}, {}), perf_counter()
        try:
            yield from self._decide(node)
        except Exception as raised:
            error = as_warlock_error(raised)
        if self._trail.abstentions == len(supervisor.classifiers):
            if self._last_resort is None:
                error = None  # A run would fail here, but for a message that has no intent this is the right answer.
            else:
                self._charge_the_rest(self._last_resort, Cost(perf_counter() - started, _tokens(run.meter)))
        return self._case(node, expected, error)

    def _decide(self, node: NodeContext) -> Steps[None]:
        node.config = accept(node.run)
        yield from intake(ExecuteHost(), self._decider, node)
        if node.record["ask"] == CLASSIFIER:
            yield from self._decider.by_classifier(node)
        if node.record["ask"] == ROUTER:
            yield from self._decider.by_router(node)

    def _watch(self, name: str, rung: Rung, node: NodeContext) -> Steps[Classification | None]:
        started, before = perf_counter(), _tokens(node.run.meter)
        try:
            picked = yield from rung(node)
        finally:
            self._trail.costs[name] = Cost(perf_counter() - started, _tokens(node.run.meter) - before)
        self._trail.abstentions += picked is None
        return picked

    def _charge_the_rest(self, name: str, total: Cost) -> None:
        spent = self._trail.costs.values()
        seconds, tokens = sum(each.seconds for each in spent), sum(each.tokens for each in spent)
        self._trail.costs[name] = Cost(total.seconds - seconds, total.tokens - tokens)

    def _case(self, node: NodeContext, expected: str | None, error: WarlockError | None) -> ScoredCase:
        decision, costs, rung = node.record["decision"], self._trail.costs, None
        targets = decision["next"] if decision else []
        if decision is not None:
            if decision["source"] == FALLBACK:
                costs.setdefault(FALLBACK, Cost())
            rung = list(costs)[-1]
        right = targets in ([], [self._config.fallback]) if expected is None else expected in targets
        return ScoredCase(
            text=node.run.input,
            expected=expected,
            picked=" + ".join(targets) or None,
            rung=rung,
            correct=right and error is None,
            reasoning=decode(decision["reasoning"]) if decision else None,
            error=error,
            costs=costs,
        )


def _last_resort(supervisor: SupervisorConfig) -> str | None:
    """What decides when there is no classifier, or when all of them abstain."""
    if supervisor.classifiers and supervisor.fallback:
        return FALLBACK
    return "initial" if supervisor.initial else "route" if supervisor.route else ROUTER if supervisor.router else None


def _name_of(rung: Any) -> str:
    if isinstance(rung, Learned):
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
    return usage_of(meter.counts).total_tokens


def _labelled(supervisor: SupervisorConfig, cases: Any) -> list[tuple[Any, str | None]]:
    """Checked before anything is asked, so that a typo in the last label costs no tokens."""
    if not isinstance(cases, Iterable) or isinstance(cases, str | bytes | Mapping):
        raise invalid(f"`cases` must be a list of (text, intent or None) pairs, not a {type(cases).__name__}.")
    labelled = []
    for number, case in enumerate(cases, 1):
        if not isinstance(case, tuple | list) or len(case) != 2:
            raise invalid(f"Case {number} is not a (text, intent or None) pair.")
        label = case[1].value if isinstance(case[1], Enum) else case[1]
        if label is not None and not (isinstance(label, str) and label in supervisor.intents):
            raise invalid(
                f"Case {number} is labelled {label!r:.80}, which is not an intent. "
                f"Use one of {', '.join(supervisor.intents)}, or None for a message that has no intent."
            )
        labelled.append((case[0], label))
    if not labelled:
        raise invalid("There are no cases to score. Pass (text, intent or None) pairs.")
    return labelled
