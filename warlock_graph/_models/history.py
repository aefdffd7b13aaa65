"""Windows on a history that keep each tool call with its results."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage

from warlock_graph._runtime.drivers import Steps
from warlock_graph._runtime.node_context import CallbackFailed, NodeContext
from warlock_graph._state.messages import call_ids, text_of, to_messages
from warlock_graph.declarations import Window
from warlock_graph.errors import explain


def windowed(node: NodeContext, window: Window) -> Steps[list[BaseMessage]]:
    history = node.run.history
    if isinstance(window, int):
        picked = list(history[safe_cut(history, len(history) - window) :])
    else:
        chosen = yield from node.callback("The history window", window, list(history))
        try:
            picked = _with_partners(history, to_messages(chosen))
        except Exception as error:
            raise CallbackFailed(f"The history window must return messages. {explain(error)}") from error
    if history and isinstance(history[0], SystemMessage) and history[0] not in picked[:1]:
        picked.insert(0, history[0])
    return _answered_only(picked)


def safe_cut(messages: Sequence[BaseMessage], cut: int) -> int:
    """The latest index, up to `cut`, at which the messages can be split without parting a call from a result."""
    cut = max(cut, 0)
    uncalled: set[str | None] = set()
    for index in reversed(range(len(messages))):
        if index < cut and not uncalled:
            break
        message = messages[index]
        if isinstance(message, ToolMessage) and index >= cut:
            uncalled.add(message.tool_call_id)
        elif uncalled.intersection(call_ids(message)):
            uncalled.difference_update(call_ids(message))
            if index < cut:  # The messages that this takes in may hold results of still earlier calls.
                return safe_cut(messages, index)
    return cut


def _callers(messages: Sequence[BaseMessage]) -> list[int]:
    """For each tool result, the index of the message that called it; for any other message, its own."""
    latest: dict[str | None, int] = {}
    callers = []
    for index, message in enumerate(messages):
        latest.update(dict.fromkeys(call_ids(message), index))
        callers.append(latest.get(message.tool_call_id, index) if isinstance(message, ToolMessage) else index)
    return callers


def _with_partners(history: Sequence[BaseMessage], picked: list[BaseMessage]) -> list[BaseMessage]:
    callers = _callers(history)
    caller_of = {id(message): caller for message, caller in zip(history, callers, strict=True)}
    exchanges: dict[int, list[BaseMessage]] = {}
    for message, caller in zip(history, callers, strict=True):
        exchanges.setdefault(caller, []).append(message)
    completed: list[BaseMessage] = []
    for message in picked:  # A message that the window made itself has no exchange.
        completed += exchanges.pop(caller_of[id(message)], []) if id(message) in caller_of else [message]
    return completed


def _answered_only(messages: list[BaseMessage]) -> list[BaseMessage]:
    """Drop results without a call and calls without a result, which providers refuse. Other graphs leave both."""
    callers = _callers(messages)
    answered = {
        (caller, each.tool_call_id)
        for each, caller in zip(messages, callers, strict=True)
        if isinstance(each, ToolMessage)
    }
    kept: list[BaseMessage] = []
    for index, message in enumerate(messages):
        if isinstance(message, AIMessage) and any((index, each) not in answered for each in call_ids(message)):
            calls = [each for each in message.tool_calls if (index, each["id"]) in answered]
            if calls or text_of(message):
                kept.append(AIMessage(text_of(message), tool_calls=calls, id=message.id))
        elif not isinstance(message, ToolMessage) or callers[index] != index:
            kept.append(message)
    return kept
