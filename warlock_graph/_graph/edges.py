"""Conditional edges. Each only reads the decision that its node recorded, and declares its possible targets."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from warlock_graph._config.config import CLASSIFIER, FINISH, ROUTER, SupervisorConfig
from warlock_graph._config.targets import names_in, targets_of
from warlock_graph._state.records import RUN, Values
from warlock_graph.declarations import Classifier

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
        record = input.get(RUN)
        if record is None or record["ended"] is not None:  # `update_state` runs edges too, between runs.
            return []
        targets = [record["ask"]] if record["ask"] else record["decision"]["next"] or [FINISH]
        return [self._labels[target] for target in targets if target in self._labels]

    async def ainvoke(self, input: Values, config: RunnableConfig | None = None, **kwargs: Any) -> list[Hashable]:
        return self.invoke(input)


def after_intake(supervisor: SupervisorConfig) -> Exits:
    if supervisor.classifiers:
        return {CLASSIFIER: ["classify"]}
    return (
        _exits(("initial", names_in(supervisor.initial)))
        if supervisor.initial
        else _exits(*_route_or_router(supervisor))
    )


def after_classifier(supervisor: SupervisorConfig) -> Exits:
    always_picks = any(isinstance(rung, Classifier) and not rung.min_confidence for rung in supervisor.classifiers)
    onwards = [] if always_picks or supervisor.fallback else _route_or_router(supervisor)
    return _exits(("classified", supervisor.intents), *_fallback(supervisor), *onwards)


def after_router(supervisor: SupervisorConfig) -> Exits:
    may_end = ROUTER in after_evaluate(supervisor)  # END is not on offer before the first dispatch.
    return _exits(("chosen", supervisor.intents), *_fallback(supervisor), ("END", [FINISH] if may_end else []))


def after_evaluate(supervisor: SupervisorConfig) -> Exits:
    if not supervisor.iterates:
        return {FINISH: ["done"]}
    ways: list[tuple[str, Iterable[str]]] = []
    if supervisor.evaluate is not None:
        ways += [("satisfied", [FINISH]), ("reassign", supervisor.intents)]
    declared = [intent.declared.next for intent in supervisor.intents.values()]
    for each in declared:
        if each is not None:
            ways.append(
                (
                    "next",
                    [*supervisor.intents, FINISH]
                    if callable(each)
                    else names_in(targets_of(supervisor, each)) or [FINISH],
                )
            )
    if any(each is None or callable(each) for each in declared):
        ways += _route_or_router(supervisor) or [("done", [FINISH])]
    return _exits(*ways)


def _route_or_router(supervisor: SupervisorConfig) -> list[tuple[str, Iterable[str]]]:
    if supervisor.route is not None:
        return [("route", supervisor.intents), ("END", [FINISH])]
    return [("undecided", [ROUTER])] if supervisor.router else []


def _fallback(supervisor: SupervisorConfig) -> list[tuple[str, Iterable[str]]]:
    return [("fallback", [supervisor.fallback])] if supervisor.fallback else []


def _exits(*ways: tuple[str, Iterable[str]]) -> Exits:
    exits: Exits = {}
    for reason, targets in ways:
        for target in targets:
            if reason not in exits.setdefault(target, []):
                exits[target].append(reason)
    return exits
