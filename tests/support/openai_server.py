"""A loopback stand-in for OpenAI's chat-completions endpoint, for tests of the real `ChatOpenAI` client.

    with OpenAIServer([{"reasoning": "r", "next": ["billing"]}, "Refunded."]) as server:
        model = server.model()          # or, for another process: env={**os.environ, **server.env}
        ...
        assert server.requests[0].schema["required"] == ["reasoning", "next"]

The answers are a list, one per request, or a function of the `Request`. An answer is text, a mapping (structured
output, in whichever form the request asked for), an `Answer`, a `Failure`, or a function giving one of those.
"""

import json
import re
from dataclasses import dataclass
from uuid import uuid4

from langchain_openai import ChatOpenAI

from tests.support.model_server import API_KEY, COMPLETION_TOKENS, PROMPT_TOKENS, Answer, Failure, ModelServer, words
from tests.support.model_server import call_tool as call_tool

EMPTY = Answer("")
RATE_LIMITED = Failure(429, "Too many requests; try again soon.", code="rate_limit_exceeded")
NO_JSON_SCHEMA = Failure(400, "This model does not take a 'response_format' of type 'json_schema'.", "response_format")


def refusal(text="I cannot help with that."):
    return Answer(refusal=text)


def cut_off(value):
    """The first half of the value's JSON, as when a model runs out of tokens."""
    text = json.dumps(value)
    return Answer(text[: len(text) // 2], finish_reason="length")


def fenced(value):
    return Answer(f"```json\n{json.dumps(value)}\n```")


@dataclass(frozen=True)
class Request:
    body: dict

    @property
    def model(self):
        return self.body["model"]

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def text(self):
        """The text of all its messages."""
        return "\n".join(_text_of(message.get("content")) for message in self.messages)

    @property
    def streamed(self):
        return bool(self.body.get("stream"))

    @property
    def tools(self):
        """The functions on offer, each with `name` and `parameters`."""
        return [tool["function"] for tool in self.body.get("tools", [])]

    @property
    def json_schema(self):
        """The `json_schema` response format (`name`, `schema`, `strict`), if there is one."""
        return (self.body.get("response_format") or {}).get("json_schema")

    @property
    def forced_tool(self):
        """The function that carries structured output under `method="function_calling"`."""
        choice = self.body.get("tool_choice")
        if isinstance(choice, dict):
            return next(tool for tool in self.tools if tool["name"] == choice["function"]["name"])
        return self.tools[-1] if choice == "required" else None

    @property
    def output_tool(self):
        return self.forced_tool and self.forced_tool["name"]

    @property
    def schema(self):
        """The schema of the structured output that was asked for, by either method."""
        if self.json_schema:
            return self.json_schema["schema"]
        return self.forced_tool["parameters"] if self.forced_tool else None


class OpenAIServer(ModelServer):
    """With `json_schema=False` it answers 400 to that response format, as older models do.

    With `one_system=True` it takes a system message only at the start, as many open models' chat templates do.
    """

    def __init__(self, answers=(), *, json_schema=True, one_system=False):
        super().__init__(answers)
        self._json_schema, self._one_system = json_schema, one_system

    @property
    def url(self):
        return f"{super().url}/v1"

    @property
    def env(self):
        """The variables that point a default client here."""
        return {"OPENAI_API_KEY": API_KEY, "OPENAI_BASE_URL": self.url, "NO_PROXY": "127.0.0.1"}

    def model(self, name="gpt-4o-mini", **options):
        """The real client, pointed here, with its own retries off."""
        return ChatOpenAI(**{"model": name, "base_url": self.url, "api_key": API_KEY, "max_retries": 0, **options})

    def read(self, path, body):
        return Request(body)

    def failures(self, request):
        if request.json_schema and not self._json_schema:
            yield NO_JSON_SCHEMA
        if self._one_system and any(message["role"] == "system" for message in request.messages[1:]):
            yield Failure(400, "Only the first message may be a system message.", "messages")
        yield from _request_failures(request)

    def error(self, failure):
        fields = {"message": failure.message, "param": failure.param, "code": failure.code}
        return {"error": {"type": "invalid_request_error", **fields}}

    def whole(self, request, answer):
        return _completion(request, answer)

    def stream(self, request, answer):
        lines = [*map(json.dumps, _chunks(request, answer)), "[DONE]"]
        return "text/event-stream", "".join(f"data: {line}\n\n" for line in lines).encode()


def _text_of(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def _request_failures(request):
    formats = [("response_format", request.json_schema, "schema")] if request.json_schema else []
    for param, spec, key in formats + [("tools", tool, "parameters") for tool in request.tools]:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", spec["name"]):
            yield Failure(400, f"Invalid name {spec['name']!r}: use 1 to 64 letters, digits, _ or -.", param)
        for problem in strict_schema_problems(spec[key]) if spec.get("strict") else ():
            yield Failure(400, f"Invalid schema for {param} {spec['name']!r}: {problem}", param)
    wants_json = (request.body.get("response_format") or {}).get("type") == "json_object"
    if wants_json and "json" not in request.text.lower():
        yield Failure(400, "A 'json_object' response needs the word 'json' in the messages.", "messages")
    if any(re.search(r"[\s<|\\/>]", message.get("name") or "") for message in request.messages):
        yield Failure(400, "A message's 'name' may hold no spaces, slashes, bars or angle brackets.", "messages")
    parts = [part for each in request.messages if isinstance(each.get("content"), list) for part in each["content"]]
    if unknown := {part["type"] for part in parts} - {"text", "refusal", "image_url", "input_audio", "file"}:
        yield Failure(400, f"There is no content part of type {unknown.pop()!r}.", "messages")
    if not _tool_calls_are_paired(request.messages):
        yield Failure(400, "Each tool call needs its result right after it, and each result its call.", "messages")


def _tool_calls_are_paired(messages):
    waiting = set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return False
            waiting.remove(message["tool_call_id"])
        elif waiting:
            return False
        else:
            waiting = {call["id"] for call in message.get("tool_calls") or ()}
    return not waiting


_UNSUPPORTED = {"allOf", "oneOf", "not", "dependentRequired", "dependentSchemas", "if", "then", "else"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}


def strict_schema_problems(root):
    """How a schema breaks the "Supported schemas" section of OpenAI's guide to structured outputs."""
    if root.get("type") != "object" or "anyOf" in root:
        yield "the root must be an object, and not an anyOf"
    nodes = list(_walk(root, "#", 0))
    for path, _, node in nodes:
        yield from (f"{path}: {problem}" for problem in _node_problems(node))
    properties = [name for *_, node in nodes for name in node.get("properties", ())]
    values = [value for *_, node in nodes for value in node.get("enum", ())]
    texts = [*properties, *root.get("$defs", ()), *values, *(node["const"] for *_, node in nodes if "const" in node)]
    for what, size, limit in [
        ("properties", len(properties), 5000),
        ("levels of nesting", max(depth for _, depth, _ in nodes), 10),
        ("enum values", len(values), 1000),
        ("characters in names and values", sum(len(str(text)) for text in texts), 120_000),
    ]:
        if size > limit:
            yield f"{size} {what}, of at most {limit}"


def _node_problems(node):
    yield from (f"{keyword!r} is not permitted" for keyword in sorted(_UNSUPPORTED & node.keys()))
    if not node.keys() & {"type", "anyOf", "$ref", "enum", "const"}:
        yield "a schema needs a 'type'"
    if "format" in node and node["format"] not in _FORMATS:
        yield f"the format {node['format']!r} is not supported"
    if len(values := node.get("enum", ())) > 250 and sum(len(str(value)) for value in values) > 15_000:
        yield "an enum of over 250 values may have at most 15,000 characters"
    if _is_object(node):
        if node.get("additionalProperties") is not False:
            yield "'additionalProperties' must be false"
        if set(node.get("required", ())) != set(node.get("properties", ())):
            yield "'required' must list every property, and nothing else"


def _is_object(node):
    kind = node.get("type", [])
    return "object" in (kind if isinstance(kind, list) else [kind])


def _walk(node, path, depth):
    depth += _is_object(node)
    yield path, depth, node
    for name, child in node.get("$defs", {}).items():
        yield from _walk(child, f"{path}/$defs/{name}", 0)
    children = [*node.get("properties", {}).items(), *enumerate(node.get("anyOf", ()))]
    for name, child in children + ([("items", node["items"])] if "items" in node else []):
        yield from _walk(child, f"{path}/{name}", depth)


_USAGE = {
    "prompt_tokens": PROMPT_TOKENS,
    "completion_tokens": COMPLETION_TOKENS,
    "total_tokens": PROMPT_TOKENS + COMPLETION_TOKENS,
}


def _wire_calls(answer):
    return [
        {"id": f"call_{uuid4().hex[:12]}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for name, arguments in answer.tool_calls
    ]


def _envelope(request, kind):
    return {"id": f"chatcmpl-{uuid4().hex}", "object": kind, "created": 1, "model": request.model}


def _content(answer):
    """With its reasoning in the text, as servers for open models send it."""
    return f"<think>\n{answer.reasoning}\n</think>\n\n{answer.content or ''}" if answer.reasoning else answer.content


def _completion(request, answer):
    message = {"role": "assistant", "content": _content(answer), "refusal": answer.refusal}
    if answer.tool_calls:
        message["tool_calls"] = _wire_calls(answer)
    choice = {"index": 0, "message": message, "finish_reason": answer.finish_reason}
    return {**_envelope(request, "chat.completion"), "choices": [choice], "usage": _USAGE}


def _chunks(request, answer):
    envelope = _envelope(request, "chat.completion.chunk")
    deltas = [{"role": "assistant", "content": None if answer.content is None else ""}]
    deltas += [{"content": word} for word in words(_content(answer))]
    deltas += [{"refusal": answer.refusal}] if answer.refusal else []
    deltas += [{"tool_calls": [{"index": index, **call}]} for index, call in enumerate(_wire_calls(answer))]
    for delta in deltas:
        yield {**envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**envelope, "choices": [{"index": 0, "delta": {}, "finish_reason": answer.finish_reason}]}
    if (request.body.get("stream_options") or {}).get("include_usage"):
        yield {**envelope, "choices": [], "usage": _USAGE}
