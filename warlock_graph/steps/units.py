"""The kinds of unit: what each is given, and what it gives."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.constants import TAG_HIDDEN
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel

from warlock_graph.context import Context
from warlock_graph.effects import Steps, call, either
from warlock_graph.spec.declarations import Agent, unwrapped
from warlock_graph.spec.plan import Declared, PlannedIntent
from warlock_graph.spec.system_prompt import as_text, fill
from warlock_graph.state.messages import text_of
from warlock_graph.steps.agents import AgentRunner, Answer, converse
from warlock_graph.steps.history import windowed
from warlock_graph.steps.invocation import run_nested, without_durability
from warlock_graph.steps.prompts import agent_message, sendable
from warlock_graph.steps.scene import CallbackFailed, Request, Scene


class Unit:
    """A function of `ctx`, and the base of the other kinds."""

    is_function = True

    def __init__(self, intent: PlannedIntent) -> None:
        self.name = intent.name
        self.declared = intent.declared
        self.unit = intent.declared.unit
        graph = unwrapped(self.unit)
        self._is_foreign_graph = bool(graph.tools) if isinstance(graph, Agent) else isinstance(graph, Pregel)
        is_graph = self._is_foreign_graph or isinstance(graph, Declared)
        self._saves_steps = is_graph and getattr(graph, "checkpointer", None) is not False

    @property
    def subgraphs(self) -> list[Runnable[Any, Any]]:
        return []

    def prepare(self, scene: Scene, config: RunnableConfig) -> RunnableConfig:
        if not self._saves_steps:
            config = without_durability(config)
        if self._is_foreign_graph and scene.request.inside_graph:
            # Keeps what a nested graph's nodes return out of `stream_mode="messages"`.
            config = {**config, "tags": [*config.get("tags", ()), TAG_HIDDEN]}
        return config

    def run(self, scene: Scene, ctx: Context, config: RunnableConfig) -> Steps[Answer]:
        return _answer((yield from call(self.unit, (yield from self.given(scene, ctx, ctx)))))

    def given(self, scene: Scene, ctx: Context, default: Any) -> Steps[Any]:
        if self.declared.input is None:
            return default
        return (yield from scene.callback(f"`input` of intent {self.name!r}", self.declared.input, ctx))


class RunnableUnit(Unit):
    is_function = False

    @property
    def subgraphs(self) -> list[Runnable[Any, Any]]:
        return [unwrapped(self.unit)]

    def run(self, scene: Scene, ctx: Context, config: RunnableConfig) -> Steps[Answer]:
        given = yield from self.given(scene, ctx, ctx.input)
        if isinstance(self.unit, RunnableLambda) and not hasattr(self.unit, "func"):  # It is async only.
            return _answer((yield from call(self.unit.ainvoke, given, config)))
        return _answer((yield from either(self.unit.invoke, self.unit.ainvoke, given, config)))


class MessagesGraphUnit(RunnableUnit):
    def __init__(self, intent: PlannedIntent) -> None:
        super().__init__(intent)
        if isinstance(self.unit, Pregel) and self.unit.checkpointer is True:
            # It is sent the history each time. A memory of its own would double that, and outlive a rollback.
            self.unit = self.unit.copy({"checkpointer": None})

    def run(self, scene: Scene, ctx: Context, config: RunnableConfig) -> Steps[Answer]:
        return (yield from converse(self.unit, (yield from self.messages(scene, ctx)), config))

    def messages(self, scene: Scene, ctx: Context) -> Steps[list[BaseMessage]]:
        history = yield from windowed(scene, scene.plan.history_window.agents)
        if self.declared.input is None:
            return [*map(sendable, history), agent_message(scene, self.declared.reads)]
        return [*map(sendable, [*history, _as_message((yield from self.given(scene, ctx, None)))])]


class AgentUnit(MessagesGraphUnit):
    def __init__(self, intent: PlannedIntent) -> None:
        super().__init__(intent)
        self._runner = AgentRunner(self.unit, intent.schema.model if intent.schema else None)

    @property
    def subgraphs(self) -> list[Runnable[Any, Any]]:
        # A model given by name may need a key, which compiling must not.
        return [self._runner.graph] if self.unit.tools and not isinstance(self.unit.model, str) else []

    def run(self, scene: Scene, ctx: Context, config: RunnableConfig) -> Steps[Answer]:
        prompt = yield from self._system_prompt(scene, ctx)
        messages = [*([sendable(SystemMessage(prompt))] if prompt else []), *(yield from self.messages(scene, ctx))]
        return (yield from self._runner.run(messages, config))

    def _system_prompt(self, scene: Scene, ctx: Context) -> Steps[str]:
        prompt, what = str(self.unit.system_prompt or ""), f"`placeholders` of intent {self.name!r}"
        if self.declared.placeholders is None:
            return prompt
        values = yield from scene.callback(what, self.declared.placeholders, ctx)
        if not isinstance(values, Mapping):
            raise CallbackFailed(f"{what} must return a mapping of names to values, not {type(values).__name__}.")
        return fill(prompt, values)


class SupervisorUnit(RunnableUnit):
    @property
    def subgraphs(self) -> list[Runnable[Any, Any]]:
        return [self.unit._graph]

    def run(self, scene: Scene, ctx: Context, config: RunnableConfig) -> Steps[Answer]:
        outer = scene.request
        request = Request(
            plan=self.unit._plan,
            events=outer.events.for_handlers(self.unit._plan.on),
            deadline=outer.deadline,
            inside_graph=outer.inside_graph,
            input=(yield from self.given(scene, ctx, ctx.input)),
            attachments=outer.attachments,
            history=outer.history,
            context=outer.context,
            session_id=ctx.session_id,
            turn_id=ctx.idempotency_key,
        )
        result = yield from run_nested(self.unit._graph, request, config)
        data = result.data if request.plan.output else {key: value for key, value in result.data if value is not None}
        return Answer(data, result.reply)


def unit_for(intent: PlannedIntent) -> Unit:
    unit, graph = intent.declared.unit, unwrapped(intent.declared.unit)
    if isinstance(unit, Agent):
        return AgentUnit(intent)
    if isinstance(unit, Declared):
        return SupervisorUnit(intent)
    if isinstance(graph, CompiledStateGraph) and "messages" in graph.builder.schemas[graph.builder.input_schema]:
        return MessagesGraphUnit(intent)
    return RunnableUnit(intent) if isinstance(unit, Runnable) else Unit(intent)


def _answer(value: Any) -> Answer:
    return Answer(text_of(value) if isinstance(value, BaseMessage) else value)


def _as_message(given: Any) -> BaseMessage:
    if isinstance(given, BaseMessage):
        return given
    is_blocks = isinstance(given, list) and given and all(_is_block(each) for each in given)
    return HumanMessage(given if is_blocks else as_text(given))


def _is_block(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in ("text", "image", "image_url", "audio", "video", "file")
