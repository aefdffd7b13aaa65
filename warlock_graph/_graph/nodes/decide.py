"""Who decides what runs next, strongest first: evaluate, `next`, the first-iteration surfaces, then route or router."""

import time
from dataclasses import asdict
from typing import Any, cast

from langgraph.graph import END

from warlock_graph._config.config import CLASSIFIER, ROUTER, SupervisorConfig
from warlock_graph._config.targets import BadTargets, Target, certain_collision, names_in, targets_of
from warlock_graph._models.chat_model import ChatModel
from warlock_graph._models.choosing import NoUsableAnswer, ask_router, rung_for
from warlock_graph._models.prompts import show_path
from warlock_graph._runtime.drivers import Steps
from warlock_graph._runtime.node_context import NodeContext
from warlock_graph._state.encoding import encode, plain
from warlock_graph._state.records import DecisionRecord, path_of
from warlock_graph.declarations import Model
from warlock_graph.errors import INVALID_ROUTE, STATE_COLLISION, UNSATISFIED, MaxIterationsError, WarlockError
from warlock_graph.results import Verdict


class Decider:
    """Each method leaves a decision in the run's record, or the name of the node to ask for one."""

    def __init__(self, supervisor: SupervisorConfig) -> None:
        self.rungs = [rung_for(each) for each in supervisor.classifiers]
        self._router_model = supervisor.router and ChatModel(
            cast(Model, supervisor.router.model), supervisor.router.method
        )

    def first(self, node: NodeContext) -> Steps[None]:
        if self.rungs:
            node.update(decision=None, ask=CLASSIFIER)
        elif node.supervisor.initial:
            decide(node, "initial", list(node.supervisor.initial))
        else:
            yield from self._by_route_or_router(node)

    def after_iteration(self, node: NodeContext, verdict: Verdict) -> Steps[None]:
        supervisor, latest = node.supervisor, node.record["iterations"][-1]["decision"]
        node.update(may_end=verdict.satisfied is not False, feedback=encode(verdict.feedback))
        if verdict.satisfied:
            decide(node, "evaluate", [])
        elif not supervisor.iterates:
            decide(node, latest["source"], [])
        elif verdict.reassign_to is not None:
            decide(node, "evaluate", _targets(supervisor, verdict.reassign_to, "`reassign_to`"))
        elif (targets := (yield from _declared_next(node, latest["next"]))) is not None:
            decide(node, "next", targets)
        elif supervisor.route or supervisor.router:
            yield from self._by_route_or_router(node)
        else:
            decide(node, "fallback" if latest["source"] == "fallback" else CLASSIFIER, [])

    def by_classifier(self, node: NodeContext) -> Steps[None]:
        for rung in self.rungs:
            try:
                with node.run.charging(CLASSIFIER):
                    picked = yield from rung(node)
            except NoUsableAnswer as error:
                return _fall_back(node, error)
            if picked is not None:
                node.update(classification=encode(plain(asdict(picked), lenient=True)))
                return decide(node, CLASSIFIER, [picked.intent], picked.reasoning)
        if node.supervisor.fallback is None and (node.supervisor.route or node.supervisor.router):
            return (yield from self._by_route_or_router(node))
        return _fall_back(node, WarlockError("Every classifier abstained.", INVALID_ROUTE))

    def by_router(self, node: NodeContext) -> Steps[None]:
        assert node.supervisor.router and self._router_model
        try:
            with node.run.charging(ROUTER):
                targets, reasoning = yield from ask_router(node.supervisor.router, self._router_model, node)
        except NoUsableAnswer as error:
            return _fall_back(node, error)
        return decide(node, ROUTER, targets, reasoning)

    def _by_route_or_router(self, node: NodeContext) -> Steps[None]:
        if node.supervisor.route is None:
            return node.update(decision=None, ask=ROUTER)
        with node.run.charging(ROUTER):
            routed = yield from node.callback("`route`", node.supervisor.route, node.context())
        return decide(node, "route", _targets(node.supervisor, routed, "`route`"))


