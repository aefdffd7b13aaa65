"""The parts of a supervisor, as users declare them."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from typing import Annotated, Any, Protocol

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.retry import RunnableRetry
from langgraph.types import RetryPolicy
from pydantic import Field, InstanceOf, SkipValidation

from warlock_graph._arguments import Count, Positive, Texts, checked, should_be, such_that
from warlock_graph._state.output_schemas import as_model
from warlock_graph.context import Context
from warlock_graph.errors import ORCHESTRATOR_CONFIG, WarlockError, require
from warlock_graph.results import Compaction
from warlock_graph.results import Handoff as Handoff
from warlock_graph.results import Task as Task


@dataclass(frozen=True)
class SystemPrompt:
    """A prompt built from a persona and instructions. Each method returns a new prompt, so a base can be shared."""

    _persona: str = ""
    _instructions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for part in (self._persona, *self._instructions):
            require(isinstance(part, str), f"A part of a SystemPrompt must be text, not {part!r}.")

    def persona(self, text: str) -> "SystemPrompt":
        """Set who the model is. It always comes first."""
        return SystemPrompt(text, self._instructions)

    def instruction(self, text: str) -> "SystemPrompt":
        """Add an instruction after the earlier ones."""
        return SystemPrompt(self._persona, (*self._instructions, text))

    def __str__(self) -> str:
        return "\n\n".join(part for part in (self._persona, *self._instructions) if part)


_ModelName = Annotated[str, such_that(str.strip)]
_AgentMiddleware = Annotated[
    Any, such_that(lambda each: hasattr(each, "wrap_model_call") and not isinstance(each, type))
]
_Tool = Callable[..., Any] | Runnable[Any, Any] | dict[Any, Any]
Model = Annotated[Runnable[Any, Any] | _ModelName, should_be("a chat model or a name such as 'openai:gpt-4o-mini'")]
Prompt = Annotated[str | SystemPrompt | None, should_be("text or a SystemPrompt")]
Window = Annotated[Count | Callable[[list[BaseMessage]], Any], should_be("a count or a function of the messages")]


def unwrapped(runnable: Any) -> Any:
    """What is inside `bind`, `with_config`, `with_retry` and `with_fallbacks`."""
    if isinstance(runnable, RunnableWithFallbacks):
        return unwrapped(runnable.runnable)
    return unwrapped(runnable.bound) if isinstance(runnable, RunnableBindingBase) else runnable


def _require_structured_output(owner: "Agent | Router | Classifier") -> None:
    require(
        isinstance(owner.model, str) or hasattr(unwrapped(owner.model), "with_structured_output"),
        f"{type(owner).__name__} needs a model with `with_structured_output`, which a {type(owner.model).__name__} "
        "lacks. Pass the chat model itself.",
    )


@checked()
@dataclass(frozen=True, eq=False)
class Agent:
    """A chat model with a prompt, and optionally tools and a structured output."""

    model: Model
    _: KW_ONLY
    name: str | None = None
    description: str | None = None
    """Used when its intent has none."""
    system_prompt: Prompt = None
    output: SkipValidation[type | None] = None
    """A pydantic model or a TypedDict. Without one the agent answers in text."""
    tools: Annotated[Sequence[_Tool], should_be("a list of LangChain tools or functions")] = ()
    method: str | None = None
    """Passed to `with_structured_output`."""
    middleware: Annotated[Sequence[_AgentMiddleware], should_be("a list of LangChain agent middleware")] = ()
    confirm: Texts = ()
    """The names of the tools that wait for a person's approval."""

    def __post_init__(self) -> None:
        require(
            not ((self.tools or self.middleware) and isinstance(self.model, RunnableRetry)),
            "A model wrapped by with_retry() cannot take tools or middleware. "
            "Set max_retries= on the model, or Intent(retry=).",
        )
        names = [*map(tool_name, _tools_of(self))]
        for name in self.confirm:  # A misspelt name would let the tool run unasked.
            require(name in names, f"`confirm` names {name!r}, which is not one of the Agent's tools: {names}.")
        if self.output is not None:
            _require_structured_output(self)
            as_model(self.output, "Agent's output")


