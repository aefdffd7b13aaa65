"""Keyword rules that stand in for a model when there is no key. Every reply of theirs says so."""

import re
from typing import Any

from langchain_core.messages import ToolMessage

from warlock_graph.testing import ModelRequest, ScriptedModel, tool_call

LABEL = "[stand-in, no model]"

_TOPICS = {"bags": r"bag|luggage", "seats": r"seat|window|aisle|\b\d{1,2}[A-F]\b", "faq": r"pet|food|check-in|rule"}


def _airline(request: ModelRequest) -> Any:
    last, tools = request.messages[-1], {tool["name"] for tool in request.tools}
    if isinstance(last, ToolMessage):
        return f"{LABEL} {last.text}"
    asked = _asked(request)
    topic = next((name for name, words in _TOPICS.items() if re.search(words, asked, re.IGNORECASE)), None)
    if request.schema is not None:
        return {"reasoning": f"{LABEL} By keyword.", "intent": topic or "faq", "confidence": 1}
    if f"transfer_to_{topic}" in tools:
        return tool_call(f"transfer_to_{topic}")
    if topic == "faq" and "hand_back" in tools:
        return tool_call("hand_back")
    if "change_seat" not in tools:
        return tool_call("track_bag" if "track_bag" in tools else "look_up_rules")
    seat = re.search(r"\b\d{1,2}[A-F]\b", asked.upper())
    return tool_call("change_seat", seat=seat[0]) if seat else f"{LABEL} Which seat would you like? 4A is free."


def _research(request: ModelRequest) -> Any:
    last = request.messages[-1]
    if request.schema is not None:
        parts = [part.strip() for part in re.split(r"\?|\band\b", _asked(request)) if part.strip(" ,\n")]
        return {
            "reasoning": f"{LABEL} Split at 'and'.",
            "next": [{"intent": "research", "task": each} for each in parts],
        }
    if isinstance(last, ToolMessage):
        return f"{LABEL} {last.text}"
    if request.tools:
        return tool_call("search_notes", query=_asked(request))
    return " ".join([LABEL, *re.findall(rf"{re.escape(LABEL)} (.*)", last.text)])


def _asked(request: ModelRequest) -> str:
    """The user's own words, without the blocks around them."""
    text = request.messages[-1].text
    return text.partition("<input>")[2].partition("</input>")[0] or text.partition("\n\n<")[0]


airline_stand_in, research_stand_in = ScriptedModel(_airline), ScriptedModel(_research)
