"""Fits an unfinished turn to the present definition. LangGraph would skip a node that is gone, and report success."""

from collections.abc import Callable, Sequence
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, copy_checkpoint

from warlock_graph.effects import Steps, call
from warlock_graph.sessions.head import Head
from warlock_graph.spec.plan import CLASSIFIER, ROUTER, Plan
from warlock_graph.state import drift
from warlock_graph.state.encoding import decode, encode, encode_whole_channel, plain
from warlock_graph.state.keys import input_channel
from warlock_graph.state.ledger import BRANCHES, RUN, TURN, Outcome, Run, Signature

Write = tuple[str, str, Any]


def reopened(plan: Plan, head: Head, saver: BaseCheckpointSaver[Any]) -> Steps[tuple[CheckpointTuple, list[str]]]:
    """The checkpoint to continue from, and the channels in it that differ from the stored one. Raises drift."""
    assert head.saved is not None
    turn = head.values[TURN]
    saved: Signature = turn["signature"]
    if saved == plan.signature:
        drift.check_values(plan, plan.shape.read(head.values), saved)
        return head.saved, []
    _check_next_steps(plan, head, saved)
    landed, pending = _finished_slices(head, saved)
    working = {
        name: landed.get(name, head.values.get(input_channel(name), head.values.get(name))) for name in saved["keys"]
    }
    changed: dict[str, Any] = {}
    if drift.will_migrate(plan, saved):
        working |= yield from _folded_updates(plan, head, saved, working)
        pending = [(task, name, _unshared(each, saved) if name == BRANCHES else each) for task, name, each in pending]
        changed |= {BRANCHES: _unshared(head.values[BRANCHES], saved)} if BRANCHES in head.values else {}
    state = yield from drift.migrated(plan, decode(turn["kept"]) | drift.worth_storing(plan, working), saved)
    known, kept = drift.split(plan, state)
    drift.check_values(plan, known, saved)

    checkpoint = copy_checkpoint(head.saved.checkpoint)
    changed |= {plan.shape.keys[name].channel: encode_whole_channel(value) for name, value in known.items()}
    changed[TURN] = {**turn, "signature": plan.signature, "kept": encode(kept)}
    version = saver.get_next_version(max(checkpoint["channel_versions"].values()), None)
    checkpoint["channel_values"].update(changed)
    checkpoint["channel_versions"].update(dict.fromkeys(changed, version))
    return head.saved._replace(checkpoint=checkpoint, pending_writes=pending), list(changed)


def _check_next_steps(plan: Plan, head: Head, saved: Signature) -> None:
    run: Run = head.values[RUN]
    if BRANCHES in head.values:  # The decision after these results was not saved, so any intent may have been running.
        needed: Sequence[str] = saved["intents"]
    else:
        needed = run["decision"]["next"] if run["decision"] else [str(run["ask"])]
    present = {*plan.intents, *([CLASSIFIER] if plan.classifiers else []), *([ROUTER] if plan.router else [])}
    if gone := [name for name in needed if name not in present]:
        raise drift.drift_error(plan, saved, f"its unfinished turn may need {gone[0]!r}, which is gone")
    for name in (name for outcome in head.outcomes for name in outcome["shared"]):
        _reducer(plan, saved, name)


def _reducer(plan: Plan, saved: Signature, name: str) -> Callable[[Any, Any], Any]:
    if name not in plan.shape.keys or (reducer := plan.shape.keys[name].reducer) is None:
        raise drift.drift_error(plan, saved, f"its unfinished turn adds to {name!r}, which no longer has a reducer")
    return reducer


def _folded_updates(plan: Plan, head: Head, saved: Signature, state: dict[str, Any]) -> Steps[dict[str, Any]]:
    """The shared keys with finished branches' updates in them. The guard would add those after `migrate` has run."""
    folded: dict[str, Any] = {}
    for outcome in (each for each in head.outcomes if each["version"] == saved["version"]):
        for name, update in decode(outcome["shared"]).items():
            reducer, current = _reducer(plan, saved, name), folded.get(name, state.get(name))
            try:
                if update is not None:
                    folded[name] = (
                        update if current is None else plain((yield from call(reducer, plain(current), update)))
                    )
            except Exception as error:
                raise drift.drift_error(plan, saved, f"the reducer of {name!r} fails on its stored values") from error
    return folded


def _unshared(outcomes: dict[str, Outcome], saved: Signature) -> dict[str, Any]:
    return {
        name: {**each, "shared": {}} if each["version"] == saved["version"] else each for name, each in outcomes.items()
    }


def _finished_slices(head: Head, saved: Signature) -> tuple[dict[str, Any], list[Write]]:
    """What branches that finished under the saved version wrote, so that it is migrated too; and the other writes."""
    finished = {
        task
        for task, channel, write in head.writes
        if channel == BRANCHES and all(outcome["version"] == saved["version"] for outcome in write.values())
    }
    keys = {channel: name for name in saved["keys"] for channel in (name, input_channel(name))}
    landed = {
        keys[channel]: decode(value) for task, channel, value in head.writes if task in finished and channel in keys
    }
    return landed, [write for write in head.writes if not (write[0] in finished and write[1] in keys)]
