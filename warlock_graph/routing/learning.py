"""Fits declared examples together with learned labels, some of which are wrong.

Only the declared examples are trusted. Each is held out in turn, and how they fare decides both how much the learned
labels count and where the bars stand. Nothing else may depend on their labels: dropping the learned labels that they
contradict would let each example vouch for itself, and the bars would come out far too low.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular  # type: ignore[import-untyped]
from scipy.special import log_softmax  # type: ignore[import-untyped]

from warlock_graph.routing.calibration import MAX_FITTED, USABLE_ERRORS, cautious_threshold, choose_threshold
from warlock_graph.routing.fitting import Fit, Floats, Labels, eligible, similarity_bar
from warlock_graph.routing.kernel import Kernel, KernelModel, picks_from, unit

DECLARED_NOISE = 0.1
LEARNED_NOISES = (0.3, 1.0, 3.0, 10.0)  # the higher, the less a learned label counts
IGNORED = 1e4
SAME_LOSS = 0.01
NEAR_DUPLICATE = 0.95
STAND_INS = 1500  # learned messages that are held out when no intent has examples
BLOCK = 500


class Labelled(NamedTuple):
    texts: Sequence[str]
    vectors: Floats
    labels: Labels

    @classmethod
    def of(cls, texts: Sequence[str], vectors: Floats, labels: Sequence[int]) -> "Labelled":
        return cls(texts, vectors, np.asarray(labels, dtype=np.intp))

    def rows(self, rows: Labels) -> "Labelled":
        return Labelled([self.texts[row] for row in rows], self.vectors[rows], self.labels[rows])

    def joined(self, other: "Labelled") -> "Labelled":
        vectors, labels = np.vstack([self.vectors, other.vectors]), np.concatenate([self.labels, other.labels])
        return Labelled([*self.texts, *other.texts], vectors, labels)


class _Solution(NamedTuple):
    coefficients: Floats
    held_out: Floats
    """Each declared example's scores from the model that was fitted to all the other messages."""
    agrees: Labels
    """Each training message's label, or -1 where the model prefers another."""


def fit_learned(declared: Labelled, learned: Labelled, intents: int, precision: float) -> Fit | None:
    """None if there are declared examples, and they fare better without the learned labels."""
    has_examples = bool((declared.labels < intents).any())
    declared, learned = _with_stand_ins(declared, learned.rows(_varied(learned, declared)), intents)
    both, first = learned.joined(declared), len(learned.labels)
    kernel = Kernel.of(both.vectors, both.texts)
    # A label's only example is never held out.
    judges = np.flatnonzero(np.bincount(declared.labels)[declared.labels] > 1)
    truth = declared.labels[judges]

    *tried, unlearned = _solutions(kernel, both.texts, both.labels, first, intents + 1)
    level = _trust([_loss(each.held_out[judges], truth) for each in (*tried, unlearned)])
    if level is None and has_examples:
        return None
    best = unlearned if level is None else tried[level]
    model = KernelModel(kernel.vectors, kernel.word_ids, kernel.word_starts, best.coefficients, best.agrees)

    def similarity(to: Labels) -> Floats:
        return model.similarity(declared.vectors[judges], to, own_rows=first + judges)

    scores = best.held_out[judges]
    picks = picks_from(scores, similarity(scores.argmax(axis=1)))
    others = _other_labels(truth, np.unique(declared.labels))
    background = None if others is None else float(np.median(similarity(others)))
    min_similarity = similarity_bar(similarity(truth)[truth < intents], background)
    counted, right = eligible(picks, intents, min_similarity), picks.labels == truth
    outcomes = list(zip(picks.confidence[counted].tolist(), right[counted].tolist(), strict=True))
    # Messages like an example were answered locally and so never learned, which makes a held-out example look harder
    # than a new message is. The more that learning helps, the truer that is, and the less need be kept back.
    cured = 1 - (~right).sum() / max((unlearned.held_out[judges].argmax(axis=1) != truth).sum(), 1)
    usable = USABLE_ERRORS + max(float(cured), 0) / 2
    # Where the examples are all easy, the least sure of them is still surer than a newly learned message can be.
    min_confidence = min(choose_threshold(outcomes, precision, usable), cautious_threshold(outcomes, precision))
    return Fit(model, intents, min_similarity, min_confidence)