def tool_name(tool: Any) -> str | None:
    return getattr(tool, "name", None) or getattr(tool, "__name__", None)


def confirmed_tools(agent: Agent) -> list[Any]:
    return [each for each in _tools_of(agent) if tool_name(each) in agent.confirm]


def _tools_of(agent: Agent) -> list[Any]:
    return [*agent.tools, *(tool for each in agent.middleware for tool in getattr(each, "tools", ()))]


@checked()
@dataclass(frozen=True, eq=False)
class Intent:
    """One thing that a supervisor can do, and how its result joins the state."""

    unit: Any
    """A function of `ctx`, an `Agent`, a compiled graph, a `Supervisor` or any `Runnable`."""
    _: KW_ONLY
    description: str | None = None
    """When to choose this intent. Routers and classifiers read it."""
    output: SkipValidation[type | None] = None
    """The schema of its slice of the state."""
    stream_to: Annotated[str, Field(min_length=1), should_be("the name of a state key")] | None = None
    """The state key that gets its text, which is also streamed."""
    input: Callable[[Context], Any] | None = None
    """Replaces the user message, or the value that the unit gets."""
    placeholders: Callable[[Context], Any] | None = None
    """Gives the values for the `{{name}}` slots of its agent's system prompt."""
    reads: Texts | None = None
    """The state keys that its agent sees. By default, all."""
    next: SkipValidation[str | Task | Sequence[str | Task] | Callable[[Context], Any] | None] = None
    """What follows it: a name, a list, END, or a function that gives one of those or None."""
    examples: Texts = ()
    """Messages that belong to it, for a `SemanticClassifier`."""
    retry: InstanceOf[RetryPolicy] | None = None
    timeout: Annotated[float, Field(gt=0)] | None = None
    """Seconds for each attempt."""
    on_error: Annotated[str, such_that({"fail", "continue"}.__contains__), should_be("'fail' or 'continue'")] = "fail"
    """With "continue", its failure is recorded and the run goes on."""
    sticky: bool = False
    """Once it has answered, the turn ends and the next one starts with it."""
    hands_to: Texts = ()
    """The intents that it may hand off to. An `Agent` gets a tool for each."""


@checked()
@dataclass(frozen=True, eq=False)
class Router:
    """Asks a model what to run next, once per decision."""

    model: Annotated[Model | InstanceOf[Agent], should_be("a chat model, its name, or an Agent without tools")]
    """An `Agent` stands for its model and prompt."""
    _: KW_ONLY
    system_prompt: Prompt = None
    method: str | None = None
    retries: Count = 1
    """How often an unusable answer is asked again."""
    tasks: bool = False
    """Whether it writes a sub-question for each intent that it picks."""

    def __post_init__(self) -> None:
        if isinstance(agent := self.model, Agent):
            plain = not (agent.tools or agent.middleware or agent.output)
            require(plain, "A Router's Agent cannot have tools, middleware or an output. Use a `route` function.")
            prompts = (str(each) for each in (agent.system_prompt, self.system_prompt) if each)
            object.__setattr__(self, "system_prompt", "\n\n".join(prompts) or None)
            object.__setattr__(self, "method", self.method or agent.method)
            object.__setattr__(self, "model", agent.model)
        _require_structured_output(self)


@checked()
@dataclass(frozen=True, eq=False)
class Classifier:
    """Asks a model for one intent, once per run."""

    model: Model
    _: KW_ONLY
    system_prompt: Prompt = None
    method: str | None = None
    retries: Count = 1
    """How often an unusable answer is asked again."""
    min_confidence: Annotated[float, Field(ge=0, le=1)] | None = None
    """Below this it abstains."""

    def __post_init__(self) -> None:
        _require_structured_output(self)


@checked()
@dataclass(frozen=True)
class HistoryWindow:
    """How much history models see: a count of the latest messages, or a function that picks them."""

    router: Window = 5
    agents: Window = 15


