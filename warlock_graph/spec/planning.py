"""Checks a declaration and turns it into a plan."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.runnables import Runnable
from langgraph.graph import END, START, StateGraph

from warlock_graph.errors import DESCRIPTION_REQUIRED, ORCHESTRATOR_CONFIG, ConfigError
from warlock_graph.events import handler_problem
from warlock_graph.spec.declarations import (
    Agent,
    Classifier,
    HistoryWindow,
    Intent,
    Router,
    Summarize,
    require,
    require_function,
    texts,
    unwrapped,
)
from warlock_graph.spec.plan import OWN_NODES, Declared, Learner, Plan, PlannedIntent, SessionPlan
from warlock_graph.spec.shaping import require_keys, shape_of
from warlock_graph.spec.targets import BadTargets, targets_of
from warlock_graph.state.limits import is_count, is_id
from warlock_graph.state.slices import SliceSchema, as_model, returned_schema


def make_plan(
    *,
    name: str,
    intents: Mapping[str, Any],
    classifier: Any,
    initial_intent: Any,
    state_schema: Any,
    output: Any,
    input_keys: Sequence[str],
    history_window: HistoryWindow | None,
    on: Any,
    **unchanged: Any,
) -> Plan:
    require(is_id(name), f"`name` must be 1 to 512 printable characters, not {name!r}.")
    require(isinstance(intents, Mapping) and intents, "`intents` must map at least one name to an Intent or a unit.")
    planned = {key: _plan_intent(key, each) for key, each in intents.items()}
    model = None if output is None else as_model(output, "`output`")
    plan = Plan(
        name=name,
        intents=planned,
        classifiers=[_taught(rung, planned) for rung in _rungs(classifier)],
        initial=(),
        shape=shape_of(planned, state_schema, model, texts(input_keys, "`input_keys`")),
        output=model,
        output_is_dict=model is not output,
        history_window=HistoryWindow() if history_window is None else history_window,
        on={} if on is None else on,
        **unchanged,
    )
    _check_options(plan)
    if initial_intent is not None:
        require(initial_intent != END, "`initial_intent` must name an intent, not END.")
        plan = replace(plan, initial=_constant_targets(plan, initial_intent, "`initial_intent`"))
    _check_surfaces(plan)
    _check_references(plan)
    return plan


def with_session(plan: Plan, session: SessionPlan) -> Plan:
    code = ORCHESTRATOR_CONFIG
    require(session.version is None or is_id(session.version), "`version` must be a short label, such as 'v2'.", code)
    require(isinstance(session.iterate, bool), "`iterate` must be True or False.", code)
    require(isinstance(session.summarize, Summarize | None), "`summarize` must be a Summarize(...).", code)
    require_function(session.migrate, "`migrate`", code)
    for name, intent in plan.intents.items():
        graph = unwrapped(intent.declared.unit)
        require(
            getattr(graph, "checkpointer", None) is not True or "messages" in graph.channels,
            f"Intent {name!r} is compiled with checkpointer=True, and that memory would not roll back or resume with "
            "the session. Compile it with no checkpointer, and keep what it needs in the state.",
            code,
        )
    turn_keys = texts(session.turn_keys, "`turn_keys`", code)
    require_keys(plan.shape.keys, turn_keys, "`turn_keys`", code)
    if session.summarize is not None and session.summarize.summarizer is None:
        message = "Summarize has no summarizer, so its memo only counts the messages it replaces. Pass summarizer=."
        warnings.warn(message, stacklevel=3)
    return replace(plan, session=replace(session, turn_keys=(plan.reply_key, *turn_keys)))


def _plan_intent(name: Any, declared: Any) -> PlannedIntent:
    usable = is_id(name) and name == name.strip() and not set(name) & set(":|")
    require(usable, f"The intent name {name!r} must be printable text with no ':', '|' or outer spaces. Rename it.")
    require(name not in (*OWN_NODES, START, END, "END"), f"The graph itself uses the name {name!r}. Rename the intent.")
    intent = declared if isinstance(declared, Intent) else Intent(declared)
    _check_unit(name, intent)
    description = intent.description or (intent.unit.description if isinstance(intent.unit, Agent) else None)
    model = _output_model(name, intent)
    return PlannedIntent(name, intent, (description or "").strip() or None, SliceSchema(model) if model else None)


def _check_unit(name: str, intent: Intent) -> None:
    unit = intent.unit
    require(not isinstance(unit, StateGraph), f"Intent {name!r} is an uncompiled graph. Call .compile() on it.")
    require(
        isinstance(unit, Agent | Runnable | Declared) or callable(unit),
        f"Intent {name!r} is a {type(unit).__name__}. Use a function, an Agent, a Supervisor or a Runnable.",
    )
    require(
        not isinstance(unit, Declared) or unit._plan.session is None,
        f"Intent {name!r} is an Orchestrator, whose session could not roll back with this run. "
        "Use a Supervisor, or call the orchestrator's execute() from a function.",
    )
    require(
        intent.placeholders is None or isinstance(unit, Agent),
        f"Intent {name!r} has placeholders but no system prompt to fill. Use an Agent, or drop them.",
    )
    require(
        intent.stream_to is None or (intent.output is None and not (isinstance(unit, Agent) and unit.output)),
        f"Intent {name!r} has both stream_to and an output schema. Its slice is text or structured: keep one.",
    )


def _output_model(name: str, intent: Intent) -> Any:
    unit, what = intent.unit, f"The output of intent {name!r}"
    if intent.stream_to is not None:
        return None
    if intent.output is not None:
        return as_model(intent.output, what)
    if isinstance(unit, Agent):
        return unit.output and as_model(unit.output, what)
    if isinstance(unit, Declared):
        return unit._plan.output
    return None if isinstance(unit, Runnable) else returned_schema(unit, f"intent {name!r}")


def _rungs(classifier: Any) -> tuple[Any, ...]:
    if classifier is None:
        return ()
    rungs = tuple(classifier) if isinstance(classifier, list | tuple) else (classifier,)
    require(rungs, "`classifier` is an empty list. Add a classifier, or leave the argument out.")
    for rung in rungs:
        if isinstance(rung, Agent):
            fields = as_model(rung.output, "Agent's output").model_fields if rung.output else {}
            require("intent" in fields, "An Agent used as a classifier needs an output with an `intent` field.")
        else:
            require(
                isinstance(rung, Classifier | Learner) or callable(rung),
                f"`classifier` holds a {type(rung).__name__}. Use Classifier(model), a SemanticClassifier, "
                "an Agent or a function.",
            )
    return rungs


def _taught(rung: Any, intents: Mapping[str, PlannedIntent]) -> Any:
    """A classifier that learns from examples gets this supervisor's. The others are used as they are."""
    examples = {name: intent.declared.examples for name, intent in intents.items()}
    return rung.learn(examples) if isinstance(rung, Learner) else rung


