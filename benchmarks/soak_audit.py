"""Compares what callers were told and what the ledger saw with what the sessions hold."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from benchmarks.soak_ledger import Effect
from benchmarks.soak_worker import STEPS, Delivery, Receipt, expected_reply


def audit(
    turns: Sequence[Delivery],
    acknowledged: Mapping[str, Sequence[Receipt]],
    applied: Mapping[str, Sequence[str]],
    effects: Sequence[Effect],
) -> list[str]:
    """The violations. `applied` gives each session's turns, in the order that its state has them."""
    found = [each for turn in turns for each in _of_turn(turn, acknowledged.get(turn.turn, ()), applied[turn.session])]
    return [*found, *_of_effects(acknowledged, effects)]


def repeats(effects: Sequence[Effect]) -> int:
    return len(effects) - len({(each.turn, each.step) for each in effects})


def _of_turn(turn: Delivery, receipts: Sequence[Receipt], applied: Sequence[str]) -> Iterator[str]:
    name, times = turn.turn, applied.count(turn.turn)
    if times > 1:
        yield f"{name} was applied {times} times"
    elif not receipts:
        yield f"{name} was never acknowledged"
    elif times == 0:
        yield f"{name} was acknowledged and lost"
    else:
        index = applied.index(name)
        for told in {(each.index, each.reply) for each in receipts} - {(index, expected_reply(name, index))}:
            yield f"{name} is turn {index} of its session, but its caller was told {told}"


def _of_effects(acknowledged: Mapping[str, object], effects: Sequence[Effect]) -> Iterator[str]:
    keys = defaultdict(set)
    for effect in effects:
        keys[effect.turn, effect.step].add(effect.key)
    for (turn, step), used in keys.items():
        if len(used) > 1:
            yield f"{step} of {turn} ran under {len(used)} idempotency keys"
    for key, users in Counter(key for used in keys.values() for key in used).items():
        if users > 1:
            yield f"{users} different effects shared the idempotency key {key}"
    for turn in acknowledged:
        yield from (f"{turn} was acknowledged without {step}" for step in STEPS if (turn, step) not in keys)
