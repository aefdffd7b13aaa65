"""The last node: validates the output, and marks the turn as clean."""

import time
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage

from warlock_graph.effects import Steps
from warlock_graph.errors import SCHEMA_FAILED, caused_by
from warlock_graph.events import COMPLETED
from warlock_graph.graph.node import Wiring
from warlock_graph.state.drift import worth_storing
from warlock_graph.state.encoding import decode, encode, plain, scrub
from warlock_graph.state.ledger import FORMAT, SESSION, TURN, Memo, Session, Values, path_of
from warlock_graph.steps.compaction import Compactor
from warlock_graph.steps.scene import Scene


def finish(wiring: Wiring, compactor: Compactor | None, scene: Scene) -> Steps[Values]:
    scene.advance()
    try:
        data = scene.progress.data() if scene.plan.output else None
    except Exception as error:
        raise caused_by(error, "The final state does not fit `output`", SCHEMA_FAILED) from error
    writes: Values = {}
    changed = _validated_changes(scene, data) if wiring.bare else {}
    if scene.plan.session:
        memo = scene.values[SESSION]["memo"] if SESSION in scene.values else None
        if compactor is not None and wiring.bare:
            memo = (yield from _compact(compactor, scene)) or memo
        writes[SESSION] = _session(scene, memo, list(changed))
    scene.record(ended=time.time())
    writes |= scene.writes_since(scene.progress.state)
    if wiring.bare:
        result = scene.progress.result()
        writes |= _output_keys(scene, changed) | _reply_message(scene)
        if wiring.report_key is not None:
            writes[wiring.report_key] = encode(result.report.model_dump(mode="json"))
        if not writes.keys() & {"messages", wiring.report_key, *scene.plan.output_keys}:
            writes |= _restated_output(scene)
        scene.emit(COMPLETED, result=result)
    return writes


def _session(scene: Scene, memo: Memo | None, output_only: list[str]) -> Session:
    turn = scene.progress.turn
    return Session(
        format=FORMAT,
        turns=(turn["index"] or 0) + 1,
        state=encode(decode(turn["kept"]) | worth_storing(scene.plan, scene.progress.state)),
        signature=scene.plan.signature,
        path=path_of(scene.run),
        memo=memo,
        output_only=output_only,
    )


def _compact(compactor: Compactor, scene: Scene) -> Steps[Memo | None]:
    compaction, _ = yield from compactor.after_turn(scene.request, scene.context(), scene.config)
    if compaction is None:
        return None
    return Memo(summary=compaction.summary, through_id=scene.request.history[compaction.replaces_to_index].id)


def _validated_changes(scene: Scene, data: Any) -> dict[str, Any]:
    """Where `output`'s defaults and validators make its values differ from the state's."""
    validated = {name: plain(value, lenient=True) for name, value in dict(data or {}).items()}
    known = (name for name in scene.plan.output_keys if name in validated)
    return {name: validated[name] for name in known if validated[name] != scene.progress.state.get(name)}


def _output_keys(scene: Scene, changed: dict[str, Any]) -> Values:
    """The output's values that no lasting channel holds yet: those, and the input keys."""
    keys, state = scene.plan.shape.keys, scene.progress.state
    inputs = {name: state[name] for name in scene.plan.output_keys if name in keys and keys[name].is_input}
    return {name: encode(value) for name, value in (inputs | changed).items() if value is not None or name in changed}


def _restated_output(scene: Scene) -> Values:
    """`invoke` returns the output as of the last step that set part of it, which may be from before this turn."""
    state = scene.progress.state
    name = next((name for name in scene.plan.output_keys if state.get(name) is not None), None)
    return {"messages": []} if name is None or "messages" in scene.values else {name: encode(state[name])}


def _reply_message(scene: Scene) -> Values:
    turn, reply = scene.progress.turn, scene.progress.reply()
    if not (turn["thread"] and turn["thread"]["answers"] and reply):
        return {}
    outcomes = (outcome for each in reversed(scene.run["iterations"]) for outcome in each["outcomes"].values())
    streamed = next((each["message_id"] for each in outcomes if decode(each["output"]) == reply), None)
    # With the streamed message's id, `stream_mode="messages"` does not send the reply a second time.
    # A cached answer comes back with the id it had before, and would replace that earlier message.
    taken = {each.id for each in scene.values["messages"]}
    message = AIMessage(scrub(reply), id=streamed if streamed and streamed not in taken else str(uuid4()))
    return {"messages": [message], TURN: {**turn, "thread": {**turn["thread"], "last_id": message.id}}}
