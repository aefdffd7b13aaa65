"""What `score()` gives back, and how it is tallied from the cases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from warlock_graph.errors import WarlockError


class Cost(NamedTuple):
    """What asking one rung about one message took."""

    seconds: float = 0.0
    tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class ScoredCase:
    """One message, and the first decision on it."""

    text: Any
    expected: str | None
    picked: str | None
    """The intent, or several joined by " + ". Where all abstain, the fallback or None."""
    rung: str | None
    """The name of the rung that decided, or None if none did."""
    correct: bool
    reasoning: Any
    error: WarlockError | None
    """Why no decision could be made. Such a case counts as wrong."""
    costs: Mapping[str, Cost]
    """By the name of each rung that was asked."""


@dataclass(frozen=True, kw_only=True)
class RungScore:
    """How one way of deciding did."""

    name: str
    asked: int
    answered: int
    share: float
    """The part of all cases that it decided."""
    precision: float | None
    """The part of its decisions that were right. None if it made none."""
    latency: float | None
    """Median seconds for a message that reached it. None if none did."""
    tokens: int
    """Chat tokens over all cases, those that it passed on included."""


@dataclass(frozen=True, kw_only=True)
class Confusion:
    """The messages of one intent that went to the same wrong place."""

    expected: str | None
    picked: str | None
    count: int
    texts: list[Any]


@dataclass(frozen=True, kw_only=True)
class Score:
    """How well the first decision matches labelled messages."""

    accuracy: float
    cases: list[ScoredCase]
    rungs: list[RungScore]
    """In the order that they are asked."""
    confusions: list[Confusion]
    """The most frequent first. Cases that failed are not among them."""

    @property
    def failures(self) -> list[ScoredCase]:
        return [case for case in self.cases if case.error is not None]


def tally(cases: list[ScoredCase], rungs: Sequence[str]) -> Score:
    return Score(
        accuracy=sum(case.correct for case in cases) / len(cases),
        cases=cases,
        rungs=[_rung_score(name, cases) for name in rungs],
        confusions=_confusions(cases),
    )


def _rung_score(name: str, cases: Sequence[ScoredCase]) -> RungScore:
    costs = [case.costs[name] for case in cases if name in case.costs]
    verdicts = [case.correct for case in cases if case.rung == name]
    return RungScore(
        name=name,
        asked=len(costs),
        answered=len(verdicts),
        share=len(verdicts) / len(cases),
        precision=sum(verdicts) / len(verdicts) if verdicts else None,
        latency=median(cost.seconds for cost in costs) if costs else None,
        tokens=sum(cost.tokens for cost in costs),
    )


def _confusions(cases: Sequence[ScoredCase]) -> list[Confusion]:
    groups: dict[tuple[str | None, str | None], list[Any]] = {}
    for case in cases:
        if not case.correct and case.error is None:
            groups.setdefault((case.expected, case.picked), []).append(case.text)
    worst_first = sorted(groups.items(), key=lambda group: -len(group[1]))
    return [Confusion(expected=pair[0], picked=pair[1], count=len(texts), texts=texts) for pair, texts in worst_first]
