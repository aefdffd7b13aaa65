"""The first node: starts a run from the last clean turn, whatever happened on the thread since."""

import time
from typing import Any
from uuid import uuid4

from langgraph.types import Overwrite

from warlock_graph.effects import Steps
from warlock_graph.errors import ORCHESTRATOR_CONFIG, WarlockError, explain
from warlock_graph.graph.transcript import history_and_attachments, parents_transcript, read_input
from warlock_graph.spec.plan import Plan
from warlock_graph.state import drift
from warlock_graph.state.encoding import decode, encode, plain
from warlock_graph.state.ledger import (
    BRANCHES,
    FORMAT,
    RUN,
    SESSION,
    TURN,
    Session,
    Turn,
    Values,
    check_format,
    new_run,
)
from warlock_graph.state.limits import check_size, invalid
from warlock_graph.steps.deciding import Decider
from warlock_graph.steps.scene import Scene
from warlock_graph.usage import Meter


def intake(decider: Decider, scene: Scene) -> Steps[Values]:
    plan, request, values = scene.plan, scene.request, scene.values
    position = None
    writes: Values = {BRANCHES: {}} if BRANCHES in values else {}
    if request.bare:
        _require_own_checkpoints(scene)
        nested = "|" in _namespace(scene)
        if nested and (transcript := parents_transcript(values)) is not None:
            values, writes["messages"] = {**values, "messages": transcript}, Overwrite(transcript)
        request.input, position = read_input(values, nested=nested)
        check_size(request.input, "input")
        sent = {name: values[name] for name, key in plan.shape.keys.items() if key.is_input and name in values}
        request.patch, request.meter = checked_patch(plan, sent), Meter()
    session: Session | None = values.get(SESSION) if plan.session else None
    state, kept = yield from _starting_state(scene, session)
    turn = Turn(
        format=FORMAT,
        id=request.turn_id or uuid4().hex,
        session_id=request.session_id,
        index=(session["turns"] if session else 0) if plan.session else None,
        input=encode(plain(request.input)),
        started=time.time(),
        signature=plan.signature if plan.session else None,
        kept=encode(kept),
        thread=position,
    )
    if request.bare:
        request.history, request.attachments = history_and_attachments({**values, TURN: turn})
    before = plan.shape.read(values)
    scene.advance(turn=turn, run=new_run(), state=state, causes={})
    scene.emit("supervisor.starting", name=plan.name, session_id=turn["session_id"], turn_index=turn["index"])
    yield from decider.first(scene)
    return {**writes, TURN: turn, **scene.writes_since(before)}


def checked_patch(plan: Plan, patch: Any) -> dict[str, Any]:
    check_size(patch, "state patch", only_json=False)
    try:
        return plan.shape.check_patch(patch)
    except ValueError as error:
        raise invalid(f"The state patch is not valid: {error}.") from error


def last_clean_state(plan: Plan, values: Values) -> dict[str, Any]:
    """What the last clean turn stored, with the edits that `update_state` has made since."""
    session: Session = values[SESSION]
    check_format(session["format"])
    stored: dict[str, Any] = decode(session["state"])
    if values[RUN]["ended"] is not None:
        editable = (
            name
            for name in session["signature"]["keys"]
            if name in plan.shape.keys and name not in session["output_only"]
        )
        stored |= {name: values[name] for name in editable if name in values and not plan.shape.keys[name].is_input}
    return stored


def _starting_state(scene: Scene, session: Session | None) -> Steps[tuple[dict[str, Any], dict[str, Any]]]:
    plan, patch = scene.plan, scene.request.patch
    state = defaults = plan.shape.defaults()
    if plan.session and session:
        state = yield from drift.migrated(plan, last_clean_state(plan, scene.values), session["signature"])
        state |= {name: defaults.get(name) for name in plan.session.turn_keys if name in plan.shape.keys}
    known, kept = drift.split(plan, state)
    if session:
        drift.check_values(plan, known, session["signature"])
        scene.emit("orchestrator.drift.checked", changes=drift.changes(plan, session["signature"]))
    elif plan.session:
        scene.emit("orchestrator.drift.checked", changes=[])
    if patch and plan.shape.schema:
        try:
            plan.shape.view(known | patch)
        except ValueError as error:
            raise invalid(f"The state patch does not fit state_schema: {explain(error)}.") from error
    return known | patch, kept


def _require_own_checkpoints(scene: Scene) -> None:
    # Under `checkpointer=True` the parents' part of the namespace has no task ids, and so is the same on every call.
    if scene.plan.session and ":" in _namespace(scene).rpartition("|")[0]:
        raise WarlockError(
            f"The orchestrator {scene.plan.name!r} is nested in another graph, and would forget its state after each "
            "call. Add it with .compile(checkpointer=True).",
            ORCHESTRATOR_CONFIG,
        )


def _namespace(scene: Scene) -> str:
    return str(scene.config["configurable"].get("checkpoint_ns", ""))
