"""An `Agent` with tools, as a `create_agent` graph. It is imported on first use, as `langchain` is slow to load."""

import inspect
import re
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ModelResponse
from langchain.agents.structured_output import ProviderStrategy, StructuredOutputValidationError, ToolStrategy
from langchain_core.runnables import Runnable
from langchain_core.tools import StructuredTool
from langgraph.constants import TAG_NOSTREAM

from warlock_graph._langgraph import without_durability
from warlock_graph._models.chat_model import object_in, raise_if_unusable
from warlock_graph._models.json_schemas import Schema
from warlock_graph._runtime.drivers import block_on
from warlock_graph.declarations import Agent

_STRATEGIES: dict[str | None, Any] = {
    None: dict,  # LangChain chooses.
    "json_schema": ProviderStrategy,
}


def tool_loop(agent: Agent, model: Any, schema: Schema | None) -> Runnable[Any, Any]:
    """It is given a JSON schema rather than a class, so that its checkpoints name no class of the user's."""
    return create_agent(
        model,
        [_in_both_forms(tool) for tool in agent.tools],
        response_format=schema and _STRATEGIES.get(agent.method, ToolStrategy)(schema),
        middleware=[_LikeOtherAgents()],
        name=agent.name and re.sub(r"[^\w-]", "_", agent.name, flags=re.ASCII),  # OpenAI refuses other names.
    )


class _LikeOtherAgents(AgentMiddleware[Any, Any]):
    """Reads untidy answers as an agent without tools does, and keeps models inside tools out of the reply's stream."""

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(request)
        except Exception as error:
            return _reread(error)

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        try:
            return await handler(request)
        except Exception as error:
            return _reread(error)

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return handler(_set_apart(request))

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return await handler(_set_apart(request))


def _reread(error: Exception) -> ModelResponse[Any]:
    if isinstance(error, StructuredOutputValidationError):
        return ModelResponse([error.ai_message], structured_response=object_in(error.ai_message))
    raise_if_unusable(error)
    raise error


def _set_apart(request: Any) -> Any:
    config = request.runtime.config  # Made for this one tool call.
    config.update(without_durability(config), tags=[*config.get("tags", ()), TAG_NOSTREAM])
    return request


def _in_both_forms(tool: Any) -> Any:
    if inspect.iscoroutinefunction(tool):
        tool = StructuredTool.from_function(coroutine=tool)
    if not isinstance(tool, StructuredTool) or tool.func is not None or (coroutine := tool.coroutine) is None:
        return tool

    @wraps(coroutine)
    def blocking(*args: Any, **kwargs: Any) -> Any:
        return block_on(coroutine(*args, **kwargs))

    return tool.model_copy(update={"func": blocking})
