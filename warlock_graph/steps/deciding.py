"""Who decides what runs next, strongest first: evaluate, `next`, the first-iteration surfaces, then route or router."""

import time
from dataclasses import asdict
from typing import Any

from langgraph.graph import END

from warlock_graph.effects import Steps
from warlock_graph.errors import INVALID_ROUTE, STATE_COLLISION, UNSATISFIED, MaxIterationsError, WarlockError
from warlock_graph.spec.answers import Verdict
from warlock_graph.spec.plan import CLASSIFIER, ROUTER, Plan
from warlock_graph.spec.targets import BadTargets, certain_collision, targets_of
from warlock_graph.state.encoding import encode, plain
from warlock_graph.state.ledger import Decided, path_of
from warlock_graph.steps.choosing import NoUsableAnswer, ask_router, rung_for
from warlock_graph.steps.models import ChatModel
from warlock_graph.steps.prompts import show_path
from warlock_graph.steps.scene import Scene


class Decider:
    """Each method leaves a decision on the scene, or the name of the node to ask for one."""

    def __init__(self, plan: Plan) -> None:
        self.rungs = [rung_for(each) for each in plan.classifiers]
        self._router_model = plan.router and ChatModel(plan.router.model, plan.router.method)

    def first(self, scene: Scene) -> Steps[None]:
        if self.rungs:
            scene.record(decision=None, ask=CLASSIFIER)
        elif scene.plan.initial:
            decide(scene, "initial", list(scene.plan.initial))
        else:
            yield from self._by_route_or_router(scene)

    def after_iteration(self, scene: Scene, verdict: Verdict) -> Steps[None]:
        plan, latest = scene.plan, scene.run["iterations"][-1]["decision"]
        scene.record(may_end=verdict.satisfied is not False, feedback=encode(verdict.feedback))
        if verdict.satisfied:
            decide(scene, "evaluate", [])
        elif not plan.iterates:
            decide(scene, latest["source"], [])
        elif verdict.reassign_to is not None:
            decide(scene, "evaluate", _targets(plan, verdict.reassign_to, "`reassign_to`"))
        elif (targets := (yield from _declared_next(scene, latest["next"]))) is not None:
            decide(scene, "next", targets)
        elif plan.route or plan.router:
            yield from self._by_route_or_router(scene)
        else:
            decide(scene, "fallback" if latest["source"] == "fallback" else CLASSIFIER, [])

    def by_classifier(self, scene: Scene) -> Steps[None]:
        for rung in self.rungs:
            try:
                with scene.request.meter.charging(CLASSIFIER):
                    picked = yield from rung(scene)
            except NoUsableAnswer as error:
                return _fall_back(scene, error)
            if picked is not None:
                scene.record(classification=encode(plain(asdict(picked), lenient=True)))
                return decide(scene, CLASSIFIER, [picked.intent], picked.reasoning)
        if scene.plan.fallback is None and (scene.plan.route or scene.plan.router):
            return (yield from self._by_route_or_router(scene))
        return _fall_back(scene, WarlockError("Every classifier abstained.", INVALID_ROUTE))

    def by_router(self, scene: Scene) -> Steps[None]:
        assert scene.plan.router and self._router_model
        try:
            with scene.request.meter.charging(ROUTER):
                targets, reasoning = yield from ask_router(scene.plan.router, self._router_model, scene)
        except NoUsableAnswer as error:
            return _fall_back(scene, error)
        return decide(scene, ROUTER, targets, reasoning)

    def _by_route_or_router(self, scene: Scene) -> Steps[None]:
        if scene.plan.route is None:
            return scene.record(decision=None, ask=ROUTER)
        with scene.request.meter.charging(ROUTER):
            routed = yield from scene.callback("`route`", scene.plan.route, scene.context())
        return decide(scene, "route", _targets(scene.plan, routed, "`route`"))


