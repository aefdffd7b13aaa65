"""How an intent's answer becomes its slice of the state, and how slices are folded into keys that have reducers."""

from collections.abc import Mapping
from typing import Any

from warlock_graph._config.config import IntentConfig
from warlock_graph._models.agents import Answer
from warlock_graph._models.chat_model import parse_object
from warlock_graph._models.intent_runners import IntentRunner
from warlock_graph._runtime.drivers import Steps
from warlock_graph._runtime.node_context import NodeContext
from warlock_graph._state.encoding import decode, encode, plain
from warlock_graph._state.keys import Key, type_of
from warlock_graph._state.records import OutcomeRecord, Values, intent_of
from warlock_graph.errors import SCHEMA_FAILED, WarlockError


def merge_answer(node: NodeContext, runner: IntentRunner, answer: Answer, outcome: OutcomeRecord) -> Values:
    """Fill in the outcome, and give the writes of its slice."""
    state_schema, intent = node.supervisor.state_schema, node.supervisor.intents[runner.name]
    try:
        if (typed := _slice(intent, runner, answer)) is None:
            outcome["output"], outcome["text"] = encode(plain(answer.value, lenient=True)), encode(answer.text)
            return {}
        shared = {name: plain(value) for name, value in typed.items() if state_schema.keys[name].reducer}
        own = {name: state_schema.keys[name].store(value) for name, value in typed.items() if name not in shared}
        if state_schema.model is not None and own:
            state_schema.view({**node.run_state.state, **own})
    except Exception:
        outcome["output"], outcome["merged"] = encode(plain(answer.value, lenient=True)), []
        raise
    streamed = intent.declared.stream_to
    outcome["output"] = encode(plain(typed.get(streamed)) if streamed else own | shared)
    outcome["merged"], outcome["shared"] = list(typed), encode(shared)
    return {
        channel: encode(value) for name, value in own.items() for channel in {name, state_schema.keys[name].channel}
    }


def _slice(intent: IntentConfig, runner: IntentRunner, answer: Answer) -> dict[str, Any] | None:
    value, schema, streamed = answer.value, intent.schema, intent.declared.stream_to
    if streamed is not None:
        text = answer.text if answer.text is not None else value
        if not isinstance(text, str | None):
            raise ValueError(f"stream_to={streamed!r} needs text, and it gave a {type(value).__name__}")
        return {} if text is None else {streamed: text}
    if schema is None:
        return None
    if value is None and runner.is_function:
        return {}
    given = parse_object(value) if isinstance(value, str) and not runner.is_function else value
    return schema.cut(given, from_model=not runner.is_function)


def fold_shared_keys(node: NodeContext, outcomes: Mapping[str, OutcomeRecord]) -> Steps[None]:
    """Reducers run here rather than in a channel, so that they see decision order and may raise."""
    for intent, outcome in outcomes.items():
        schema = node.supervisor.intents[intent_of(intent)].schema
        for name, update in decode(outcome["shared"]).items():
            key, current = node.supervisor.state_schema.keys[name], node.run_state.state[name]
            assert key.reducer is not None
            if update is None:
                continue
            if current is not None:
                typed = Key(name, [type_of(schema.model.model_fields[name])]).load(update) if schema else update
                update = yield from node.callback(f"The reducer of {name!r}", key.reducer, key.load(current), typed)
            set_keys(node, {name: update}, f"The reducer of {name!r} gave an invalid value")


def set_keys(node: NodeContext, patch: Any, what: str) -> None:
    try:
        node.advance(state={**node.run_state.state, **node.supervisor.state_schema.check_patch(patch)})
    except ValueError as error:
        raise WarlockError(f"{what}: {error}", SCHEMA_FAILED) from error