def _with_stand_ins(declared: Labelled, learned: Labelled, intents: int) -> tuple[Labelled, Labelled]:
    """For an intent with no examples, some of its learned messages are held out instead.

    All of its messages were passed on, so they are a fair sample, and a wrong label among them only raises the bars.
    """
    counts = np.bincount(declared.labels, minlength=intents)[:intents]
    each = int(np.median(counts[counts > 0])) if counts.any() else max(STAND_INS // intents, 2)
    shuffled, chosen = np.random.default_rng(0).permutation(len(learned.labels)), np.zeros(len(learned.labels), bool)
    for label in np.flatnonzero(counts == 0):
        chosen[shuffled[learned.labels[shuffled] == label][:each]] = True
    return declared.joined(learned.rows(np.flatnonzero(chosen))), learned.rows(np.flatnonzero(~chosen))


def _varied(learned: Labelled, declared: Labelled) -> Labels:
    """The rows to learn from: each label's latest in turn, without near-duplicates, so that no label swamps them."""
    room = MAX_FITTED - len(declared.labels)
    both = learned.joined(declared)  # Each label counts once in the centre, or a flood of copies would be the centre.
    centre = np.mean([both.vectors[both.labels == label].mean(axis=0) for label in np.unique(both.labels)], axis=0)
    meanings = unit(learned.vectors - centre)

    def distinct(label: int) -> Iterator[int]:
        rows = np.flatnonzero(learned.labels == label)[::-1]
        seen, count = np.empty_like(meanings[: min(len(rows), room)]), 0
        for row in rows:
            if count < len(seen) and (seen[:count] @ meanings[row]).max(initial=0) < NEAR_DUPLICATE:
                seen[count], count = meanings[row], count + 1
                yield row

    in_turn = (
        row for rows in zip_longest(*map(distinct, np.unique(learned.labels))) for row in rows if row is not None
    )
    return np.fromiter((row for _, row in zip(range(room), in_turn, strict=False)), dtype=np.intp)


def _solutions(kernel: Kernel, texts: Sequence[str], labels: Labels, learned: int, width: int) -> Iterator[_Solution]:
    """One for each level of trust in the first `learned` rows, the last with none."""
    count, targets = len(labels), np.eye(width, dtype=np.float32)[labels]
    likeness = np.empty((count, count), dtype=np.float32, order="F")
    for start in range(0, count, BLOCK):
        likeness[:, start : start + BLOCK] = kernel(
            kernel.vectors[start : start + BLOCK], texts[start : start + BLOCK]
        ).T
    factor, is_learned = np.empty_like(likeness), np.arange(count) < learned
    for level in (*LEARNED_NOISES, IGNORED):
        noise = np.where(is_learned, level, DECLARED_NOISE).astype(np.float32)
        factor[:] = likeness
        factor[np.diag_indices(count)] += noise
        factor = cholesky(factor, lower=True, overwrite_a=True, check_finite=False)
        coefficients = cho_solve((factor, True), targets, check_finite=False)
        # Leaving one out needs only the inverse's diagonal, and the last rows' part of that needs only the last block.
        inverse = solve_triangular(factor[learned:, learned:], np.eye(count - learned, dtype=np.float32), lower=True)
        held_out = targets[learned:] - coefficients[learned:] / np.square(inverse).sum(axis=0)[:, None]
        agrees = ~is_learned | ((likeness @ coefficients).argmax(axis=1) == labels)
        yield _Solution(coefficients, held_out, np.where(agrees, labels, -1))


def _trust(losses: list[float]) -> int | None:
    """The most trusting level that is about as good as any. Labels that do harm in full must help to count in part."""
    *levels, unlearned = losses
    for level, loss in enumerate(levels):
        if loss <= min(losses) + SAME_LOSS and (level == 0 or loss < unlearned):
            return level
    return None


def _loss(scores: Floats, truth: Labels) -> float:
    """Log loss at the temperature that suits these scores best. It is far steadier than a count of mistakes."""
    if not len(rows := np.arange(len(truth))):
        return 0.0
    return min(-float(log_softmax(scores / each, axis=1)[rows, truth].mean()) for each in np.geomspace(0.03, 0.15, 6))


def _other_labels(truth: Labels, known: Labels) -> Labels | None:
    """For each example a label that is not its own, spread over all of them."""
    if len(known) == 1 or not len(truth):
        return None
    return known[(np.searchsorted(known, truth) + 1 + np.arange(len(truth)) % (len(known) - 1)) % len(known)]
