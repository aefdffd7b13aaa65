"""Hosts a compiled graph: its input and history come from the thread, and its output goes there."""

import asyncio
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from langgraph.runtime import get_runtime
from langgraph.types import Overwrite

from warlock_graph._config.config import SupervisorConfig
from warlock_graph._graph.channels import Arrived
from warlock_graph._graph.host import Host
from warlock_graph._langgraph import forgets_between_calls, is_nested
from warlock_graph._models.compaction import Compactor, compactor_for
from warlock_graph._runtime.drivers import Steps
from warlock_graph._runtime.emitter import Emitter
from warlock_graph._runtime.limits import check_size, checked_patch
from warlock_graph._runtime.meter import Meter
from warlock_graph._runtime.node_context import NodeContext
from warlock_graph._runtime.run_context import RunContext
from warlock_graph._state.encoding import decode, encode, plain, scrub
from warlock_graph._state.messages import attachments_of, text_of
from warlock_graph._state.records import RUN, SESSION, TURN, MemoRecord, ThreadPosition, Values
from warlock_graph.errors import ORCHESTRATOR_CONFIG, WarlockError, invalid
from warlock_graph.events import COMPLETED


class CompiledHost(Host):
    def __init__(self, supervisor: SupervisorConfig, report_key: str | None) -> None:
        self._supervisor, self.report_key, self._compactor = supervisor, report_key, compactor_for(supervisor)

    def metadata(self, description: str | None) -> dict[str, str] | None:
        return {"description": description} if description else None

    def enter(self, values: Values, config: RunnableConfig, loop: asyncio.AbstractEventLoop | None) -> RunContext:
        runtime = get_runtime()
        run = RunContext(self._supervisor, context=runtime.context, inside_graph=True)
        run.events = Emitter([self._supervisor.on, {"*": runtime.stream_writer}], loop)
        run.meter = Meter(values[RUN]["usage"] if RUN in values else None)
        run.session_id = runtime.execution_info.thread_id if runtime.execution_info else None
        run.history, run.attachments = _history_and_attachments(values, values.get(TURN, {}).get("thread"))
        return run

    def leave(self, run: RunContext, error: WarlockError | None) -> Steps[None]:
        if error is not None:
            run.emit("supervisor.error", code=error.code, message=str(error))
        yield from run.events.settle()

    def receive(self, node: NodeContext, writes: Values) -> ThreadPosition:
        run, values, state_schema = node.run, node.values, self._supervisor.state_schema
        if self._supervisor.session and forgets_between_calls(node.config):
            raise WarlockError(
                f"The orchestrator {self._supervisor.name!r} is nested in another graph, and would forget its state "
                "after each call. Add it with .compile(checkpointer=True).",
                ORCHESTRATOR_CONFIG,
            )
        if is_nested(node.config) and (messages := _parents_messages(values)) is not None:
            values, writes["messages"] = {**values, "messages": messages}, Overwrite(messages)
        run.input, position = _read_input(values, nested=is_nested(node.config))
        check_size(run.input, "input")
        sent = {name: values[name] for name, key in state_schema.keys.items() if key.is_input and name in values}
        run.patch, run.meter = checked_patch(state_schema, sent), Meter()
        run.history, run.attachments = _history_and_attachments(values, position)
        return position

    def deliver(self, node: NodeContext, data: Any, writes: Values) -> Steps[None]:
        changed = _validated_changes(node, data)
        if SESSION in writes:
            memo = self._compactor and (yield from _compact(self._compactor, node))
            writes[SESSION] |= {"memo": memo or writes[SESSION]["memo"], "output_only": list(changed)}
            writes |= node.writes_since(node.run_state.state)  # The summarizer's usage.
        result = node.run_state.result()
        writes |= _output_keys(node, changed) | _reply_message(node)
        if self.report_key is not None:
            writes[self.report_key] = encode(result.report.model_dump(mode="json"))
        if not writes.keys() & {"messages", self.report_key, *self._supervisor.output_keys}:
            writes |= _restated_output(node)
        node.emit(COMPLETED, result=result)


def _parents_messages(values: Values) -> list[BaseMessage] | None:
    """A parent sends all of its messages. Gives those, if this graph's copy has some that it has since dropped."""
    messages = values.get("messages")
    if not isinstance(messages, Arrived):
        return None
    by_id = {message.id: message for message in messages}
    sent = [by_id.get(getattr(each, "id", None)) for each in messages.incoming]
    return None if sent == messages or None in sent else [each for each in sent if each is not None]


