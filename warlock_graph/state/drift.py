"""Brings stored state into the present definition, or says why it cannot be."""

from collections.abc import Callable, Mapping
from typing import Any

from warlock_graph.effects import Steps, call
from warlock_graph.errors import DRIFT, WarlockError, caused_by, explain
from warlock_graph.spec.plan import Plan
from warlock_graph.state.encoding import plain
from warlock_graph.state.ledger import Signature

State = dict[str, Any]


def will_migrate(plan: Plan, saved: Signature) -> Callable[..., Any] | None:
    """The user's `migrate`, if there is one and the version differs."""
    return plan.session.migrate if plan.session and saved["version"] != plan.version else None


def migrated(plan: Plan, stored: State, saved: Signature) -> Steps[State]:
    """The stored state, through `migrate` if the version differs, over the defaults of keys added since."""
    if migrate := will_migrate(plan, saved):
        try:
            returned = yield from call(migrate, plain(stored), saved["version"])
            if not isinstance(returned, Mapping):
                raise TypeError(f"it must return the state as a dict, not {type(returned).__name__}")
            stored = plain(returned)
        except Exception as error:
            raise caused_by(error, f"`migrate` failed on version {saved['version']!r}", DRIFT) from error
    return {**plan.shape.defaults(), **stored}


def split(plan: Plan, state: State) -> tuple[State, State]:
    """Every key of this definition, and the stored keys that it does not know."""
    known = plan.shape.keys
    return {name: state.get(name) for name in known}, {name: state[name] for name in state if name not in known}


def worth_storing(plan: Plan, state: Mapping[str, Any]) -> State:
    """The keys that are set. A None counts only where a default would otherwise come back in its place."""
    fields = plan.shape.schema.model_fields if plan.shape.schema else {}
    return {
        name: value
        for name, value in state.items()
        if value is not None or (name in fields and fields[name].default is not None)
    }


def check_values(plan: Plan, state: State, saved: Signature) -> None:
    try:
        plan.shape.view(state)
    except Exception as error:
        raise drift_error(plan, saved, f"a stored value no longer validates ({explain(error)})") from error


def drift_error(plan: Plan, saved: Signature, problem: str) -> WarlockError:
    changed = "; ".join(changes(plan, saved)) or "no intent, key or type"
    return WarlockError(
        f"This session does not fit the present definition of {plan.name!r}: {problem}. Changed: {changed}. "
        "Set a new version= with a migrate= that converts the state, or abandon() the turn or delete() the session.",
        DRIFT,
    )


def changes(plan: Plan, saved: Signature) -> list[str]:
    now = plan.signature
    if now == saved:
        return []
    found = [f"version {saved['version']!r} is now {now['version']!r}"] if saved["version"] != now["version"] else []
    found += [f"intent {name!r} was removed" for name in saved["intents"] if name not in now["intents"]]
    found += [f"intent {name!r} was added" for name in now["intents"] if name not in saved["intents"]]
    found += [f"key {name!r} was added" for name in now["keys"] if name not in saved["keys"]]
    for name, was in saved["keys"].items():
        if name not in now["keys"]:
            found.append(f"key {name!r} was removed")
        elif now["keys"][name] != was:
            found.append(f"key {name!r} was {was} and is now {now['keys'][name]}")
    return found
