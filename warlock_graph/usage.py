"""Token counts, for every model call that a run makes."""

from collections.abc import Mapping
from decimal import Decimal

from pydantic import BaseModel, ConfigDict

Counts = dict[str, list[int]]
"""By role: input tokens, output tokens, total tokens, calls."""
Prices = Mapping[str, tuple[float | Decimal, float | Decimal]]
"""By model: dollars for a million input tokens, and for a million output tokens."""


class TokenCount(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    calls: int = 0


class Usage(TokenCount):
    """What a run spent on chat models."""

    by_role: dict[str, TokenCount] = {}
    """The same counts per intent, and for `router`, `classifier` and `summarizer`."""


def usage_of(counts: Counts, prices: Prices | None = None) -> Usage:
    fields = list(TokenCount.model_fields)
    by_role = {role: TokenCount(**dict(zip(fields, row, strict=True))) for role, row in counts.items()}
    totals = dict(zip(fields, map(sum, zip(*counts.values(), strict=True)), strict=False))
    return Usage(**totals, by_role=by_role)


def calls_in(counts: Counts) -> int:
    return sum(row[3] for row in counts.values())


def joined(*readings: Counts) -> Counts:
    """Join running totals that were read at different moments, or in parallel branches."""
    counts: Counts = {}
    for role, row in (entry for reading in readings for entry in reading.items()):
        if role not in counts or row[3] > counts[role][3]:
            counts[role] = row
    return counts


def added(*totals: Counts) -> Counts:
    """The sum of what several runs spent."""
    counts: Counts = {}
    for role, row in (entry for total in totals for entry in total.items()):
        counts[role] = [a + b for a, b in zip(counts.get(role, [0] * len(row)), row, strict=True)]
    return counts
