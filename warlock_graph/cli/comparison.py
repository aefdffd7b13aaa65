"""Measures the free rungs on labelled messages, before and after learning."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from warlock_graph._config.config import SupervisorConfig
from warlock_graph._runtime.drivers import drive
from warlock_graph.cli.results import dollars
from warlock_graph.cli.scoreboard import progress_bar
from warlock_graph.cli.terminal import Mistake, Terminal, counted
from warlock_graph.routing.labelling import require_fit, semantic_rung
from warlock_graph.routing.scoring import score
from warlock_graph.routing.semantic import LearnedClassifier

OFF_TOPIC_FLOOR = 0.9

Cases = Sequence[tuple[Any, str | None]]


@dataclass(frozen=True)
class Figures:
    """How the rungs up to the semantic one did on the cases. A share of no cases is None."""

    share: float | None
    """Of the cases that have an intent, those that they answered."""
    precision: float | None
    """Of the semantic rung's answers to those, the right ones."""
    no_intent_passed_on: float | None
    passed_on: list[Any]


def measure(
    out: Terminal, doing: str, supervisor: SupervisorConfig, rung: LearnedClassifier, cases: Cases, context: Any
) -> Figures:
    """With the rungs after the semantic one left out, and guards too, so that it costs nothing."""
    earlier = supervisor.classifiers[: supervisor.classifiers.index(semantic_rung(supervisor))]
    free = replace(
        supervisor, classifiers=[*earlier, rung], fallback=None, route=None, router=None, refine=None, middleware=()
    )
    with progress_bar(out, doing, len(cases)) as advance:
        require_fit(rung)
        redacted = [(supervisor.redacted(text), intent) for text, intent in cases]
        scored = drive(score(free, redacted, context, None, lambda _: advance()))
    if scored.failures:
        raise Mistake(f"{counted(len(scored.failures), 'case')} failed, the first with: {scored.failures[0].error}")
    return Figures(
        share=_share([case.rung is not None for case in scored.cases if case.expected]),
        precision=_share(
            [case.correct for case in scored.cases if case.expected and case.rung == scored.rungs[-1].name]
        ),
        no_intent_passed_on=_share([case.correct for case in scored.cases if not case.expected]),
        passed_on=[case.text for case in scored.cases if case.rung is None],
    )


def losses_between(before: Figures, after: Figures, promised: float) -> Iterator[str]:
    """Precision that was better than promised may be spent on a larger share."""
    for name, was, now, enough in [
        ("the share answered locally", before.share, after.share, 1.0),
        ("precision", before.precision, after.precision, promised),
        (
            "the share of no-intent cases passed on",
            before.no_intent_passed_on,
            after.no_intent_passed_on,
            OFF_TOPIC_FLOOR,
        ),
    ]:
        if now is not None and now < (enough if was is None else min(was, enough)):
            yield f"{name} went from {_percent(was)} to {_percent(now)}"


def summary(figures: Figures, price: Decimal | None, cases: int) -> dict[str, Any]:
    shares = {name: value for name, value in vars(figures).items() if name != "passed_on"}
    return {**shares, "usd_per_1000": None if price is None else price * 1000 * len(figures.passed_on) / cases}


def show_comparison(out: Terminal, report: dict[str, dict[str, Any]]) -> None:
    headings = ("", "Answered locally", "Precision", "No intent passed on", "Cost of 1,000 messages")
    rows = []
    for name, row in report.items():
        *shares, usd = row.values()
        rows.append([name.capitalize(), *map(_percent, shares), dollars(usd)])
    out.table(headings, rows, numbers=True)


def _share(outcomes: Sequence[bool]) -> float | None:
    return sum(outcomes) / len(outcomes) if outcomes else None


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
