"""What all classes share under a rule. A class's covariance is this plus some of its scatter."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from srda.scoring.constants import FITTED, Constants
from srda.scoring.examples import Examples, Sphere
from srda.scoring.rule import Rule
from srda.scoring.shapes import Dense, LowRank, Shape, product
from srda.stats.classes import Classes
from srda.stats.moments import SAMPLE_ROWS, Moments
from srda.stats.rows import Array
from srda.stats.welford import Centre

MAX_TRUST = 50.0  # beyond this nothing is gained, and float32 would suffer
EXAMPLE_NUMBERS = 2**28  # in the examples of all classes: 1 GB in float32
MIN_EXAMPLES = 32  # a class may always have so many
HALF_LIVES = 4  # an example this much older than its class's newest row is left out


class ClassModel(NamedTuple):
    shape: Shape
    examples: Examples | None  # the paper's rule has none


class SharedCovariance:
    """The paper's rule is kept in float64. The default is well conditioned enough for `dtype`."""

    def __init__(
        self, classes: Classes, rule: Rule, dtype: DTypeLike, constants: Constants = FITTED
    ) -> None:
        self.rule, self.constants = rule, constants
        self.dtype = np.dtype(dtype if rule.alpha is None else np.float64)
        sizes = np.array([centre.effective for centre in classes.centres])
        self.typical_size = classes.typical_size()
        self.lower = classes.covariance()
        self.width = len(self.lower)
        means = np.array([centre.mean for centre in classes.centres])
        self._origin = means.mean(axis=0)
        # A power of two, so that it seldom changes as classes are added.
        room = 2 ** int(np.log2(EXAMPLE_NUMBERS / means.size))
        self._most_examples = max(room, MIN_EXAMPLES)
        if rule.alpha is None:
            self.lower *= sizes.sum() / max(sizes.sum() - len(sizes), 1)  # unbiased
            self.variance = _variance(sizes, means, self.lower)
            ridge = constants.ridge + constants.ridge_when_few / self.typical_size
            ridge *= rule.ridge * self.variance
        else:
            self.lower *= (1 - rule.epsilon) * (1 - rule.alpha)
            ridge = rule.epsilon
        self.lower[np.diag_indices(self.width)] += ridge

    @cached_property
    def factor(self) -> Dense:
        return Dense(self.lower.copy(order="F"), self.dtype)

    @cached_property
    def sphere(self) -> Sphere:
        return Sphere(self.factor, self._origin)

    def trust(self, centre: Centre) -> float:
        """The weight of a class's own covariance, where the shared covariance's is 1."""
        rule = self.rule
        if rule.alpha is not None:
            return (1 - rule.epsilon) * rule.alpha
        rows = rule.trust * centre.effective
        return min(rows / (self.constants.half_trust * self.width), MAX_TRUST)

    def model(self, moments: Moments) -> ClassModel:
        examples = self._examples(moments) if self.rule.alpha is None else None
        return ClassModel(self._shape(moments), examples)

    def _shape(self, moments: Moments) -> Shape:
        centre = moments.centre
        weight = self.trust(centre) / centre.weight
        small = centre.size <= self.width // 2 and self.rule.alpha != 1
        if small and (residuals := moments.residuals()):
            rows = (residuals.vectors * weight**0.5).astype(self.dtype)
            return LowRank(self.factor, product(rows, self._inverse), rows)
        own = moments.lower()
        own *= weight
        own += self.lower
        return Dense(own, self.dtype)

    def _examples(self, moments: Moments) -> Examples:
        sample = moments.sample()
        # A class from format 1 has kept only 40 rows, however large it is.
        coverage = min(len(sample), self._most_examples) / min(moments.centre.size, SAMPLE_ROWS)
        if not len(sample):  # all that it kept have since been retracted
            vectors = moments.centre.mean[None]
        else:
            recent = sample.times >= sample.times.max() - HALF_LIVES
            vectors = sample.vectors[recent][: self._most_examples]
        centred = np.subtract(vectors, self._origin).astype(self.dtype)
        return Examples(self.sphere, Sphere.project(product(centred, self._whitener)), coverage)

    @cached_property
    def _whitener(self) -> Array:
        return np.ascontiguousarray(self.factor.square())

    @cached_property
    def _inverse(self) -> Array:
        return self.factor.whiten(self._whitener.T.copy(), transposed=True)


def _variance(sizes: Array, means: Array, pooled: Array) -> float:
    """The mean variance within classes, kept above zero and free of the features' scale."""
    overall = np.average(means, axis=0, weights=sizes)
    between = np.average(((means - overall) ** 2).mean(axis=1), weights=sizes)
    # With one image in every class, only the spread between classes gives a scale.
    variance = pooled.diagonal().mean() + between / sizes.sum()
    return float(max(variance, 1e-12 * (means**2).mean())) or 1.0
