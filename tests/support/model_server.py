"""A scripted model behind a loopback HTTP server. A subclass speaks one provider's protocol, and enforces its rules."""

import json
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

API_KEY = "not-a-real-key"
PROMPT_TOKENS, COMPLETION_TOKENS = 11, 7  # what every answer costs, so that tests can add them up


@dataclass(frozen=True)
class Answer:
    content: str | None = None
    refusal: str | None = None
    tool_calls: tuple = ()  # (name, arguments as JSON text) pairs
    finish_reason: str = "stop"  # OpenAI's word, which other servers translate, or else the provider's own
    reasoning: str | None = None


@dataclass(frozen=True)
class Failure:
    status: int
    message: str
    param: str | None = None
    code: str | None = None


def call_tool(name, /, **arguments):
    return Answer(tool_calls=((name, json.dumps(arguments)),), finish_reason="tool_calls")


def words(text):
    """The pieces in which a text is streamed."""
    return re.findall(r"\s*\S+|\s+", text or "")


class ModelServer:
    """A context manager. Subclasses give `model`, `read`, `failures`, `error`, `whole` and `stream`."""

    def __init__(self, answers=()):
        self.requests = []  # every request, refused ones too
        self.problems = []  # the message of each 400 that the server gave of its own accord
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
        return f"http://127.0.0.1:{self._http.server_port}"

    def _respond(self, path, body):
        request = self.read(path, body)
        answer = self._next(request)
        answer = _as_answer(answer(request) if callable(answer) else answer, request)
        if isinstance(answer, Failure):
            return answer.status, "application/json", json.dumps(self.error(answer)).encode()
        if request.streamed:
            return 200, *self.stream(request, answer)
        return 200, "application/json", json.dumps(self.whole(request, answer)).encode()

    def _next(self, request):
        with self._lock:
            self.requests.append(request)
            failure = next(iter(self.failures(request)), None)
            if failure is None and self._answers:
                return self._answers if callable(self._answers) else self._answers.pop(0)
            failure = failure or f"Request {len(self.requests)} is past the end of the script."
            failure = Failure(400, failure) if isinstance(failure, str) else failure
            self.problems.append(failure.message)
            return failure


def _as_answer(answer, request):
    if isinstance(answer, str):
        return Answer(answer)
    if isinstance(answer, Mapping):
        return call_tool(request.output_tool, **answer) if request.output_tool else Answer(json.dumps(answer))
    return answer


class _Handler(BaseHTTPRequestHandler):
    """Speaks HTTP/1.0, so that no connection outlives its request, or the event loop that made it."""

    def do_POST(self):
        sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, content_type, body = self.server.respond(self.path, sent)
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After-Ms", "1")  # keeps the client's own retries quick
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """Keep requests out of the test output."""
