"""Runs an intent's unit, of whichever kind: what each is given, and what it gives."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import TAG_HIDDEN
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command

from warlock_graph._config.config import IntentConfig, SupervisorConfig, config_of
from warlock_graph._langgraph import input_keys, is_async_only, is_invalid_resume, with_store, without_durability
from warlock_graph._models.agents import AgentCaller
from warlock_graph._models.answers import Answer, read_answer, with_output
from warlock_graph._models.chat_model import answer_text
from warlock_graph._models.handoffs import destinations, exit_name, read_command
from warlock_graph._models.history import conversation, windowed
from warlock_graph._models.messages_graph import MessagesGraph
from warlock_graph._models.prompts import agent_message, earlier_answers, fill
from warlock_graph._models.resuming import open_questions, with_fitted_answers
from warlock_graph._models.shared_state import SharedState, Write
from warlock_graph._runtime.current_context import running
from warlock_graph._runtime.drivers import Steps, call, either
from warlock_graph._runtime.invocation import run_nested
from warlock_graph._runtime.node_context import CallbackFailed, NodeContext
from warlock_graph._runtime.run_context import RunContext
from warlock_graph._state.encoding import as_text, jsonable
from warlock_graph._state.messages import is_content
from warlock_graph._state.records import digest
from warlock_graph.context import Context
from warlock_graph.declarations import Agent, Handoff, unwrapped
from warlock_graph.events import TOOL_COMPLETED, TOOL_STARTING

_HAND_BACK = "Call this, and say nothing, when the user's message is outside your job. Someone else will answer it."
_BREAKPOINT = (
    "Its graph stopped at a breakpoint, which has no question to answer. "
    "Replace interrupt_before= and interrupt_after= with interrupt() or HumanInTheLoopMiddleware."
)


class IntentRunner:
    """A function of `ctx`, and the base of the other kinds."""

    is_function = True
    is_graph = False

    def __init__(self, intent: IntentConfig) -> None:
        self.name, self.output = intent.name, intent.schema
        self.declared = intent.declared
        self.unit = intent.declared.unit

    @property
    def subgraphs(self) -> list[Runnable[Any, Any]]:
        return []

    @property
    def handoff_targets(self) -> list[str]:
        """Where it is known to hand off to."""
        return list(dict.fromkeys([*self.declared.hands_to, *destinations(self._tools())]))

    def prepare(self, node: NodeContext, config: RunnableConfig) -> RunnableConfig:
        graph = unwrapped(self.unit)
        if not self.is_graph or getattr(graph, "checkpointer", None) is False:
            config = without_durability(config)
        if self.is_graph and node.run.inside_graph and not config_of(self.unit):
            # Keeps what a nested graph's nodes return out of `stream_mode="messages"`.
            config = {**config, "tags": [*config.get("tags", ()), TAG_HIDDEN]}
        if (owner := graph if isinstance(graph, Pregel) else config_of(graph)) and owner.store is not None:
            config = with_store(config, owner.store)
        # The supervisor's own graph runs under a limit that suits `max_iterations`, which would replace these.
        callers = node.config if node.run.config is None else node.run.config
        configs = (callers, getattr(self.unit, "config", None), getattr(graph, "config", None))
        limits = [each["recursion_limit"] for each in configs if isinstance(each, dict) and "recursion_limit" in each]
        return {**config, "recursion_limit": min(limits)} if limits else config

    def run(self, node: NodeContext, ctx: Context, config: RunnableConfig) -> Steps[Answer]:
        heard = node.run.events.wants(TOOL_STARTING) or node.run.events.wants(TOOL_COMPLETED)
        if self.is_graph and node.run.inside_graph and not config_of(self.unit):
            config = yield from with_fitted_answers(config)
        try:
            with running(ctx, partial(node.emit, intent=self.name, iteration=node.iterations) if heard else None):
                return (yield from self._run(node, ctx, config))
        except ParentCommand as stopped:
            return _answer(node, stopped.args[0])
        except GraphInterrupt as paused:
            if paused.args[0] or node.run.inside_graph:
                raise
            raise ValueError(_BREAKPOINT) from None
        except ValueError as error:
            if is_invalid_resume(error) and (questions := (yield from open_questions(config))):
                raise GraphInterrupt(questions) from error
            raise

    def _run(self, node: NodeContext, ctx: Context, config: RunnableConfig) -> Steps[Answer]:
        return _answer(node, (yield from call(self.unit, (yield from self.given(node, ctx, ctx)))))

    def given(self, node: NodeContext, ctx: Context, default: Any) -> Steps[Any]:
        if self.declared.input is None:
            return default
        return (yield from node.callback(f"`input` of intent {self.name!r}", self.declared.input, ctx))

    def _tools(self) -> list[Any]:
        return []


class RunnableRunner(IntentRunner):
    is_function = False

    def __init__(self, intent: IntentConfig) -> None:
        super().__init__(intent)
        self.is_graph = isinstance(unwrapped(self.unit), Pregel) or bool(config_of(self.unit))

    @property
    def subgraphs(self) -> list[Runnable[Any, Any]]:
        return [unwrapped(self.unit)]

    def _run(self, node: NodeContext, ctx: Context, config: RunnableConfig) -> Steps[Answer]:
        given = yield from self.given(node, ctx, node.given_input(ctx))
        if is_async_only(self.unit):
            return _answer(node, (yield from call(self.unit.ainvoke, given, config)))
        options = {"context": ctx.context} if self.is_graph else {}  # So that it is read by the graph's own schema.
        return _answer(node, (yield from either(self.unit.invoke, self.unit.ainvoke, given, config, **options)))


class _TakesMessages(RunnableRunner):
    def _shared(self, node: NodeContext) -> SharedState:
        return SharedState(node.supervisor.state_schema, node.run_state.state, self.declared.reads)

    def _messages(self, node: NodeContext, ctx: Context, given: Any, prompt: str | None) -> Steps[list[BaseMessage]]:
        """`given` is what `input=` gave. `prompt` is None for a graph, which may have one of its own."""
        history = yield from windowed(node, node.supervisor.history_window.agents, self.name)
        message = _as_message(given) if self.declared.input else agent_message(node, self.declared.reads, ctx)
        messages = conversation(prompt, history, message, has_own_system=prompt is None)
        if self.is_graph and not messages[-1].id:
            # What follows this id is the agent's own. It must be the same when the run is resumed.
            messages[-1].id = digest(node.run_state.turn["id"], node.iterations, self.name)
        return messages


class MessagesGraphRunner(_TakesMessages):
    def __init__(self, intent: IntentConfig) -> None:
        super().__init__(intent)
        if isinstance(self.unit, Pregel) and self.unit.checkpointer is True:
            # It is sent the history each time. A memory of its own would double that, and outlive a rollback.
            self.unit = self.unit.copy({"checkpointer": None})
        self._graph = MessagesGraph(self.unit)

    def _run(self, node: NodeContext, ctx: Context, config: RunnableConfig) -> Steps[Answer]:
        messages = yield from self._messages(node, ctx, (yield from self.given(node, ctx, None)), None)
        answer, final = yield from self._graph.run(messages, self._shared(node), config, ctx.context)
        return with_output(answer, final, self.output)

    def _tools(self) -> list[Any]:
        return list(self._graph.tools.values())


class RemoteGraphRunner(_TakesMessages):
    def __init__(self, intent: IntentConfig) -> None:
        super().__init__(intent)
        self.is_graph = True

    def _run(self, node: NodeContext, ctx: Context, config: RunnableConfig) -> Steps[Answer]:
        from warlock_graph._models.remote_graph import run_remote

        thread_id, shared = str(UUID(ctx.idempotency_key)), self._shared(node)
        given = yield from self.given(node, ctx, node.given_input(ctx))
        if isinstance(given, Mapping):  # Its schema is on the server, so only this tells that it takes no messages.
            final = yield from run_remote(self.unit, jsonable(given), thread_id, config, ctx.context)
            if "messages" not in final:
                return Answer(final)
            return with_output(read_answer(final, None, {}), final, self.output)
        messages = yield from self._messages(node, ctx, given, None)
        sent = jsonable({name: shared.state[name] for name in shared.visible if name in shared.declared})
        sent = {name: value for name, value in sent.items() if value is not None}
        final = yield from run_remote(self.unit, {**sent, "messages": messages}, thread_id, config, ctx.context)
        changed = (name for name in shared.declared if name in final and final[name] != sent.get(name))
        writes = [Write(name, final[name], name in sent) for name in changed if name in sent or final[name]]
        return with_output(replace(read_answer(final, messages[-1], {}), writes=writes), final, self.output)


class AgentRunner(_TakesMessages):
    def __init__(self, intent: IntentConfig, supervisor: SupervisorConfig | None) -> None:
        super().__init__(intent)
        intents = supervisor.intents if supervisor else {}
        exits: dict[str | None, str] = {None: _HAND_BACK} if self.declared.sticky else {}
        for name in self.declared.hands_to:
            exits[name] = (
                f"Hand the conversation over to {name}. {(name in intents and intents[name].description) or ''}"
            )
        own = {getattr(each, "name", None) or getattr(each, "__name__", None) for each in self.unit.tools}
        exits = {target: text.strip() for target, text in exits.items() if exit_name(target) not in own}
        self._caller = AgentCaller(self.unit, intent.schema.model if intent.schema else None, exits)
        self.is_graph = self._caller.has_loop

    @property
    def subgraphs(self) -> list[Runnable[Any, Any]]:
        # A model given by name may need a key, which compiling must not.
        return [self._caller.loop.graph] if self.is_graph and not isinstance(self.unit.model, str) else []

    def _run(self, node: NodeContext, ctx: Context, config: RunnableConfig) -> Steps[Answer]:
        prompt = yield from self._system_prompt(node, ctx)
        messages = yield from self._messages(node, ctx, (yield from self.given(node, ctx, None)), prompt)
        return (yield from self._caller.run(messages, config, self._shared(node)))

    def _system_prompt(self, node: NodeContext, ctx: Context) -> Steps[str]:
        prompt, what = str(self.unit.system_prompt or ""), f"`placeholders` of intent {self.name!r}"
        if self.declared.placeholders is None:
            return prompt
        values = yield from node.callback(what, self.declared.placeholders, ctx)
        if not isinstance(values, Mapping):
            raise CallbackFailed(f"{what} must return a mapping of names to values, not {type(values).__name__}.")
        return fill(prompt, values)

    def _tools(self) -> list[Any]:
        return list(self.unit.tools)


class SupervisorRunner(RunnableRunner):
    @property
    def subgraphs(self) -> list[Runnable[Any, Any]]:
        return [self.unit._graph]

    def _run(self, node: NodeContext, ctx: Context, config: RunnableConfig) -> Steps[Answer]:
        outer = node.run
        run = RunContext(
            supervisor=self.unit._config,
            events=outer.events.for_handlers(self.unit._config.on),
            deadline=outer.deadline,
            inside_graph=outer.inside_graph,
            input=(yield from self.given(node, ctx, node.given_input(ctx))),
            attachments=outer.attachments,
            history=outer.history,
            histories=dict.fromkeys(self.unit._config.intents, outer.history_for(self.name)) if outer.histories else {},
            earlier_answers=earlier_answers(node),
            context=outer.context,
            config=config,
            session_id=ctx.session_id,
            turn_id=ctx.idempotency_key,
        )
        result = yield from run_nested(self.unit._graph, run)
        data = result.data if run.supervisor.output else {key: value for key, value in result.data if value is not None}
        return Answer(data, result.reply)


def runner_for(intent: IntentConfig, supervisor: SupervisorConfig | None = None) -> IntentRunner:
    unit, graph = intent.declared.unit, unwrapped(intent.declared.unit)
    if isinstance(unit, Agent):
        return AgentRunner(intent, supervisor)
    if config_of(unit):
        return SupervisorRunner(intent)
    if isinstance(graph, CompiledStateGraph) and "messages" in input_keys(graph):
        return MessagesGraphRunner(intent)
    # Whoever has a RemoteGraph has imported its module, and nobody else should wait for that.
    if isinstance(graph, getattr(sys.modules.get("langgraph.pregel.remote"), "RemoteGraph", ())):
        return RemoteGraphRunner(intent)
    return RunnableRunner(intent) if isinstance(unit, Runnable) else IntentRunner(intent)


def _answer(node: NodeContext, value: Any) -> Answer:
    handoffs = value if isinstance(value, list | tuple) else [value]
    if handoffs and all(isinstance(each, Handoff) for each in handoffs):
        return Answer(None, handoffs=handoffs)
    if isinstance(value, Command):
        parting = read_command(value, {}, node.supervisor.state_schema.keys)
        return Answer(None, handoffs=parting.handoffs, writes=parting.writes)
    return Answer(answer_text(value) if isinstance(value, BaseMessage) else value)


def _as_message(given: Any) -> BaseMessage:
    if isinstance(given, BaseMessage):
        return given
    return HumanMessage(given if is_content(given) else as_text(given))