def _read_input(values: Values, *, nested: bool) -> tuple[Any, ThreadPosition]:
    """The input that just came in, and where it stands among the messages."""
    messages: list[BaseMessage] = values.get("messages", [])
    last_id = messages[-1].id if messages else None
    previous = values[TURN]["thread"] if TURN in values else None
    # A thread keeps its messages, so those that came in are told by the last one being new.
    came_in = bool(messages) and (previous is None or previous["last_id"] != last_id)
    if "input" in values:
        replaces_last = came_in and isinstance(messages[-1], HumanMessage)
        position = ThreadPosition(history_length=len(messages) - replaces_last, answers=came_in, last_id=last_id)
        return values["input"], position
    asked = next((at for at in reversed(range(len(messages))) if isinstance(messages[at], HumanMessage)), None)
    if asked is None or not (came_in or nested or values[RUN]["ended"] is None):
        raise invalid("There is nothing new to answer. Send {'input': ...}, or {'messages': [...]} with a human one.")
    return text_of(messages[asked]), ThreadPosition(history_length=asked, answers=True, last_id=last_id)


def _history_and_attachments(values: Values, position: ThreadPosition | None) -> tuple[list[BaseMessage], list[Any]]:
    """The messages before the input, as compacted so far, and the images and files that came with it."""
    if position is None:
        return [], []
    messages, length = values.get("messages", []), position["history_length"]
    history, memo = messages[:length], values[SESSION]["memo"] if SESSION in values else None
    if memo is not None and memo["through_id"] in (ids := [each.id for each in history]):
        memo_message = SystemMessage(decode(memo["summary"]), id=memo["through_id"])
        history = [memo_message, *history[ids.index(memo["through_id"]) + 1 :]]
    return history, attachments_of(messages[length]) if length < len(messages) else []


def _compact(compactor: Compactor, node: NodeContext) -> Steps[MemoRecord | None]:
    compaction, _ = yield from compactor.after_turn(node.run, node.context(), node.config)
    if compaction is None:
        return None
    return MemoRecord(summary=compaction.summary, through_id=node.run.history[compaction.replaces_to_index].id)


def _validated_changes(node: NodeContext, data: Any) -> dict[str, Any]:
    """Where `output`'s defaults and validators make its values differ from the state's."""
    validated = {name: plain(value, lenient=True) for name, value in dict(data or {}).items()}
    known = (name for name in node.supervisor.output_keys if name in validated)
    return {name: validated[name] for name in known if validated[name] != node.run_state.state.get(name)}


def _output_keys(node: NodeContext, changed: dict[str, Any]) -> Values:
    """The output's values that no lasting channel holds yet: those, and the input keys."""
    keys, state = node.supervisor.state_schema.keys, node.run_state.state
    inputs = {name: state[name] for name in node.supervisor.output_keys if name in keys and keys[name].is_input}
    return {name: encode(value) for name, value in (inputs | changed).items() if value is not None or name in changed}


def _restated_output(node: NodeContext) -> Values:
    """`invoke` returns the output as of the last step that set part of it, which may be from before this turn."""
    state = node.run_state.state
    name = next((name for name in node.supervisor.output_keys if state.get(name) is not None), None)
    return {"messages": []} if name is None or "messages" in node.values else {name: encode(state[name])}


def _reply_message(node: NodeContext) -> Values:
    turn, reply = node.run_state.turn, node.run_state.reply()
    if not (turn["thread"] and turn["thread"]["answers"] and reply):
        return {}
    outcomes = (outcome for each in reversed(node.record["iterations"]) for outcome in each["outcomes"].values())
    streamed = next((each["message_id"] for each in outcomes if decode(each["output"]) == reply), None)
    # With the streamed message's id, `stream_mode="messages"` does not send the reply a second time.
    # A cached answer comes back with the id it had before, and would replace that earlier message.
    taken = {each.id for each in node.values["messages"]}
    message = AIMessage(scrub(reply), id=streamed if streamed and streamed not in taken else str(uuid4()))
    return {"messages": [message], TURN: {**turn, "thread": {**turn["thread"], "last_id": message.id}}}