def _check_options(plan: Plan) -> None:
    for name in ("route", "evaluate", "finalize_artifacts"):
        require_function(getattr(plan, name), f"`{name}`")
    for name in ("max_iterations", "max_fan_out"):
        require(is_count(getattr(plan, name), 1), f"`{name}` must be 1 or more, not {getattr(plan, name)!r}.")
    require(isinstance(plan.router, Router | None), "`router` must be a Router(model).")
    require(isinstance(plan.goal, str | None), "`goal` must be text.")
    require(isinstance(plan.reply_key, str), "`reply_key` must be the name of a state key.")
    require(isinstance(plan.history_window, HistoryWindow), "`history_window` must be a HistoryWindow(...).")
    if problem := handler_problem(plan.on):
        raise ConfigError(problem)


def _check_surfaces(plan: Plan) -> None:
    require(
        plan.route or plan.router or plan.classifiers, "Nothing chooses an intent. Pass route, router or classifier."
    )
    require(not (plan.route and plan.router), "`route` and `router` both make every decision. Keep one.")
    require(
        not (plan.classifiers and plan.initial),
        "`classifier` and `initial_intent` both make the first decision. Keep one.",
    )
    if plan.router or any(isinstance(rung, Classifier) for rung in plan.classifiers):
        missing = [name for name, intent in plan.intents.items() if intent.description is None]
        require(
            not missing,
            f"A model chooses by description, and there is none for {', '.join(map(repr, missing))}. "
            "Add Intent(..., description=...).",
            DESCRIPTION_REQUIRED,
        )


def _check_references(plan: Plan) -> None:
    known = plan.fallback is None or (isinstance(plan.fallback, str) and plan.fallback in plan.intents)
    require(known, f"`fallback` is {plan.fallback!r}, which is not an intent. Use one of {list(plan.intents)}.")
    for name, intent in plan.intents.items():
        require_keys(plan.shape.keys, intent.declared.reads or (), f"`reads` of intent {name!r}")
        if intent.declared.next is not None and not callable(intent.declared.next):
            _constant_targets(plan, intent.declared.next, f"`next` of intent {name!r}")
    if plan.output is not None and plan.shape.schema is None and plan.finalize_artifacts is None:
        supplied = {key for intent in plan.intents.values() for key in intent.keys}
        for key, field in plan.output.model_fields.items():
            require(
                not field.is_required() or key in supplied or plan.shape.keys[key].is_input,
                f"`output` requires {key!r}, which nothing supplies. Have an intent write it, or give it a default.",
            )


def _constant_targets(plan: Plan, value: Any, what: str) -> list[str]:
    try:
        return targets_of(plan, value)
    except BadTargets as problem:
        raise ConfigError(f"{what} {problem}") from None
