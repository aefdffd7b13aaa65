"""How sure a pick must be to keep a promised precision. Plain Python, so that `check()` loads no numpy."""

import math
from collections.abc import Iterable
from itertools import groupby

FOLDS = 5
Z = 1.282  # a one-sided 90% bound
USABLE_ERRORS = 2 / 3  # the rest of the allowed errors is kept back, as real messages are harder than examples
MAX_FITTED = 8000  # declared and learned messages in one fit, whose memory grows with their square
MAX_DECLARED = 5000  # of those


def precision_bound(right: int, answered: int) -> float:
    """The lowest precision that `right` out of `answered` leaves plausible (Wilson's score interval)."""
    margin = Z * math.sqrt(right * (answered - right) / answered + Z**2 / 4)
    return (right + Z**2 / 2 - margin) / (answered + Z**2)


def examples_needed(precision: float) -> int:
    """The fewest held-out picks that could show `precision`, were all of them right."""
    return math.ceil(Z**2 * precision / (1 - precision))


def choose_threshold(picks: Iterable[tuple[float, bool]], precision: float, usable: float = USABLE_ERRORS) -> float:
    """The confidence to ask of a pick, given held-out `(confidence, was it right)` pairs."""
    ranked = sorted(picks, reverse=True)
    allowed_error = usable * (1 - precision)
    lowest_shown = None
    right = answered = 0
    for confidence, tied in groupby(ranked, key=lambda pick: pick[0]):
        outcomes = [was_right for _, was_right in tied]
        right += sum(outcomes)
        answered += len(outcomes)
        if precision_bound(right, answered) >= precision and 1 - right / answered <= allowed_error:
            lowest_shown = confidence
    # Copies of one vector score alike only up to rounding.
    return cautious_threshold(ranked, precision) if lowest_shown is None else lowest_shown - 1e-6


def cautious_threshold(picks: list[tuple[float, bool]], precision: float) -> float:
    """With no evidence for `precision`, ask for a high confidence, and for more than any mistake had."""
    boldest_mistake = max((confidence for confidence, was_right in picks if not was_right), default=0.0)
    return max(1 - math.sqrt(1 - precision), boldest_mistake + 1e-6)
