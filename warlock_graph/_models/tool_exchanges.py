"""Tool calls and their results, which providers take only in pairs."""

from collections.abc import Iterator, Sequence

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage

from warlock_graph._state.messages import call_ids, text_of
from warlock_graph._state.records import digest


def callers_of(messages: Sequence[BaseMessage]) -> list[int]:
    """For each tool result, the index of the message that called it; for any other message, its own."""
    latest: dict[str | None, int] = {}
    callers = []
    for index, message in enumerate(messages):
        latest.update(dict.fromkeys(call_ids(message), index))
        callers.append(latest.get(message.tool_call_id, index) if isinstance(message, ToolMessage) else index)
    return callers


def paired(messages: Sequence[BaseMessage]) -> Iterator[BaseMessage]:
    """Each call, followed at once by one result. A call with no result and a result with no call are left out."""
    results: dict[int, dict[str | None, ToolMessage]] = {}
    for message, caller in zip(messages, callers_of(messages), strict=True):
        if isinstance(message, ToolMessage):
            results.setdefault(caller, {})[message.tool_call_id] = message
    used_ids: set[str | None] = set()
    for index, message in enumerate(messages):
        if isinstance(message, AIMessage) and call_ids(message):
            yield from _exchange(message, results.get(index, {}), used_ids)
        elif not isinstance(message, ToolMessage):
            yield message


def _exchange(
    message: AIMessage, results: dict[str | None, ToolMessage], used_ids: set[str | None]
) -> list[BaseMessage]:
    # Most clients leave a malformed call out and send its result, so it goes as a call without arguments.
    malformed = [
        ToolCall(name=each["name"] or "unknown", args={}, id=each["id"], type="tool_call")
        for each in message.invalid_tool_calls
    ]
    answered = {each["id"]: each for each in [*malformed, *message.tool_calls] if each["id"] in results}
    # Some servers number each answer's calls afresh. Claude refuses that, and Gemini's client mixes up the results.
    ids = {old: f"call_{digest([old, len(used_ids)])[:24]}" if old in used_ids else old for old in answered}
    used_ids.update(ids.values())
    calls = [each | {"id": ids[old]} for old, each in answered.items()]
    if malformed or calls != message.tool_calls:  # Made anew, as a provider's own blocks may repeat the old calls.
        message = AIMessage(text_of(message), tool_calls=calls, id=message.id, name=message.name)
    return [message, *(each.model_copy(update={"tool_call_id": ids[old]}) for old, each in results.items())]
