"""The statistics of a whole model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from srda.stats.moments import Moments
from srda.stats.rows import Array, Rows
from srda.stats.welford import Centre, Scatter


class Classes(NamedTuple):
    """Moments come through a function, so that only one class's need be in memory."""

    centres: Sequence[Centre]
    moments: Callable[[int], Moments]
    pooled: Scatter
    whole: "Classes | None" = None  # what rows were held out of
    # The keys of rows whose images the backbone was trained on. They cannot stand in for new ones.
    trained: Array = np.empty(0, np.uint64)
    # The usual squared distance between two images of a class, if the backbone is a known one.
    usual_distance: float | None = None

    def typical_size(self) -> float:
        """The geometric mean: one new class should not change how all others are treated."""
        centres = (self.whole or self).centres
        return float(np.exp(np.log([centre.effective for centre in centres]).mean()))

    def shares(self) -> Array:
        """Each class's share of the weight (classes,)."""
        weights, _ = self._weights()
        return weights / weights.sum()

    def covariance(self) -> Array:
        """The lower triangle of the pooled covariance."""
        weights, time = self._weights()
        lower = self.pooled.lower()
        lower *= 2.0 ** (self.pooled.time - time) / weights.sum()
        return lower

    def scatter_of(self, covariance: Array) -> Scatter:
        """The pooled scatter that would give this covariance."""
        weights, time = self._weights()
        return Scatter.of(covariance * weights.sum(), time)

    def without(self, held: Mapping[int, Rows]) -> "Classes":
        """As if these rows, by class, had never been learned."""
        centres, pooled = list(self.centres), self.pooled.copy()
        for k, rows in held.items():
            centres[k], residuals = centres[k].revert(rows)
            pooled.add(residuals, -1)

        def moments(k: int) -> Moments:
            if k not in held:
                return self.moments(k)
            rest = self.moments(k).copy()
            rest.revert(held[k])
            return rest

        return self._replace(centres=centres, moments=moments, pooled=pooled, whole=self)

    def only(self, which: Sequence[int]) -> "Classes":
        """Without the other classes, which must have one row each and so no scatter."""
        centres = [self.centres[k] for k in which]
        return self._replace(centres=centres, moments=lambda k: self.moments(which[k]), whole=self)

    def _weights(self) -> tuple[Array, float]:
        time = max(centre.time for centre in self.centres)
        return np.array([each.weight * 2.0 ** (each.time - time) for each in self.centres]), time


def pool(classes: Iterable[Moments], width: int) -> Scatter:
    total = Scatter(width)
    for moments in classes:
        moments.add_to(total)
    return total
