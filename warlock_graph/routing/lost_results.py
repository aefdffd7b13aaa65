"""Finds intents with no schema whose results nothing uses.

A result that does not merge can still be the reply, reach a later agent, or be read from `ctx.results`. So the
callbacks' code is looked at, never run, and whatever cannot be told from it gets the benefit of the doubt.
"""

import dis
import inspect
import re
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType
from typing import Any

from langchain_core.runnables import Runnable

from warlock_graph.spec.declarations import Agent
from warlock_graph.spec.plan import Plan, PlannedIntent
from warlock_graph.spec.targets import targets_of

_MAPPING_ANNOTATION = re.compile(r"(?:<class '|typing\.|Optional\[|collections\.abc\.)*(?:dict|Dict|Mapping)\b")
_MAKES_DICT = ("BUILD_MAP", "BUILD_CONST_KEY_MAP", "DICT_UPDATE")


def lost_results(plan: Plan) -> Iterator[tuple[str, str]]:
    """A message and a fix for each such intent."""
    readers = [words for words in map(_words_in, _callbacks(plan)) if words & {"results", "iterations"}]
    for name, intent in plan.intents.items():
        if intent.keys or any(words & {name, "values", "items"} for words in readers):
            continue
        if _returns_mapping(intent.declared.unit):
            yield (
                f"Intent {name!r} returns keys but declares no output, so they never reach the state.",
                "Pass Intent(output=...), or annotate its return with a pydantic model or a TypedDict.",
            )
        elif _returns_text(intent.declared.unit) and (loss := _how_text_is_lost(plan, intent)):
            yield (
                f"Intent {name!r} answers in text that never reaches the state, {loss}.",
                f"Pass Intent(stream_to={plan.reply_key!r}) or another key, or give it an output schema.",
            )


def _how_text_is_lost(plan: Plan, intent: PlannedIntent) -> str | None:
    judged = _words_in(plan.evaluate)
    if plan.reply_key in judged and not _may_be_written(plan, plan.reply_key):
        return f"while `evaluate` waits for {plan.reply_key!r}, which nothing writes"
    others = (each.declared for each in plan.intents.values() if each is not intent)
    if not plan.iterates or any(isinstance(each.unit, Agent | Runnable) and each.input is None for each in others):
        return None  # It is the reply, or a later agent is shown it.
    follows = intent.declared.next
    if follows is None or callable(follows):
        return "which is all that `evaluate` looks at" if "state" in judged and "ran" not in judged else None
    return "and nothing that runs after it reads that text" if targets_of(plan, follows) else None


def _may_be_written(plan: Plan, key: str) -> bool:
    return plan.finalize_artifacts is not None or any(key in intent.keys for intent in plan.intents.values())


def _callbacks(plan: Plan) -> Iterator[Any]:
    yield from (plan.route, plan.evaluate)
    for intent in plan.intents.values():
        yield from (intent.declared.unit, intent.declared.input, intent.declared.placeholders, intent.declared.next)


def _returns_text(unit: Any) -> bool:
    return isinstance(unit, Agent) or _return_annotation(unit) in ("str", repr(str))


def _returns_mapping(unit: Any) -> bool:
    if _MAPPING_ANNOTATION.match(_return_annotation(unit)):
        return True
    code = _code_of(unit)
    steps = pairwise(step.opname for step in dis.get_instructions(code)) if code else ()
    return any(first in _MAKES_DICT and then == "RETURN_VALUE" for first, then in steps)


def _return_annotation(unit: Any) -> str:
    try:
        return str(inspect.signature(unit).return_annotation)
    except (TypeError, ValueError):
        return ""


def _code_of(function: Any) -> CodeType | None:
    if not callable(function):
        return None
    function = inspect.unwrap(getattr(function, "func", function))
    return getattr(function if inspect.isroutine(function) else type(function).__call__, "__code__", None)


def _words_in(function: Any) -> set[str]:
    """The attribute names and the strings in a function's own code."""
    words: set[str] = set()
    pending: list[Any] = [_code_of(function)]
    while pending:
        part = pending.pop()
        if isinstance(part, CodeType):
            pending += [*part.co_names, *part.co_consts]
        elif isinstance(part, tuple | frozenset):
            pending += part
        elif isinstance(part, str):
            words.add(part)
    return words
