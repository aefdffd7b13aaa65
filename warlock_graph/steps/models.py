"""Calls to chat models, and the reading of their untidy answers."""

import inspect
import json
import re
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig, RunnableWithFallbacks
from pydantic import BaseModel

from warlock_graph.effects import Steps, blocking, either
from warlock_graph.errors import HINT
from warlock_graph.spec.declarations import Model
from warlock_graph.state.messages import text_of
from warlock_graph.steps.json_schemas import Schema, strict_form

_THINKING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_UNUSABLE_ERRORS = {  # By name, so that OpenAI's client need not be imported.
    "LengthFinishReasonError": "was cut off before the JSON ended. Be brief.",
    "ContentFilterFinishReasonError": "was stopped by the content filter.",
    "OpenAIRefusalError": "was a refusal.",
}


class Unusable(ValueError):
    """A model answered, but not with what was asked for. `problem` continues "the answer ..."."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"the model's answer {problem}")
        self.problem = problem


class ChatModel:
    """A declared model, made on first use so that declaring needs no key."""

    def __init__(self, declared: Model, method: str | None = None) -> None:
        self._declared = declared
        self._method = method
        self._model = None if isinstance(declared, str) else _reporting_usage(declared)
        self._structured: dict[str, Runnable[Any, Any]] = {}

    def load(self) -> Runnable[Any, Any]:
        if self._model is None:
            from langchain.chat_models import init_chat_model

            self._model = _reporting_usage(init_chat_model(str(self._declared)))
        return self._model

    def text(self, messages: Sequence[BaseMessage], config: RunnableConfig) -> Steps[str]:
        model = self._model or (yield from blocking(self.load))
        answer = yield from either(model.invoke, model.ainvoke, messages, config)
        if refusal := getattr(answer, "additional_kwargs", {}).get("refusal"):
            return str(refusal)
        return text_of(answer) if isinstance(answer, BaseMessage) else str(answer)

    def json(self, messages: Sequence[BaseMessage], schema: Schema, config: RunnableConfig) -> Steps[dict[str, Any]]:
        """One call for an object. It is parsed here: LangChain's parsers lose the answer or accept half of one."""
        key = json.dumps(schema)
        if key not in self._structured:
            self._structured[key] = yield from blocking(self._bind, schema)
        if self._method == "json_mode":  # The only method that does not send the schema.
            messages = [SystemMessage(f"Answer with JSON that fits this schema: {key}"), *messages]
        model = self._structured[key]
        try:
            answer = yield from either(model.invoke, model.ainvoke, messages, config)
        except Exception as error:
            if (problem := _problem_behind(error)) is not None:
                raise Unusable(problem) from error
            suggest_method(error)
            raise
        return _object_in(answer)

    def _bind(self, schema: Schema) -> Runnable[Any, Any]:
        bind = self.load().with_structured_output  # type: ignore[attr-defined]
        options: dict[str, Any] = {"method": self._method} if self._method else {}
        can_be_strict = "strict" in inspect.signature(bind).parameters and self._method in (None, "json_schema")
        if can_be_strict and (strict := strict_form(schema)) is not None:
            schema, options = strict, {**options, "strict": True}
        bound: Runnable[Any, Any] = bind(schema, include_raw=True, **options)
        return bound


def suggest_method(error: Exception) -> None:
    if getattr(error, "status_code", None) in (400, 422) and re.search("json_schema|response_format", str(error)):
        error.add_note(
            f'{HINT}If this server has no json_schema output, pass method="function_calling" or "json_mode".'
        )


def _problem_behind(error: Exception) -> str | None:
    return next(
        (_UNUSABLE_ERRORS[kind.__name__] for kind in type(error).mro() if kind.__name__ in _UNUSABLE_ERRORS), None
    )


def _reporting_usage(model: Any) -> Runnable[Any, Any]:
    """Away from OpenAI's own endpoint, ChatOpenAI counts a streamed call's tokens only if asked to."""
    changes: dict[str, Any] = {}
    if isinstance(model, RunnableWithFallbacks):
        changes = {"runnable": _reporting_usage(model.runnable), "fallbacks": [*map(_reporting_usage, model.fallbacks)]}
    elif isinstance(model, RunnableBinding):
        changes = {"bound": _reporting_usage(model.bound)}
    elif isinstance(model, BaseModel) and vars(model).get("stream_usage", False) is None:
        changes = {"stream_usage": True}
    return model.model_copy(update=changes) if changes else model  # type: ignore[no-any-return]


def _object_in(answer: dict[str, Any]) -> dict[str, Any]:
    raw: AIMessage = answer["raw"]
    if raw.additional_kwargs.get("refusal"):
        raise Unusable("was a refusal.")
    if raw.response_metadata.get("finish_reason") == "length":
        raise Unusable(_UNUSABLE_ERRORS["LengthFinishReasonError"])
    if raw.tool_calls:
        return raw.tool_calls[0]["args"]
    text = text_of(raw) or next((each["args"] or "" for each in raw.invalid_tool_calls), "")
    if not text and isinstance(answer["parsed"], dict):
        return answer["parsed"]
    return parse_object(text)


def parse_object(text: str) -> dict[str, Any]:
    """The JSON object in a text, which may be fenced or follow a `<think>` block."""
    text = _THINKING.sub("", text).strip()
    if not text:
        raise Unusable("was empty.")
    fenced = None if text.startswith("{") else _FENCE.search(text)
    try:
        parsed = json.loads(fenced[1] if fenced else text, strict=False)
    except (ValueError, RecursionError):
        raise Unusable("was not complete, valid JSON.") from None
    if not isinstance(parsed, dict):
        raise Unusable("was not a JSON object.")
    return parsed
