"""The parts of a supervisor, as users declare them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.retry import RunnableRetry
from langgraph.types import RetryPolicy

from warlock_graph.errors import ORCHESTRATOR_CONFIG, SUPERVISOR_CONFIG, ConfigError
from warlock_graph.spec.system_prompt import SystemPrompt
from warlock_graph.state.limits import is_count, is_number
from warlock_graph.state.slices import as_model

if TYPE_CHECKING:
    from warlock_graph.context import Context
    from warlock_graph.results import Compaction

Model = Runnable[Any, Any] | str
Window = int | Callable[[list[BaseMessage]], Any]


def require(holds: object, otherwise: str, code: str = SUPERVISOR_CONFIG) -> None:
    if not holds:
        raise ConfigError(otherwise, code)


def require_function(function: object, what: str, code: str = SUPERVISOR_CONFIG) -> None:
    require(function is None or callable(function), f"{what} must be a function, not {function!r}.", code)


def texts(values: object, what: str, code: str = SUPERVISOR_CONFIG) -> tuple[str, ...]:
    listed = tuple(values) if isinstance(values, Iterable) and not isinstance(values, str) else (None,)
    require(all(isinstance(each, str) for each in listed), f"{what} must be a list of strings, as in ['a', 'b'].", code)
    return tuple(map(str.__str__, listed))


def unwrapped(runnable: Any) -> Any:
    """What is inside `bind`, `with_config`, `with_retry` and `with_fallbacks`."""
    if isinstance(runnable, RunnableWithFallbacks):
        return unwrapped(runnable.runnable)
    return unwrapped(runnable.bound) if isinstance(runnable, RunnableBindingBase) else runnable


def _require_text(value: object, what: str) -> None:
    require(value is None or isinstance(value, str), f"{what} must be text, not {value!r}.")


def _check_model_options(owner: Agent | Router | Classifier, *, structured: bool) -> None:
    kind, model = type(owner).__name__, owner.model
    named = isinstance(model, str) and bool(model.strip())
    require(named or isinstance(model, Runnable), f"{kind} needs a chat model or a name such as 'openai:gpt-4o-mini'.")
    require(
        named or not structured or hasattr(unwrapped(model), "with_structured_output"),
        f"{kind} needs a model with `with_structured_output`, which a {type(model).__name__} lacks. "
        "Pass the chat model itself.",
    )
    prompt = owner.system_prompt
    require(isinstance(prompt, str | SystemPrompt | None), f"{kind}'s system_prompt must be text or a SystemPrompt.")
    _require_text(owner.method, f"{kind}'s method")


@dataclass(frozen=True, eq=False)
class Agent:
    """A chat model with a prompt, and optionally tools and a structured output."""

    model: Model
    _: KW_ONLY
    name: str | None = None
    description: str | None = None
    """Used when its intent has none."""
    system_prompt: str | SystemPrompt | None = None
    output: type | None = None
    """A pydantic model or a TypedDict. Without one the agent answers in text."""
    tools: Sequence[Any] = ()
    method: str | None = None
    """Passed to `with_structured_output`."""

    def __post_init__(self) -> None:
        _check_model_options(self, structured=self.output is not None)
        _require_text(self.name, "Agent's name")
        _require_text(self.description, "Agent's description")
        listed = isinstance(self.tools, list | tuple)
        usable = listed and all(callable(tool) or isinstance(tool, Runnable | dict) for tool in self.tools)
        require(usable, "Agent's tools must be a list of LangChain tools or functions.")
        require(
            not (self.tools and isinstance(self.model, RunnableRetry)),
            "A model wrapped by with_retry() cannot take tools. Set max_retries= on the model, or Intent(retry=).",
        )
        if self.output is not None:
            as_model(self.output, "Agent's output")


@dataclass(frozen=True, eq=False)
class Intent:
    """One thing that a supervisor can do, and how its result joins the state."""

    unit: Any
    """A function of `ctx`, an `Agent`, a compiled graph, a `Supervisor` or any `Runnable`."""
    _: KW_ONLY
    description: str | None = None
    """When to choose this intent. Routers and classifiers read it."""
    output: type | None = None
    """The schema of its slice of the state."""
    stream_to: str | None = None
    """The state key that gets its text, which is also streamed."""
    input: Callable[[Context], Any] | None = None
    """Replaces the user message, or the value that the unit gets."""
    placeholders: Callable[[Context], Any] | None = None
    """Gives the values for the `{{name}}` slots of its agent's system prompt."""
    reads: Sequence[str] | None = None
    """The state keys that its agent sees. By default, all."""
    next: str | Sequence[str] | Callable[[Context], Any] | None = None
    """What follows it: a name, a list, END, or a function that gives one of those or None."""
    examples: Sequence[str] = ()
    """Messages that belong to it, for a `SemanticClassifier`."""
    retry: RetryPolicy | None = None
    timeout: float | None = None
    """Seconds for each attempt."""
    on_error: str = "fail"
    """With "continue", its failure is recorded and the run goes on."""

    def __post_init__(self) -> None:
        _require_text(self.description, "Intent's description")
        _require_text(self.stream_to, "Intent's stream_to")
        require_function(self.input, "Intent's input")
        require_function(self.placeholders, "Intent's placeholders")
        require(self.on_error in ("fail", "continue"), f"on_error is 'fail' or 'continue', not {self.on_error!r}.")
        require(isinstance(self.retry, RetryPolicy | None), "Intent's retry must be a langgraph.types.RetryPolicy.")
        positive = self.timeout is None or (is_number(self.timeout) and self.timeout > 0)
        require(positive, f"Intent's timeout must be a positive number of seconds, not {self.timeout!r}.")
        object.__setattr__(self, "examples", texts(self.examples, "Intent's examples"))
        if self.reads is not None:
            object.__setattr__(self, "reads", texts(self.reads, "Intent's reads"))


