"""A loopback stand-in for the Gemini API's generateContent."""

import json
from dataclasses import dataclass

from langchain_core.utils.json import parse_partial_json
from langchain_google_genai import ChatGoogleGenerativeAI

from tests.support.model_server import API_KEY, COMPLETION_TOKENS, PROMPT_TOKENS, ModelServer, words

PROMPT_BLOCKED = "prompt blocked"
"""As a finish reason: no candidate at all, and the reason in `promptFeedback`."""

_FINISH_REASONS = {"stop": "STOP", "tool_calls": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}
_USAGE = {
    "promptTokenCount": PROMPT_TOKENS,
    "candidatesTokenCount": COMPLETION_TOKENS,
    "totalTokenCount": PROMPT_TOKENS + COMPLETION_TOKENS,
}


@dataclass(frozen=True)
class Request:
    body: dict
    streamed: bool

    @property
    def output_tool(self):
        if "responseJsonSchema" in self.body.get("generationConfig", {}) or not self.body.get("tools"):
            return None
        return self.body["tools"][-1]["functionDeclarations"][-1]["name"]


class GeminiServer(ModelServer):
    def model(self, name="gemini-2.5-flash", **options):
        """With a key and without Vertex AI, the client never looks for Google's default credentials."""
        fixed = {"base_url": self.url, "api_key": API_KEY, "vertexai": False, "max_retries": 1}
        return ChatGoogleGenerativeAI(model=name, **fixed, **options)

    def read(self, path, body):
        return Request(body, ":streamGenerateContent" in path)

    def failures(self, request):
        turns = request.body.get("contents", [])
        if not turns or turns[0]["role"] != "user" or turns[-1]["role"] != "user":
            yield "The contents must start and end with the user."
        before = {"role": None, "parts": []}
        for turn in turns:
            if not turn.get("parts") or any(part in ({}, {"text": ""}) for part in turn["parts"]):
                yield "Each turn needs parts, and each part some data."
            if _names(turn, "functionCall") and before["role"] != "user":
                yield "A function call must come right after a user's turn or a function response."
            if _names(turn, "functionResponse") != _names(before, "functionCall"):
                yield "A turn of function responses must match the calls of the turn before."
            before = turn

    def error(self, failure):
        return {"error": {"code": failure.status, "message": failure.message, "status": "INVALID_ARGUMENT"}}

    def whole(self, request, answer):
        return _last(_parts(answer, [answer.content] if answer.content else []), answer)

    def stream(self, request, answer):
        parts = _parts(answer, words(answer.content))
        chunks = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts[:-1]]
        lines = (f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in [*chunks, _last(parts[-1:], answer)])
        return "text/event-stream", "".join(lines).encode()


def _names(turn, kind):
    return [part[kind]["name"] for part in turn["parts"] if kind in part]


def _parts(answer, texts):
    thoughts = [{"text": answer.reasoning, "thought": True}] if answer.reasoning else []
    calls = [{"functionCall": {"name": name, "args": parse_partial_json(args)}} for name, args in answer.tool_calls]
    return [*thoughts, *({"text": text} for text in texts), *calls]


def _last(parts, answer):
    if answer.finish_reason == PROMPT_BLOCKED:
        return {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}, "usageMetadata": _USAGE}
    reason = _FINISH_REASONS.get(answer.finish_reason, answer.finish_reason)
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": reason}
    return {"candidates": [candidate], "usageMetadata": _USAGE, "modelVersion": "gemini-2.5-flash"}
