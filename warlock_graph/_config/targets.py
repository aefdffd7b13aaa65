"""What a decision may name."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from itertools import count
from typing import Any

from langgraph.graph import END

from warlock_graph._config.config import SupervisorConfig
from warlock_graph._state.records import intent_of
from warlock_graph.declarations import Task
from warlock_graph.errors import STATE_COLLISION, WarlockError

Target = str | Task


class BadTargets(Exception):
    """Its text continues a sentence whose subject is whoever decided."""

    def __init__(self, supervisor: SupervisorConfig, problem: str) -> None:
        super().__init__(f"{problem}. The valid names are {', '.join(supervisor.intents)}, or END on its own.")
        self.problem = problem


def targets_of(supervisor: SupervisorConfig, value: Any) -> list[Target]:
    """The tasks and the distinct intents that one target or a list names, in order. END gives none."""
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    targets: list[Target] = []
    for each in value if isinstance(value, list | tuple) else [value]:
        name = each.intent if isinstance(each, Task) else each
        name = name.value if isinstance(name, Enum) else name
        is_end = name == END and not isinstance(each, Task)
        if not isinstance(name, str) or not (name in supervisor.intents or is_end):
            raise BadTargets(supervisor, f"gave {name!r:.80}, which is not an intent")
        if isinstance(each, Task) or name not in targets:
            targets.append(Task(name, each.input) if isinstance(each, Task) else name)
    if not targets:
        raise BadTargets(supervisor, "gave an empty list")
    if END in targets and len(targets) > 1:
        raise BadTargets(supervisor, "gave END beside other names")
    if len(targets) > supervisor.max_fan_out:
        what = "names" if all(isinstance(each, str) for each in targets) else "tasks"
        raise BadTargets(supervisor, f"gave {len(targets)} {what}, and max_fan_out is {supervisor.max_fan_out}")
    return [] if targets == [END] else targets


def names_in(targets: Iterable[Target]) -> list[str]:
    return list(dict.fromkeys(each.intent if isinstance(each, Task) else each for each in targets))


def keyed(targets: Sequence[Target]) -> dict[str, Any]:
    """The input of each target, by the key that its outcome will have: `name`, or `name:index` for a task."""
    counts = {each.intent: count() for each in targets if isinstance(each, Task)}
    tasks = (each if isinstance(each, Task) else Task(each) for each in targets)
    return {
        f"{each.intent}:{next(counts[each.intent])}" if each.intent in counts else each.intent: each.input
        for each in tasks
    }


def first_collision(supervisor: SupervisorConfig, writes: Mapping[str, Iterable[str]]) -> str | None:
    """Describe the first state key that two of these intents or tasks write, and that can take only one write."""
    if len(writes) < 2:
        return None
    writers: dict[str, list[str]] = {}
    for writer, keys in writes.items():
        for key in sorted(keys):
            if key in supervisor.state_schema.keys and supervisor.state_schema.keys[key].reducer is None:
                writers.setdefault(key, []).append(intent_of(writer))
    for key, names in writers.items():
        if len(names) > 1 and not joins_texts(supervisor, key, names):
            who = (
                " and ".join(map(repr, names))
                if len(set(names)) == len(names)
                else f"Tasks of {', '.join(map(repr, dict.fromkeys(names)))}"
            )
            return f"{who} write the key {key!r} in the same iteration"
    return None


def joins_texts(supervisor: SupervisorConfig, key: str, names: Sequence[str]) -> bool:
    """Whether these writers' texts are joined: they are one intent's tasks, or replies that `merge` will rewrite."""
    together = len(set(names)) == 1 or (key == supervisor.reply_key and supervisor.merge is not None)
    return together and all(supervisor.intents[name].declared.stream_to == key for name in names)


def certain_collision(supervisor: SupervisorConfig, targets: Sequence[Target]) -> str | None:
    if len(targets) < 2:
        return None
    return first_collision(supervisor, {key: supervisor.intents[intent_of(key)].required for key in keyed(targets)})


def collision_error(collision: str) -> WarlockError:
    fix = "Run them one after the other, give them separate keys, or give the key a reducer in state_schema."
    return WarlockError(f"{collision}. {fix}", STATE_COLLISION)
