"""A classifier that spends no chat tokens: it learns from the intents' examples and abstains when unsure."""

import asyncio
import logging
import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from importlib.util import find_spec
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated

from langchain_core.embeddings import Embeddings
from pydantic import Field

from warlock_graph._arguments import AS_TEXTS, FilePath, checked, should_be
from warlock_graph.errors import ConfigError
from warlock_graph.results import Classification
from warlock_graph.routing.calibration import FOLDS, examples_needed

if TYPE_CHECKING:
    from warlock_graph.routing.fitting import Fit, Floats

logger = logging.getLogger("warlock_graph")

MAX_CHARACTERS = 2000  # about what small encoders read, and within every hosted one's limit
PROBES = 8
SLOW_FAILURE_SECONDS = 1.0


@checked()
class SemanticClassifier:
    """Picks an intent by its `examples`, and abstains wherever it cannot be right with `precision`.

    `out_of_scope` holds messages that belong to no intent. With `cache_dir`, a fit is kept for later processes.
    """

    def __init__(
        self,
        embeddings: Annotated[Embeddings, should_be("a LangChain Embeddings instance, such as LocalEmbeddings()")],
        *,
        precision: Annotated[float, Field(gt=0, lt=1)] = 0.97,
        out_of_scope: Annotated[Iterable[str], AS_TEXTS] = (),
        cache_dir: FilePath | None = None,
    ) -> None:
        if not (find_spec("numpy") and find_spec("sklearn")):
            raise ConfigError('SemanticClassifier needs numpy and scikit-learn: pip install "warlock-graph[semantic]"')
        self.embeddings = embeddings
        self.precision = precision
        self.out_of_scope = _distinct(out_of_scope)
        self.cache_dir = None if cache_dir is None else Path(cache_dir).expanduser()

    def learn(self, examples: Mapping[str, Sequence[str]]) -> "LearnedClassifier":
        """This classifier for one supervisor's intents. Nothing is embedded until the first message."""
        usable = {intent: distinct for intent, texts in sorted(examples.items()) if (distinct := _distinct(texts))}
        if not usable:
            raise ConfigError(
                "SemanticClassifier has nothing to learn from: give intents sample messages, "
                "as in Intent(..., examples=['where is my parcel?', ...])."
            )
        return LearnedClassifier(self, usable)


