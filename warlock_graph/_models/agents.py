"""Runs an `Agent`, or any graph that takes `messages`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig
from pydantic import BaseModel

from warlock_graph._models.chat_model import ChatModel, answer_text, suggest_method
from warlock_graph._models.json_schemas import schema_of
from warlock_graph._runtime.drivers import Steps, blocking, either
from warlock_graph._state.output_schemas import as_model
from warlock_graph.declarations import Agent, Handoff


@dataclass(frozen=True)
class Answer:
    """What a unit gave."""

    value: Any
    text: str | None = None
    """Its text, where that is not `value` itself."""
    artifacts: dict[str, Any] = field(default_factory=dict)
    messages: Sequence[BaseMessage] = ()
    """The tool calls that its agent made, and their results."""
    handoffs: Sequence[Handoff] = ()


class AgentCaller:
    def __init__(self, agent: Agent, output: type[BaseModel] | None = None) -> None:
        """`output` is asked for if the agent has none of its own."""
        self.agent = agent
        self._model = ChatModel(agent.model, agent.method)
        self.output = as_model(agent.output, "Agent's output") if agent.output else output

    @cached_property
    def _schema(self) -> dict[str, Any] | None:
        return schema_of(self.output) if self.output else None

    @cached_property
    def graph(self) -> Runnable[Any, Any]:
        from warlock_graph._models.tool_loop import tool_loop

        return tool_loop(self.agent, self._model.load(), self._schema)

    def run(self, messages: Sequence[BaseMessage], config: RunnableConfig) -> Steps[Answer]:
        if self.agent.tools:
            graph = vars(self).get("graph") or (yield from blocking(lambda: self.graph))
            return (yield from run_messages_graph(graph, messages, config))
        if self._schema is not None:
            return Answer((yield from self._model.json(messages, self._schema, config)))
        return Answer((yield from self._model.text(messages, config)))


def run_messages_graph(
    graph: Runnable[Any, Any], messages: Sequence[BaseMessage], config: RunnableConfig
) -> Steps[Answer]:
    try:
        final = yield from either(graph.invoke, graph.ainvoke, {"messages": list(messages)}, config)
    except Exception as error:
        suggest_method(error)
        raise
    transcript = convert_to_messages(final.get("messages", []))  # Without `add_messages` it may hold dicts or pairs.
    newest_first = list(takewhile(lambda each: not isinstance(each, HumanMessage), reversed(transcript)))
    text = next(filter(None, (answer_text(each) for each in newest_first if isinstance(each, AIMessage))), None)
    artifacts: dict[str, Any] = {}
    for message in reversed(newest_first):
        if isinstance(message, ToolMessage) and isinstance(message.artifact, dict):
            artifacts.update(message.artifact)
    structured = final.get("structured_response")
    return Answer(text if structured is None else structured, artifacts=artifacts)
