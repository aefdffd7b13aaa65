"""Conditional edges. Each only reads the decision that its node recorded, and declares its possible targets."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from warlock_graph.spec.declarations import Classifier
from warlock_graph.spec.plan import CLASSIFIER, FINISH, ROUTER, Plan
from warlock_graph.spec.targets import targets_of
from warlock_graph.state.ledger import RUN, Values

Exits = dict[str, list[str]]
"""The nodes that an edge can lead to, each with the reasons why."""


@dataclass(frozen=True)
class _Label:
    """A key of a path map. Drawings show its text, which many targets share."""

    text: str
    target: str

    def __str__(self) -> str:
        return self.text


class Edge(Runnable[Values, list[Hashable]]):
    def __init__(self, name: str, exits: Exits) -> None:
        self.name = name
        self._labels = {target: _Label(" or ".join(reasons), target) for target, reasons in exits.items()}

    @property
    def path_map(self) -> dict[Hashable, str]:
        return {label: target for target, label in self._labels.items()}

    def invoke(self, input: Values, config: RunnableConfig | None = None, **kwargs: Any) -> list[Hashable]:
        run = input.get(RUN)
        if run is None or run["ended"] is not None:  # `update_state` runs edges too, between runs.
            return []
        targets = [run["ask"]] if run["ask"] else run["decision"]["next"] or [FINISH]
        return [self._labels[target] for target in targets if target in self._labels]

    async def ainvoke(self, input: Values, config: RunnableConfig | None = None, **kwargs: Any) -> list[Hashable]:
        return self.invoke(input)


def after_intake(plan: Plan) -> Exits:
    if plan.classifiers:
        return {CLASSIFIER: ["classify"]}
    return _exits(("initial", plan.initial)) if plan.initial else _exits(*_route_or_router(plan))


def after_classifier(plan: Plan) -> Exits:
    always_picks = any(isinstance(rung, Classifier) and not rung.min_confidence for rung in plan.classifiers)
    onwards = [] if always_picks or plan.fallback else _route_or_router(plan)
    return _exits(("classified", plan.intents), *_fallback(plan), *onwards)


def after_router(plan: Plan) -> Exits:
    may_end = ROUTER in after_evaluate(plan)  # END is not on offer before the first dispatch.
    return _exits(("chosen", plan.intents), *_fallback(plan), ("END", [FINISH] if may_end else []))


def after_evaluate(plan: Plan) -> Exits:
    if not plan.iterates:
        return {FINISH: ["done"]}
    ways: list[tuple[str, Iterable[str]]] = []
    if plan.evaluate is not None:
        ways += [("satisfied", [FINISH]), ("reassign", plan.intents)]
    declared = [intent.declared.next for intent in plan.intents.values()]
    for each in declared:
        if each is not None:
            ways.append(("next", [*plan.intents, FINISH] if callable(each) else targets_of(plan, each) or [FINISH]))
    if any(each is None or callable(each) for each in declared):
        ways += _route_or_router(plan) or [("done", [FINISH])]
    return _exits(*ways)


def _route_or_router(plan: Plan) -> list[tuple[str, Iterable[str]]]:
    if plan.route is not None:
        return [("route", plan.intents), ("END", [FINISH])]
    return [("undecided", [ROUTER])] if plan.router else []


def _fallback(plan: Plan) -> list[tuple[str, Iterable[str]]]:
    return [("fallback", [plan.fallback])] if plan.fallback else []


def _exits(*ways: tuple[str, Iterable[str]]) -> Exits:
    exits: Exits = {}
    for reason, targets in ways:
        for target in targets:
            if reason not in exits.setdefault(target, []):
                exits[target].append(reason)
    return exits
