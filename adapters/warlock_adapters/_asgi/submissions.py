"""Reads the body of a run, and keeps the little of it that a client has a say in."""

import asyncio
from base64 import b64decode
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ag_ui.core import Message, ResumeEntry, RunAgentInput, UserMessage
from langchain_core.messages import HumanMessage
from pydantic import ValidationError
from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request

from warlock_adapters._asgi.callers import WAITING
from warlock_adapters._asgi.refusals import Refusal, malformed
from warlock_graph._arguments import MAX_ID_LENGTH, is_id
from warlock_graph._state.messages import attachments_of, text_of
from warlock_graph._state.records import digest
from warlock_graph.errors import INVALID_INPUT

MAX_BODY_BYTES = 5_000_000
MAX_MESSAGES = 10_000
BODY_SECONDS = 30.0

_READ = ("threadId", "runId", "messages", "resume")


@dataclass(frozen=True)
class Submission:
    thread_id: str
    run_id: str
    turn_id: str | None
    input: str | HumanMessage | None
    """The last user message, whose id is `turn_id`."""
    resumes: bool
    answers: list[ResumeEntry]
    on_screen: list[Message]
    """What the client shows. No model sees it: taking a draft back means telling the client what it may keep."""

    @cached_property
    def answers_id(self) -> str:
        return digest({each.interrupt_id: [each.status, each.payload] for each in self.answers})

    @property
    def key(self) -> str:
        """The same for a request that is sent again."""
        return digest(self.turn_id, getattr(self.input, "content", self.input), self.resumes, self.answers_id)


async def read_submission(request: Request) -> Submission:
    body = _parsed(await _body(request))
    message = next((each for each in reversed(body.messages) if isinstance(each, UserMessage)), None)
    entries = body.resume or []
    if message is None and not entries:
        raise malformed("`messages` has no user message, and there is no `resume`.")
    if len({each.interrupt_id for each in entries}) < len(entries):
        raise malformed("`resume` answers one interrupt twice.")
    return Submission(
        thread_id=checked_id(body.thread_id, "`threadId`"),
        run_id=checked_id(body.run_id, "`runId`"),
        turn_id=checked_id(message.id, "The user message's `id`") if message else None,
        input=_input(message) if message else None,
        resumes=bool(entries),
        answers=[each for each in entries if each.interrupt_id != WAITING.id],
        on_screen=body.messages,
    )


def checked_id(value: str, what: str) -> str:
    if not is_id(value):
        raise malformed(f"{what} must be 1 to {MAX_ID_LENGTH} printable characters.")
    return value


async def _body(request: Request) -> bytearray:
    # A page on another site can post any other type with the user's cookies, and the browser would not ask us first.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refusal(415, INVALID_INPUT, "Send the body with Content-Type: application/json.")
    too_large = Refusal(413, "BODY_TOO_LARGE", f"The body is over {MAX_BODY_BYTES:,} bytes. Send fewer old messages.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise Refusal(408, "BODY_INCOMPLETE", f"The body did not arrive within {BODY_SECONDS:g} s.") from None
    return body


def _parsed(body: bytearray) -> RunAgentInput:
    try:
        data = from_json(body, allow_inf_nan=False)
    except ValueError:
        raise malformed("The body is not valid JSON.") from None
    if not isinstance(data, dict):
        raise malformed("The body must be a JSON object with `threadId`, `runId` and `messages`.")
    read = {key: data[key] for key in _READ if key in data}
    if _count(read) > MAX_MESSAGES:
        message = f"The body has over {MAX_MESSAGES:,} messages, parts and answers. Send fewer old messages."
        raise Refusal(413, "BODY_TOO_LARGE", message)
    try:
        return RunAgentInput.model_validate(read)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"][:2]))
        raise malformed(f"`{place}` is missing, or is not as AG-UI's RunAgentInput has it.") from None


def _count(body: dict[str, Any]) -> int:
    """Of the items to validate. That holds the event loop, and a few megabytes could be a million of them."""
    items = _items(body)
    return len(items) + sum(len(_items(each)) for each in items[:MAX_MESSAGES])


def _items(value: Any) -> list[Any]:
    lists = [each for each in value.values() if isinstance(each, list)] if isinstance(value, dict) else []
    return [item for each in lists for item in each]


def _input(message: UserMessage) -> str | HumanMessage:
    content = message.content
    if not isinstance(content, str):
        given = HumanMessage([*map(_block, content)])
        if attachments_of(given):
            return given
        content = text_of(given)
    if not content.strip():
        raise malformed("The last user message is empty.")
    return content


def _block(part: Any) -> dict[str, Any]:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    if part.source.type != "data":  # A URL or a provider's file would be opened with the server's rights.
        raise malformed("An attachment must be sent inline, with a source of type `data`.")
    if part.source.mime_type.lower().startswith("text/"):  # As text, so that `Guard` and `Redact` can read it.
        return {"type": "text-plain", "text": _decoded(part.source.value), "mime_type": "text/plain"}
    kind = "file" if part.type == "document" else part.type
    return {"type": kind, "base64": part.source.value, "mime_type": part.source.mime_type}


def _decoded(data: str) -> str:
    try:
        return b64decode(data).decode("utf-8-sig")
    except ValueError:
        raise malformed("A text attachment must be UTF-8, in base64.") from None
