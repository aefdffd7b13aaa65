"""What a decision may name."""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

from langgraph.graph import END

from warlock_graph._config.config import SupervisorConfig


class BadTargets(Exception):
    """Its text continues a sentence whose subject is whoever decided."""

    def __init__(self, supervisor: SupervisorConfig, problem: str) -> None:
        super().__init__(f"{problem}. The valid names are {', '.join(supervisor.intents)}, or END on its own.")
        self.problem = problem


def targets_of(supervisor: SupervisorConfig, value: Any) -> list[str]:
    """The distinct intents that a name or a list names, in order. END gives none."""
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    listed = list(value) if isinstance(value, list | tuple) else [value]
    listed = [each.value if isinstance(each, Enum) else each for each in listed]
    if unknown := [
        each for each in listed if not isinstance(each, str) or (each != END and each not in supervisor.intents)
    ]:
        raise BadTargets(supervisor, f"gave {unknown[0]!r:.80}, which is not an intent")
    names = list(dict.fromkeys(listed))
    if not names:
        raise BadTargets(supervisor, "gave an empty list")
    if END in names and len(names) > 1:
        raise BadTargets(supervisor, "gave END beside other names")
    if len(names) > supervisor.max_fan_out:
        raise BadTargets(supervisor, f"gave {len(names)} names, and max_fan_out is {supervisor.max_fan_out}")
    return [] if names == [END] else names


def first_collision(supervisor: SupervisorConfig, writes: Mapping[str, Iterable[str]]) -> str | None:
    """Describe the first key without a reducer that two of these intents write."""
    if len(writes) < 2:
        return None
    writers: dict[str, list[str]] = {}
    for intent, keys in writes.items():
        for key in sorted(keys):
            if key in supervisor.state_schema.keys and supervisor.state_schema.keys[key].reducer is None:
                writers.setdefault(key, []).append(intent)
    for key, names in writers.items():
        if len(names) > 1:
            return f"{' and '.join(map(repr, names))} write the key {key!r} in the same iteration"
    return None


def certain_collision(supervisor: SupervisorConfig, names: Iterable[str]) -> str | None:
    return first_collision(supervisor, {name: supervisor.intents[name].required for name in names})
