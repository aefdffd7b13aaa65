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
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

from langchain_openai import ChatOpenAI

API_KEY = "not-a-real-key"
PROMPT_TOKENS, COMPLETION_TOKENS = 11, 7  # what every answer costs, so that tests can add them up


@dataclass(frozen=True)
class Answer:
    content: str | None = None
    refusal: str | None = None
    tool_calls: tuple = ()  # (name, arguments as JSON text) pairs
    finish_reason: str = "stop"


@dataclass(frozen=True)
class Failure:
    status: int
    message: str
    param: str | None = None
    code: str | None = None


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


def call_tool(name, /, **arguments):
    return Answer(tool_calls=((name, json.dumps(arguments)),), finish_reason="tool_calls")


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
    def schema(self):
        """The schema of the structured output that was asked for, by either method."""
        if self.json_schema:
            return self.json_schema["schema"]
        return self.forced_tool["parameters"] if self.forced_tool else None


class OpenAIServer:
    """A context manager. With `json_schema=False` it answers 400 to that response format, as older models do."""

    def __init__(self, answers=(), *, json_schema=True):
        self.requests = []  # every request, refused ones too
        self.problems = []  # the message of each 400 that the server gave of its own accord
        self._json_schema = json_schema
        self._lock = threading.Lock()
        self.script(answers)

    def script(self, answers):
        """Replace the answers that are left."""
        self._answers = answers if callable(answers) else list(answers)

    def __enter__(self):
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.respond = self._respond
        self._thread = threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        self._thread.join()

    @property
    def url(self):
        return f"http://127.0.0.1:{self._http.server_port}/v1"

    @property
    def env(self):
        """The variables that point a default client here."""
        return {"OPENAI_API_KEY": API_KEY, "OPENAI_BASE_URL": self.url, "NO_PROXY": "127.0.0.1"}

    def model(self, name="gpt-4o-mini", **options):
        """The real client, pointed here, with its own retries off."""
        return ChatOpenAI(**{"model": name, "base_url": self.url, "api_key": API_KEY, "max_retries": 0, **options})

    def _respond(self, request):
        with self._lock:
            self.requests.append(request)
            if failure := self._refusal_of(request):
                self.problems.append(failure.message)
                return failure
            answer = self._answers if callable(self._answers) else self._answers.pop(0)
        return _as_answer(answer(request) if callable(answer) else answer, request)

    def _refusal_of(self, request):
        if request.json_schema and not self._json_schema:
            return NO_JSON_SCHEMA
        if failure := next(_request_failures(request), None):
            return failure
        return None if self._answers else Failure(400, f"Request {len(self.requests)} is past the end of the script.")


def _as_answer(answer, request):
    if isinstance(answer, str):
        return Answer(answer)
    if isinstance(answer, Mapping):
        tool = request.forced_tool
        return call_tool(tool["name"], **answer) if tool else Answer(json.dumps(answer))
    return answer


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


def _completion(request, answer):
    message = {"role": "assistant", "content": answer.content, "refusal": answer.refusal}
    if answer.tool_calls:
        message["tool_calls"] = _wire_calls(answer)
    choice = {"index": 0, "message": message, "finish_reason": answer.finish_reason}
    return {**_envelope(request, "chat.completion"), "choices": [choice], "usage": _USAGE}


def _chunks(request, answer):
    envelope = _envelope(request, "chat.completion.chunk")
    deltas = [{"role": "assistant", "content": None if answer.content is None else ""}]
    deltas += [{"content": word} for word in re.findall(r"\s*\S+|\s+", answer.content or "")]
    deltas += [{"refusal": answer.refusal}] if answer.refusal else []
    deltas += [{"tool_calls": [{"index": index, **call}]} for index, call in enumerate(_wire_calls(answer))]
    for delta in deltas:
        yield {**envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**envelope, "choices": [{"index": 0, "delta": {}, "finish_reason": answer.finish_reason}]}
    if (request.body.get("stream_options") or {}).get("include_usage"):
        yield {**envelope, "choices": [], "usage": _USAGE}


class _Handler(BaseHTTPRequestHandler):
    """Speaks HTTP/1.0, so that no connection outlives its request, or the event loop that made it."""

    def do_POST(self):
        request = Request(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        known = self.path.endswith("/chat/completions")
        answer = self.server.respond(request) if known else Failure(404, f"There is no {self.path} here.")
        if isinstance(answer, Failure):
            error = {"message": answer.message, "type": "invalid_request_error", "param": answer.param}
            self._send(answer.status, "application/json", json.dumps({"error": {**error, "code": answer.code}}))
        elif request.streamed:
            lines = [*map(json.dumps, _chunks(request, answer)), "[DONE]"]
            self._send(200, "text/event-stream", "".join(f"data: {line}\n\n" for line in lines))
        else:
            self._send(200, "application/json", json.dumps(_completion(request, answer)))

    def _send(self, status, content_type, text):
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After-Ms", "1")  # keeps the client's own retries quick
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """Keep requests out of the test output."""