@dataclass(frozen=True, eq=False)
class Router:
    """Asks a model what to run next, once per decision."""

    model: Model
    _: KW_ONLY
    system_prompt: str | SystemPrompt | None = None
    method: str | None = None
    retries: int = 1
    """How often an unusable answer is asked again."""

    def __post_init__(self) -> None:
        _check_model_options(self, structured=True)
        require(is_count(self.retries, 0), f"Router's retries must be 0 or more, not {self.retries!r}.")


@dataclass(frozen=True, eq=False)
class Classifier:
    """Asks a model for one intent, once per run."""

    model: Model
    _: KW_ONLY
    system_prompt: str | SystemPrompt | None = None
    method: str | None = None
    retries: int = 1
    """How often an unusable answer is asked again."""
    min_confidence: float | None = None
    """Below this it abstains."""

    def __post_init__(self) -> None:
        _check_model_options(self, structured=True)
        require(is_count(self.retries, 0), f"Classifier's retries must be 0 or more, not {self.retries!r}.")
        least = self.min_confidence
        require(least is None or (is_number(least) and 0 <= least <= 1), "min_confidence must be from 0 to 1.")


@dataclass(frozen=True)
class HistoryWindow:
    """How much history models see: a count of the latest messages, or a function that picks them."""

    router: Window = 5
    agents: Window = 15

    def __post_init__(self) -> None:
        for name, window in (("router", self.router), ("agents", self.agents)):
            usable = callable(window) or is_count(window, 0)
            require(usable, f"HistoryWindow's {name} must be a count or a function of the messages, not {window!r}.")


@dataclass(frozen=True, eq=False)
class Summarize:
    """Compacts a session's history into one system memo."""

    after_turns: int
    """The first `turn_index` after which it compacts."""
    keep: int = 6
    """How many of the latest messages stay as they are."""
    summarizer: Model | Agent | Callable[[list[BaseMessage]], Any] | None = None
    """A chat model, an `Agent`, or a function of the messages that gives text."""
    on_compact: Callable[[Compaction, Context], Any] | None = None
    """Gets each compaction, in place of `result.compaction`."""

    def __post_init__(self) -> None:
        for name, count in (("after_turns", self.after_turns), ("keep", self.keep)):
            require(is_count(count, 0), f"Summarize's {name} must be 0 or more, not {count!r}.", ORCHESTRATOR_CONFIG)
        usable = isinstance(self.summarizer, Runnable | str | Agent | None) or callable(self.summarizer)
        require(usable, "The summarizer must be a chat model, an Agent or a function.", ORCHESTRATOR_CONFIG)
        require_function(self.on_compact, "on_compact", ORCHESTRATOR_CONFIG)
