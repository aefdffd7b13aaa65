"""The guard node: closes an iteration once all of its branches are in, and decides what follows."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from warlock_graph.effects import Steps
from warlock_graph.errors import SCHEMA_FAILED, WarlockError, caused_by
from warlock_graph.spec.answers import Verdict
from warlock_graph.spec.plan import EVALUATE
from warlock_graph.spec.system_prompt import as_text
from warlock_graph.spec.targets import first_collision
from warlock_graph.state.encoding import decode, encode, plain
from warlock_graph.state.keys import Key, type_of
from warlock_graph.state.ledger import BRANCHES, Iteration, Outcome, Values, error_of
from warlock_graph.steps.deciding import Decider, collision_error
from warlock_graph.steps.scene import Scene
from warlock_graph.usage import latest


def guard(decider: Decider, scene: Scene) -> Steps[Values]:
    before, iteration = scene.progress.state, scene.iterations
    outcomes = _close_iteration(scene)
    _raise_failures(scene, outcomes)
    with scene.request.meter.charging(EVALUATE):
        yield from _fold_shared_keys(scene, outcomes)
        yield from _finalize_artifacts(scene, outcomes)
        if len(outcomes) > 1 or scene.progress.state is not before:
            _check_whole_state(scene)
        verdict = yield from _evaluate(scene)
        scene.emit("supervisor.iteration.completed", iteration=iteration, intents=list(outcomes))
        yield from decider.after_iteration(scene, verdict)
    return {BRANCHES: {}, **scene.writes_since(before)}


def _close_iteration(scene: Scene) -> dict[str, Outcome]:
    decision, arrived = scene.run["decision"], scene.values.get(BRANCHES, {})
    assert decision is not None
    outcomes: dict[str, Outcome] = {name: arrived[name] for name in decision["next"] if name in arrived}
    usage = latest(scene.run["usage"], *(each["usage"] for each in outcomes.values()))
    recorded: Any = {name: {**each, "usage": {}, "shared": {}} for name, each in outcomes.items()}
    closed = Iteration(decision=decision, outcomes=recorded, verdict=None, ended=time.time())
    scene.record(iterations=[*scene.run["iterations"], closed], usage=usage)
    return outcomes


def _raise_failures(scene: Scene, outcomes: Mapping[str, Outcome]) -> None:
    for name, outcome in outcomes.items():
        if outcome["error"] and scene.plan.intents[name].declared.on_error == "fail":
            raise error_of(outcome["error"], scene.progress.causes.get((scene.iterations - 1, name)))
    if collision := first_collision(scene.plan, {name: each["merged"] or () for name, each in outcomes.items()}):
        raise collision_error(collision)


def _fold_shared_keys(scene: Scene, outcomes: Mapping[str, Outcome]) -> Steps[None]:
    """Reducers run here rather than in a channel, so that they see decision order and may raise."""
    for intent, outcome in outcomes.items():
        schema = scene.plan.intents[intent].schema
        for name, update in decode(outcome["shared"]).items():
            key, current = scene.plan.shape.keys[name], scene.progress.state[name]
            assert key.reducer is not None
            if update is None:
                continue
            if current is not None:
                typed = Key(name, [type_of(schema.model.model_fields[name])]).load(update) if schema else update
                update = yield from scene.callback(f"The reducer of {name!r}", key.reducer, key.load(current), typed)
            _set(scene, {name: update}, f"The reducer of {name!r} gave an invalid value")


def _finalize_artifacts(scene: Scene, outcomes: Mapping[str, Outcome]) -> Steps[None]:
    finalize = scene.plan.finalize_artifacts
    for outcome in outcomes.values():
        if finalize is not None and outcome["artifacts"] and not outcome["error"]:
            _check_whole_state(scene)
            state, artifacts = scene.context().state, decode(outcome["artifacts"])
            patch = yield from scene.callback("`finalize_artifacts`", finalize, state, artifacts)
            _set(scene, {} if patch is None else patch, "`finalize_artifacts` gave invalid keys")


def _set(scene: Scene, patch: Any, what: str) -> None:
    try:
        scene.advance(state={**scene.progress.state, **scene.plan.shape.check_patch(patch)})
    except ValueError as error:
        raise WarlockError(f"{what}: {error}", SCHEMA_FAILED) from error


def _check_whole_state(scene: Scene) -> None:
    try:
        if scene.plan.shape.schema is not None:
            scene.plan.shape.view(scene.progress.state)
    except ValueError as error:
        raise caused_by(error, "The merged state does not fit state_schema", SCHEMA_FAILED) from error


def _evaluate(scene: Scene) -> Steps[Verdict]:
    if scene.plan.evaluate is None:
        return Verdict()
    iteration = scene.iterations - 1
    verdict = yield from scene.callback("`evaluate`", scene.plan.evaluate, scene.context(iteration))
    if verdict is None:
        return Verdict()
    if not isinstance(verdict, Verdict):
        raise WarlockError(f"`evaluate` must return Verdict(satisfied=...) or None, not a {type(verdict).__name__}.")
    verdict = replace(
        verdict,
        satisfied=None if verdict.satisfied is None else bool(verdict.satisfied),
        feedback=None if verdict.feedback is None else as_text(verdict.feedback),
    )
    fields = plain(vars(verdict), lenient=True)
    *earlier, closed = scene.run["iterations"]
    scene.record(iterations=[*earlier, {**closed, "verdict": encode(fields)}])
    scene.emit("supervisor.evaluate.verdict", iteration=iteration, **fields)
    return verdict
