"""How a bare graph reads its input and history from `messages`."""

from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

from warlock_graph.graph.channels import Arrived
from warlock_graph.state.encoding import decode
from warlock_graph.state.ledger import RUN, SESSION, TURN, ThreadPosition, Values
from warlock_graph.state.limits import invalid
from warlock_graph.state.messages import attachments_of, text_of


def parents_transcript(values: Values) -> list[BaseMessage] | None:
    """A parent sends its whole transcript. Gives that, if this graph's copy has messages that it has since dropped."""
    messages = values.get("messages")
    if not isinstance(messages, Arrived):
        return None
    by_id = {message.id: message for message in messages}
    sent = [by_id.get(getattr(each, "id", None)) for each in messages.incoming]
    return None if sent == messages or None in sent else [each for each in sent if each is not None]


def read_input(values: Values, *, nested: bool) -> tuple[Any, ThreadPosition]:
    """The input that just came in, and where it stands in the transcript."""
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


def history_and_attachments(values: Values) -> tuple[list[BaseMessage], list[Any]]:
    """The messages before the input, as compacted so far, and the images and files that came with it."""
    position = values[TURN]["thread"] if TURN in values else None
    if position is None:
        return [], []
    messages, length = values.get("messages", []), position["history_length"]
    history, memo = messages[:length], values[SESSION]["memo"] if SESSION in values else None
    if memo is not None and memo["through_id"] in (ids := [each.id for each in history]):
        memo_message = SystemMessage(decode(memo["summary"]), id=memo["through_id"])
        history = [memo_message, *history[ids.index(memo["through_id"]) + 1 :]]
    return history, attachments_of(messages[length]) if length < len(messages) else []