def decide(node: NodeContext, source: str, targets: list[Target], reasoning: Any = None) -> None:
    """Record a decision that names valid intents, or none to end, unless a rule forbids it."""
    if not targets and node.iterations and not node.record["may_end"]:
        raise WarlockError(
            f"`evaluate` said satisfied=False, but {source} ended the run. "
            "Return reassign_to= to do more work, or satisfied=None to allow the end.",
            UNSATISFIED,
        )
    if targets and node.iterations >= node.supervisor.max_iterations:
        raise MaxIterationsError(_explain_cap(node, source, names_in(targets)))
    if collision := certain_collision(node.supervisor, targets):
        raise collision_error(collision)
    stored = encode(plain(reasoning, lenient=True))
    node.update(
        decision=DecisionRecord(source=source, next=names_in(targets), reasoning=stored, at=time.time()), ask=None
    )
    node.emit(
        "supervisor.decided", iteration=node.iterations, source=source, next=names_in(targets), reasoning=reasoning
    )


def collision_error(collision: str) -> WarlockError:
    fix = "Run them one after the other, give them separate keys, or give the key a reducer in state_schema."
    return WarlockError(f"{collision}. {fix}", STATE_COLLISION)


def _fall_back(node: NodeContext, error: WarlockError) -> None:
    if node.supervisor.fallback is None:
        message = f"{error} Set fallback= to one of {', '.join(node.supervisor.intents)} to handle such inputs."
        raise WarlockError(message, INVALID_ROUTE) from error.__cause__
    decide(node, "fallback", [node.supervisor.fallback], str(error))


def _declared_next(node: NodeContext, ran: list[str]) -> Steps[list[Target] | None]:
    joined: list[Target] = []
    for name in ran:
        what, declared = f"`next` of intent {name!r}", node.supervisor.intents[name].declared.next
        if callable(declared):
            declared = yield from node.callback(what, declared, node.context(node.iterations - 1))
        if declared is not None:
            joined += _targets(node.supervisor, declared, what) or [END]
    if not joined:
        return None
    return [] if END in joined else _targets(node.supervisor, joined, "`next`, over all branches,")


def _targets(supervisor: SupervisorConfig, value: Any, who: str) -> list[Target]:
    try:
        return targets_of(supervisor, value)
    except BadTargets as problem:
        raise WarlockError(f"{who} {problem}", INVALID_ROUTE) from None


def _explain_cap(node: NodeContext, source: str, targets: list[str]) -> str:
    path = path_of(node.record)
    shown = show_path(path if len(path) <= 24 else [*path[:12], ["..."], *path[-12:]])
    return (
        f"The run used all {node.supervisor.max_iterations} iterations, and {source} asked for {show_path([targets])}. "
        f"Path: {shown}. Likely cause: {_likely_cause(node, source)}"
    )


def _likely_cause(node: NodeContext, source: str) -> str:
    latest = {name: outcome for each in node.record["iterations"] for name, outcome in each["outcomes"].items()}
    for name, outcome in latest.items():
        if outcome["merged"] is None and isinstance(outcome["output"], dict) and outcome["output"]:
            return f"{name} returned keys but declares no output, so nothing merged. Pass Intent(output=...)."
    for name, outcome in node.record["iterations"][-1]["outcomes"].items():
        if outcome["error"]:
            return f"{name} keeps failing ({outcome['error']['message']})."
    if source == "fallback":
        return "the router's answers could not be used, and the fallback does not end the run. Give it next=END."
    if not node.record["may_end"]:
        unmerged = [name for name, outcome in latest.items() if outcome["merged"] is None and outcome["output"]]
        hint = f" {unmerged[-1]} returned text but has no stream_to, so nothing merged." if unmerged else ""
        return f"`evaluate` was never satisfied.{hint}"
    if source == ROUTER and node.supervisor.evaluate is None:
        return "the router never chose END. Add an `evaluate` that says when the work is done."
    return f"{source} never ends the run. Return END once the work is done, or raise max_iterations."
