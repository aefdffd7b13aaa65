"""A supervisor or an orchestrator as a LangChain tool."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.constants import TAG_NOSTREAM
from langgraph.runtime import get_runtime

from warlock_graph.effects import Steps, adrive, drive
from warlock_graph.results import Result, TurnResult
from warlock_graph.run import ResumeOptions
from warlock_graph.spec.plan import Plan
from warlock_graph.spec.system_prompt import as_text

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

Ask = Callable[[str, RunnableConfig], Steps[Result]]


def make_tool(plan: Plan, ask: Ask, name: str | None, description: str | None) -> BaseTool:
    from langchain_core.tools import StructuredTool
    from pydantic import Field, create_model

    def run(message: str, config: RunnableConfig) -> str:
        return _answer(drive(ask(message, config)))

    async def arun(message: str, config: RunnableConfig) -> str:
        return _answer(await adrive(ask(message, config)))

    topics = "; ".join(intent.description or name for name, intent in plan.intents.items())
    return StructuredTool(
        name=name or re.sub(r"[^A-Za-z0-9_-]", "_", plan.name)[:64],
        description=description or plan.goal or f"Send a message to {plan.name}, which handles: {topics}",
        args_schema=create_model("Message", message=(str, Field(description="The request, in full."))),
        func=run,
        coroutine=arun,
    )


def tool_options() -> ResumeOptions:
    """For the run behind a tool call: the calling graph's `context`, and no tokens in its stream of messages."""
    config: RunnableConfig = {"tags": [*ensure_config()["tags"], TAG_NOSTREAM]}
    try:
        return {"config": config, "context": get_runtime().context}
    except (RuntimeError, KeyError, AttributeError):
        return {"config": config}


def _answer(result: Result) -> str:
    result.raise_for_error()
    if isinstance(result, TurnResult) and result.interrupts:
        return f"Not done yet: a person must first answer {as_text([each.value for each in result.interrupts])}."
    data = vars(result.data) if hasattr(result.data, "__dict__") else result.data
    return as_text(result.reply or data)
