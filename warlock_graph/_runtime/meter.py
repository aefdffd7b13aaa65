"""Counts every model call that a run makes."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from warlock_graph._langgraph import is_from_cache
from warlock_graph.declarations import Budget
from warlock_graph.errors import WarlockError
from warlock_graph.usage import Counts, Prices


class Meter:
    """The running total of one run."""

    def __init__(self, counts: Counts | None = None) -> None:
        self.counts: Counts = counts or {}
        self.earlier: Counts = {}
        """What the session had spent before this turn."""
        self.exceeded: WarlockError | None = None
        """Why a call was refused, if one was."""
        self._seen: set[UUID] = set()
        self._lock = threading.Lock()

    @contextmanager
    def charging(self, role: str, budget: Budget | None = None, prices: Prices | None = None) -> Iterator[None]:
        """Count the model calls made inside this block, by anyone, against `role`."""
        outer = _tally.get()
        _tally.set(_Tally(self, role, outer))
        try:
            yield
        finally:
            _tally.set(outer)

    def add(self, role: str, call_id: UUID, tokens: Sequence[int]) -> None:
        with self._lock:
            if call_id not in self._seen:
                self._seen.add(call_id)
                row = [a + b for a, b in zip(self.counts.get(role, [0] * 4), [*tokens, 1], strict=True)]
                self.counts = {**self.counts, role: row}  # Replaced, so a reader never sees it change.


class _Tally(BaseCallbackHandler):
    run_inline = True
    ignore_chain = True

    def __init__(self, meter: Meter, role: str, outer: "_Tally | None") -> None:
        self._accounts: list[tuple[Meter, str]] = [(meter, role), *(outer._accounts if outer else ())]

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        first = next((each for choices in response.generations for each in choices), None)
        spent = getattr(getattr(first, "message", None), "usage_metadata", None) or {}
        if not is_from_cache(spent):
            self._add(run_id, [spent.get(key) or 0 for key in ("input_tokens", "output_tokens", "total_tokens")])

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        # OpenAI's client raises on a cut-off answer, which is billed all the same.
        if (completion := getattr(error, "completion", None)) is not None:
            keys = ("prompt_tokens", "completion_tokens", "total_tokens")
            self._add(run_id, [getattr(getattr(completion, "usage", None), key, 0) for key in keys])

    def _add(self, call_id: UUID, tokens: Sequence[int]) -> None:
        for meter, role in self._accounts:
            meter.add(role, call_id, tokens)


# Registered once: LangChain never forgets a hook.
_tally: ContextVar[_Tally | None] = ContextVar("warlock_tally", default=None)
register_configure_hook(_tally, inheritable=True)
