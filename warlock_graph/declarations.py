"""The parts of a supervisor, as users declare them."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.retry import RunnableRetry
from langgraph.types import RetryPolicy
from pydantic import Field, InstanceOf, SkipValidation

from warlock_graph._arguments import Count, Texts, checked, should_be, such_that
from warlock_graph._state.output_schemas import as_model
from warlock_graph.context import Context
from warlock_graph.errors import ORCHESTRATOR_CONFIG, require
from warlock_graph.results import Compaction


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

    def __post_init__(self) -> None:
        require(
            not (self.tools and isinstance(self.model, RunnableRetry)),
            "A model wrapped by with_retry() cannot take tools. Set max_retries= on the model, or Intent(retry=).",
        )
        if self.output is not None:
            _require_structured_output(self)
            as_model(self.output, "Agent's output")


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
    stream_to: str | None = None
    """The state key that gets its text, which is also streamed."""
    input: Callable[[Context], Any] | None = None
    """Replaces the user message, or the value that the unit gets."""
    placeholders: Callable[[Context], Any] | None = None
    """Gives the values for the `{{name}}` slots of its agent's system prompt."""
    reads: Texts | None = None
    """The state keys that its agent sees. By default, all."""
    next: SkipValidation[str | Sequence[str] | Callable[[Context], Any] | None] = None
    """What follows it: a name, a list, END, or a function that gives one of those or None."""
    examples: Texts = ()
    """Messages that belong to it, for a `SemanticClassifier`."""
    retry: InstanceOf[RetryPolicy] | None = None
    timeout: Annotated[float, Field(gt=0)] | None = None
    """Seconds for each attempt."""
    on_error: Annotated[str, such_that({"fail", "continue"}.__contains__), should_be("'fail' or 'continue'")] = "fail"
    """With "continue", its failure is recorded and the run goes on."""


@checked()
@dataclass(frozen=True, eq=False)
class Router:
    """Asks a model what to run next, once per decision."""

    model: Model
    _: KW_ONLY
    system_prompt: Prompt = None
    method: str | None = None
    retries: Count = 1
    """How often an unusable answer is asked again."""

    def __post_init__(self) -> None:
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

    after_turns: Count
    """The first `turn_index` after which it compacts."""
    keep: Count = 6
    """How many of the latest messages stay as they are."""
    summarizer: Annotated[_Summarizer, should_be("a chat model, an Agent or a function")] | None = None
    """A chat model, an `Agent`, or a function of the messages that gives text."""
    on_compact: Callable[[Compaction, Context], Any] | None = None
    """Gets each compaction, in place of `result.compaction`."""
