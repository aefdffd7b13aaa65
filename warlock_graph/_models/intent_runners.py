"""Runs an intent's unit, of whichever kind: what each is given, and what it gives."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import TAG_HIDDEN
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel

from warlock_graph._config.config import IntentConfig, config_of
from warlock_graph._langgraph import input_keys, is_async_only, without_durability
from warlock_graph._models.agents import AgentCaller, Answer, run_messages_graph
from warlock_graph._models.history import windowed
from warlock_graph._models.prompts import agent_message, fill, sendable
from warlock_graph._runtime.drivers import Steps, call, either
from warlock_graph._runtime.invocation import run_nested
from warlock_graph._runtime.node_context import CallbackFailed, NodeContext
from warlock_graph._runtime.run_context import RunContext
from warlock_graph._state.encoding import as_text
from warlock_graph._state.messages import text_of
from warlock_graph.context import Context
from warlock_graph.declarations import Agent, Handoff, unwrapped


class IntentRunner:
    """A function of `ctx`, and the base of the other kinds."""

    is_function = True
    is_graph = False

    def __init__(self, intent: IntentConfig) -> None:
        self.name = intent.name
        self.declared = intent.declared
        self.unit = intent.declared.unit

    @property
    def subgraphs(self) -> list[Runnable[Any, Any]]:
        return []

    @property
    def handoff_targets(self) -> list[str]:
        """Where it is known to hand off to."""
        return list(self.declared.hands_to)

    def prepare(self, node: NodeContext, config: RunnableConfig) -> RunnableConfig:
        if not self.is_graph or getattr(unwrapped(self.unit), "checkpointer", None) is False:
            config = without_durability(config)
        if self.is_graph and node.run.inside_graph and not config_of(self.unit):
            # Keeps what a nested graph's nodes return out of `stream_mode="messages"`.
            config = {**config, "tags": [*config.get("tags", ()), TAG_HIDDEN]}
        return config

    def run(self, node: NodeContext, ctx: Context, config: RunnableConfig) -> Steps[Answer]:
        return _answer((yield from call(self.unit, (yield from self.given(node, ctx, ctx)))))

    def given(self, node: NodeContext, ctx: Context, default: Any) -> Steps[Any]:
        if self.declared.input is None:
            return default
        return (yield from node.callback(f"`input` of intent {self.name!r}", self.declared.input, ctx))


class RunnableRunner(IntentRunner):
    is_function = False

    def __init__(self, intent: IntentConfig) -> None:
        super().__init__(intent)
        self.is_graph = isinstance(unwrapped(self.unit), Pregel) or bool(config_of(self.unit))

    @property
    def subgraphs(self) -> list[Runnable[Any, Any]]:
        return [unwrapped(self.unit)]

    def run(self, node: NodeContext, ctx: Context, config: RunnableConfig) -> Steps[Answer]:
        given = yield from self.given(node, ctx, ctx.input)
        if is_async_only(self.unit):
            return _answer((yield from call(self.unit.ainvoke, given, config)))
        return _answer((yield from either(self.unit.invoke, self.unit.ainvoke, given, config)))


class MessagesGraphRunner(RunnableRunner):
    def __init__(self, intent: IntentConfig) -> None:
        super().__init__(intent)
        if isinstance(self.unit, Pregel) and self.unit.checkpointer is True:
            # It is sent the history each time. A memory of its own would double that, and outlive a rollback.
            self.unit = self.unit.copy({"checkpointer": None})

    def run(self, node: NodeContext, ctx: Context, config: RunnableConfig) -> Steps[Answer]:
        return (yield from run_messages_graph(self.unit, (yield from self.messages(node, ctx)), config))

    def messages(self, node: NodeContext, ctx: Context) -> Steps[list[BaseMessage]]:
        history = yield from windowed(node, node.supervisor.history_window.agents)
        if self.declared.input is None:
            return [*map(sendable, history), agent_message(node, self.declared.reads)]
        return [*map(sendable, [*history, _as_message((yield from self.given(node, ctx, None)))])]


class AgentRunner(MessagesGraphRunner):
    def __init__(self, intent: IntentConfig) -> None:
        super().__init__(intent)
        self.is_graph = bool(self.unit.tools)
        self._caller = AgentCaller(self.unit, intent.schema.model if intent.schema else None)

    @property
    def subgraphs(self) -> list[Runnable[Any, Any]]:
        # A model given by name may need a key, which compiling must not.
        return [self._caller.graph] if self.unit.tools and not isinstance(self.unit.model, str) else []

    def run(self, node: NodeContext, ctx: Context, config: RunnableConfig) -> Steps[Answer]:
        prompt = yield from self._system_prompt(node, ctx)
        messages = [*([sendable(SystemMessage(prompt))] if prompt else []), *(yield from self.messages(node, ctx))]
        return (yield from self._caller.run(messages, config))

    def _system_prompt(self, node: NodeContext, ctx: Context) -> Steps[str]:
        prompt, what = str(self.unit.system_prompt or ""), f"`placeholders` of intent {self.name!r}"
        if self.declared.placeholders is None:
            return prompt
        values = yield from node.callback(what, self.declared.placeholders, ctx)
        if not isinstance(values, Mapping):
            raise CallbackFailed(f"{what} must return a mapping of names to values, not {type(values).__name__}.")
        return fill(prompt, values)


class SupervisorRunner(RunnableRunner):
    @property
    def subgraphs(self) -> list[Runnable[Any, Any]]:
        return [self.unit._graph]

    def run(self, node: NodeContext, ctx: Context, config: RunnableConfig) -> Steps[Answer]:
        outer = node.run
        run = RunContext(
            supervisor=self.unit._config,
            events=outer.events.for_handlers(self.unit._config.on),
            deadline=outer.deadline,
            inside_graph=outer.inside_graph,
            input=(yield from self.given(node, ctx, ctx.input)),
            attachments=outer.attachments,
            history=outer.history,
            context=outer.context,
            config=config,
            session_id=ctx.session_id,
            turn_id=ctx.idempotency_key,
        )
        result = yield from run_nested(self.unit._graph, run)
        data = result.data if run.supervisor.output else {key: value for key, value in result.data if value is not None}
        return Answer(data, result.reply)


def runner_for(intent: IntentConfig) -> IntentRunner:
    unit, graph = intent.declared.unit, unwrapped(intent.declared.unit)
    if isinstance(unit, Agent):
        return AgentRunner(intent)
    if config_of(unit):
        return SupervisorRunner(intent)
    if isinstance(graph, CompiledStateGraph) and "messages" in input_keys(graph):
        return MessagesGraphRunner(intent)
    return RunnableRunner(intent) if isinstance(unit, Runnable) else IntentRunner(intent)


def _answer(value: Any) -> Answer:
    if isinstance(value, Handoff):
        return Answer(None, handoffs=[value])
    return Answer(text_of(value) if isinstance(value, BaseMessage) else value)


def _as_message(given: Any) -> BaseMessage:
    if isinstance(given, BaseMessage):
        return given
    is_blocks = isinstance(given, list) and given and all(_is_block(each) for each in given)
    return HumanMessage(given if is_blocks else as_text(given))


def _is_block(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in ("text", "image", "image_url", "audio", "video", "file")