class LearnedClassifier:
    """A `SemanticClassifier` with one supervisor's examples. It fits once, on first use, in a thread of its own."""

    def __init__(self, settings: SemanticClassifier, examples: Mapping[str, Sequence[str]]) -> None:
        self._settings = settings
        self._examples = examples
        self._intents = list(examples)
        self._lock = threading.Lock()
        self._attempt: Future[Fit | None] | None = None
        self._retry_at = 0.0

    def classify(self, text: str) -> Classification | None:
        """The message's intent, or None to leave it to the next rung."""
        if not (text := _clean(text)) or not (fit := self.fitted()):
            return None
        try:
            # Not embed_query: some encoders put queries in another space than the examples.
            return self._decide(fit, self._settings.embeddings.embed_documents([text]))
        except Exception as error:
            _log_failure("embed a message", error)
            return None

    async def aclassify(self, text: str) -> Classification | None:
        """`classify`, without blocking the event loop."""
        # Shielded, so that one cancelled caller does not cancel the fit that others wait for.
        if not (text := _clean(text)) or not (fit := await asyncio.shield(asyncio.wrap_future(self._fitting()))):
            return None
        try:
            return self._decide(fit, await self._settings.embeddings.aembed_documents([text]))
        except Exception as error:
            _log_failure("embed a message", error)
            return None

    def fitted(self) -> "Fit | None":
        """The fit, made now if need be, or None if that failed. Its labels count the intents in name order."""
        return self._fitting().result()

    def shortfall(self) -> str | None:
        """Why the examples are too few to support `precision`, and how many to add. None if they are enough."""
        precision = self._settings.precision
        total = sum(map(len, self._examples.values()))
        thin = {intent: FOLDS - len(texts) for intent, texts in self._examples.items() if len(texts) < FOLDS}
        missing = max(examples_needed(precision) - total, sum(thin.values()))
        if missing <= 0:
            return None
        names = ", ".join(map(repr, list(thin)[:5])) + (f" and {len(thin) - 5} more" if len(thin) > 5 else "")
        where = f", giving each intent at least {FOLDS} (short: {names})" if thin else ""
        return (
            f"The semantic classifier has too few distinct examples ({total}) to support precision={precision}, "
            f"so it answers only the clearest messages: add at least {missing} more{where}."
        )

    def _fitting(self) -> "Future[Fit | None]":
        with self._lock:
            attempt = self._attempt
            if attempt is None or (attempt.done() and attempt.result() is None and monotonic() >= self._retry_at):
                worker = ThreadPoolExecutor(1, "warlock-graph-fit")
                attempt = self._attempt = worker.submit(copy_context().run, self._try_fit)
                worker.shutdown(wait=False)
            return attempt

    def _try_fit(self) -> "Fit | None":
        started = monotonic()
        try:
            return self._load_or_fit()
        except Exception as error:
            _log_failure("learn from its examples", error)
            # A provider that fails slowly would otherwise hold up every message.
            lost = monotonic() - started
            self._retry_at = monotonic() + 10 * lost if lost > SLOW_FAILURE_SECONDS else 0.0
            return None

    def _load_or_fit(self) -> "Fit":
        from warlock_graph.routing.fit_cache import FitCache
        from warlock_graph.routing.fitting import fit

        settings = self._settings
        groups = [*self._examples.values(), settings.out_of_scope]
        texts = [text for group in groups for text in group]
        cache = None
        if settings.cache_dir is not None:
            key = [self._intents, groups, settings.precision, _encoder_name(settings.embeddings)]
            probes = [max(texts, key=len), *texts[:: len(texts) // PROBES + 1]]
            cache = FitCache(settings.cache_dir, key, self._embed(probes))
            if saved := cache.load():
                return saved
        labels = [label for label, group in enumerate(groups) for _ in group]
        fresh = fit(self._embed(texts), labels, len(self._intents), settings.precision)
        if cache:
            cache.save(fresh)
        return fresh

    def _embed(self, texts: list[str]) -> "Floats":
        from warlock_graph.routing.fitting import unit_vectors

        return unit_vectors(self._settings.embeddings.embed_documents(texts), len(texts))

    def _decide(self, fit: "Fit", embedded: list[list[float]]) -> Classification | None:
        from warlock_graph.routing.fitting import unit_vectors

        picks = fit.model.pick(unit_vectors(embedded, 1))
        if not fit.accepts(picks)[0]:
            return None
        intent = self._intents[picks.labels[0]]
        reasoning = f"resembles the examples of {intent!r} (similarity {picks.similarity[0]:.2f})"
        return Classification(intent, float(picks.confidence[0]), reasoning)


def _clean(text: str) -> str:
    """Text that any provider takes: bounded, and free of NUL and lone surrogates."""
    return text.replace("\0", " ").strip()[:MAX_CHARACTERS].encode("utf-8", "replace").decode()


def _distinct(texts: Iterable[str]) -> tuple[str, ...]:
    """Sorted, without blanks or repeats: a repeat would vouch for its own copy in cross-validation."""
    by_wording = {" ".join(text.casefold().split()): text for text in sorted(map(_clean, texts)) if text}
    return tuple(sorted(by_wording.values()))


def _encoder_name(embeddings: Embeddings) -> list[str]:
    names = [getattr(embeddings, field, None) for field in ("model", "model_name", "model_id")]
    return [type(embeddings).__qualname__, *(name for name in names if isinstance(name, str))]


def _log_failure(doing: str, error: Exception) -> None:
    # A provider's message can quote the user's text or a key, so only our own is repeated.
    cause = str(error) if isinstance(error, ConfigError) else type(error).__name__
    logger.warning("The semantic classifier abstains: it could not %s (%s).", doing, cause)