def decide(scene: Scene, source: str, targets: list[str], reasoning: Any = None) -> None:
    """Record a decision that names valid intents, or none to end, unless a rule forbids it."""
    if not targets and scene.iterations and not scene.run["may_end"]:
        raise WarlockError(
            f"`evaluate` said satisfied=False, but {source} ended the run. "
            "Return reassign_to= to do more work, or satisfied=None to allow the end.",
            UNSATISFIED,
        )
    if targets and scene.iterations >= scene.plan.max_iterations:
        raise MaxIterationsError(_explain_cap(scene, source, targets))
    if collision := certain_collision(scene.plan, targets):
        raise collision_error(collision)
    stored = encode(plain(reasoning, lenient=True))
    scene.record(decision=Decided(source=source, next=targets, reasoning=stored, at=time.time()), ask=None)
    scene.emit("supervisor.decided", iteration=scene.iterations, source=source, next=targets[:], reasoning=reasoning)


def collision_error(collision: str) -> WarlockError:
    fix = "Run them one after the other, give them separate keys, or give the key a reducer in state_schema."
    return WarlockError(f"{collision}. {fix}", STATE_COLLISION)


def _fall_back(scene: Scene, error: WarlockError) -> None:
    if scene.plan.fallback is None:
        message = f"{error} Set fallback= to one of {', '.join(scene.plan.intents)} to handle such inputs."
        raise WarlockError(message, INVALID_ROUTE) from error.__cause__
    decide(scene, "fallback", [scene.plan.fallback], str(error))


def _declared_next(scene: Scene, ran: list[str]) -> Steps[list[str] | None]:
    joined: list[str] = []
    for name in ran:
        what, declared = f"`next` of intent {name!r}", scene.plan.intents[name].declared.next
        if callable(declared):
            declared = yield from scene.callback(what, declared, scene.context(scene.iterations - 1))
        if declared is not None:
            joined += _targets(scene.plan, declared, what) or [END]
    if not joined:
        return None
    return [] if END in joined else _targets(scene.plan, joined, "`next`, over all branches,")


def _targets(plan: Plan, value: Any, who: str) -> list[str]:
    try:
        return targets_of(plan, value)
    except BadTargets as problem:
        raise WarlockError(f"{who} {problem}", INVALID_ROUTE) from None


def _explain_cap(scene: Scene, source: str, targets: list[str]) -> str:
    path = path_of(scene.run)
    shown = show_path(path if len(path) <= 24 else [*path[:12], ["..."], *path[-12:]])
    return (
        f"The run used all {scene.plan.max_iterations} iterations, and {source} asked for {show_path([targets])}. "
        f"Path: {shown}. Likely cause: {_likely_cause(scene, source)}"
    )


def _likely_cause(scene: Scene, source: str) -> str:
    latest = {name: outcome for each in scene.run["iterations"] for name, outcome in each["outcomes"].items()}
    for name, outcome in latest.items():
        if outcome["merged"] is None and isinstance(outcome["output"], dict) and outcome["output"]:
            return f"{name} returned keys but declares no output, so nothing merged. Pass Intent(output=...)."
    for name, outcome in scene.run["iterations"][-1]["outcomes"].items():
        if outcome["error"]:
            return f"{name} keeps failing ({outcome['error']['message']})."
    if source == "fallback":
        return "the router's answers could not be used, and the fallback does not end the run. Give it next=END."
    if not scene.run["may_end"]:
        unmerged = [name for name, outcome in latest.items() if outcome["merged"] is None and outcome["output"]]
        hint = f" {unmerged[-1]} returned text but has no stream_to, so nothing merged." if unmerged else ""
        return f"`evaluate` was never satisfied.{hint}"
    if source == ROUTER and scene.plan.evaluate is None:
        return "the router never chose END. Add an `evaluate` that says when the work is done."
    return f"{source} never ends the run. Return END once the work is done, or raise max_iterations."
