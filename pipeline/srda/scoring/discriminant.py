"""Scores: the paper's rule, and a default that needs no tuning."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from srda.scoring.rerank import Device, Measured, Reranker
from srda.scoring.shapes import Dense, LowRank, Shape, product, squared
from srda.scoring.shared_covariance import ClassModel, SharedCovariance
from srda.stats.rows import Array
from srda.stats.welford import Centre

DEGREES_OF_FREEDOM = 30.0  # of the Student-t score
MARGIN, MARGIN_A_FEATURE = 14.0, 0.04  # a shortlist ends this far behind the best score
CONTENDERS = 5  # but it holds so many at least
RIVALS = 9  # a lead is measured over so many

_BLOCK_SCORES = 2**22  # held at once
_BLOCK_ROWS = 32  # queries a class: those that shortlist it then stay in the cache


class Scores(NamedTuple):
    classes: Array  # (n, classes): log-likelihoods, up to a temperature
    familiarity: Array  # (n,): low for a query that is like no class


class Discriminant:
    """`model(k)` may be on an older shared covariance. It is called only when a query needs it."""

    def __init__(
        self,
        shared: SharedCovariance,
        centres: Sequence[Centre],
        model: Callable[[int], ClassModel],
        device: Device | None = None,
    ) -> None:
        self.shared, self.model = shared, model
        self.means = means = np.array([centre.mean for centre in centres])
        self._origin = means.mean(axis=0)  # far-off data would otherwise cancel badly
        self._means = (means - self._origin).astype(shared.dtype)
        if shared.rule.alpha == 1:  # the shared covariance alone may be singular
            return
        self._white = shared.factor.whiten(self._means.copy())
        self._norms = squared(self._white)
        if shared.rule.alpha is None:
            fitted = shared.constants
            between = product(self._white.T, self._white.T) / len(means)
            total = Dense(np.eye(shared.width, order="F") + between, shared.dtype)
            # Ridge regression onto one-hot labels, with every class given the same weight.
            solved = total.whiten(total.whiten(self._white.copy()), transposed=True)
            weight = shared.rule.linear * fitted.linear * shared.width
            weight /= shared.typical_size**fitted.linear_decay
            self._linear = solved * shared.dtype.type(weight / len(means))
            self._sizes = sizes = np.array([centre.effective for centre in centres])
            self._allowance = ((1 + 1 / sizes) ** fitted.allowance).astype(shared.dtype)
            # Trust grows as n, but what n rows tell of a class's shape grows as its root.
            self._own_weight = fitted.own * np.sqrt(1 + shared.width / sizes)
            self._scale = np.array([1 + shared.trust(centre) for centre in centres])
            self._reranker = Reranker(shared, self._origin, self._means, model, device)

    def shape(self, k: int) -> Shape:
        return self.model(k).shape

    def centred(self, queries: Array) -> Array:
        """Less the mean of the class means (n, d)."""
        return (queries - self._origin).astype(self.shared.dtype, order="C", copy=False)

    def whitened(self, queries: Array) -> Array:
        """Centred, and whitened by the shared covariance if the rule has one (n, d)."""
        centred = self.centred(queries)
        return centred if self.shared.rule.alpha == 1 else self.shared.factor.whiten(centred)

    def __call__(self, queries: Array, bias: Array | None = None) -> Scores:
        """`bias` (classes,) is what the caller will add, which the shortlist must allow for."""
        score = self._default if self.shared.rule.alpha is None else self._paper
        step = max(1024, min(_BLOCK_ROWS * len(self._means), _BLOCK_SCORES // len(self._means)))
        scores = Scores(
            np.empty((len(queries), len(self._means)), self.shared.dtype), np.empty(len(queries))
        )
        for start in range(0, len(queries), step):
            at = slice(start, start + step)
            scores.classes[at], scores.familiarity[at] = score(self.centred(queries[at]), bias)
        return scores

    def _paper(self, queries: Array, _: Array | None) -> Scores:
        """Eq. 3 without the prior."""
        alpha = self.shared.rule.alpha
        pooled = None if alpha == 1 else self._pooled(self.shared.factor.whiten(queries.copy()))
        if alpha == 0 and pooled is not None:
            return Scores(linear := -(pooled + self.shared.factor.log_det) / 2, linear.max(axis=1))
        scores = np.empty((len(self._means), len(queries)))
        for k in range(len(scores)):
            shape = self.shape(k)
            fresh = isinstance(shape, LowRank) and shape.shared is self.shared.factor
            known = pooled[:, k] if fresh and pooled is not None else None
            scores[k] = shape.distances(queries - self._means[k], known) + shape.log_det
        return Scores(scores.T / -2, scores.min(axis=0) / -2)

    def _default(self, queries: Array, bias: Array | None) -> Scores:
        """The shared covariance picks a shortlist. Each class on it adds what it alone knows."""
        # 1. Every class's first score.
        white = self.shared.factor.whiten(queries.copy())
        pooled, scores = self._pooled(white), product(white, self._linear)
        scores += self._student(pooled / self._allowance)
        # 2. Each query's best classes in order (n, size), of which the first are measured.
        best, listed = self._shortlist(scores if bias is None else scores + bias)
        rows, which = np.nonzero(listed)[0], best[listed]
        distances = pooled[rows, which]
        found = self._reranker.measure(queries, white, rows, which, distances)
        fitted = self.shared.constants
        weights = self._examples_weight(found, listed)[rows]
        gains = self._own_covariance(found, which, distances)
        gains -= weights * self._nearest(found, fitted.examples_allowance)
        # 3. The rest keep their order, below the whole shortlist.
        starts = np.searchsorted(rows, np.arange(len(queries)))
        before = scores[rows, which]
        shifts = np.minimum.reduceat(before + gains, starts) - np.minimum.reduceat(before, starts)
        scores[rows, which] += gains - shifts[rows] + 1e-3
        # 4. A query is as familiar as it is near to any class, also one that does not win.
        share, nearest = fitted.familiar_examples, self._nearest(found, fitted.familiar_allowance)
        to_mean = np.log(distances / (1 + 1 / self._sizes[which]) + 1e-3)
        far = np.minimum.reduceat(share * nearest + (1 - share) * to_mean, starts)
        return Scores(self._flattened(scores), -far)

    def _shortlist(self, scores: Array) -> tuple[Array, Array]:
        count, most = scores.shape[1], self.shared.rule.shortlist
        cut = max(count - (most or count), 0)
        best = np.argpartition(scores, cut, axis=1)[:, cut:]
        each = np.arange(len(scores))[:, None]
        best = best[each, np.argsort(-scores[each, best], axis=1)]
        top = scores[each, best]
        margin = MARGIN + MARGIN_A_FEATURE * self.shared.width if most else np.inf
        listed = top >= top[:, :1] - margin
        listed[:, :CONTENDERS] = True
        return best, listed

    def _own_covariance(self, found: Measured, which: Array, pooled: Array) -> Array:
        """What a class's own covariance changes in its score (pairs,)."""
        scale, allowance = self._scale[which], self._allowance[which]
        # Dividing by `scale` makes the covariance a weighted mean of the shared one and its own.
        own = self._student(found.distances * scale / allowance)
        own += (self.shared.width * np.log(scale) - found.log_dets) / 2
        return self._own_weight[which] * (own - self._student(pooled / allowance))

    def _nearest(self, found: Measured, allowance: float) -> Array:
        """The log distance to the nearest examples, made fair to classes of any size (pairs,)."""
        crowding = self.shared.constants.crowding * np.log(found.examples)
        return found.nearest + crowding - allowance * np.log1p(1 / found.examples)

    def _examples_weight(self, found: Measured, listed: Array) -> Array:
        """For each query (n,): the more examples its contenders have, the more they tell."""
        fitted = self.shared.constants
        contenders = np.nonzero(listed)[1] < CONTENDERS
        count, coverage = (
            each[contenders].reshape(len(listed), -1) for each in (found.examples, found.coverage)
        )
        typical = np.exp(np.log(count).mean(axis=1))
        weight = typical / (typical + fitted.half_examples) * coverage.mean(axis=1)
        return self.shared.rule.examples * fitted.examples * self.shared.width * weight

    def _flattened(self, scores: Array) -> Array:
        """One temperature would leave clear cases too sure, and close ones not sure enough."""
        count = min(RIVALS + 1, scores.shape[1])
        top = np.sort(np.partition(scores, -count, axis=1)[:, -count:], axis=1)
        scores -= top[:, -1:]
        if count > 1:
            leads = (top[:, -1] - top[:, :-1].mean(axis=1)) / (0.1 * self.shared.width)
            scores *= ((leads + 1e-6) ** -self.shared.constants.flatten)[:, None]
        return scores

    def _student(self, distances: Array) -> Array:
        return (
            -(self.shared.width + DEGREES_OF_FREEDOM) / 2 * np.log1p(distances / DEGREES_OF_FREEDOM)
        )

    def _pooled(self, white: Array) -> Array:
        distances = product(white, self._white)
        distances *= -2
        distances += self._norms
        distances += squared(white)[:, None]
        return np.maximum(distances, 0, out=distances)