_Summarizer = Model | InstanceOf[Agent] | Callable[[list[BaseMessage]], Any]


@checked(ORCHESTRATOR_CONFIG)
@dataclass(frozen=True, eq=False)
class Summarize:
    """Compacts a session's history into one system memo."""

    after_turns: Count | None = None
    """It compacts once this many turns are new since the last memo."""
    keep: Count = 6
    """How many of the latest messages stay as they are."""
    summarizer: Annotated[_Summarizer, should_be("a chat model, an Agent or a function")] | None = None
    """A chat model, an `Agent`, or a function of the messages that gives text."""
    on_compact: Callable[[Compaction, Context], Any] | None = None
    """Gets each compaction, in place of `result.compaction`."""
    after_tokens: Positive | None = None
    """It compacts once the messages since the last memo pass this many tokens."""

    def __post_init__(self) -> None:
        has_trigger = self.after_turns is not None or self.after_tokens is not None
        require(has_trigger, "Summarize needs after_turns= or after_tokens=.", ORCHESTRATOR_CONFIG)


@checked(ORCHESTRATOR_CONFIG)
@dataclass(frozen=True, kw_only=True)
class Transcript:
    """Makes a session keep its messages, so that callers pass no `history`."""

    share_tool_calls: bool = False
    """Whether an agent sees other intents' tool calls and results, as well as their replies."""


@checked()
@dataclass(frozen=True, kw_only=True)
class Memory:
    """Remembers each clean turn in the supervisor's `store`, and recalls the most relevant."""

    scope: Callable[[Context], Any] | None = None
    """Names whose memories they are. By default, the session's."""
    k: Positive = 3


Dollars = Annotated[Annotated[float | Decimal, Field(ge=0)], should_be("a number of dollars")]


@checked()
@dataclass(frozen=True, kw_only=True)
class Budget:
    """What may be spent on models. It is checked before every call."""

    calls: Count | None = None
    tokens: Count | None = None
    usd: Dollars | None = None
    """Like `calls` and `tokens`, for one run."""
    session_usd: Dollars | None = None
    then: str | None = None
    """The intent that takes over once it is spent. Without one, the run fails."""

    def __post_init__(self) -> None:
        limits = (self.calls, self.tokens, self.usd, self.session_usd)
        require(limits != (None,) * 4, "Budget limits nothing. Pass calls=, tokens=, usd= or session_usd=.")


@dataclass(frozen=True)
class Rewrite:
    """A hook returns one to replace the input, or the reply."""

    value: Any


@dataclass(frozen=True)
class Block:
    """A hook returns one to end the run with this reply, and no change to the state."""

    reply: str


class StreamFilter(Protocol):
    """Does to a reply, piece by piece, what an `after` hook does to the whole."""

    def feed(self, delta: str) -> str: ...

    def flush(self) -> str: ...


class Middleware:
    """Wraps a run. Override any of `before`, `after` and `on_error`, sync or async."""

    concurrent = False
    """True if `before` never rewrites, so that it can run beside its neighbours that say the same."""
    checks_input = checks_reply = False
    """Whether `before` and `after` are called. Overriding one turns it on."""
    checks_drafts = False
    """True if `after` reads only the text, so that it can be given a reply that a session must save mid-turn."""

    def __init_subclass__(cls) -> None:
        cls.checks_input, cls.checks_reply = cls.before is not Middleware.before, cls.after is not Middleware.after

    def before(self, ctx: Context) -> Any:
        """Gives None, `Rewrite(input)` or `Block(reply)`."""

    def after(self, ctx: Context, reply: str) -> Any:
        """Gives None, `Rewrite(reply)` or `Block(reply)`."""

    def on_error(self, ctx: Context, error: WarlockError) -> Any:
        """Gives None, or text to show the user. The run has still failed."""

    def redacted(self, value: Any) -> Any:
        """What traces may show of an input before any hook has run."""
        return value

    def stream_filter(self) -> StreamFilter | None:
        """With None, a reply is held back until `after` has seen all of it."""
        return None
