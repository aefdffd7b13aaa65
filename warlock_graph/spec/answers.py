"""What users' deciding callbacks return."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    """What `evaluate` concluded. It lasts for one decision."""

    satisfied: bool | None = None
    """True ends the run, False forbids ending now, and None leaves it to the other surfaces."""
    reassign_to: str | Sequence[str] | None = None
    """The next dispatch."""
    feedback: str | None = None
    """Shown to the next router prompt and the next agents."""


@dataclass(frozen=True)
class Classification:
    """A classifier's pick."""

    intent: str
    confidence: float | None = None
    reasoning: str | None = None
