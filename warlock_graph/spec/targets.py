"""What a decision may name."""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

from langgraph.graph import END

from warlock_graph.spec.plan import Plan


class BadTargets(Exception):
    """Its text continues a sentence whose subject is whoever decided."""

    def __init__(self, plan: Plan, problem: str) -> None:
        super().__init__(f"{problem}. The valid names are {', '.join(plan.intents)}, or END on its own.")
        self.problem = problem


def targets_of(plan: Plan, value: Any) -> list[str]:
    """The distinct intents that a name or a list names, in order. END gives none."""
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    listed = list(value) if isinstance(value, list | tuple) else [value]
    listed = [each.value if isinstance(each, Enum) else each for each in listed]
    if unknown := [each for each in listed if not isinstance(each, str) or (each != END and each not in plan.intents)]:
        raise BadTargets(plan, f"gave {unknown[0]!r:.80}, which is not an intent")
    names = list(dict.fromkeys(listed))
    if not names:
        raise BadTargets(plan, "gave an empty list")
    if END in names and len(names) > 1:
        raise BadTargets(plan, "gave END beside other names")
    if len(names) > plan.max_fan_out:
        raise BadTargets(plan, f"gave {len(names)} names, and max_fan_out is {plan.max_fan_out}")
    return [] if names == [END] else names


def first_collision(plan: Plan, writes: Mapping[str, Iterable[str]]) -> str | None:
    """Describe the first key without a reducer that two of these intents write."""
    if len(writes) < 2:
        return None
    writers: dict[str, list[str]] = {}
    for intent, keys in writes.items():
        for key in sorted(keys):
            if key in plan.shape.keys and plan.shape.keys[key].reducer is None:
                writers.setdefault(key, []).append(intent)
    for key, names in writers.items():
        if len(names) > 1:
            return f"{' and '.join(map(repr, names))} write the key {key!r} in the same iteration"
    return None


def certain_collision(plan: Plan, names: Iterable[str]) -> str | None:
    return first_collision(plan, {name: plan.intents[name].required for name in names})
